//! The daemon's runs: accepting, queueing, launching, following and recovering them.
//!
//! Nothing here is lost in a restart. What is held in memory is only ever a reading of the specs and logs.

mod accept;
mod agents;
mod approvals;
mod assign;
mod awake;
mod backstop;
pub mod canary;
mod cgroups;
mod drive;
mod error;
mod evidence;
mod feed;
pub mod holder;
mod inspect;
mod internal;
mod keeper_pool;
mod launcher;
mod live;
mod log_follower;
mod lookup;
mod metrics;
mod orders;
mod postmortem;
mod probe;
mod queue;
mod recover;
mod reindex;
mod remains;
mod request;
mod retention;
mod search;
mod spans;
mod telemetry;
mod text;
mod token_bucket;
mod user;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

pub use self::{
    accept::Accepted,
    cgroups::Cgroups,
    error::RunError,
    feed::Feed,
    internal::Report,
    launcher::Launcher,
    request::{Caller, Placement},
    telemetry::Telemetry,
    token_bucket::TokenBucket,
};
use self::{accept::Admission, feed::Bookmarks, live::Live, queue::Queue};
use crate::{
    config::{PolicyDir, Settings},
    model::{Backend, RunCounts, RunId},
    store::{Index, Pending, RunFiles, SearchIndex},
};

/// What the runs need from the daemon that holds them.
pub struct Setup {
    pub launcher: Launcher,
    pub index: Index,
    pub search: SearchIndex,
    pub pending: Pending,
    pub policies: PolicyDir,
    /// With no backend, the startup line that says why.
    pub backend: Result<Backend, String>,
    pub boot_id: String,
    /// Whether runs are other users', as under `serve --system`.
    pub system: bool,
}

pub struct Runs {
    setup: Setup,
    files: RunFiles,
    table: Mutex<Table>,
    /// Held while a run is accepted, which keeps each caller's runs in order and their keys unique.
    admission: tokio::sync::Mutex<Admission>,
    bookmarks: Bookmarks,
    approvers: approvals::Approvers,
    probes: probe::Probes,
    meters: metrics::Meters,
    /// Held by whoever adds to the full-text index, or rebuilds either index.
    indexing: tokio::sync::Mutex<()>,
    turns: internal::Turns,
    /// Ticks whenever a run reaches a new stage.
    changed: watch::Sender<()>,
}

struct Table {
    /// Every run that has not ended, and any whose end the index could not take.
    live: HashMap<RunId, Arc<Live>>,
    queue: Queue,
    settings: Arc<Settings>,
    intake: Intake,
    /// Runs that retention leaves alone, since their task has yet to deal with their end.
    pinned: HashSet<RunId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    Open,
    Draining,
    ShuttingDown,
}

impl Runs {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.table().settings.clone()
    }

    pub fn reconfigure(&self, settings: Settings) {
        let mut table = self.table();
        table.settings = Arc::new(settings);
        table.dispatch();
        self.changed.send_replace(());
    }

    pub fn intake(&self) -> Intake {
        self.table().intake
    }

    /// A shutdown cannot be taken back.
    pub fn set_intake(&self, intake: Intake) {
        let mut table = self.table();
        if table.intake != Intake::ShuttingDown {
            table.intake = intake;
        }
        self.changed.send_replace(());
    }

    /// Returns once any run that was just being accepted is in the table.
    pub async fn close_intake(&self, intake: Intake) {
        self.set_intake(intake);
        drop(self.admission.lock().await);
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The runs of one caller, or of all.
    pub fn counts(&self, caller: Option<u32>) -> RunCounts {
        self.table().queue.counts(caller)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.counts(None), RunCounts { running: 0, queued: 0 })
    }
}

impl Table {
    /// Gives free slots to the runs that are next in line.
    fn dispatch(&mut self) {
        let Self { live, queue, settings, intake, pinned: _ } = self;
        let own_limit = |id: &RunId| live.get(id).and_then(|run| settings.of(&run.spec.caller_name).max_runs);
        while *intake != Intake::ShuttingDown
            && let Some(next) = queue.admit(settings.max_runs, own_limit)
        {
            live.get(&next).inspect(|run| run.give_slot());
        }
    }
}

/// Runs file or database work where it cannot hold up the daemon's other tasks.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The daemon is exiting.
        Err(_) => std::future::pending().await,
    }
}
