//! `pinfold diff`.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use super::{
    failure::{CommandResult, Failure},
    print::{self, OutputFormat, changes, output::as_text},
};
use crate::{client::Client, model::Run, workspace::walk::walk};

const AFTER_HELP: &str = "\
pinfold compares the checkpoint from before the run with the one from its end, or with the workspace as it is now if the \
run is live. So the changes include any that you made while it ran. The patch leaves out directories and git's own files, \
which --stat lists.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// Show only the changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List the paths, and what the checkpoint skips, without the contents
    #[arg(long)]
    stat: bool,
    /// Show only what this turn changed
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let run = client.get(&args.run).await?;
    let (id, paths) = (run.id.as_str(), locate(args.paths, &run));
    if args.format.json && !args.stat {
        args.format.report(&client.diff(id, &paths, args.turn).await?, |_| Vec::new())?;
        return Ok(0);
    }
    let list = client.changes(id, &paths, args.turn).await?;
    for warning in &list.warnings {
        print::say(warning);
    }
    name_other_workspace(&run);
    mention_held(client, &run).await?;
    if let Some(path) = paths
        .iter()
        .find(|path| list.changes.is_empty() && run.workspace().join(path).symlink_metadata().is_err())
    {
        return Err(Failure::Usage(format!("there is no {path:?}, and the run did not change it")));
    }
    if args.stat {
        args.format.report(&list, |list| {
            let mut lines = changes::lines(&list.changes, ["added", "modified", "deleted"], list.truncated);
            lines.extend(list.skipped.iter().map(|it| format!("skipped   {} ({})", it.path, it.reason)));
            lines.push(changes::summary(&list.counts));
            lines
        })?;
        return Ok(0);
    }
    let diff = client.diff(id, &paths, args.turn).await?;
    let text = if io::stdout().is_terminal() { as_text(diff.diff.as_bytes()) } else { diff.diff };
    io::stdout().write_all(text.as_bytes())?;
    for change in list.changes.iter().filter(|it| it.skipped.is_some() && !it.git) {
        print::say(format!("not shown: {}", changes::line(change, &change.kind.to_string())));
    }
    if diff.truncated {
        print::say("the patch is too long, and was cut short; name some paths, or use --stat");
    } else if list.changes.iter().any(|it| it.git || it.directory && it.skipped.is_none()) {
        print::say("directories or git's own files have changed too; --stat lists them");
    } else if list.changes.is_empty() {
        let unseen =
            if list.skipped.is_empty() { "" } else { " in its checkpoint; --stat lists what that skips" };
        print::say(changes::summary(&list.counts) + unseen);
    }
    Ok(0)
}

/// As for git, a relative path starts here. From outside the workspace, it starts at the workspace.
pub fn locate(typed: Vec<PathBuf>, run: &Run) -> Vec<PathBuf> {
    let workspace = walk(run.workspace()).real;
    let here = env::current_dir().ok().filter(|here| here.starts_with(&workspace));
    let locate = |path: PathBuf| match (&here, path.parent(), path.file_name()) {
        // It may reach the workspace through a link. Its last part may be a link that the run made.
        (_, Some(above), Some(name)) if path.is_absolute() && !path.starts_with(&workspace) => {
            walk(above).real.join(name)
        }
        (Some(here), ..) => here.join(path),
        _ => path,
    };
    typed.into_iter().map(locate).collect()
}

/// The paths that follow could pass for those of the directory that the user is in.
pub fn name_other_workspace(run: &Run) {
    if !env::current_dir().is_ok_and(|here| here.starts_with(walk(run.workspace()).real)) {
        print::say(format!("run {} worked in {}", run.id, run.workspace().display()));
    }
}

pub async fn mention_held(client: &Client, run: &Run) -> Result<(), Failure> {
    if !run.held.is_empty() && !client.held(run.id.as_str()).await?.changes.is_empty() {
        print::say(format!(
            "the run's changes to protected files are held apart, and later runs see them; `pinfold apply {0}` shows them, \
             and `pinfold apply {0} --discard` drops them",
            run.id
        ));
    }
    Ok(())
}
