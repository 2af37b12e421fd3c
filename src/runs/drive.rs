//! Sees one run through to its end, whether this daemon accepted it or found it.
//!
//! Everything turns on the log's lock. While it is held, a keeper lives, and is followed. Once it is free, the
//! log says whether the run has ended, was lost, or has yet to start.

use std::{
    fs::File,
    future::pending,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{
    Runs, blocking,
    launcher::{Keeper, LEASE, Order},
    live::Live,
    orders,
    tail::Tail,
};
use crate::{
    model::{Backend, Outcome, Reason, Signal, State},
    sys::{disk, process::Process, time::until, tree},
    wire::control::Request,
};

/// The longest that a run goes without a look at its lock, should its keeper's end go unheard.
pub const SWEEP: Duration = Duration::from_secs(15);
/// How long past its grace a keeper has to obey a stop.
const STOP_TIME: Duration = Duration::from_secs(10);
/// How long a dead keeper's bwrap and init each have to leave by themselves.
const LEAVE_TIME: Duration = Duration::from_secs(2);
/// A keeper that died before it claimed the run has started nothing, so another can be tried.
const MAX_KEEPERS: u32 = 3;

struct Driver {
    runs: Arc<Runs>,
    live: Arc<Live>,
    keepers_started: u32,
    launched_at: Option<Instant>,
    /// When to kill the keeper if the run has not started, and if it has not stopped.
    lease_ends: Instant,
    stop_by: Option<Instant>,
    /// Why the last keeper failed before its run began.
    failure: Option<Outcome>,
    values_removed: bool,
}

pub async fn drive(runs: Arc<Runs>, live: Arc<Live>) {
    let lease_ends = Instant::now() + LEASE;
    let mut driver = Driver {
        runs,
        live,
        keepers_started: 0,
        launched_at: None,
        lease_ends,
        stop_by: None,
        failure: None,
        values_removed: false,
    };
    let tail = loop {
        match driver.run().await {
            Ok(tail) => break tail,
            // Such as a lack of descriptors. The run is on disk, and the next look may go better.
            Err(error) => tracing::error!(run_id = %driver.live.spec.id, "cannot follow the run: {error}"),
        }
        sleep(SWEEP).await;
    };
    let Driver { runs, live, .. } = driver;
    blocking(move || {
        runs.announce_end(&live.spec, &tail.run);
        runs.conclude(&live, &tail);
    })
    .await;
}

impl Driver {
    async fn run(&mut self) -> io::Result<Tail> {
        let (runs, live) = (self.runs.clone(), self.live.clone());
        let lock = || runs.files.lock_log(&live.spec.id).map_err(io::Error::other);
        // This also makes the log again, empty, if someone has removed it.
        let mut held = lock()?;
        let mut tail = Tail::open(&runs.files, &live.spec).map_err(io::Error::other)?;
        let mut pause = Duration::from_millis(1);
        loop {
            self.catch_up(&mut tail).await?;
            match held.take() {
                Some(_) if tail.has_ended() => return Ok(tail),
                Some(log) => match self.obstacle(&tail).await {
                    Some(outcome) => return Ok(self.settle(tail, log, outcome).await),
                    None => tail = self.launch(tail, log).await?,
                },
                None => {
                    let watch = orders::connect(&runs.files, &live.spec.id, Request::Watch).await.ok();
                    // A keeper on its way out holds the lock a moment longer than its socket.
                    self.follow(&mut tail, watch, pause).await?;
                    pause = (pause * 2).min(SWEEP);
                }
            }
            held = lock()?;
        }
    }

    /// With no keeper alive: why the run must end now. Otherwise waits for the run's turn to start.
    async fn obstacle(&mut self, tail: &Tail) -> Option<Outcome> {
        let spec = &self.live.spec;
        // Only the spec is synced before a launch, so after a reboot the log cannot show that there was none.
        if spec.boot_id != self.runs.setup.boot_id {
            return Some(Outcome::imposed(
                Reason::HostRestart,
                "the host restarted before the run had ended",
            ));
        }
        if tail.is_claimed() {
            self.clear_away(tail).await;
            let lost = Outcome::imposed(
                Reason::KeeperLost,
                "the run's keeper died, so the run was killed; its workspace is as it left it",
            );
            return Some(self.failure.take().filter(|_| tail.run.state == State::Queued).unwrap_or(lost));
        }
        if self.keepers_started == MAX_KEEPERS {
            return Some(self.failure.take().unwrap_or(Outcome::imposed(
                Reason::SpawnError,
                "the run's keeper ended before it took the run",
            )));
        }
        tokio::select! {
            biased;
            outcome = self.live.stop_asked() => Some(outcome),
            () = self.live.until(|view| view.has_slot) => None,
            () = Process::gone(spec.attached_to) => Some(Outcome::client_gone()),
        }
    }

    async fn launch(&mut self, tail: Tail, log: File) -> io::Result<Tail> {
        let (runs, live) = (self.runs.clone(), self.live.clone());
        (self.keepers_started, self.lease_ends) = (self.keepers_started + 1, Instant::now() + LEASE);
        self.launched_at.get_or_insert_with(Instant::now);
        let (mut tail, launched) = blocking(move || {
            let (setup, spec) = (&runs.setup, &live.spec);
            let launch = || {
                let backend = setup.backend.as_ref().map_err(|line| io::Error::other(line.clone()))?;
                if *backend == Backend::None && spec.backend != backend.name() {
                    return Err(io::Error::other(
                        "it was accepted with the sandbox on, and the sandbox is now off",
                    ));
                }
                let values = setup
                    .pending
                    .get(&spec.id)
                    .ok_or_else(|| io::Error::other("its environment was lost while it was queued"))?;
                setup.launcher.launch(
                    Order { spec, values, backend, own: &setup.launcher.own, settings: &runs.settings() },
                    &runs.files,
                    log,
                    &tail,
                )
            };
            let launched = launch();
            (tail, launched)
        })
        .await;
        match launched {
            Ok(Keeper { mut process, watch }) => {
                // An earlier keeper's failure must not pass for this one's, which may start the agent.
                self.failure = None;
                let (runs, live) = (self.runs.clone(), self.live.clone());
                tokio::task::spawn_blocking(move || runs.restock(&live.spec));
                self.follow(&mut tail, Some(watch), SWEEP).await?;
                let _ = timeout(Duration::from_secs(1), process.wait()).await;
            }
            Err(error) => {
                let reason = if disk::is_full(&error) { Reason::DiskFull } else { Reason::SpawnError };
                self.failure = Some(Outcome::imposed(reason, format!("cannot start the run: {error}")));
            }
        }
        Ok(tail)
    }

    /// Reads the log as it grows, until the keeper's end of `watch` closes. With no `watch`, waits for `pause`.
    async fn follow(
        &mut self,
        tail: &mut Tail,
        mut watch: Option<UnixStream>,
        pause: Duration,
    ) -> io::Result<()> {
        let give_up = watch.is_none().then(|| Instant::now() + pause);
        let mut notices = [0; 512];
        loop {
            let starting = tail.run.state == State::Queued;
            let kill_at = self.stop_by.into_iter().chain(starting.then_some(self.lease_ends)).min();
            let noticed = async {
                match &mut watch {
                    Some(watch) => watch.read(&mut notices).await.is_ok_and(|read| read > 0),
                    None => pending().await,
                }
            };
            tokio::select! {
                more = noticed => match more {
                    true => self.catch_up(tail).await?,
                    false => return Ok(()),
                },
                () = until(give_up) => return Ok(()),
                outcome = self.live.stop_asked(), if self.stop_by.is_none() => {
                    self.stop_by = Some(Instant::now() + self.live.spec.rules.limits.grace.duration() + STOP_TIME);
                    let (runs, id) = (self.runs.clone(), self.live.spec.id.clone());
                    tokio::spawn(async move { orders::ask(&runs.files, &id, Request::Stop(outcome), None).await });
                }
                () = until(kill_at) => {
                    self.kill_keeper(tail);
                    return Ok(());
                }
            }
        }
    }

    /// For a keeper that is stuck, as on a dead network file system, or that its user has frozen.
    fn kill_keeper(&mut self, tail: &Tail) {
        let spec = &self.live.spec;
        tracing::warn!(run_id = %spec.id, "the run's keeper does not respond, and is killed");
        // Before its claim, only the daemon has written to the log. Afterwards the keeper could name any process.
        let open = |keeper| {
            if tail.is_claimed() { Process::open_owned(keeper, spec.user.uid) } else { Process::open(keeper) }
        };
        tail.keeper.and_then(open).inspect(|keeper| keeper.signal(Signal::KILL));
        let message = format!(
            "the run did not start within {} seconds; is its workspace on a file system that hangs?",
            LEASE.as_secs()
        );
        self.failure = self.stop_by.is_none().then(|| Outcome::imposed(Reason::SpawnError, message));
        let again = Instant::now() + SWEEP;
        (self.lease_ends, self.stop_by) = (again, self.stop_by.map(|_| again));
    }

    /// Returns once all that a dead keeper left is gone. Its init has begun on that by itself.
    async fn clear_away(&self, tail: &Tail) {
        let spec = &self.live.spec;
        for id in tail.helpers.iter().rev().copied() {
            let Some(helper) = Process::open_owned(id, spec.user.uid) else { continue };
            // A bwrap that is killed just after its fork strands its child for ever, so it is first let go.
            let _ = timeout(LEAVE_TIME, helper.exited()).await;
            // Outside a pid namespace, what is below init would get away if init went first.
            while !helper.has_exited() && blocking(move || tree::kill_below(id.pid)).await {
                sleep(Duration::from_millis(10)).await;
            }
            helper.signal(Signal::KILL);
            let _ = helper.exited().await;
        }
        if let Some(cgroups) = &self.runs.setup.launcher.cgroups {
            cgroups.empty(&spec.id).await;
        }
    }

    async fn settle(&self, mut tail: Tail, log: File, outcome: Outcome) -> Tail {
        let runs = self.runs.clone();
        blocking(move || {
            tail.settle(&runs.files, &log, outcome);
            tail
        })
        .await
    }

    /// Reads what is new and tells those who wait. The end is told later, once the keeper is gone.
    async fn catch_up(&mut self, tail: &mut Tail) -> io::Result<()> {
        loop {
            let done = tail.step()?;
            if tail.is_claimed() && !std::mem::replace(&mut self.values_removed, true) {
                self.runs.setup.pending.remove(&self.live.spec.id);
            }
            if let Some(launched) = self.launched_at.take_if(|_| tail.run.started_at.is_some()) {
                self.runs.meters.launched(self.live.spec.caller_uid, launched.elapsed());
            }
            if !tail.has_ended() {
                if self.live.state() == State::Queued && tail.run.state == State::Running {
                    self.runs.note_start(&self.live, &tail.run).await;
                }
                let asks_anew = self.live.approvals() != tail.run.approvals;
                self.live.publish(&tail.run, tail.seq());
                if asks_anew {
                    self.runs.approvers.changed.send_replace(());
                }
            }
            if done {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}
