//! Starts the scratch daemon, kills it at random moments, and starts it again.

use std::{
    fs::File,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use serde_json::Value;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::{PATIENCE, Soak, mostly_short, processes};
use crate::scratch::Scratch;

pub const MAX_RUNS: usize = 6;
/// Long enough for some runs to end with no daemon to see it.
const LONGEST_OUTAGE: Duration = Duration::from_millis(600);

pub struct Daemon<'a> {
    soak: &'a Soak<'a>,
    process: Child,
    /// How long the last start took, from spawning to listening.
    start_up: Duration,
}

#[derive(Default)]
pub struct Kills {
    pub all: usize,
    /// Of a daemon that had not yet been seen to listen.
    pub starting: usize,
    /// Of a daemon that had just said that runs were queued.
    pub with_queue: usize,
}

/// What all the daemons logged, at `warn` and above, and their startup lines.
pub fn log_file(scratch: &Scratch) -> PathBuf {
    scratch.home().join("serve.log")
}

impl<'a> Daemon<'a> {
    pub async fn start(soak: &'a Soak<'a>) -> Result<Self> {
        let began = Instant::now();
        let mut daemon = Self { soak, process: spawn(soak.scratch)?, start_up: Duration::ZERO };
        daemon.listens_within(PATIENCE).await?;
        let sandbox = &soak.api.get::<Value>("/api/host").await?["sandbox"];
        ensure!(sandbox["state"] == "on", "the soak needs a sandbox: {}", sandbox["note"]);
        daemon.start_up = began.elapsed();
        Ok(daemon)
    }

    /// Deals out all the kills, and leaves a daemon running.
    pub async fn torment(&mut self, mut rng: Rng) -> Result<Kills> {
        let (mut kills, mut spawned) = (Kills::default(), None::<Instant>);
        while kills.all < self.soak.kills {
            let (early, moment) = (rng.u8(..3) == 0, rng.f64());
            if early && spawned.is_some() {
                // Recovery is the last and shortest part of a start, so the moments lean towards it.
                let listening = self.listens_within(self.start_up.mul_f64(moment.sqrt())).await?;
                kills.starting += usize::from(!listening);
            } else {
                ensure!(self.listens_within(PATIENCE).await?, "the daemon did not start in {PATIENCE:?}");
                self.start_up = spawned.map_or(self.start_up, |spawned| spawned.elapsed());
                if !self.soak.turn_of(kills.all).await {
                    break;
                }
                kills.with_queue += usize::from(self.has_queue_soon().await?);
                sleep(Duration::from_millis(100).mul_f64(moment)).await;
            }
            self.process.start_kill()?;
            let status = self.process.wait().await?;
            ensure!(status.signal() == Some(9), "the daemon ended by itself: {status}");
            kills.all += 1;
            sleep(mostly_short(&mut rng, LONGEST_OUTAGE)).await;
            processes::reap_orphans();
            (self.process, spawned) = (spawn(self.soak.scratch)?, Some(Instant::now()));
        }
        ensure!(self.listens_within(PATIENCE).await?, "the daemon did not start in {PATIENCE:?}");
        self.soak.kills_over.set(true);
        Ok(kills)
    }

    /// After a restart, the callers take a moment to come back and fill the queue.
    async fn has_queue_soon(&self) -> Result<bool> {
        for _ in 0..50 {
            if self.soak.api.get::<Value>("/api/host").await?["runs"]["queued"].as_u64() > Some(0) {
                return Ok(true);
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(false)
    }

    async fn listens_within(&mut self, limit: Duration) -> Result<bool> {
        let began = Instant::now();
        while began.elapsed() < limit {
            if let Some(status) = self.process.try_wait()? {
                bail!("the daemon ended by itself: {status}");
            }
            if self.soak.api.is_up().await {
                return Ok(true);
            }
            sleep(Duration::from_millis(1)).await;
        }
        Ok(false)
    }
}

fn spawn(scratch: &Scratch) -> Result<Child> {
    let log = File::options().append(true).create(true).open(log_file(scratch))?;
    let mut command = Command::from(scratch.pinfold());
    command.args(["serve", "--log-level", "warn", "--max-runs", &MAX_RUNS.to_string()]);
    Ok(command.stderr(log).kill_on_drop(true).spawn()?)
}
