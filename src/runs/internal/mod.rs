//! Internal runs: short runs of pinfold's own. Each goes through a real keeper and sandbox, and leaves no history.

mod abandoned;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::OnceCell, time::timeout};

use super::{
    CallerPermits, ChosenBackend, Launcher, RunError, Scheduler, blocking,
    keeper_pool::LEASE,
    launcher::{Keeper, LaunchParams},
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

/// An internal run whose keeper has been started.
pub struct InternalRun {
    files: RunFiles,
    follower: LogFollower,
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
    pub fn begin(launcher: &Launcher, params: LaunchParams, directory: &Path) -> io::Result<Self> {
        let files = RunFiles::open(directory).map_err(keep_cause)?;
        let id = params.spec.id.clone();
        let log = files.lock_log(&id).map_err(keep_cause)?.ok_or(io::ErrorKind::ResourceBusy)?;
        let follower = LogFollower::open(&files, params.spec).map_err(io::Error::other)?;
        match launcher.launch(params, &files, log, &follower) {
            Ok(keeper) => Ok(Self { files, follower, keeper }),
            Err(error) => {
                let _ = files.remove(&id);
                Err(error)
            }
        }
    }

    /// Kills the keeper if it is not done within `limit`.
    pub async fn wait(&mut self, limit: Duration) -> io::Result<()> {
        match timeout(limit, self.keeper.process.wait()).await {
            Ok(waited) => waited.map(drop),
            Err(_) => self.keeper.process.kill().await,
        }
    }

    /// If the keeper has died, ends what it left, so that the next internal run does not overlap with this one.
    async fn clear_away(&mut self, launcher: &Launcher, spec: &Spec) -> io::Result<()> {
        while !self.follower.step()? {
            tokio::task::yield_now().await;
        }
        if self.follower.has_ended() || !self.follower.is_claimed() {
            return Ok(());
        }
        let killed = remains::kill(launcher, spec, &self.follower).await;
        if let Err(why) = killed.and(remains::remove_temp_dir(spec).await) {
            tracing::warn!("the keeper of one of pinfold's own runs died, and something may be left: {why}");
        }
        Ok(())
    }

    /// Blocks. The run's own output limit bounds what is read.
    pub fn report(mut self, launcher: &Launcher) -> io::Result<Report> {
        let id = self.follower.run.id.clone();
        if let Some(cgroups) = &launcher.cgroups {
            cgroups.remove(&id);
        }
        let log = self.files.read_log(&id, Position::default());
        self.files.remove(&id).map_err(io::Error::other)?;
        self.follower.read_all()?;
        let mut log = log.map_err(io::Error::other)?;
        let mut report = Report { run: self.follower.run, stdout: Vec::new(), stderr: Vec::new() };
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

/// Starts internal runs, and waits for their reports.
pub struct InternalRuns {
    scheduler: Arc<Scheduler>,
    launcher: Arc<Launcher>,
    backend: ChosenBackend,
    permits: Arc<CallerPermits>,
    /// Set once no internal run of an earlier daemon is at work any more.
    abandoned_ended: OnceCell<()>,
}

impl InternalRuns {
    pub fn new(
        scheduler: Arc<Scheduler>,
        launcher: Arc<Launcher>,
        backend: ChosenBackend,
        permits: Arc<CallerPermits>,
    ) -> Self {
        Self { scheduler, launcher, backend, permits, abandoned_ended: OnceCell::new() }
    }

    /// `spec` has a wall limit and an output limit. A caller who hangs up does not cut the run short.
    pub async fn run(self: &Arc<Self>, spec: Spec, values: SensitiveInputs) -> Result<Report, RunError> {
        let running = tokio::spawn(self.clone().run_to_end(spec, values));
        match running.await.map_err(io::Error::from)? {
            Err(cause) if disk::is_full(&cause) => {
                Err(StoreError::Io { action: "write a log in", path: self.directory(), cause }.into())
            }
            report => Ok(report?),
        }
    }

    async fn run_to_end(self: Arc<Self>, spec: Spec, values: SensitiveInputs) -> io::Result<Report> {
        let limits = &spec.rules.limits;
        let limit = LEASE + limits.grace.duration() + limits.wall.map(Span::duration).unwrap_or_default();
        self.end_abandoned().await?;
        let _permit = self.permits.acquire(spec.caller_uid).await;
        let this = self.clone();
        let (begun, spec) = blocking(move || (this.begin(&spec, values), spec)).await;
        let mut run = begun?;
        run.wait(limit).await?;
        run.clear_away(&self.launcher, &spec).await?;
        blocking(move || run.report(&self.launcher)).await
    }

    /// Blocks.
    fn begin(&self, spec: &Spec, values: SensitiveInputs) -> io::Result<InternalRun> {
        let backend = self.backend.as_ref().map_err(|line| io::Error::other(line.clone()))?;
        let settings = self.scheduler.settings();
        let params = LaunchParams {
            spec,
            values,
            backend,
            own: &self.launcher.own,
            settings: &settings,
            daily: Default::default(),
            revision: None,
        };
        InternalRun::begin(&self.launcher, params, &self.directory())
    }

    fn directory(&self) -> PathBuf {
        self.launcher.state.path().join(DIRECTORY)
    }

    /// Ends the internal runs that outlived the last daemon, before this daemon starts any. A removal that went on
    /// could take a later run's work.
    pub async fn end_abandoned(&self) -> io::Result<()> {
        self.abandoned_ended.get_or_try_init(|| abandoned::end_all(self.directory())).await?;
        Ok(())
    }

    /// Blocks.
    pub fn contains(&self, id: &RunId) -> bool {
        self.directory().join(format!("{id}.log")).exists()
    }
}
