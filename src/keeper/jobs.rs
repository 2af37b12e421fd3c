//! Has init do something beside the agent.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    rc::Weak,
    sync::Arc,
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    ipc::{
        channel::{self, Channel},
        control::Reply,
        init::{FromJob, Job, ToInit, ToJob},
    },
    sys::fd,
};

/// The messages for this many fit in init's socket, so a stopped init cannot block the keeper.
const MAX_JOBS: u32 = 128;
/// How long the jobs have to record their ends, once the run's processes are gone.
const LAST_WORDS_TIME: Duration = Duration::from_secs(2);

pub struct InitJobs {
    init: Weak<Channel>,
    slots: Arc<Semaphore>,
}

/// Held until the job's end is on record.
pub type JobSlot = OwnedSemaphorePermit;

/// Dropping this kills the job's process.
pub struct RunningJob(Channel);

impl InitJobs {
    pub fn new(init: Weak<Channel>) -> Self {
        Self { init, slots: Semaphore::new(MAX_JOBS as usize).into() }
    }

    pub fn reserve(&self) -> Result<JobSlot, Reply> {
        let full = |_| {
            Reply::Busy(format!("the run has {MAX_JOBS} commands and transfers going; wait for some to end"))
        };
        self.slots.clone().try_acquire_owned().map_err(full)
    }

    /// `streams` are the standard streams of the job's process, if it has one.
    pub async fn start(&self, job: &Job, streams: Vec<OwnedFd>) -> io::Result<RunningJob> {
        let (ours, theirs) = UnixStream::pair()?;
        let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(streams.iter().map(AsFd::as_fd)).collect();
        self.init.upgrade().ok_or(io::ErrorKind::BrokenPipe)?.send(&ToInit::Job, &fds)?;
        drop((theirs, streams));
        ours.set_nonblocking(true)?;
        let mut ours = tokio::net::UnixStream::from_std(ours)?;
        channel::write(&mut ours, job).await?;
        let ours = ours.into_std()?;
        ours.set_nonblocking(false)?;
        Ok(RunningJob(Channel(ours)))
    }

    /// For a job that only opens something.
    pub async fn open(&self, job: &Job) -> io::Result<Vec<OwnedFd>> {
        let job = self.start(job, Vec::new()).await?;
        fd::readable(job.0.0.as_fd()).await?;
        match job.0.receive()? {
            (FromJob::Failed(failure), _) => Err(io::Error::other(failure.message)),
            (_, attached) => Ok(attached.fds),
        }
    }

    pub async fn finish(&self) {
        let _ = tokio::time::timeout(LAST_WORDS_TIME, self.slots.acquire_many(MAX_JOBS)).await;
    }
}

impl RunningJob {
    /// A failure shows up as the job's end.
    pub fn send(&self, order: &ToJob) {
        let _ = self.0.send(order, &[]);
    }

    /// `None` if init has gone, and the job's process with it. Safe to cancel.
    pub async fn answer(&self) -> Option<FromJob> {
        fd::readable(self.0.0.as_fd()).await.ok()?;
        Some(self.0.receive().ok()?.0)
    }
}
