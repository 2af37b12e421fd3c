//! Records each stage of a run: in the index, in the metrics, and in the daemon's log.

use std::sync::Arc;

use super::{Launcher, LogFollower, RunStore, Scheduler, blocking, live::Live, metrics::Metrics};
use crate::model::{Run, Spec};

pub struct RunRecorder {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
    /// For the cgroup of a run that has ended.
    pub(super) launcher: Arc<Launcher>,
    pub(super) metrics: Arc<Metrics>,
}

impl RunRecorder {
    pub(super) async fn record_start(self: &Arc<Self>, live: &Arc<Live>, run: &Run) {
        tracing::info!(run_id = %run.id, user = run.user, adapter = adapter(run), pid = run.pid, "run {} started", run.id);
        let recorder = self.clone();
        let live = live.clone();
        let run = run.clone();
        blocking(move || recorder.record(&live.spec, &run)).await;
    }

    /// Counts a run's end in the metrics, and writes it to the daemon's log.
    pub(super) fn announce_end(&self, spec: &Spec, run: &Run) {
        self.metrics.ended(spec.caller_uid, run);
        let reason = run.reason.map(|reason| reason.to_string()).unwrap_or_default();
        let (state, exit_code) = (run.state.to_string(), run.exit_code);
        tracing::info!(run_id = %run.id, user = run.user, adapter = adapter(run), state, reason, exit_code, "run {} {state}", run.id);
    }

    /// Tells every caller that a run has ended. Its keeper and its tree are gone.
    pub(super) fn conclude(&self, live: &Arc<Live>, follower: &LogFollower) {
        let (spec, run) = (&live.spec, &follower.run);
        self.store.pending.remove(&spec.id);
        if let Some(cgroups) = &self.launcher.cgroups {
            cgroups.remove(&spec.id);
        }
        self.store.ledger.note(spec, follower.spending);
        let recorded = self.record(spec, run);
        self.scheduler.finish(live, run, follower.seq(), recorded);
        // Last, since nobody needs to wait for this.
        self.store.files.tidy(&spec.id);
    }

    /// Gives the index the ends that it could not take before, as when the disk was full.
    pub fn record_again(&self) {
        for live in self.scheduler.all_live(None) {
            if live.state().is_final() && self.record(&live.spec, &live.run()) {
                self.scheduler.forget(&live.spec.id);
            }
        }
    }

    /// Writes `run` to the index, and returns whether that worked. Blocks.
    pub(super) fn record(&self, spec: &Spec, run: &Run) -> bool {
        // The ledger first, since a run that the index has as ended is not read again.
        let spending = if run.state.is_final() { self.store.ledger.store(&spec.id) } else { Ok(()) };
        let recorded =
            spending.and_then(|()| self.store.index.record(spec, run, self.store.files.size(&spec.id)));
        self.scheduler.notify();
        if let Err(error) = &recorded {
            tracing::error!(run_id = %spec.id, "{error}");
        }
        recorded.is_ok()
    }
}

fn adapter(run: &Run) -> &str {
    run.adapter.as_deref().unwrap_or("command")
}
