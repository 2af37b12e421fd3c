//! Clones a `source` in a run of its own, which has the rules and credentials of the request and stays in the history.

use super::{Caller, Placement, RunError, Runs, sources};
use crate::model::{Mode, PolicyRef, Run, RunRequest, State, WorkspaceSource, hex_digest};

const SCRIPT: &str = r#"# Clones the source.
set -e
GIT_TERMINAL_PROMPT=0 && export GIT_TERMINAL_PROMPT
git clone --quiet -- "$1" .
[ -z "$2" ] || git -c advice.detachedHead=false checkout --quiet "$2" --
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
    let command = ["sh", "-c", SCRIPT, "clone", &url, &source.git_ref.unwrap_or_default()];
    let mut cloning = request.clone().for_command(command.map(String::from).into());
    cloning.source = Some(WorkspaceSource::default());
    cloning.mode = Some(Mode::Edit);
    if let Some(name) = &request.agent {
        let settings = runs.scheduler.settings();
        let (_, agent) = settings.catalogue.agent(name)?;
        cloning.policies.splice(..0, agent.policies.iter().cloned().map(PolicyRef::Name));
    }
    let key = key.map(|key| format!("clone-{}", hex_digest(&[key.as_bytes()])));
    let accepted = runs.admission.accept(caller.clone(), cloning, key, Placement::default()).await?;
    let run = runs.reader.wait(&accepted.run.id).await?;
    if run.state != State::Succeeded {
        return Err(RunError::CloneFailed(failure(&run)));
    }
    Ok(WorkspaceSource { run: Some(run.id.to_string()), ..WorkspaceSource::default() })
}

fn failure(run: &Run) -> String {
    let cause = match (run.denials.first(), &run.message) {
        (Some(denial), _) => format!(", and was denied {}", denial.denial.target),
        (None, Some(message)) => format!(": {message}"),
        (None, None) => String::new(),
    };
    format!(
        "run {0}, which was to clone the source, has ended as {1}{cause}; `pinfold logs {0}` has git's words",
        run.id, run.state
    )
}
