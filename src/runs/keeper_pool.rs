//! Starts keepers, and keeps one started ahead for each caller who has lately made a run.

use std::{
    collections::HashMap,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Stdio,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::process::{Child, Command};

use crate::{
    ipc::{
        channel::Channel,
        launch::{self, KeeperConfig, MAX_STDERR, one_line},
    },
    model::ProcessId,
    sys::{process, spawn},
};

/// How long a keeper has to get its run started.
pub const LEASE: Duration = Duration::from_secs(30);
/// How long a spare waits for its caller's next run.
const LIFE: Duration = Duration::from_secs(60);

/// A keeper that has no run yet. Dropping this sends it away.
pub struct IdleKeeper {
    pub process: Child,
    pub id: ProcessId,
    pub channel: Channel,
}

impl IdleKeeper {
    pub fn start(config: &KeeperConfig) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(LEASE))?;
        // Its stderr is a pipe only until it has a run. Before that it writes at most one error, as it leaves.
        let mut command = Command::from(spawn::own_role(launch::ROLE));
        command.arg(launch::NO_RUN).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        let process = command.spawn()?;
        let channel = Channel(ours);
        drop(command);
        channel.send(config, &[])?;
        let id = process.id().and_then(|pid| process::identify(pid as i32));
        Ok(Self {
            id: id.ok_or_else(|| io::Error::other("the keeper process exited as soon as it started"))?,
            process,
            channel,
        })
    }

    /// The one message of a keeper that has a chore. The keeper is killed if that does not come in time. Blocks.
    pub fn answer<T: serde::de::DeserializeOwned>(mut self, patience: Duration) -> io::Result<T> {
        self.channel.0.set_read_timeout(Some(patience))?;
        match self.channel.receive() {
            Ok((answer, _)) => Ok(answer),
            Err(error) => {
                let _ = self.process.start_kill();
                Err(with_last_words(error, &mut self.process))
            }
        }
    }
}

/// Adds to `error` what a keeper wrote before it had a run, if it has written anything. It does not wait.
pub fn with_last_words(error: io::Error, keeper: &mut Child) -> io::Error {
    let mut bytes = [0; MAX_STDERR];
    // tokio has made the pipe non-blocking.
    match keeper.stderr.as_ref().map(|pipe| nix::unistd::read(pipe, &mut bytes)) {
        Some(Ok(length @ 1..)) => io::Error::new(
            error.kind(),
            format!("{error} (the keeper's stderr: {})", one_line(&bytes[..length])),
        ),
        _ => error,
    }
}

struct Spare {
    keeper: IdleKeeper,
    config: KeeperConfig,
    since: Instant,
}

/// By caller.
#[derive(Default)]
pub struct KeeperPool(Mutex<HashMap<u32, Spare>>);

impl KeeperPool {
    fn all(&self) -> MutexGuard<'_, HashMap<u32, Spare>> {
        self.0.lock()
    }

    /// The caller's spare if it was given the same `config`, and otherwise a new keeper. Blocks.
    pub fn take(&self, caller: u32, config: &KeeperConfig) -> io::Result<IdleKeeper> {
        let spare = self.all().remove(&caller);
        if let Some(mut spare) = spare
            && spare.config == *config
            && matches!(spare.keeper.process.try_wait(), Ok(None))
        {
            return Ok(spare.keeper);
        }
        IdleKeeper::start(config)
    }

    /// The caller's next run is likely to be like their last. If this fails, that run starts a keeper itself. Blocks.
    pub fn restock(&self, caller: u32, config: KeeperConfig) {
        if !self.all().contains_key(&caller)
            && let Ok(keeper) = IdleKeeper::start(&config)
        {
            self.all().insert(caller, Spare { keeper, config, since: Instant::now() });
        }
    }

    pub fn expire(&self) {
        self.all().retain(|_, spare| spare.since.elapsed() < LIFE);
    }

    /// Returns when they are gone, unless one is stuck.
    pub async fn dismiss(&self) {
        let leaving: Vec<_> = self.all().drain().map(|(_, spare)| spare.keeper.process).collect();
        for mut process in leaving {
            if tokio::time::timeout(Duration::from_secs(1), process.wait()).await.is_err() {
                let _ = process.start_kill();
            }
        }
    }
}
