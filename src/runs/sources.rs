//! Gives a workspace to a request that has a `source` in place of a path: a new one, an earlier run's, or a clone.

use super::{Caller, RunError, assign::Assigner};
use crate::{
    config::TenantSettings,
    model::{RunId, RunRequest, WorkspaceSource},
};

const MAX_FIELD: usize = 2048;

pub fn check(source: &WorkspaceSource, request: &RunRequest) -> Result<(), RunError> {
    let WorkspaceSource { git, git_ref, run } = source;
    let is_bad = |text: &String| {
        !(1..=MAX_FIELD).contains(&text.len()) || text.starts_with('-') || text.contains(char::is_control)
    };
    let fault = if !request.cwd.as_os_str().is_empty()
        || request.workspace.is_some()
        || request.resume.is_some()
    {
        "`source` takes the place of `cwd`, `workspace` and `resume`; give only one"
    } else if run.is_some() && git.is_some() || git_ref.is_some() && git.is_none() {
        "`source` has either `run`, or `git` and perhaps `ref`, or nothing"
    } else if [git, git_ref, run].into_iter().flatten().any(is_bad) {
        "each field of `source` has 1 to 2048 bytes on one line, and does not start with -"
    } else if git.as_ref().is_some_and(|git| url::Url::parse(git).is_ok_and(|url| url.password().is_some())) {
        "the URL in `source` has a password, which would be stored; give it as a credential of the policy"
    } else {
        return Ok(());
    };
    Err(RunError::Invalid(fault.into()))
}

/// Puts a `cwd` in place of the `source`. Returns whether the keeper must make that directory. Blocks.
pub fn fill_in(
    assigner: &Assigner,
    tenant: Option<&TenantSettings>,
    caller: &Caller,
    id: &RunId,
    request: &mut RunRequest,
) -> Result<bool, RunError> {
    let Some(source) = request.source.take() else { return Ok(false) };
    check(&source, request)?;
    if let Some(run) = &source.run {
        let spec = assigner.store.files.spec(&assigner.reader.find(caller, run)?)?;
        let spec = spec.ok_or_else(|| RunError::NotFound(run.clone()))?;
        if let Some(task) = &spec.task {
            return Err(RunError::Invalid(format!(
                "run {run} worked in a task's checkout; `pinfold task exec {task} -- COMMAND` runs a command there"
            )));
        }
        request.cwd = spec.workspace().into();
        return Ok(false);
    }
    let Some(directory) = tenant.and_then(TenantSettings::fresh_workspaces) else {
        return Err(RunError::Invalid(
            "a new workspace is made in a tenant's own `root`; name a tenant that has one, or give `cwd`"
                .into(),
        ));
    };
    request.cwd = directory.join(id.as_str());
    Ok(true)
}
