//! Brings what runs ask to their approvers, and the answers back. A keeper holds each request; all that the daemon
//! knows beyond the logs is who is connected.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, time::sleep};

use super::{Caller, RunError, Runs};
use crate::{
    ipc::control::Request,
    model::{Approval, ApprovalList, ApprovalState, Decision},
};

/// How long someone who only polls counts as connected.
const POLL_LASTS: Duration = Duration::from_secs(10);
/// How long approvers have to come back after a restart.
const RETURN_TIME: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Approvers {
    /// By whose runs they see: how many follow, and until when a poll counts.
    present: Mutex<HashMap<Option<u32>, (usize, Instant)>>,
    /// Ticks whenever the pending approvals change.
    pub changed: watch::Sender<()>,
}

impl Default for Approvers {
    fn default() -> Self {
        Self { present: Mutex::default(), changed: watch::Sender::new(()) }
    }
}

impl Approvers {
    fn present(&self) -> MutexGuard<'_, HashMap<Option<u32>, (usize, Instant)>> {
        self.present.lock()
    }

    fn are_there_for(&self, caller: u32) -> bool {
        let is_there = |(following, until): &(usize, Instant)| *following > 0 || Instant::now() < *until;
        [None, Some(caller)].iter().any(|scope| self.present().get(scope).is_some_and(is_there))
    }
}

/// A connected approver, for as long as this lives.
pub struct Approver {
    runs: Arc<Runs>,
    scope: Option<u32>,
    changes: watch::Receiver<()>,
}

impl Approver {
    /// Returns at once the first time, and then when the list may be another.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    pub fn list(&self) -> ApprovalList {
        self.runs.pending_approvals(self.scope)
    }
}

impl Drop for Approver {
    fn drop(&mut self) {
        self.runs.approvers.present().entry(self.scope).and_modify(|(following, _)| *following -= 1);
    }
}

impl Runs {
    fn pending_approvals(&self, scope: Option<u32>) -> ApprovalList {
        let mut approvals: Vec<_> = self.all_live(scope).iter().flat_map(|live| live.approvals()).collect();
        approvals.sort_by(|a, b| (a.expires_at, &a.id).cmp(&(b.expires_at, &b.id)));
        ApprovalList { approvals }
    }

    pub fn poll_approvals(&self, scope: Option<u32>) -> ApprovalList {
        self.approvers.present().entry(scope).or_insert((0, Instant::now())).1 = Instant::now() + POLL_LASTS;
        self.pending_approvals(scope)
    }

    pub fn approver(self: &Arc<Self>, scope: Option<u32>) -> Approver {
        self.approvers.present().entry(scope).or_insert((0, Instant::now())).0 += 1;
        let mut changes = self.approvers.changed.subscribe();
        changes.mark_changed();
        Approver { runs: self.clone(), scope, changes }
    }

    pub async fn decide(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        decision: Decision,
    ) -> Result<Approval, RunError> {
        let unknown = || RunError::NoApproval(id.chars().take(64).collect());
        let run =
            self.resolve(caller, id.split_once('-').ok_or_else(unknown)?.0).await.map_err(|_| unknown())?;
        let live = self.live(&run).ok_or(RunError::Settled)?;
        let approval =
            live.approvals().into_iter().find(|approval| approval.id == id).ok_or(RunError::Settled)?;
        let (state, by) = (decision.into(), Some(caller.account.name.clone()));
        self.order(&live, Request::Decide { id: id.into(), state, by: by.clone() }).await?;
        tracing::info!(run_id = %run, user = caller.account.name, "approval {id} {state}");
        // The answer reaches the daemon through the log.
        let _ = tokio::time::timeout(RETURN_TIME, live.until(|view| !view.run.approvals.contains(&approval)))
            .await;
        Ok(Approval { state, decided_by: by, ..approval })
    }

    /// Denies whatever waits for an approver who is not there. Never returns.
    pub async fn deny_unattended(self: Arc<Self>) {
        let mut changes = self.approvers.changed.subscribe();
        if !self.pending_approvals(None).approvals.is_empty() {
            sleep(RETURN_TIME).await;
        }
        loop {
            let asking: Vec<_> =
                self.all_live(None).into_iter().filter(|live| !live.approvals().is_empty()).collect();
            for live in asking.iter().filter(|live| !self.approvers.are_there_for(live.spec.caller_uid)) {
                for Approval { id, .. } in live.approvals() {
                    let (runs, live) = (self.clone(), live.clone());
                    // A keeper that does not answer must not hold up the rest.
                    tokio::spawn(async move {
                        runs.order(&live, Request::Decide { id, state: ApprovalState::NoApprover, by: None })
                            .await
                    });
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(LOOK_INTERVAL), if !asking.is_empty() => {}
            }
        }
    }
}
