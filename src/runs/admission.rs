//! Takes a new run in: checks that there is room for it, puts it on disk, and queues it.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Instant};

use super::{
    Caller, Intake, Placement, RunError, RunReader, RunStore, Scheduler, SpecBuilder, TokenBucket, blocking,
    budgets, driver::Drivers, live::Live, spec_builder,
};
use crate::{
    config::Settings,
    model::{Outcome, Reason, Run, RunId, RunRequest, SensitiveInputs, Size, Spec, State, Timestamp},
    sys::disk,
};

/// A caller who has been idle may start this many seconds' worth of runs at once.
const BURST_SECONDS: f64 = 10.0;
const MAX_QUEUED_BYTES: Size = Size(32 << 20);

pub struct Accepted {
    pub run: Run,
    /// Whether an earlier request with the same key made the run.
    pub replayed: bool,
}

pub struct Admission {
    pub(super) specs: Arc<SpecBuilder>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
    pub(super) reader: Arc<RunReader>,
    pub(super) drivers: Arc<Drivers>,
    /// New runs need free space here.
    pub(super) state_dir: PathBuf,
    /// Locked while a run is accepted, which keeps each caller's runs in order and their keys unique.
    pub(super) counters: tokio::sync::Mutex<Counters>,
}

pub(super) struct Counters {
    last_serial: u64,
    /// By caller.
    rate_limits: HashMap<u32, TokenBucket>,
}

impl Counters {
    pub fn after(last_serial: u64) -> Self {
        Self { last_serial, rate_limits: HashMap::new() }
    }
}

impl Admission {
    /// Answers once the run has started or failed to, or at once if it has to queue.
    pub async fn accept(
        self: &Arc<Self>,
        caller: Caller,
        request: RunRequest,
        key: Option<String>,
        placement: Placement,
    ) -> Result<Accepted, RunError> {
        let admission = self.clone();
        // One piece of blocking work, which a caller who hangs up cannot cancel half-way.
        let (id, replayed) = blocking(move || admission.admit(&caller, request, key, placement)).await?;
        let live = self.scheduler.live(&id);
        let run = match &live {
            Some(live) => live.launched().await,
            None => self.reader.get(&id).await?,
        };
        // A keeper does this before it starts its agent, while it sets the sandbox up.
        if run.started_at.is_none() {
            let admission = self.clone();
            let synced = blocking(move || admission.store.files.sync(&id)).await;
            // A caller who is told of a failure does not expect the run to start later.
            if let Err(error) = &synced
                && let Some(live) = live
                && !replayed
            {
                live.ask_to_stop(Outcome::imposed(Reason::SpawnError, error.to_string()));
            }
            synced?;
        }
        Ok(Accepted { run, replayed })
    }

    /// Stops taking runs. Returns once any run that was just being accepted is in the scheduler.
    pub async fn close(&self, intake: Intake) {
        self.scheduler.set_intake(intake);
        drop(self.counters.lock().await);
    }

    /// Does `work` while no run is being accepted. Blocks.
    pub fn while_paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _paused = self.counters.blocking_lock();
        work()
    }

    /// Returns the run's id, and whether an earlier request with the same key made the run. Blocks.
    fn admit(
        &self,
        caller: &Caller,
        request: RunRequest,
        key: Option<String>,
        placement: Placement,
    ) -> Result<(RunId, bool), RunError> {
        let uid = caller.account.uid;
        let settings = self.scheduler.settings();
        spec_builder::check_sizes(&request)?;
        let canonical = if key.is_some() { Some(spec_builder::canonical(&request)?) } else { None };
        let drafted = self.specs.draft(&settings, caller, request, placement);

        let mut counters = self.counters.blocking_lock();
        // A repeat gets its run whatever has changed since, and whatever the load is.
        if let (Some(key), Some(request)) = (&key, &canonical)
            && let Some((id, digest)) = self.made_with(uid, key)?
        {
            return if digest == spec_builder::digest_of(&id, request) {
                Ok((id, true))
            } else {
                Err(RunError::KeyReused(id))
            };
        }
        drop(canonical);
        let (spec, values, _) = drafted?;
        self.check_session_is_free(&spec)?;
        self.check_room(uid, &settings)?;
        let is_confined = self.specs.backend.as_ref().is_ok_and(|backend| backend.features().confines);
        budgets::check_launch(&self.store.ledger, &settings, &spec, is_confined)?;
        self.check_queued_bytes(&spec, &values)?;
        let rate = f64::from(settings.max_rate);
        if !counters.rate_limits.entry(uid).or_default().take(rate, rate * BURST_SECONDS, Instant::now()) {
            return Err(RunError::TooFast(settings.max_rate));
        }
        counters.last_serial += 1;
        let spec = Spec { serial: counters.last_serial, idempotency_key: key, ..spec };
        let id = spec.id.clone();
        if let Err(error) = self.save(&spec, &values) {
            self.store.pending.remove(&id);
            self.store.files.remove(&id)?;
            return Err(error);
        }
        tracing::debug!(run_id = %id, user = spec.user.name, caller = spec.caller_name, "run accepted");
        self.drivers.spawn(Live::new(spec), false);
        Ok((id, false))
    }

    /// The run that `caller` made with this key, and its request's digest. On a full disk the index may lack a run,
    /// which then stays among the live ones. It leaves them only once it is indexed, so they are looked at first.
    fn made_with(&self, caller: u32, key: &str) -> Result<Option<(RunId, String)>, RunError> {
        for live in self.scheduler.all_live(Some(caller)) {
            if live.spec.idempotency_key.as_deref() == Some(key) {
                return Ok(Some((live.spec.id.clone(), live.spec.digest.clone())));
            }
        }
        Ok(self.store.index.with_key(caller, key)?)
    }

    fn save(&self, spec: &Spec, values: &SensitiveInputs) -> Result<(), RunError> {
        self.store.pending.put(&spec.id, values)?;
        self.store.files.create(spec)?;
        Ok(self.store.index.record(spec, &Run::queued(spec), 0)?)
    }

    /// Two CLIs in one session would garble it, and each would count the other's tokens.
    fn check_session_is_free(&self, spec: &Spec) -> Result<(), RunError> {
        let session = |spec: &Spec| {
            let assignment = spec.assignment.as_ref()?;
            Some((spec.user.uid, assignment.adapter.clone(), assignment.resume.as_ref()?.session_id.clone()))
        };
        let Some(wanted) = session(spec) else { return Ok(()) };
        for live in self.scheduler.all_live(None) {
            if !live.state().is_final() && session(&live.spec).as_ref() == Some(&wanted) {
                return Err(RunError::SessionBusy(live.spec.id.clone()));
            }
        }
        Ok(())
    }

    /// Values wait in memory. Small ones are bounded well enough by the length of the queue.
    fn check_queued_bytes(&self, spec: &Spec, values: &SensitiveInputs) -> Result<(), RunError> {
        let variables =
            values.env.0.iter().chain(&values.files.0).map(|(name, value)| name.len() + value.len());
        let prompt =
            |spec: &Spec| spec.assignment.as_ref().and_then(|it| it.prompt.as_ref()).map_or(0, String::len);
        let large =
            variables.chain(values.stdin.as_ref().map(String::len)).sum::<usize>() + prompt(spec) > 32 << 10;
        let waiting = || {
            let queued = self
                .scheduler
                .all_live(Some(spec.caller_uid))
                .into_iter()
                .filter(|live| live.state() == State::Queued);
            queued.map(|live| self.store.pending.size(&live.spec.id) + prompt(&live.spec) as u64).sum::<u64>()
        };
        if large && waiting() > MAX_QUEUED_BYTES.0 {
            Err(RunError::QueueHeavy(MAX_QUEUED_BYTES))
        } else {
            Ok(())
        }
    }

    fn check_room(&self, caller: u32, settings: &Settings) -> Result<(), RunError> {
        match self.scheduler.intake() {
            Intake::Open => {}
            Intake::Draining => return Err(RunError::Draining),
            Intake::ShuttingDown => return Err(RunError::ShuttingDown),
        }
        if self.scheduler.counts(Some(caller)).queued >= settings.max_queued {
            return Err(RunError::QueueFull(settings.max_queued));
        }
        let space = disk::space(&self.state_dir)?;
        let floor = settings.free_space_floor(space.total);
        if space.free < floor.0 {
            return Err(RunError::LowDisk { free: Size(space.free), floor });
        }
        // Ended runs make way for new ones, unless they are too young to be removed.
        let Some(quota) = settings.user_quota else { return Ok(()) };
        let mut used = self.scheduler.live_bytes().get(&caller).copied().unwrap_or(0);
        if used >= quota.0 {
            return Err(RunError::OverQuota(quota));
        }
        if let Some(age) = settings.min_retention {
            used += self.store.index.bytes_since(caller, Timestamp::now().before(age))?;
        }
        if used >= quota.0 { Err(RunError::QuotaRetained(quota)) } else { Ok(()) }
    }
}
