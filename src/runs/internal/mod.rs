//! Errands: short runs of pinfold's own. Each goes through a real keeper and sandbox, and leaves no history.

mod abandoned;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Launcher, RunError, Runs, blocking,
    launcher::{Keeper, LEASE, LaunchParams},
    log_follower::LogFollower,
    remains,
};
use crate::{
    ipc::log::Position,
    model::{Chunk, EventKind, Run, RunId, SensitiveInputs, Span, Spec},
    store::{RunFiles, StoreError},
    sys::disk,
};

/// In the state directory.
pub const DIRECTORY: &str = "errands";

const MAX_AT_ONCE: usize = 8;

/// Bounds each caller's keepers that do not queue as runs do.
#[derive(Default)]
pub struct Turns {
    by_caller: Mutex<HashMap<u32, Arc<Semaphore>>>,
    /// Set once no errand of an earlier daemon is at work any more.
    abandoned_ended: OnceCell<()>,
}

impl Turns {
    pub async fn take(&self, caller: u32) -> Option<OwnedSemaphorePermit> {
        let new = || Semaphore::new(MAX_AT_ONCE).into();
        let own = self.by_caller.lock().entry(caller).or_insert_with(new).clone();
        own.acquire_owned().await.ok()
    }
}

/// One whose keeper has been started.
pub struct InternalRun {
    files: RunFiles,
    tail: LogFollower,
    keeper: Keeper,
}

pub struct Report {
    /// It has not ended if its keeper had to be killed.
    pub run: Run,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Keeps the kind of the error, by which a full disk is told from other failures.
fn keep_cause(error: StoreError) -> io::Error {
    let kind = if error.is_disk_full() { io::ErrorKind::StorageFull } else { io::ErrorKind::Other };
    io::Error::new(kind, error)
}

impl InternalRun {
    /// Blocks.
    pub fn begin(launcher: &Launcher, order: LaunchParams, directory: &Path) -> io::Result<Self> {
        let (files, id) = (RunFiles::open(directory).map_err(keep_cause)?, order.spec.id.clone());
        let log = files.lock_log(&id).map_err(keep_cause)?.ok_or(io::ErrorKind::ResourceBusy)?;
        let tail = LogFollower::open(&files, order.spec).map_err(io::Error::other)?;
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

    /// If the keeper has died, ends what it left, so that the next errand does not overlap with this one.
    async fn clear_away(&mut self, launcher: &Launcher, spec: &Spec) -> io::Result<()> {
        while !self.tail.step()? {
            tokio::task::yield_now().await;
        }
        if self.tail.has_ended() || !self.tail.is_claimed() {
            return Ok(());
        }
        let killed = remains::kill(launcher, spec, &self.tail).await;
        if let Err(why) = killed.and(remains::remove_temp_dir(spec).await) {
            tracing::warn!("the keeper of one of pinfold's own runs died, and something may be left: {why}");
        }
        Ok(())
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
    pub async fn errand(self: &Arc<Self>, spec: Spec, values: SensitiveInputs) -> Result<Report, RunError> {
        let (runs, limits) = (self.clone(), &spec.rules.limits);
        let limit = LEASE + limits.grace.duration() + limits.wall.map(Span::duration).unwrap_or_default();
        let errand = tokio::spawn(async move {
            runs.end_abandoned_errands().await?;
            let (_turn, starting) = (runs.turns.take(spec.caller_uid).await, runs.clone());
            let (mut errand, spec) = blocking(move || {
                let (launcher, backend) = (&starting.setup.launcher, starting.setup.backend.as_ref());
                let backend = backend.map_err(|line| io::Error::other(line.clone()))?;
                let order = LaunchParams {
                    spec: &spec,
                    values,
                    backend,
                    own: &launcher.own,
                    settings: &starting.settings(),
                };
                let errand = InternalRun::begin(launcher, order, &starting.errands_directory())?;
                io::Result::Ok((errand, spec))
            })
            .await?;
            errand.wait(limit).await?;
            errand.clear_away(&runs.setup.launcher, &spec).await?;
            blocking(move || errand.report(&runs.setup.launcher)).await
        });
        match errand.await.map_err(io::Error::from)? {
            Err(cause) if disk::is_full(&cause) => {
                Err(StoreError::Io { action: "write a log in", path: self.errands_directory(), cause }.into())
            }
            report => Ok(report?),
        }
    }

    fn errands_directory(&self) -> PathBuf {
        self.setup.launcher.state.path().join(DIRECTORY)
    }

    /// Ends the errands that outlived the last daemon, before this one starts any. A removal that went on could
    /// take a later run's work.
    pub async fn end_abandoned_errands(&self) -> io::Result<()> {
        let end = || abandoned::end_all(self.errands_directory());
        self.turns.abandoned_ended.get_or_try_init(end).await.copied()
    }

    pub(super) fn is_errand(&self, id: &RunId) -> bool {
        self.errands_directory().join(format!("{id}.log")).exists()
    }
}
