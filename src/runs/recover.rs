//! Keeps the table of live runs and the index in step with the files: at start-up, and at each stage of a run.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    Admission, Intake, Runs, Setup, Table, blocking,
    drive::drive,
    live::Live,
    log_follower::{DAMAGED, LogFollower},
};
use crate::{
    config::Settings,
    model::{Outcome, Reason, Run, RunId, Spec},
    store::{RunFiles, StoreError},
};

impl Runs {
    /// Takes up every run that the index does not know to have ended. That adopts live keepers, picks up runs
    /// that ended with no daemon to see it, and builds a missing index again.
    pub fn recover(setup: Setup, settings: Settings) -> Result<Arc<Self>, StoreError> {
        let files = RunFiles::open(&setup.launcher.state.path().join(RunFiles::DIRECTORY))?;
        let indexed = || {
            Ok::<_, StoreError>((setup.index.ids(true)?, setup.index.ids(false)?, setup.index.last_serial()?))
        };
        let (ended, unfinished, last_serial) = match indexed() {
            Err(error) if error.is_corrupt() => {
                tracing::error!("the index is damaged, and is built again from the runs");
                setup.index.start_afresh()?;
                indexed()?
            }
            read => read?,
        };
        for id in files.half_removed()? {
            remove_leftovers(&files, &id);
        }
        files.untidy()?.iter().filter(|id| ended.contains(id)).for_each(|id| files.tidy(id));
        let on_disk = files.ids()?;
        let mut specs = Vec::new();
        let mut stand_ins = HashSet::new();
        for id in on_disk.iter().filter(|id| !ended.contains(id)) {
            let problem = match files.spec(id) {
                Ok(Some(spec)) => {
                    specs.push(spec);
                    continue;
                }
                Err(newer @ StoreError::Newer { .. }) => return Err(newer),
                Ok(None) => None,
                Err(error) => Some(error),
            };
            match (setup.index.stand_in(id, &setup.boot_id), problem) {
                (Ok(Some((spec, _))), _) => {
                    tracing::error!(run_id = %id, "the run's spec is damaged, so the index stands in for it");
                    stand_ins.insert(id.clone());
                    specs.push(spec);
                }
                (_, None) => remove_leftovers(&files, id),
                (_, Some(error)) => {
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
        let found: HashSet<_> = specs.iter().map(|spec| &spec.id).collect();
        let fileless = unfinished
            .iter()
            .filter(|id| !found.contains(id))
            .chain(ended.iter().filter(|id| !on_disk.contains(id)));
        for id in fileless {
            if let Err(error) = setup.index.remove(id) {
                tracing::error!(run_id = %id, "the run's files are gone, and it is still listed: {error}");
            }
        }
        for id in setup.pending.ids() {
            // Without its values a run cannot start, which one with a stand-in for its spec must not.
            if !found.contains(&id) || stand_ins.contains(&id) {
                setup.pending.remove(&id);
            }
        }

        let last_serial = last_serial.max(specs.last().map_or(0, |spec| spec.serial));
        // No slot is given until every live keeper has been counted.
        let table = Table {
            live: HashMap::new(),
            queue: Default::default(),
            settings: Arc::default(),
            intake: Intake::Open,
            pinned: Default::default(),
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
        for spec in specs {
            let as_live = unfinished.contains(&spec.id);
            let is_stand_in = stand_ins.contains(&spec.id);
            runs.take_up(spec, as_live, is_stand_in);
        }
        if let Err(error) = runs.mend_search() {
            tracing::error!("cannot bring the search index up to date: {error}");
        }
        runs.reconfigure(settings);
        Ok(runs)
    }

    /// Takes out the text that a killed gc has left, or starts a damaged search index afresh.
    fn mend_search(&self) -> Result<(), StoreError> {
        let Setup { index, search, .. } = &self.setup;
        let serials = index.serials()?;
        match search.reached().and_then(|_| search.keep_only(&serials)) {
            Err(error) if error.is_corrupt() => search.start_afresh(),
            mended => mended,
        }
    }

    /// The end of a run that the index did not have `as_live` is no news: the index is being built again.
    fn take_up(self: &Arc<Self>, spec: Spec, as_live: bool, is_stand_in: bool) {
        let opened =
            self.files.lock_log(&spec.id).and_then(|log| Ok((log, LogFollower::open(&self.files, &spec)?)));
        let Ok((log, mut tail)) = opened else {
            // The driver meets the same error again, reports it, and keeps trying. The other runs go on.
            self.record(&spec, &self.last_recorded(&spec).unwrap_or_else(|| Run::queued(&spec)));
            return self.take_on(Live::new(spec), false);
        };
        let has_keeper = log.is_none();
        if as_live && let Some(run) = self.last_recorded(&spec) {
            tail.recall(run);
        }
        // As above.
        let _ = tail.read_all();
        if let Some(log) = log
            && !tail.has_ended()
        {
            // Neither the index nor its values show that it still waits, so it may have run and lost its log.
            if !as_live
                && !tail.is_claimed()
                && spec.boot_id == self.setup.boot_id
                && self.setup.pending.size(&spec.id) == 0
            {
                tail.mark_damaged();
            }
            if is_stand_in {
                let message = "the run's spec is damaged, and the run has no keeper";
                tail.settle(&self.files, &log, Outcome::imposed(Reason::KeeperLost, message));
            } else if tail.is_claimed()
                && tail.seq() == 0
                && !self.files.has_socket(&spec.id)
                && spec.boot_id == self.setup.boot_id
            {
                // Nothing of it is left for a driver to clear away.
                tail.settle(&self.files, &log, Outcome::imposed(Reason::KeeperLost, DAMAGED));
            }
        }
        let live = Live::new(spec);
        if tail.has_ended() && !has_keeper {
            if as_live {
                self.announce_end(&live.spec, &tail.run);
            }
            return self.conclude(&Arc::new(live), &tail);
        }
        if !tail.has_ended() {
            live.publish(&tail.run, tail.seq());
            self.record(&live.spec, &tail.run);
        } else if let Some(last_told) = self.last_recorded(&live.spec) {
            // Its end is told once its keeper is gone. Until then it must not seem to be queued again.
            live.publish(&last_told, 0);
        }
        self.take_on(live, has_keeper || tail.is_claimed());
    }

    fn last_recorded(&self, spec: &Spec) -> Option<Run> {
        self.setup.index.get(&spec.id).ok().flatten()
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
    pub(super) fn conclude(&self, live: &Arc<Live>, tail: &LogFollower) {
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

/// Of a run whose acceptance or removal was cut short.
fn remove_leftovers(files: &RunFiles, id: &RunId) {
    if let Err(error) = files.remove(id) {
        tracing::error!(run_id = %id, "{error}");
    }
}

fn adapter(run: &Run) -> &str {
    run.adapter.as_deref().unwrap_or("command")
}
