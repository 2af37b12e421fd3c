//! Clones a `source` in a run of its own, which has the rules and credentials of the request and stays in the history.

use std::path::Path;

use super::{Caller, Placement, RunError, Runs, sources};
use crate::model::{Mode, PolicyRef, RunId, RunRequest, State, WorkspaceSource, hex_digest};

const CLONE: &str = r#"# Clones the source.
set -e
GIT_TERMINAL_PROMPT=0 && export GIT_TERMINAL_PROMPT
git clone --quiet -- "$1" .
[ -z "$2" ] || git -c advice.detachedHead=false checkout --quiet "$2" --
git submodule --quiet update --init --recursive"#;

const UPDATE: &str = r#"# Brings the new commits of its origin into a clone.
set -e
GIT_TERMINAL_PROMPT=0 && export GIT_TERMINAL_PROMPT
git fetch --quiet --tags origin
[ -z "$1" ] || git -c advice.detachedHead=false checkout --quiet "$1" --
if git rev-parse --quiet --verify '@{upstream}' > /dev/null 2>&1; then
    git merge --quiet --ff-only '@{upstream}' || {
        echo "the branch has diverged from its origin; name $(git rev-parse --abbrev-ref '@{upstream}') as the base" >&2
        exit 1
    }
fi
git submodule --quiet update --init --recursive"#;

/// Returns a source that names the run which made the clone, or `source` itself if it has nothing to clone. A repeat
/// with the same `key` clones once.
pub async fn clone_source(
    runs: &Runs,
    caller: &Caller,
    source: WorkspaceSource,
    request: &RunRequest,
    key: Option<&str>,
) -> Result<WorkspaceSource, RunError> {
    sources::check(&source, request)?;
    let Some(url) = source.git else { return Ok(source) };
    let command = ["sh", "-c", CLONE, "clone", &url, &source.git_ref.unwrap_or_default()];
    let mut cloning = git_request(runs, request, &command)?;
    cloning.source = Some(WorkspaceSource::default());
    let key = key.map(|key| format!("clone-{}", hex_digest(&[key.as_bytes()])));
    let run = perform(runs, caller, cloning, key, "clone the source").await?;
    Ok(WorkspaceSource { run: Some(run.to_string()), ..WorkspaceSource::default() })
}

/// Fetches into a clone that `clone_source` made, and moves its branch, or the branch `base`, forward.
pub async fn update_clone(
    runs: &Runs,
    caller: &Caller,
    clone: &Path,
    base: Option<&str>,
    request: &RunRequest,
) -> Result<(), RunError> {
    let mut updating = git_request(runs, request, &["sh", "-c", UPDATE, "update", base.unwrap_or_default()])?;
    updating.cwd = clone.into();
    perform(runs, caller, updating, None, "fetch the source's new commits").await?;
    Ok(())
}

fn git_request(runs: &Runs, like: &RunRequest, command: &[&str]) -> Result<RunRequest, RunError> {
    let mut request = like.clone().for_command(command.iter().map(|word| word.to_string()).collect());
    request.mode = Some(Mode::Edit);
    if let Some(name) = &like.agent {
        let settings = runs.scheduler.settings();
        let (_, agent) = settings.catalogue.agent(name)?;
        request.policies.splice(..0, agent.policies.iter().cloned().map(PolicyRef::Name));
    }
    Ok(request)
}

async fn perform(
    runs: &Runs,
    caller: &Caller,
    request: RunRequest,
    key: Option<String>,
    purpose: &str,
) -> Result<RunId, RunError> {
    let accepted = runs.admission.accept(caller.clone(), request, key, Placement::default()).await?;
    let run = runs.reader.wait(&accepted.run.id).await?;
    if run.state == State::Succeeded {
        return Ok(run.id);
    }
    let cause = match (run.denials.first(), run.message) {
        (Some(denial), _) => format!(", and was denied {}", denial.denial.target),
        (None, Some(message)) => format!(": {message}"),
        (None, None) => {
            runs.reader.last_complaint(&run.id).await.map(|said| format!(": {said}")).unwrap_or_default()
        }
    };
    Err(RunError::CloneFailed(format!(
        "run {0}, which was to {purpose}, has ended as {1}{cause}; `pinfold logs {0}` has git's words",
        run.id, run.state
    )))
}
