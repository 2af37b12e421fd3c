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
    ChosenBackend, Intake, Launcher, RunRecorder, RunStore, Scheduler,
    backstop::Backstop,
    blocking, budgets, checkpoints, control,
    keeper_pool::LEASE,
    launcher::{Keeper, LaunchParams},
    live::Live,
    log_follower::LogFollower,
    metrics::Metrics,
    postmortem::{KeeperHandle, Postmortem, with_fate},
    remains, {SpecBuilder, revision},
};
use crate::{
    ipc::checkpoint,
    ipc::control::Request,
    model::{Concern, EventKind, Exit, Outcome, Reason, Signal, Spec, Spend, State, Usage},
    sys::{disk, process::Process, time::until},
};

/// The longest that a run goes without a look at its lock, should its keeper's end go unheard.
pub const SWEEP: Duration = Duration::from_secs(15);
/// How long past its grace a keeper has to obey a stop.
const STOP_TIME: Duration = Duration::from_secs(10);
/// A keeper that died before it claimed the run has started nothing, so another can be tried.
const MAX_KEEPERS: u32 = 3;

/// What the drivers of all runs share.
pub struct Drivers {
    pub scheduler: Arc<Scheduler>,
    pub store: Arc<RunStore>,
    pub launcher: Arc<Launcher>,
    pub backend: ChosenBackend,
    pub recorder: Arc<RunRecorder>,
    pub metrics: Arc<Metrics>,
    pub specs: Arc<SpecBuilder>,
}

impl Drivers {
    /// Gives a run to the scheduler, and starts the task that sees it through.
    pub fn spawn(self: &Arc<Self>, live: Live, has_slot: bool) {
        let live = Arc::new(live);
        self.scheduler.add(&live, has_slot);
        if let Some(patience) = live.spec.abandon_after {
            let live = live.clone();
            tokio::spawn(async move { live.stop_if_abandoned(patience).await });
        }
        tokio::spawn(drive(self.clone(), live));
    }

    /// Blocks.
    fn start_keeper(&self, spec: &Spec, log: File, follower: &LogFollower) -> io::Result<Keeper> {
        let backend = self.backend.as_ref().map_err(|line| io::Error::other(line.clone()))?;
        if !backend.features().confines && spec.backend != backend.name() {
            return Err(io::Error::other("it was accepted with the sandbox on, and the sandbox is now off"));
        }
        let Some(values) = self.store.pending.get(&spec.id) else {
            return Err(io::Error::other("its environment was lost while it was queued"));
        };
        let settings = self.scheduler.settings();
        let daily = budgets::for_keeper(&self.store.ledger, &settings, spec, Spend::default());
        let revision = self
            .scheduler
            .was_reconfigured_since(spec.created_at)
            .then(|| revision::of(&self.specs, &settings, spec));
        let params = LaunchParams {
            spec,
            values,
            backend,
            own: &self.launcher.own,
            settings: &settings,
            daily,
            revision,
        };
        self.launcher.launch(params, &self.store.files, log, follower)
    }

    /// Starts a spare keeper for the next run of the same caller. Blocks.
    fn restock(&self, spec: &Spec) {
        if let Ok(backend) = &self.backend
            && self.scheduler.intake() == Intake::Open
        {
            self.launcher.spares.restock(spec.caller_uid, self.launcher.keeper_config(spec, backend));
        }
    }
}

struct Driver {
    shared: Arc<Drivers>,
    live: Arc<Live>,
    keepers_started: u32,
    launched_at: Option<Instant>,
    /// When to kill the keeper if the run has not started, and if it has not stopped.
    lease_ends: Instant,
    stop_by: Option<Instant>,
    checkpoint_waits: u32,
    /// What the metrics and the ledger have of the run.
    counted: Option<Usage>,
    /// Why the last keeper failed before its run began.
    failure: Option<Outcome>,
    values_removed: bool,
    keeper: Option<KeeperHandle>,
    backstop: Backstop,
    /// Why this daemon killed the keeper of a run that had started.
    killed_for: Option<Outcome>,
    /// For the run's log, before its end.
    warnings: Vec<EventKind>,
}

async fn drive(shared: Arc<Drivers>, live: Arc<Live>) {
    let lease_ends = Instant::now() + LEASE;
    let mut driver = Driver {
        shared,
        live,
        keepers_started: 0,
        launched_at: None,
        lease_ends,
        stop_by: None,
        checkpoint_waits: 0,
        counted: None,
        failure: None,
        values_removed: false,
        keeper: None,
        backstop: Backstop::new(),
        killed_for: None,
        warnings: Vec::new(),
    };
    let follower = loop {
        match driver.run().await {
            Ok(follower) => break follower,
            // Such as a lack of descriptors. The run is on disk, and the next look may go better.
            Err(error) => tracing::error!(run_id = %driver.live.spec.id, "cannot follow the run: {error}"),
        }
        sleep(SWEEP).await;
    };
    let Driver { shared, live, .. } = driver;
    blocking(move || {
        shared.recorder.announce_end(&live.spec, &follower.run);
        shared.recorder.conclude(&live, &follower);
    })
    .await;
}

impl Driver {
    async fn run(&mut self) -> io::Result<LogFollower> {
        let shared = self.shared.clone();
        let live = self.live.clone();
        let opened = blocking(move || {
            // This also makes the log again, empty, if someone has removed it.
            let held = shared.store.files.lock_log(&live.spec.id)?;
            LogFollower::open(&shared.store.files, &live.spec).map(|follower| (held, follower))
        });
        let (mut held, mut follower) = opened.await.map_err(io::Error::other)?;
        follower.recall(self.live.run());
        let mut pause = Duration::from_millis(1);
        loop {
            self.catch_up(&mut follower).await?;
            match held.take() {
                Some(_) if follower.has_ended() => {
                    self.reap_keeper(&follower).await;
                    return Ok(follower);
                }
                Some(log) => match self.wait_for_slot(&follower).await {
                    Some(outcome) => return Ok(self.finalize(follower, log, outcome).await),
                    None => follower = self.launch(follower, log).await?,
                },
                None => {
                    self.adopt(&follower);
                    let watch =
                        control::connect(&self.shared.store.files, &self.live.spec.id, Request::Watch)
                            .await
                            .ok();
                    // A keeper on its way out holds the lock a moment longer than its socket.
                    self.follow(&mut follower, watch, pause).await?;
                    pause = (pause * 2).min(SWEEP);
                }
            }
            held = self.lock_log().await?;
        }
    }

    /// `None` while a keeper holds the lock.
    async fn lock_log(&self) -> io::Result<Option<File>> {
        let store = self.shared.store.clone();
        let id = self.live.spec.id.clone();
        blocking(move || store.files.lock_log(&id)).await.map_err(io::Error::other)
    }

    /// Takes a handle on a keeper that an earlier daemon started, to learn how it ends.
    fn adopt(&mut self, follower: &LogFollower) {
        if let (None, Some(id)) = (&self.keeper, follower.keeper)
            && let Ok(Some(process)) = Process::try_open_owned(id, self.live.spec.user.uid)
        {
            self.keeper = Some(KeeperHandle::Adopted(process, id));
        }
    }

    /// For a keeper that has recorded the run's end. Nothing can follow that in the log.
    async fn reap_keeper(&mut self, follower: &LogFollower) {
        let Some(keeper @ KeeperHandle::Child(_)) = self.keeper.take() else { return };
        let spec = &self.live.spec;
        let found = Postmortem::of(Some(keeper), &self.shared.store.files, &spec.id).await;
        if found.exit.is_some_and(|exit| exit != Exit::Code(0)) {
            tracing::warn!(run_id = %spec.id, "the run's keeper failed after the run had ended{}", found.in_brackets());
            if let Err(why) = remains::kill(&self.shared.launcher, spec, follower).await {
                tracing::warn!(run_id = %spec.id, "some of the run's processes may live on: {why}");
            }
        }
    }

    /// For a run with no live keeper. Returns `None` once the run may start, or the outcome with which it must end.
    async fn wait_for_slot(&mut self, follower: &LogFollower) -> Option<Outcome> {
        let live = self.live.clone();
        let spec = &live.spec;
        // Only the spec is synced before a launch, so after a reboot the log cannot show that there was none.
        if spec.boot_id != self.shared.store.boot_id {
            self.tidy_after(follower).await;
            return Some(Outcome::imposed(
                Reason::HostRestart,
                "the host restarted before the run had ended",
            ));
        }
        if follower.is_claimed() {
            return Some(self.clear_away(follower).await);
        }
        if let Some(keeper) = self.keeper.take() {
            let found = Postmortem::of(Some(keeper), &self.shared.store.files, &spec.id).await;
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

    async fn launch(&mut self, follower: LogFollower, log: File) -> io::Result<LogFollower> {
        let (shared, live) = (self.shared.clone(), self.live.clone());
        self.keepers_started += 1;
        self.lease_ends = Instant::now() + LEASE;
        self.launched_at.get_or_insert_with(Instant::now);
        let (mut follower, launched) = blocking(move || {
            let launched = shared.start_keeper(&live.spec, log, &follower);
            (follower, launched)
        })
        .await;
        match launched {
            Ok(Keeper { process, watch }) => {
                // An earlier keeper's failure must not pass for this one's, which may start the agent.
                self.failure = None;
                self.keeper = Some(KeeperHandle::Child(process));
                let (shared, live) = (self.shared.clone(), self.live.clone());
                tokio::task::spawn_blocking(move || shared.restock(&live.spec));
                self.follow(&mut follower, Some(watch), SWEEP).await?;
            }
            Err(error) => {
                let reason = if disk::is_full(&error) { Reason::DiskFull } else { Reason::SpawnError };
                self.failure = Some(Outcome::imposed(reason, format!("cannot start the run: {error}")));
            }
        }
        Ok(follower)
    }

    /// Reads the log as it grows, until the keeper's end of `watch` closes. With no `watch`, waits for `pause`.
    async fn follow(
        &mut self,
        follower: &mut LogFollower,
        mut watch: Option<UnixStream>,
        pause: Duration,
    ) -> io::Result<()> {
        let give_up = watch.is_none().then(|| Instant::now() + pause);
        let mut notices = [0; 512];
        loop {
            let starting = follower.run.state == State::Queued;
            let kill_at = self.stop_by.into_iter().chain(starting.then_some(self.lease_ends)).min();
            let noticed = async {
                match &mut watch {
                    Some(watch) => watch.read(&mut notices).await.is_ok_and(|read| read > 0),
                    None => pending().await,
                }
            };
            tokio::select! {
                is_open = noticed => {
                    if !is_open {
                        return Ok(());
                    }
                    self.catch_up(follower).await?;
                }
                () = until(give_up) => return Ok(()),
                outcome = self.live.stop_asked(), if self.stop_by.is_none() => {
                    self.stop_by = Some(Instant::now() + self.live.spec.rules.limits.grace.duration() + STOP_TIME);
                    let (shared, id) = (self.shared.clone(), self.live.spec.id.clone());
                    tokio::spawn(async move { control::ask(&shared.store.files, &id, Request::Stop(outcome), None).await });
                }
                () = until(kill_at) => {
                    if self.wait_for_checkpoint().await {
                        continue;
                    }
                    self.give_up_on_keeper(follower);
                    return Ok(());
                }
                ping_result = self.backstop.ask_when_due(&self.shared.store, &self.live.spec, follower) => {
                    self.catch_up(follower).await?;
                    if let Some(cause) = self.backstop.judge(ping_result, follower) {
                        self.killed_for.get_or_insert(cause);
                        self.kill_keeper(follower);
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Gives a keeper more time if it may be busy with a checkpoint, and still answers. Returns whether it did.
    async fn wait_for_checkpoint(&mut self) -> bool {
        let ping = control::ask(&self.shared.store.files, &self.live.spec.id, Request::Ping, None);
        if self.live.spec.checkpoint.is_none()
            || self.checkpoint_waits * STOP_TIME >= checkpoint::TIME_LIMIT * 2
            || !matches!(tokio::time::timeout(STOP_TIME, ping).await, Ok(Ok(_)))
        {
            return false;
        }
        self.checkpoint_waits += 1;
        self.lease_ends = Instant::now() + STOP_TIME;
        self.stop_by = self.stop_by.map(|by| by.max(self.lease_ends));
        true
    }

    /// For a keeper that has not started or stopped its run in time, as on a dead network file system.
    fn give_up_on_keeper(&mut self, follower: &LogFollower) {
        self.kill_keeper(follower);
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
        if self.stop_by.is_some() {
            self.stop_by = Some(self.lease_ends);
        }
    }

    /// If this fails, the keeper still holds the log, and the caller's deadline comes again.
    fn kill_keeper(&self, follower: &LogFollower) {
        let spec = &self.live.spec;
        tracing::warn!(run_id = %spec.id, "the run's keeper does not respond, and is killed");
        let Some(id) = follower.keeper else { return };
        // Before its claim, only the daemon has written to the log. Afterwards the keeper could name any process.
        let opened = if follower.is_claimed() {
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
    async fn clear_away(&mut self, follower: &LogFollower) -> Outcome {
        let spec = &self.live.spec;
        let killed = remains::kill(&self.shared.launcher, spec, follower).await;
        let found = Postmortem::of(self.keeper.take(), &self.shared.store.files, &spec.id).await;
        let died = format!("the run's keeper died{}", found.in_brackets());
        if found.exit.is_some() || !found.stderr.is_empty() {
            tracing::warn!(run_id = %spec.id, "{died}");
            self.warnings.push(EventKind::warning(&died));
        }
        if let Err(why) = &killed {
            let message = format!("some of the run's processes may live on: {why}");
            self.warnings.push(EventKind::concern(Concern::Survivors, message));
        }
        self.tidy_after(follower).await;
        match self.failure.take() {
            Some(never_started) if follower.run.state == State::Queued => never_started,
            _ => {
                let cause = self.killed_for.take().unwrap_or(Outcome::imposed(Reason::KeeperLost, died));
                with_fate(cause, &killed)
            }
        }
    }

    /// Does what a keeper would have done once the run's processes were gone.
    async fn tidy_after(&mut self, follower: &LogFollower) {
        let (spec, launcher) = (&self.live.spec, &self.shared.launcher);
        if let Err(why) = remains::remove_temp_dir(spec).await {
            self.warnings.push(EventKind::warning(why));
        }
        self.warnings.extend(remains::hold_changes(launcher, spec, follower).await);
        self.warnings.extend(checkpoints::finish(launcher, self.shared.scheduler.settings(), spec).await);
    }

    async fn finalize(&mut self, mut follower: LogFollower, log: File, outcome: Outcome) -> LogFollower {
        let (shared, warnings) = (self.shared.clone(), std::mem::take(&mut self.warnings));
        blocking(move || {
            follower.finalize_with(&shared.store.files, &log, outcome, warnings);
            follower
        })
        .await
    }

    /// Reads what is new and tells those who wait. The end is told later, once the keeper is gone.
    async fn catch_up(&mut self, follower: &mut LogFollower) -> io::Result<()> {
        loop {
            let done = follower.step()?;
            self.backstop.observe(follower);
            // The keeper's stderr is a file by now, and the pipe would cost the daemon a descriptor for each run.
            if follower.is_claimed()
                && let Some(KeeperHandle::Child(keeper)) = &mut self.keeper
            {
                keeper.stderr = None;
            }
            if follower.is_claimed() && !self.values_removed {
                self.values_removed = true;
                self.shared.store.pending.remove(&self.live.spec.id);
            }
            if follower.run.started_at.is_some()
                && let Some(launched) = self.launched_at.take()
            {
                self.shared.metrics.launched(self.live.spec.caller_uid, launched.elapsed());
            }
            if follower.run.usage != self.counted {
                let Drivers { store, scheduler, metrics, .. } = &*self.shared;
                metrics.used(self.live.spec.caller_uid, self.counted, follower.run.usage);
                self.counted = follower.run.usage;
                store.ledger.note(&self.live.spec, follower.spending);
                budgets::after_spending(store, scheduler, &self.live.spec, follower.spending.total);
            }
            if !follower.has_ended() {
                if self.live.state() == State::Queued && follower.run.state == State::Running {
                    self.shared.recorder.record_start(&self.live, &follower.run).await;
                }
                let asks_anew = self.live.approvals() != follower.run.approvals;
                self.live.publish(&follower.run, follower.seq());
                if asks_anew {
                    self.shared.scheduler.notify_approvers();
                }
            }
            if done {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }
}
