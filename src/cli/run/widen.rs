//! Gives an agent that is started in a repository's subfolder the whole repository as its workspace.

use std::path::Path;

use crate::{
    cli::print,
    client::Client,
    model::{RunRequest, shell_words},
};

/// A CLI looks upwards for git and for its instructions. `is_named` says whether the user gave `-C`.
pub async fn to_repository(client: &Client, request: &mut RunRequest, is_named: bool) {
    if let Some(remark) = find_repository(client, request, is_named).await {
        print::say(remark);
    }
}

/// The same, and returns what to tell the user.
pub async fn find_repository(client: &Client, request: &mut RunRequest, is_named: bool) -> Option<String> {
    if request.workspace.is_some() {
        return None;
    }
    let top = top_above(request)?;
    let flag = shell_words(&["--workspace".into(), top.to_string_lossy().into()]);
    if is_named {
        let files = request.policy.as_ref().map(|policy| &policy.files);
        if files.is_some_and(|files| !files.read.is_empty() || !files.write.is_empty()) {
            return None;
        }
        return Some(format!(
            "the agent sees only this part of the repository, without git or a top-level AGENTS.md; {flag} gives the agent the whole repository"
        ));
    }
    // Only the paths matter here, and a prompt can be large.
    let narrow = RunRequest { prompt: None, stdin: None, ..request.clone() };
    let widened = RunRequest { workspace: Some(top.into()), workspace_inferred: true, ..narrow.clone() };
    // A keeper decides, as the run's user. An older daemon refuses the fields, and the run is then as it always was.
    match client.inspect(&widened, None).await {
        Ok(_) => {
            let remark = format!(
                "the workspace is the repository's top, {top:?}; `-C .` keeps the agent to this directory"
            );
            request.workspace = widened.workspace;
            request.workspace_inferred = true;
            Some(remark)
        }
        Err(error) if client.inspect(&narrow, None).await.is_ok() => Some(format!(
            "{error}. The workspace is this directory; {flag} gives the agent the whole repository"
        )),
        // The request fails either way, and its own error says why.
        Err(_) => None,
    }
}

/// The nearest directory with a `.git`. What the `.git` says is not read, since an agent may have written it.
pub fn repository_top(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|path| path.join(".git").symlink_metadata().is_ok())
}

/// The top of the repository, unless that is where the run starts.
fn top_above(request: &RunRequest) -> Option<&Path> {
    let top = repository_top(&request.cwd)?;
    // A home that is a repository of settings makes no project of what is in it.
    let home = request.caller_env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok());
    let is_too_wide = top.parent().is_none() || home.is_some_and(|home| home.starts_with(top));
    if top == request.cwd || is_too_wide { None } else { Some(top) }
}
