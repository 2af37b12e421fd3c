//! Has a keeper show, apply or discard a run's held changes, as the run's user.

use std::sync::Arc;

use super::{
    Caller, CallerPermits, Launcher, RunError, RunStore, Scheduler, blocking,
    keeper_pool::{IdleKeeper, LEASE},
};
use crate::{
    ipc::launch::{Chore, HeldJob, HeldRefusal, KeeperConfig},
    model::{ApplyRequest, HeldChanges, RunId, Spec},
};

const MAX_PATHS: usize = 1000;
const MAX_PATH: usize = 4095;

pub struct HeldChangeReview {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
    pub(super) launcher: Arc<Launcher>,
    pub(super) permits: Arc<CallerPermits>,
}

impl HeldChangeReview {
    /// Without a `request`, this only lists the changes.
    pub async fn review(
        self: &Arc<Self>,
        caller: Caller,
        id: RunId,
        mut request: Option<ApplyRequest>,
    ) -> Result<HeldChanges, RunError> {
        if let Some(request) = &request {
            check_paths(&request.paths)?;
        }
        let _permit = self.permits.acquire(caller.account.uid).await;
        let this = self.clone();
        blocking(move || {
            let spec = this.store.files.spec(&id)?.ok_or_else(|| RunError::NotFound(id.to_string()))?;
            if let Some(request) = &mut request {
                if !request.discard {
                    this.check_may_apply(&caller, &spec)?;
                }
                for path in &mut request.paths {
                    *path = spec.workspace().join(&path);
                }
            }
            ask_keeper(&this.launcher, &spec, request)
        })
        .await
    }

    /// Whoever applies a change can run code as the run's user, outside the sandbox.
    fn check_may_apply(&self, caller: &Caller, spec: &Spec) -> Result<(), RunError> {
        if caller.scope().is_none_or(|uid| uid == spec.user.uid) {
            return Ok(());
        }
        let settings = self.scheduler.settings();
        let has_root = settings.tenant_of(&caller.account).is_some_and(|tenant| tenant.root.is_some());
        if has_root || settings.of(&caller.account.name).policies.is_some() {
            return Err(RunError::Forbidden(format!(
                "you are held to the admin's policies, which protect these files of {}; root can run `pinfold apply {}`",
                spec.user.name, spec.id
            )));
        }
        // The admin may have taken that user from the caller since the run.
        super::user::choose(true, &settings, caller, Some(&spec.user.name))?;
        Ok(())
    }
}

/// Blocks.
pub fn ask_keeper(
    launcher: &Launcher,
    spec: &Spec,
    request: Option<ApplyRequest>,
) -> Result<HeldChanges, RunError> {
    let job = HeldJob { homes: launcher.state.homes_of(&spec.user)?, run: spec.id.clone(), request };
    let config = KeeperConfig { user: spec.user.clone(), init: None, chore: Some(Chore::Held(job)) };
    match IdleKeeper::start(&config)?.answer(LEASE)? {
        Ok(changes) => Ok(changes),
        Err(HeldRefusal::Invalid(why)) => Err(RunError::Invalid(why)),
        Err(HeldRefusal::Conflict(why)) => Err(RunError::HeldConflict(why)),
        Err(HeldRefusal::Failed(why)) => Err(RunError::HeldFailed(why)),
    }
}

pub fn check_paths(paths: &[std::path::PathBuf]) -> Result<(), RunError> {
    if paths.len() > MAX_PATHS || paths.iter().any(|path| path.as_os_str().len() > MAX_PATH) {
        return Err(RunError::Invalid(format!(
            "`paths` takes at most {MAX_PATHS} paths of up to {MAX_PATH} bytes; name a directory instead"
        )));
    }
    Ok(())
}
