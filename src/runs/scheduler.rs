//! The table of live runs. It queues them, gives them slots, and tells watchers when anything changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{live::Live, queue::Queue};
use crate::{
    config::Settings,
    model::{Run, RunCounts, RunId, Span, Timestamp},
};

/// Whether the daemon takes new runs.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Intake {
    #[default]
    Open,
    Draining,
    ShuttingDown,
}

/// A new scheduler has no slots until [`Self::reconfigure`] gives it settings.
#[derive(Default)]
pub struct Scheduler {
    table: Mutex<Table>,
    /// Ticks whenever a run reaches a new stage.
    changed: watch::Sender<()>,
    /// Ticks whenever the pending approvals change.
    approvals_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Table {
    /// Every run that has not ended, and any whose end the index could not take.
    live: HashMap<RunId, Arc<Live>>,
    queue: Queue,
    settings: Arc<Settings>,
    reconfigured_at: Option<Timestamp>,
    intake: Intake,
    /// Runs that retention leaves alone, since their task has yet to deal with their end.
    pinned: HashSet<RunId>,
}

impl Table {
    /// Gives free slots to the runs that are next in line.
    fn dispatch(&mut self) {
        let Self { live, queue, settings, intake, pinned: _, reconfigured_at: _ } = self;
        if *intake == Intake::ShuttingDown {
            return;
        }
        let own_limit = |id: &RunId| live.get(id).and_then(|run| settings.of(&run.spec.caller_name).max_runs);
        while let Some(next) = queue.admit(settings.max_runs, own_limit) {
            if let Some(run) = live.get(&next) {
                run.give_slot();
            }
        }
    }
}

impl Scheduler {
    /// Lists a run. It joins the queue, unless it already `has_slot`, as an adopted run does.
    pub(super) fn add(&self, live: &Arc<Live>, has_slot: bool) {
        let id = live.spec.id.clone();
        let caller = live.spec.caller_uid;
        let mut table = self.table.lock();
        table.live.insert(id.clone(), live.clone());
        if has_slot {
            table.queue.occupy(caller, id);
            live.give_slot();
        } else {
            table.queue.push(caller, id);
            table.dispatch();
        }
        self.notify();
    }

    /// Publishes a run's end and passes its slot on. A run that is not in the index stays listed here.
    pub(super) fn finish(&self, live: &Arc<Live>, run: &Run, seq: u64, is_indexed: bool) {
        let spec = &live.spec;
        let mut table = self.table.lock();
        if is_indexed {
            table.live.remove(&spec.id);
        } else {
            table.live.insert(spec.id.clone(), live.clone());
        }
        table.queue.remove(spec.caller_uid, &spec.id);
        let had_approvals = !live.approvals().is_empty();
        live.publish(run, seq);
        if had_approvals {
            self.notify_approvers();
        }
        table.dispatch();
        drop(table);
        self.notify();
    }

    /// Drops an ended run that stayed listed because the index could not take it.
    pub fn forget(&self, id: &RunId) {
        self.table.lock().live.remove(id);
    }

    pub fn live(&self, id: &RunId) -> Option<Arc<Live>> {
        self.table.lock().live.get(id).cloned()
    }

    /// The listed runs of one caller, or of all.
    pub fn all_live(&self, scope: Option<u32>) -> Vec<Arc<Live>> {
        self.table.lock().live.values().filter(|live| live.is_visible_to(scope)).cloned().collect()
    }

    /// How much output each caller's live runs have written.
    pub fn live_bytes(&self) -> HashMap<u32, u64> {
        let mut bytes = HashMap::new();
        for live in self.all_live(None) {
            *bytes.entry(live.spec.caller_uid).or_default() += live.output_bytes();
        }
        bytes
    }

    /// Counts the runs of one caller, or of all.
    pub fn counts(&self, caller: Option<u32>) -> RunCounts {
        self.table.lock().queue.counts(caller)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.counts(None), RunCounts { running: 0, queued: 0 })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.table.lock().settings.clone()
    }

    pub fn reconfigure(&self, settings: Settings) {
        let mut table = self.table.lock();
        table.settings = Arc::new(settings);
        table.reconfigured_at = Some(Timestamp::now());
        table.dispatch();
        self.notify();
    }

    /// With a margin, since a run is drafted under settings that were taken a moment before its time.
    pub fn was_reconfigured_since(&self, time: Timestamp) -> bool {
        self.table.lock().reconfigured_at >= Some(time.before(Span::from_secs(10)))
    }

    pub fn intake(&self) -> Intake {
        self.table.lock().intake
    }

    /// A shutdown cannot be taken back.
    pub fn set_intake(&self, intake: Intake) {
        let mut table = self.table.lock();
        if table.intake != Intake::ShuttingDown {
            table.intake = intake;
        }
        self.notify();
    }

    /// Keeps a run from retention, until [`Self::unpin`].
    pub fn pin(&self, id: &RunId) {
        self.table.lock().pinned.insert(id.clone());
    }

    pub fn unpin(&self, id: &RunId) {
        self.table.lock().pinned.remove(id);
    }

    pub fn pinned(&self) -> HashSet<RunId> {
        self.table.lock().pinned.clone()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Wakes everyone who watches [`Self::changes`].
    pub fn notify(&self) {
        self.changed.send_replace(());
    }

    pub(super) fn approval_changes(&self) -> watch::Receiver<()> {
        self.approvals_changed.subscribe()
    }

    pub(super) fn notify_approvers(&self) {
        self.approvals_changed.send_replace(());
    }
}
