//! A run that has not ended: what is known of it, for everyone who waits on it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::followers::Followers;
use crate::model::{Approval, Outcome, Reason, Run, Span, Spec, State, Timestamp};

/// How long the answer to a new run waits for its launch.
const LAUNCH_WAIT: Duration = Duration::from_secs(2);

pub struct Live {
    pub spec: Spec,
    view: watch::Sender<View>,
    stop: watch::Sender<Option<Outcome>>,
    pub(super) followers: Followers,
    /// Of each running command that ends with its client, by its id.
    pub(super) exec_followers: Mutex<HashMap<u32, Arc<Followers>>>,
    /// Held while its keeper is told of a reload.
    pub revising: tokio::sync::Mutex<()>,
}

pub struct View {
    pub run: Run,
    /// The last event that `run` reflects. Readers go no further, so nobody sees `ended` on a live run.
    pub seq: u64,
    pub has_slot: bool,
}

impl Live {
    pub fn new(spec: Spec) -> Self {
        let view = watch::Sender::new(View { run: Run::queued(&spec), seq: 0, has_slot: false });
        Self {
            spec,
            view,
            stop: watch::Sender::new(None),
            followers: Followers::default(),
            exec_followers: Mutex::default(),
            revising: Default::default(),
        }
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn run(&self) -> Run {
        let run = self.view.borrow().run.clone();
        Run { duration_ms: run.duration_ms.or(run.elapsed_ms(Timestamp::now())), ..run }
    }

    /// `scope` is the caller whose runs may be seen, or `None` for all.
    pub fn is_visible_to(&self, scope: Option<u32>) -> bool {
        scope.is_none_or(|uid| uid == self.spec.caller_uid)
    }

    pub fn state(&self) -> State {
        self.view.borrow().run.state
    }

    pub fn approvals(&self) -> Vec<Approval> {
        self.view.borrow().run.approvals.clone()
    }

    pub fn agent(&self) -> Option<&str> {
        self.spec.assignment.as_ref()?.agent.as_deref()
    }

    pub fn output_bytes(&self) -> u64 {
        self.view.borrow().run.output_bytes
    }

    pub fn publish(&self, run: &Run, seq: u64) {
        if self.view.borrow().seq != seq || self.state() != run.state {
            self.view.send_modify(|view| {
                view.run = run.clone();
                view.seq = seq;
            });
        }
    }

    pub fn give_slot(&self) {
        self.view.send_modify(|view| view.has_slot = true);
    }

    pub async fn until(&self, reached: impl FnMut(&View) -> bool) {
        // The sender is `self`'s own, so this cannot fail.
        let _ = self.watch().wait_for(reached).await;
    }

    pub async fn launched(&self) -> Run {
        let _ = tokio::time::timeout(
            LAUNCH_WAIT,
            self.until(|view| !view.has_slot || view.run.state != State::Queued),
        )
        .await;
        self.run()
    }

    pub async fn ended(&self) -> Run {
        self.until(|view| view.run.state.is_final()).await;
        self.run()
    }

    /// Returns when the run has ended, or when nobody has followed it for `patience` and it has been asked to stop.
    pub async fn stop_if_abandoned(&self, patience: Span) {
        tokio::select! {
            _ = self.ended() => {}
            () = self.followers.gone_for(patience.duration()) => {
                let message = format!("nobody has followed the run for {patience}, so its client is taken to have gone");
                self.ask_to_stop(Outcome::imposed(Reason::ClientGone, message));
            }
        }
    }

    /// Asks the run to end. The first reason stands.
    pub fn ask_to_stop(&self, outcome: Outcome) {
        self.stop.send_modify(|asked| {
            if asked.is_none() {
                *asked = Some(outcome);
            }
        });
    }

    pub async fn stop_asked(&self) -> Outcome {
        let mut asked = self.stop.subscribe();
        loop {
            if let Some(outcome) = asked.borrow_and_update().clone() {
                return outcome;
            }
            let _ = asked.changed().await;
        }
    }
}
