//! `pinfold apply`.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    CommandResult, Failure,
    print::{self, OutputFormat, output::as_text, words},
};
use crate::{
    client::Client,
    model::{ApplyRequest, HeldChange, Run, printable},
    workspace::walk::walk,
};

const AFTER_HELP: &str = "\
A run's changes to protected files, such as git's hooks and config or .vscode, stay in a private copy. They can make \
this host run code, so read them before you apply them. Until you apply or discard them, later runs in the same \
workspace go on from the held copy.

pinfold exits with 1 if changes are held and you leave them held.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// Take only the changes at or below these paths [default: all that are held]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Apply the changes without asking
    #[arg(short, long)]
    yes: bool,
    /// Drop the changes without asking, and leave the host's files as they are
    #[arg(long, conflicts_with = "force")]
    discard: bool,
    /// Apply a change even if the host's file or branch has changed since the run
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let run = client.get(&args.run).await?;
    let mut held = client.held(run.id.as_str()).await?;
    for warning in &held.warnings {
        print::say(warning);
    }
    let mut paths = Vec::new();
    for path in &args.paths {
        paths.push(find(path, &run, &held.changes)?);
    }
    let is_named = |change: &HeldChange| paths.iter().any(|path| Path::new(&change.path).starts_with(path));
    held.changes.retain(|change| paths.is_empty() || is_named(change));
    let is_decided = args.yes || args.discard;
    if args.format.json && (!is_decided || held.changes.is_empty()) {
        args.format.report(&held, |_| Vec::new())?;
        return Ok(0);
    }
    if held.changes.is_empty() {
        print::say(why_nothing_is_held(&run));
        return Ok(0);
    }
    if !is_decided {
        for change in &held.changes {
            show(change, &run)?;
        }
        let count = held.changes.len();
        let what = if count == 1 { "this change".into() } else { format!("these {count} changes") };
        if !print::ask(&format!("Apply {what}?"))? {
            print::say("nothing was applied; --yes applies the changes, and --discard drops them");
            return Ok(1);
        }
    }
    let request = ApplyRequest { paths, discard: args.discard, force: args.force, digest: Some(held.digest) };
    let done = client.apply(run.id.as_str(), &request).await?;
    let verb = if args.discard { "discarded" } else { "applied" };
    let line =
        |change: &HeldChange| format!("{verb} {} ({})", words::in_workspace(&change.path, &run), change.kind);
    args.format.report(&done, |done| done.changes.iter().map(line).collect())?;
    Ok(0)
}

/// A relative path starts here, or else at the run's workspace, as in the message that names it.
fn find(typed: &Path, run: &Run, changes: &[HeldChange]) -> Result<PathBuf, Failure> {
    let candidates = [std::path::absolute(typed)?, run.workspace().join(typed)].map(|path| walk(&path).real);
    let has_change = |path: &PathBuf| changes.iter().any(|change| Path::new(&change.path).starts_with(path));
    candidates.into_iter().find(has_change).ok_or_else(|| {
        let id = &run.id;
        Failure::Usage(format!(
            "run {id} has no held change at {typed:?}; `pinfold apply {id}` shows what is held"
        ))
    })
}

fn why_nothing_is_held(run: &Run) -> String {
    let id = &run.id;
    if !run.state.is_final() {
        format!("run {id} has not ended, and pinfold holds a run's changes when it ends")
    } else if run.held.is_empty() {
        format!("nothing is held for run {id}")
    } else {
        format!(
            "nothing is held for run {id} any more; its changes were applied or discarded, or a later run went on from them"
        )
    }
}

fn show(change: &HeldChange, run: &Run) -> io::Result<()> {
    let mut title = format!("=== {} ({}", words::in_workspace(&change.path, run), change.kind);
    if change.run_id != run.id {
        title += &format!(" by run {}", change.run_id);
    }
    if change.conflict {
        title += "; the host's file or branch has changed since, so this needs --force";
    }
    print::line(printable(&title) + ")")?;
    print::line(as_text(change.diff.as_bytes()))
}
