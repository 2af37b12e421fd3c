//! `pinfold undo`.

use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
};

use super::{
    diff::locate,
    failure::{CommandResult, Failure},
    print::{self, OutputFormat, changes},
};
use crate::{
    client::Client,
    model::{Run, RunFilter, UndoRequest, Undone},
    workspace::walk::walk,
};

const AFTER_HELP: &str = "\
pinfold puts back what changed between the run's checkpoints, which includes your own edits while it ran. On a terminal it \
shows the list and asks. It changes nothing if one of those files has changed again since the run, unless you give --force. \
It saves whatever it replaces, and --redo brings that back. If an undo is interrupted, give the same command again.

Examples:
  pinfold undo last
  pinfold undo last .env src/main.rs
  pinfold undo last --turn 2 --dry-run
  pinfold undo last --redo";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// Undo only the changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Go back to the end of this turn, and not to the run's start
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    /// Take back the last undo, or the undo with this number
    #[arg(long, value_name = "N", require_equals = true, conflicts_with = "turn")]
    redo: Option<Option<u32>>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also replace the files that have changed since the run, remove those that were moved in from a skipped path, and go
    /// ahead beside a live run
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let run = client.get(&args.run).await?;
    let id = run.id.as_str();
    if args.redo == Some(None)
        && args.paths.first().is_some_and(|it| it.to_string_lossy().parse::<u32>().is_ok() && !it.exists())
    {
        return Err(Failure::Usage("write an undo's number after an equals sign, as in --redo=1".into()));
    }
    super::diff::name_other_workspace(&run);
    let request = UndoRequest {
        paths: locate(args.paths, &run),
        turn: args.turn,
        redo: args.redo.is_some(),
        number: args.redo.flatten(),
        dry_run: args.dry_run,
        force: args.force,
    };
    let is_agreed = args.yes || args.dry_run;
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal() && !args.format.json;
    if args.run == "last" && !is_agreed && !can_ask {
        check_meant(client, &run).await?;
    }
    let mut is_shown = false;
    if can_ask && !is_agreed {
        let planned = client.undo(id, &UndoRequest { dry_run: true, ..request.clone() }).await?;
        is_shown = !planned.changes.is_empty()
            && (args.force || planned.conflicts.is_empty() && planned.live_run.is_none());
        if is_shown {
            args.format.report(&planned, describe)?;
            if !print::ask("Go ahead?")? {
                print::say("nothing was changed");
                return Ok(1);
            }
            let again = client.undo(id, &UndoRequest { dry_run: true, ..request.clone() }).await?;
            if again != planned {
                return Err(Failure::Usage("the workspace has changed while the question stood, so nothing was done; give the command again".into()));
            }
        }
    }
    let undone = client.undo(id, &request).await?;
    if !is_shown {
        args.format.report(&undone, describe)?;
    }
    if undone.dry_run && !undone.conflicts.is_empty() && !args.force {
        print::say("without --force, the undo would be refused because of the conflicts");
        return Ok(1);
    }
    match undone.number {
        Some(number) => print::say(format!("done; `pinfold undo {id} --redo={number}` takes this back")),
        None if undone.changes.is_empty() && !undone.left.is_empty() => {
            print::say("nothing could be restored");
            return Ok(1);
        }
        None if undone.changes.is_empty() => print::say(
            "there is nothing to undo; after an earlier undo, --redo brings the run's changes back",
        ),
        None => {}
    }
    super::diff::mention_held(client, &run).await?;
    Ok(0)
}

/// Someone who works in two projects may take `last` for the last run in this one.
async fn check_meant(client: &Client, last: &Run) -> Result<(), Failure> {
    let Ok(here) = env::current_dir() else { return Ok(()) };
    let worked_here = |run: &Run| here.starts_with(walk(run.workspace()).real);
    if client.is_remote() || worked_here(last) {
        return Ok(());
    }
    let recent = client.list(&RunFilter::default()).await?.runs;
    match recent.iter().find(|run| run.checkpoints.is_some() && worked_here(run)) {
        Some(other) => Err(Failure::Usage(format!(
            "nothing was changed, because your last run, {}, worked in another directory; give that id, or {} for the last run here",
            last.id, other.id
        ))),
        None => Ok(()),
    }
}

fn describe(undone: &Undone) -> Vec<String> {
    let mut lines = changes::lines(&undone.changes, ["restore", "revert", "remove"], undone.truncated);
    lines
        .extend(undone.conflicts.iter().map(|path| format!("conflict  {path} (it has changed again since)")));
    lines.extend(undone.left.iter().map(|it| format!("leave     {}: {}", it.path, it.reason)));
    lines
}
