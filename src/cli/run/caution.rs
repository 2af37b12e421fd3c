//! Says when a command line that is valid will not do what it seems to ask for.

use std::path::Path;

use crate::{cli::print, client::Client, model::RunRequest};

/// A relative `--deny` that was written from here, when the workspace is elsewhere.
pub async fn misplaced_denies(client: &Client, request: &RunRequest) {
    let denied = request.policy.iter().flat_map(|policy| &policy.files.deny).map(Path::new);
    for path in denied.filter(|path| path.is_relative() && path.exists()) {
        let workspace = match &request.resume {
            Some(run) if request.cwd.as_os_str().is_empty() => client.get(run).await.ok().map(|run| run.cwd),
            _ => Some(request.cwd.clone()),
        };
        if let Some(meant) = workspace.map(|workspace| workspace.join(path)).filter(|meant| !meant.exists()) {
            print::say(format!(
                "--deny is relative to the workspace, so it names {meant:?}, which does not exist"
            ));
        }
    }
}

/// A CLI looks upwards for its instructions, and finds none there in a sandbox.
pub fn part_of_a_repository(request: &RunRequest) {
    // A home that is a repository of settings makes no project of what is in it.
    let mut above =
        request.cwd.ancestors().take_while(|path| path.to_str() != request.caller_env.get("HOME"));
    let grants =
        request.policy.as_ref().is_some_and(|it| !it.files.read.is_empty() || !it.files.write.is_empty());
    if let Some(top) = above.find(|path| path.is_absolute() && path.join(".git").exists())
        && top != request.cwd
        && !grants
    {
        print::say(format!(
            "the agent sees only this part of the repository, without git or a top-level AGENTS.md; -C {top:?} gives the agent the whole repository"
        ));
    }
}
