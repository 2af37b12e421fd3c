//! Keeps the table of live runs and the index in step with the files: at start-up, and at each stage of a run.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use super::{
    Admission, Intake, Runs, Settings, Setup, Table, blocking, drive::drive, live::Live, tail::Tail,
};
use crate::{
    model::{Run, Spec},
    store::{RunFiles, StoreError},
};

impl Runs {
    /// Takes up every run that the index does not know to have ended. That adopts live keepers, picks up runs
    /// that ended with no daemon to see it, and builds a missing index again.
    pub fn recover(setup: Setup, settings: Settings) -> Result<Arc<Self>, StoreError> {
        let files = RunFiles::open(&setup.launcher.state.path().join(RunFiles::DIRECTORY))?;
        // Nobody waits any more for those that a killed daemon has left.
        let _ = std::fs::remove_dir_all(setup.launcher.state.path().join(super::errand::DIRECTORY));
        let indexed = || {
            Ok::<_, StoreError>((setup.index.ids(true)?, setup.index.ids(false)?, setup.index.last_serial()?))
        };
        let (ended, unfinished, last_serial) = match indexed() {
            Err(error) if error.is_corrupt() => {
                tracing::error!("the index is damaged, and is built again from the runs");
                setup.index.adopt(setup.index.successor()?, |_| Ok(())).and_then(|()| indexed())?
            }
            read => read?,
        };
        files.untidy()?.iter().filter(|id| ended.contains(id)).for_each(|id| files.tidy(id));
        let on_disk = files.ids()?;
        let mut specs = Vec::new();
        for id in on_disk.iter().filter(|id| !ended.contains(id)) {
            match files.spec(id) {
                Ok(Some(spec)) => specs.push(spec),
                Ok(None) => files.remove(id)?,
                Err(newer @ StoreError::Newer { .. }) => return Err(newer),
                Err(error) => {
                    tracing::error!(run_id = %id, "the run is left as it is, and is not listed: {error}")
                }
            }
        }
        specs.sort_by_key(|spec| spec.serial);
        if specs.len() > unfinished.len() + 1000 {
            tracing::warn!(
                "indexing {} runs before serving; a restart goes on from where this got to",
                specs.len()
            );
        }
        let found: std::collections::HashSet<_> = specs.iter().map(|spec| &spec.id).collect();
        let fileless = unfinished
            .iter()
            .filter(|id| !found.contains(id))
            .chain(ended.iter().filter(|id| !on_disk.contains(id)));
        let forgotten: Vec<_> = fileless.filter_map(|id| setup.index.remove(id).ok()?).collect();
        let _ = setup.search.remove(&forgotten);
        setup.pending.ids().iter().filter(|id| !found.contains(id)).for_each(|id| setup.pending.remove(id));

        let last_serial = last_serial.max(specs.last().map_or(0, |spec| spec.serial));
        // No slot is given until every live keeper has been counted.
        let table = Table {
            live: HashMap::new(),
            queue: Default::default(),
            settings: Arc::default(),
            intake: Intake::Open,
        };
        let runs = Arc::new(Self {
            setup,
            files,
            table: Mutex::new(table),
            admission: Admission::after(last_serial).into(),
            bookmarks: Default::default(),
            approvers: Default::default(),
            probes: Default::default(),
            meters: Default::default(),
            indexing: Default::default(),
            turns: Default::default(),
            changed: watch::Sender::new(()),
        });
        specs.into_iter().try_for_each(|spec| runs.take_up(unfinished.contains(&spec.id), spec))?;
        runs.reconfigure(settings);
        Ok(runs)
    }

    /// The end of a run that the index did not have `as_live` is no news: the index is being built again.
    fn take_up(self: &Arc<Self>, as_live: bool, spec: Spec) -> Result<(), StoreError> {
        let has_keeper = self.files.lock_log(&spec.id)?.is_none();
        let mut tail = Tail::open(&self.files, &spec)?;
        // The driver meets the same error again, and reports it.
        let _ = tail.read_all();
        let live = Live::new(spec);
        if tail.has_ended() && !has_keeper {
            if as_live {
                self.announce_end(&live.spec, &tail.run);
            }
            self.conclude(&Arc::new(live), &tail);
            return Ok(());
        }
        if !tail.has_ended() {
            live.publish(&tail.run, tail.seq());
            self.record(&live.spec, &tail.run);
        } else if let Ok(Some(last_told)) = self.setup.index.get(&live.spec.id) {
            // Its end is told once its keeper is gone. Until then it must not seem to be queued again.
            live.publish(&last_told, 0);
        }
        self.take_on(live, has_keeper || tail.is_claimed());
        Ok(())
    }

    /// Lists a run and starts the task that sees it through.
    pub(super) fn take_on(self: &Arc<Self>, live: Live, has_slot: bool) {
        let live = Arc::new(live);
        let (id, caller) = (live.spec.id.clone(), live.spec.caller_uid);
        let mut table = self.table();
        table.live.insert(id.clone(), live.clone());
        if has_slot {
            table.queue.occupy(caller, id);
            live.give_slot();
        } else {
            table.queue.push(caller, id);
            table.dispatch();
        }
        self.changed.send_replace(());
        tokio::spawn(drive(self.clone(), live));
    }

    pub(super) async fn note_start(self: &Arc<Self>, live: &Arc<Live>, run: &Run) {
        tracing::info!(run_id = %run.id, user = run.user, adapter = adapter(run), pid = run.pid, "run {} started", run.id);
        let (runs, live, run) = (self.clone(), live.clone(), run.clone());
        blocking(move || runs.record(&live.spec, &run)).await;
    }

    /// Starts a keeper for the next run of this one's caller. Blocks.
    pub(super) fn restock(&self, spec: &Spec) {
        if let (Ok(backend), Intake::Open) = (&self.setup.backend, self.intake()) {
            let launcher = &self.setup.launcher;
            launcher.spares.restock(spec.caller_uid, launcher.prelude(spec, backend));
        }
    }

    /// In the metrics and the daemon's log.
    pub(super) fn announce_end(&self, spec: &Spec, run: &Run) {
        self.meters.ended(spec.caller_uid, run);
        let reason = run.reason.map(|reason| reason.to_string()).unwrap_or_default();
        let (state, exit_code) = (run.state.to_string(), run.exit_code);
        tracing::info!(run_id = %run.id, user = run.user, adapter = adapter(run), state, reason, exit_code, "run {} {state}", run.id);
    }

    /// Tells every caller that a run has ended. Its keeper and its tree are gone.
    pub(super) fn conclude(&self, live: &Arc<Live>, tail: &Tail) {
        let (spec, run) = (&live.spec, &tail.run);
        self.setup.pending.remove(&spec.id);
        self.setup.launcher.cgroups.as_ref().inspect(|cgroups| cgroups.remove(&spec.id));
        let recorded = self.record(spec, run);

        let mut table = self.table();
        if recorded {
            table.live.remove(&spec.id);
        } else {
            table.live.insert(spec.id.clone(), live.clone());
        }
        table.queue.remove(spec.caller_uid, &spec.id);
        let was_asking = !live.approvals().is_empty();
        live.publish(run, tail.seq());
        if was_asking {
            self.approvers.changed.send_replace(());
        }
        table.dispatch();
        drop(table);
        self.changed.send_replace(());
        // Last, since nobody needs to wait for this.
        self.files.tidy(&spec.id);
    }

    /// Gives the index the ends that it could not take before, as when the disk was full.
    pub(super) fn record_again(&self) {
        let ended: Vec<_> =
            self.table().live.values().filter(|live| live.state().is_final()).cloned().collect();
        for live in ended.iter().filter(|live| self.record(&live.spec, &live.run())) {
            self.table().live.remove(&live.spec.id);
        }
    }

    fn record(&self, spec: &Spec, run: &Run) -> bool {
        let recorded = self.setup.index.record(spec, run, self.files.size(&spec.id));
        self.changed.send_replace(());
        recorded.inspect_err(|error| tracing::error!(run_id = %spec.id, "{error}")).is_ok()
    }
}

fn adapter(run: &Run) -> &str {
    run.adapter.as_deref().unwrap_or("command")
}
