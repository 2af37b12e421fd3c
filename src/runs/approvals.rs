//! Brings what runs ask to their approvers, and the answers back. A keeper holds each request; all that the daemon
//! knows beyond the logs is who is connected.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{Caller, LiveGrants, RunControl, RunError, RunReader, Scheduler};
use crate::{
    ipc::control::Request,
    model::{Answer, Approval, ApprovalAnswer, ApprovalList, ApprovalState, Denial, Grants, NetworkGrants},
};

/// How long someone counts as connected after a poll, or after the end of a stream.
const POLL_LASTS: Duration = Duration::from_secs(10);
/// How long approvers have to come back after a restart.
const RETURN_TIME: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Approvals {
    scheduler: Arc<Scheduler>,
    reader: Arc<RunReader>,
    control: Arc<RunControl>,
    grants: Arc<LiveGrants>,
    /// By whose runs the approvers see.
    present: Mutex<HashMap<Option<u32>, Presence>>,
}

struct Presence {
    /// How many approvers follow the list.
    followers: usize,
    /// Until when the last poll, or the last follower who left, counts as an approver.
    polled_until: Instant,
}

impl Default for Presence {
    fn default() -> Self {
        Self { followers: 0, polled_until: Instant::now() }
    }
}

/// A connected approver, for as long as this lives.
pub struct ConnectedApprover {
    approvals: Arc<Approvals>,
    scope: Option<u32>,
    changes: watch::Receiver<()>,
}

impl ConnectedApprover {
    /// Returns at once the first time, and then when the list may be another.
    pub async fn changed(&mut self) {
        let _ = self.changes.changed().await;
    }

    pub fn list(&self) -> ApprovalList {
        self.approvals.pending(self.scope)
    }
}

impl Drop for ConnectedApprover {
    fn drop(&mut self) {
        if let Some(presence) = self.approvals.present.lock().get_mut(&self.scope) {
            presence.followers -= 1;
            // A page that is being reloaded comes back in a moment.
            presence.polled_until = Instant::now() + POLL_LASTS;
        }
    }
}

impl Approvals {
    pub fn new(
        scheduler: Arc<Scheduler>,
        reader: Arc<RunReader>,
        control: Arc<RunControl>,
        grants: Arc<LiveGrants>,
    ) -> Self {
        Self { scheduler, reader, control, grants, present: Mutex::default() }
    }

    fn has_approver_for(&self, caller: u32) -> bool {
        let is_there = |presence: &Presence| presence.followers > 0 || Instant::now() < presence.polled_until;
        [None, Some(caller)].iter().any(|scope| self.present.lock().get(scope).is_some_and(is_there))
    }

    fn pending(&self, scope: Option<u32>) -> ApprovalList {
        let mut approvals: Vec<_> =
            self.scheduler.all_live(scope).iter().flat_map(|live| live.approvals()).collect();
        approvals.sort_by(|a, b| (a.expires_at, &a.id).cmp(&(b.expires_at, &b.id)));
        ApprovalList { approvals }
    }

    pub fn poll(&self, scope: Option<u32>) -> ApprovalList {
        self.present.lock().entry(scope).or_default().polled_until = Instant::now() + POLL_LASTS;
        self.pending(scope)
    }

    pub fn follow(self: &Arc<Self>, scope: Option<u32>) -> ConnectedApprover {
        self.present.lock().entry(scope).or_default().followers += 1;
        let mut changes = self.scheduler.approval_changes();
        changes.mark_changed();
        ConnectedApprover { approvals: self.clone(), scope, changes }
    }

    pub async fn decide(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        ApprovalAnswer { decision, on_behalf_of }: ApprovalAnswer,
    ) -> Result<Approval, RunError> {
        if on_behalf_of.as_ref().is_some_and(|name| !(1..=256).contains(&name.len())) {
            return Err(RunError::Invalid("`onBehalfOf` is a name of 1 to 256 bytes".into()));
        }
        let unknown = || RunError::NoApproval(id.chars().take(64).collect());
        let run = self
            .reader
            .resolve(caller, id.split_once('-').ok_or_else(unknown)?.0)
            .await
            .map_err(|_| unknown())?;
        let live = self.scheduler.live(&run).ok_or(RunError::Settled)?;
        let approval =
            live.approvals().into_iter().find(|approval| approval.id == id).ok_or(RunError::Settled)?;
        let mut to_save = None;
        if decision == Answer::AllowAlways {
            // A rule for the host would not allow what a credential's `ask` holds.
            let host = approval.target.parse().ok().filter(|_| approval.rule.starts_with(Denial::OF_ASK));
            let only_hosts = || {
                RunError::Invalid(
                    "only a host can be allowed always; allow this for the run, or in a policy".into(),
                )
            };
            to_save = Some(host.ok_or_else(only_hosts)?);
            let (grants, live) = (self.grants.clone(), live.clone());
            super::blocking(move || grants.check_may_save(&live.spec, 1)).await?;
        }
        let state = decision.into();
        let by = Some(caller.account.name.clone());
        self.control
            .send(
                &live,
                Request::Decide { id: id.into(), state, by: by.clone(), on_behalf_of: on_behalf_of.clone() },
            )
            .await?;
        if let Some(host) = to_save {
            let network = NetworkGrants { allow: vec![host], ..NetworkGrants::default() };
            match self
                .grants
                .grant(caller, &run, Grants { network: network.clone(), always: true, ..Grants::default() })
                .await
            {
                // What was allowed may have been all that the run had left to do.
                Err(RunError::Ended(_)) => self.grants.save(live.clone(), network.allow).await?,
                granted => drop(granted?),
            }
        }
        tracing::info!(run_id = %run, user = caller.account.name, "approval {id} {state}");
        // The answer reaches the daemon through the log.
        let _ = tokio::time::timeout(RETURN_TIME, live.until(|view| !view.run.approvals.contains(&approval)))
            .await;
        Ok(Approval { state, decided_by: by, on_behalf_of, ..approval })
    }

    /// Denies whatever waits for an approver who is not there. Never returns.
    pub async fn deny_unattended(self: Arc<Self>) {
        let mut changes = self.scheduler.approval_changes();
        if !self.pending(None).approvals.is_empty() {
            sleep(RETURN_TIME).await;
        }
        loop {
            let asking: Vec<_> = self
                .scheduler
                .all_live(None)
                .into_iter()
                .filter(|live| !live.approvals().is_empty())
                .collect();
            for live in asking
                .iter()
                .filter(|live| !live.spec.answers_approvals && !self.has_approver_for(live.spec.caller_uid))
            {
                for Approval { id, .. } in live.approvals() {
                    let control = self.control.clone();
                    let live = live.clone();
                    // A keeper that does not answer must not hold up the rest.
                    tokio::spawn(async move {
                        control
                            .send(
                                &live,
                                Request::Decide {
                                    id,
                                    state: ApprovalState::NoApprover,
                                    by: None,
                                    on_behalf_of: None,
                                },
                            )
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
