//! Holds what an `ask` rule has stopped, until an approver decides or cannot. The log has each question and each
//! answer, and is how the daemon hears of them.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    time::Instant,
};

use tokio::{
    sync::{Notify, oneshot},
    task::{JoinHandle, spawn_local},
};

use super::logger::RunLogger;
use crate::{
    model::{Approval, ApprovalState, EventKind, RunId, Span, Spec, Timestamp},
    proxy::Question,
};

const MAX_PENDING: usize = 16;
const MAX_ASKED: usize = 1000;

/// The caller who answered, and the person for whom they did.
pub type Approver = (String, Option<String>);

struct Held {
    approval: Approval,
    reply: oneshot::Sender<Result<(), String>>,
    timer: JoinHandle<()>,
}

pub struct PendingApprovals {
    logger: Rc<RunLogger>,
    run: RunId,
    wait: Span,
    asked: Cell<usize>,
    pending: RefCell<Vec<Held>>,
    /// The targets that are allowed for the rest of the run.
    granted: RefCell<HashSet<String>>,
    /// When the run last stopped waiting for an approver who was there.
    pub last_answer: Cell<Option<Instant>>,
    pub changed: Notify,
}

impl PendingApprovals {
    pub fn new(spec: &Spec, logger: &Rc<RunLogger>) -> Rc<Self> {
        Rc::new(Self {
            logger: logger.clone(),
            run: spec.id.clone(),
            wait: spec.rules.limits.approval,
            asked: Cell::new(0),
            pending: RefCell::default(),
            granted: RefCell::default(),
            last_answer: Cell::new(None),
            changed: Notify::new(),
        })
    }

    pub fn is_waiting(&self) -> bool {
        !self.pending.borrow().is_empty()
    }

    /// The answer, where it is known without asking.
    pub fn foregone(&self, target: &str) -> Option<Result<(), String>> {
        if self.granted.borrow().contains(target) {
            return Some(Ok(()));
        }
        too_many(self.pending.borrow().len(), self.asked.get()).map(Err)
    }

    /// `shown` is the question's target, fit for the log.
    pub fn hold(
        self: &Rc<Self>,
        Question { subject, rule, reply }: Question,
        shown: String,
        command: Vec<String>,
    ) {
        self.asked.set(self.asked.get() + 1);
        let approval = Approval {
            id: format!("{}-{}", self.run, self.asked.get()),
            run_id: self.run.clone(),
            state: ApprovalState::Pending,
            kind: subject.kind,
            target: shown,
            command,
            rule,
            expires_at: Timestamp::from_millis(Timestamp::now().as_millis() + self.wait.as_millis() as i64),
            decided_by: None,
            on_behalf_of: None,
        };
        self.logger.event(&EventKind::Approval(approval.clone()));
        let (approvals, id) = (self.clone(), approval.id.clone());
        let timer = spawn_local(async move {
            // Approvers connect to the daemon, so without one there are none.
            if !approvals.logger.is_watched() {
                approvals.decide(&id, ApprovalState::NoApprover, None);
            }
            tokio::time::sleep(approvals.wait.duration()).await;
            approvals.decide(&id, ApprovalState::TimedOut, None);
        });
        self.pending.borrow_mut().push(Held { approval, reply, timer });
    }

    /// Returns whether it was still pending.
    pub fn decide(&self, id: &str, state: ApprovalState, by: Option<Approver>) -> bool {
        let target = self
            .pending
            .borrow()
            .iter()
            .find(|held| held.approval.id == id)
            .map(|held| held.approval.target.clone());
        let Some(target) = target else { return false };
        let lasts = state == ApprovalState::AllowedForRun;
        self.settle(state, by, |approval| approval.id == id || lasts && approval.target == target);
        self.granted.borrow_mut().extend(lasts.then_some(target));
        true
    }

    /// At the end of the run.
    pub fn withdraw(&self) {
        self.settle(ApprovalState::Withdrawn, None, |_| true);
    }

    fn settle(&self, state: ApprovalState, by: Option<Approver>, chosen: impl Fn(&Approval) -> bool) {
        let (by, person) = by.unzip();
        let on_behalf_of = person.flatten();
        let answer = match state {
            ApprovalState::AllowedOnce | ApprovalState::AllowedForRun => Ok(()),
            ApprovalState::NoApprover => Err("no approver was connected".into()),
            ApprovalState::TimedOut => Err(format!("nobody answered within {}", self.wait)),
            _ => Err(by.as_ref().map_or("the run is ending".into(), |by| format!("{by} denied it"))),
        };
        for Held { approval, reply, timer } in
            self.pending.borrow_mut().extract_if(.., |held| chosen(&held.approval))
        {
            timer.abort();
            self.logger.event(&EventKind::Approval(Approval {
                state,
                decided_by: by.clone(),
                on_behalf_of: on_behalf_of.clone(),
                ..approval
            }));
            let _ = reply.send(answer.clone());
        }
        // A run that keeps asking nobody is not at work.
        if state != ApprovalState::NoApprover {
            self.last_answer.set(Some(Instant::now()));
        }
        self.changed.notify_one();
    }
}

/// Why a run cannot ask again, if it cannot.
fn too_many(pending: usize, asked: usize) -> Option<String> {
    let is_full = pending == MAX_PENDING || asked == MAX_ASKED;
    is_full.then(|| format!("a run can have {MAX_PENDING} questions open, and {MAX_ASKED} in all"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settled_questions_count_towards_a_limit_of_their_own() {
        assert_eq!(too_many(MAX_PENDING - 1, MAX_ASKED - 1), None);
        assert!(too_many(0, MAX_ASKED).unwrap().contains("1000 in all"));
    }
}
