//! Errands: short runs of pinfold's own. Each goes through a real keeper and sandbox, and leaves no history.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Launcher, RunError, Runs, blocking,
    launcher::{Keeper, LEASE, Order},
    tail::Tail,
};
use crate::{
    model::{Chunk, EventKind, Run, RunId, Span, Spec, Values},
    store::RunFiles,
    wire::log::Position,
};

/// In the state directory.
pub const DIRECTORY: &str = "errands";

const MAX_AT_ONCE: usize = 8;

/// Bounds each caller's keepers that do not queue as runs do.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<u32, Arc<Semaphore>>>);

impl Turns {
    pub async fn take(&self, caller: u32) -> Option<OwnedSemaphorePermit> {
        let new = || Semaphore::new(MAX_AT_ONCE).into();
        let own =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(caller).or_insert_with(new).clone();
        own.acquire_owned().await.ok()
    }
}

/// One whose keeper has been started.
pub struct Errand {
    files: RunFiles,
    tail: Tail,
    keeper: Keeper,
}

pub struct Report {
    /// It has not ended if its keeper had to be killed.
    pub run: Run,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Errand {
    /// Blocks.
    pub fn begin(launcher: &Launcher, order: Order, directory: &Path) -> io::Result<Self> {
        let (files, id) = (RunFiles::open(directory).map_err(io::Error::other)?, order.spec.id.clone());
        let log = files.lock_log(&id).map_err(io::Error::other)?.ok_or(io::ErrorKind::ResourceBusy)?;
        let tail = Tail::open(&files, order.spec).map_err(io::Error::other)?;
        let keeper = launcher.launch(order, &files, log, &tail).inspect_err(|_| drop(files.remove(&id)))?;
        Ok(Self { files, tail, keeper })
    }

    /// Kills the keeper if it is not done within `limit`.
    pub async fn wait(&mut self, limit: Duration) -> io::Result<()> {
        match timeout(limit, self.keeper.process.wait()).await {
            Ok(waited) => waited.map(drop),
            Err(_) => self.keeper.process.kill().await,
        }
    }

    /// Blocks. The run's own output limit bounds what is read.
    pub fn report(mut self, launcher: &Launcher) -> io::Result<Report> {
        let id = self.tail.run.id.clone();
        launcher.cgroups.as_ref().inspect(|cgroups| cgroups.remove(&id));
        let log = self.files.read_log(&id, Position::default());
        self.files.remove(&id).map_err(io::Error::other)?;
        self.tail.read_all()?;
        let (mut log, mut report) = (
            log.map_err(io::Error::other)?,
            Report { run: self.tail.run, stdout: Vec::new(), stderr: Vec::new() },
        );
        while let Some(event) = log.next_event(0, u64::MAX)? {
            match event.kind {
                EventKind::Stdout(Chunk(bytes)) => report.stdout.extend(bytes),
                EventKind::Stderr(Chunk(bytes)) => report.stderr.extend(bytes),
                _ => {}
            }
        }
        Ok(report)
    }
}

impl Runs {
    /// `spec` has a wall limit and an output limit. A caller who hangs up does not cut the errand short.
    pub async fn errand(self: &Arc<Self>, spec: Spec, values: Values) -> Result<Report, RunError> {
        let (runs, limits) = (self.clone(), &spec.rules.limits);
        let limit = LEASE + limits.grace.duration() + limits.wall.map(Span::duration).unwrap_or_default();
        let errand = tokio::spawn(async move {
            let (_turn, starting) = (runs.turns.take(spec.caller_uid).await, runs.clone());
            let mut errand = blocking(move || {
                let (launcher, backend) = (&starting.setup.launcher, starting.setup.backend.as_ref());
                let backend = backend.map_err(|line| io::Error::other(line.clone()))?;
                let order = Order {
                    spec: &spec,
                    values,
                    backend,
                    own: &launcher.own,
                    settings: &starting.settings(),
                };
                Errand::begin(launcher, order, &launcher.state.path().join(DIRECTORY))
            })
            .await?;
            errand.wait(limit).await?;
            blocking(move || errand.report(&runs.setup.launcher)).await
        });
        Ok(errand.await.map_err(io::Error::from)??)
    }

    pub(super) fn is_errand(&self, id: &RunId) -> bool {
        self.setup.launcher.state.path().join(DIRECTORY).join(format!("{id}.log")).exists()
    }
}
