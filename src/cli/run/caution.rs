//! Says when a command line that is valid will not do what it seems to ask for.

use std::path::Path;

use crate::{
    cli::print,
    client::Client,
    model::{Run, RunRequest},
};

/// A relative `--deny` that was written from here, when the workspace is elsewhere.
pub async fn misplaced_denies(client: &Client, request: &RunRequest) {
    if request.workspace_inferred {
        return;
    }
    let denied = request.policy.iter().flat_map(|policy| &policy.files.deny).map(Path::new);
    for path in denied.filter(|path| path.is_relative() && path.exists()) {
        let workspace = match (&request.workspace, &request.resume) {
            (Some(workspace), _) => workspace.clone(),
            (None, Some(run)) if request.cwd.as_os_str().is_empty() => match client.get(run).await {
                // The deny may start at either directory.
                Ok(run) if run.workspace().join(path).exists() => continue,
                Ok(run) => run.cwd,
                Err(_) => continue,
            },
            (None, _) => request.cwd.clone(),
        };
        let meant = workspace.join(path);
        if !meant.exists() {
            print::say(format!(
                "--deny is relative to the workspace, so it names {meant:?}, which does not exist"
            ));
        } else if request.workspace.is_some() && meant.canonicalize().ok() != path.canonicalize().ok() {
            print::say(format!(
                "--deny is relative to the workspace, so it names {meant:?}, and not the {path:?} in this directory"
            ));
        }
    }
}

/// A budget for a plain command, of which the proxy reads no host's answers.
pub async fn unmetered_budget(client: &Client, request: &RunRequest, run: &Run) {
    let is_asked =
        request.policy.as_ref().is_some_and(|it| it.limits.tokens.is_some() || it.limits.cost.is_some());
    if is_asked
        && run.limits.budget.is_set()
        && run.adapter.is_none()
        && let Ok(Run { policy: Some(policy), .. }) = client.get(run.id.as_str()).await
        && policy.network.meter.is_empty()
    {
        print::say(
            "the budget counts nothing, because pinfold knows no model host of this command; name one in a policy's network.meter",
        );
    }
}
