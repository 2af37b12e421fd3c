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

use tokio::{io::AsyncReadExt, net::UnixStream, time::sleep};

use super::{
    Runs,
    backstop::Backstop,
    blocking,
    launcher::{Keeper, LEASE, LaunchParams},
    live::Live,
    log_follower::LogFollower,
    orders,
    postmortem::{Handle, Postmortem, with_fate},
    remains,
};
use crate::{
    ipc::control::Request,
    model::{Backend, Concern, EventKind, Exit, Outcome, Reason, Signal, State},
    sys::{disk, process::Process, time::until},
};

/// The longest that a run goes without a look at its lock, should its keeper's end go unheard.
pub const SWEEP: Duration = Duration::from_secs(15);
/// How long past its grace a keeper has to obey a stop.
const STOP_TIME: Duration = Duration::from_secs(10);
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
    keeper: Option<Handle>,
    backstop: Backstop,
    /// Why this daemon killed the keeper of a run that had started.
    killed_for: Option<Outcome>,
    /// For the run's log, before its end.
    warnings: Vec<EventKind>,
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
        keeper: None,
        backstop: Backstop::new(),
        killed_for: None,
        warnings: Vec::new(),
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
    async fn run(&mut self) -> io::Result<LogFollower> {
        let (runs, live) = (self.runs.clone(), self.live.clone());
        let lock = || runs.files.lock_log(&live.spec.id).map_err(io::Error::other);
        // This also makes the log again, empty, if someone has removed it.
        let mut held = lock()?;
        let mut tail = LogFollower::open(&runs.files, &live.spec).map_err(io::Error::other)?;
        tail.recall(live.run());
        let mut pause = Duration::from_millis(1);
        loop {
            self.catch_up(&mut tail).await?;
            match held.take() {
                Some(_) if tail.has_ended() => {
                    self.see_off(&tail).await;
                    return Ok(tail);
                }
                Some(log) => match self.obstacle(&tail).await {
                    Some(outcome) => return Ok(self.settle(tail, log, outcome).await),
                    None => tail = self.launch(tail, log).await?,
                },
                None => {
                    self.adopt(&tail);
                    let watch = orders::connect(&runs.files, &live.spec.id, Request::Watch).await.ok();
                    // A keeper on its way out holds the lock a moment longer than its socket.
                    self.follow(&mut tail, watch, pause).await?;
                    pause = (pause * 2).min(SWEEP);
                }
            }
            held = lock()?;
        }
    }

    /// Takes a handle on a keeper that an earlier daemon started, to learn how it ends.
    fn adopt(&mut self, tail: &LogFollower) {
        if let (None, Some(id)) = (&self.keeper, tail.keeper)
            && let Ok(Some(process)) = Process::try_open_owned(id, self.live.spec.user.uid)
        {
            self.keeper = Some(Handle::Adopted(process, id));
        }
    }

    /// For a keeper that has recorded the run's end. Nothing can follow that in the log.
    async fn see_off(&mut self, tail: &LogFollower) {
        let Some(keeper @ Handle::Child(_)) = self.keeper.take() else { return };
        let spec = &self.live.spec;
        let found = Postmortem::of(Some(keeper), &self.runs.files, &spec.id).await;
        if found.exit.is_some_and(|exit| exit != Exit::Code(0)) {
            tracing::warn!(run_id = %spec.id, "the run's keeper failed after the run had ended{}", found.in_brackets());
            if let Err(why) = remains::kill(&self.runs.setup.launcher, spec, tail).await {
                tracing::warn!(run_id = %spec.id, "some of the run's processes may live on: {why}");
            }
        }
    }

    /// With no keeper alive: why the run must end now. Otherwise waits for the run's turn to start.
    async fn obstacle(&mut self, tail: &LogFollower) -> Option<Outcome> {
        let live = self.live.clone();
        let spec = &live.spec;
        // Only the spec is synced before a launch, so after a reboot the log cannot show that there was none.
        if spec.boot_id != self.runs.setup.boot_id {
            self.warnings.extend(remains::remove_temp_dir(spec).await.err().map(EventKind::warning));
            return Some(Outcome::imposed(
                Reason::HostRestart,
                "the host restarted before the run had ended",
            ));
        }
        if tail.is_claimed() {
            return Some(self.clear_away(tail).await);
        }
        if let Some(keeper) = self.keeper.take() {
            let found = Postmortem::of(Some(keeper), &self.runs.files, &spec.id).await;
            let message = format!("the run's keeper ended before it took the run{}", found.in_brackets());
            tracing::warn!(run_id = %spec.id, "{message}");
            self.failure.get_or_insert(Outcome::imposed(Reason::SpawnError, message));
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

    async fn launch(&mut self, tail: LogFollower, log: File) -> io::Result<LogFollower> {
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
                    LaunchParams {
                        spec,
                        values,
                        backend,
                        own: &setup.launcher.own,
                        settings: &runs.settings(),
                    },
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
            Ok(Keeper { process, watch }) => {
                // An earlier keeper's failure must not pass for this one's, which may start the agent.
                self.failure = None;
                self.keeper = Some(Handle::Child(process));
                let (runs, live) = (self.runs.clone(), self.live.clone());
                tokio::task::spawn_blocking(move || runs.restock(&live.spec));
                self.follow(&mut tail, Some(watch), SWEEP).await?;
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
        tail: &mut LogFollower,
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
                    self.give_up_on_keeper(tail);
                    return Ok(());
                }
                sign = self.backstop.ask_when_due(&self.runs, &self.live.spec, tail) => {
                    self.catch_up(tail).await?;
                    if let Some(cause) = self.backstop.judge(sign, tail) {
                        self.killed_for.get_or_insert(cause);
                        self.kill_keeper(tail);
                        return Ok(());
                    }
                }
            }
        }
    }

    /// For a keeper that has not started or stopped its run in time, as on a dead network file system.
    fn give_up_on_keeper(&mut self, tail: &LogFollower) {
        self.kill_keeper(tail);
        if self.stop_by.is_some() {
            self.failure = None;
            let message = "the run's keeper did not respond to a stop";
            self.killed_for.get_or_insert(Outcome::imposed(Reason::KeeperLost, message));
        } else {
            let message = format!(
                "the run did not start within {} seconds; is its workspace on a file system that hangs?",
                LEASE.as_secs()
            );
            self.failure = Some(Outcome::imposed(Reason::SpawnError, message));
        }
        self.lease_ends = Instant::now() + SWEEP;
        self.stop_by = self.stop_by.and(Some(self.lease_ends));
    }

    /// If this fails, the keeper still holds the log, and the caller's deadline comes again.
    fn kill_keeper(&self, tail: &LogFollower) {
        let spec = &self.live.spec;
        tracing::warn!(run_id = %spec.id, "the run's keeper does not respond, and is killed");
        let Some(id) = tail.keeper else { return };
        // Before its claim, only the daemon has written to the log. Afterwards the keeper could name any process.
        let opened = if tail.is_claimed() {
            Process::try_open_owned(id, spec.user.uid)
        } else {
            Process::try_open(id)
        };
        match opened {
            Ok(Some(keeper)) => keeper.signal(Signal::KILL),
            Ok(None) => {}
            Err(error) => tracing::error!(run_id = %spec.id, "cannot kill the run's keeper: {error}"),
        }
    }

    /// Ends all that a dead keeper left, and returns the run's outcome. Its init has begun on that by itself.
    async fn clear_away(&mut self, tail: &LogFollower) -> Outcome {
        let spec = &self.live.spec;
        let killed = remains::kill(&self.runs.setup.launcher, spec, tail).await;
        let found = Postmortem::of(self.keeper.take(), &self.runs.files, &spec.id).await;
        let died = format!("the run's keeper died{}", found.in_brackets());
        if found.exit.is_some() || !found.said.is_empty() {
            tracing::warn!(run_id = %spec.id, "{died}");
            self.warnings.push(EventKind::warning(&died));
        }
        if let Err(why) = &killed {
            let message = format!("some of the run's processes may live on: {why}");
            self.warnings.push(EventKind::concern(Concern::Survivors, message));
        }
        self.warnings.extend(remains::remove_temp_dir(spec).await.err().map(EventKind::warning));
        match self.failure.take().filter(|_| tail.run.state == State::Queued) {
            Some(never_started) => never_started,
            None => {
                let cause = self.killed_for.take().unwrap_or(Outcome::imposed(Reason::KeeperLost, died));
                with_fate(cause, &killed)
            }
        }
    }

    async fn settle(&mut self, mut tail: LogFollower, log: File, outcome: Outcome) -> LogFollower {
        let (runs, warnings) = (self.runs.clone(), std::mem::take(&mut self.warnings));
        blocking(move || {
            tail.settle_with(&runs.files, &log, outcome, warnings);
            tail
        })
        .await
    }

    /// Reads what is new and tells those who wait. The end is told later, once the keeper is gone.
    async fn catch_up(&mut self, tail: &mut LogFollower) -> io::Result<()> {
        loop {
            let done = tail.step()?;
            self.backstop.observe(tail);
            // The keeper's stderr is a file by now, and the pipe would cost the daemon a descriptor for each run.
            if let Some(Handle::Child(keeper)) = self.keeper.as_mut().filter(|_| tail.is_claimed()) {
                keeper.stderr = None;
            }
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
