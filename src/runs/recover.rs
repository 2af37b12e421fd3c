//! At start-up, takes up every run that the index does not know to have ended. That adopts live keepers, picks up
//! runs that ended with no daemon to see it, and builds a missing index again.

use std::{collections::HashSet, sync::Arc};

use super::{DAMAGED, LogFollower, RunRecorder, RunStore, driver::Drivers, live::Live};
use crate::{
    model::{Outcome, Reason, Run, RunId, Spec},
    store::{RunFiles, StoreError},
};

/// The runs that are left to take up.
pub struct Unfinished {
    /// Oldest first.
    specs: Vec<Spec>,
    /// The runs that the index has as live.
    indexed_as_live: HashSet<RunId>,
    /// The runs whose spec is damaged, and was made up from the index.
    stand_ins: HashSet<RunId>,
    /// The highest serial of any run.
    pub last_serial: u64,
}

/// Compares the files with the index, and clears away what a killed daemon left half done. Blocks.
pub fn scan(store: &RunStore) -> Result<Unfinished, StoreError> {
    let files = &store.files;
    let indexed =
        || Ok::<_, StoreError>((store.index.ids(true)?, store.index.ids(false)?, store.index.last_serial()?));
    let (ended, unfinished, last_serial) = match indexed() {
        Err(error) if error.is_corrupt() => {
            tracing::error!("the index is damaged, and is built again from the runs");
            store.index.start_afresh()?;
            indexed()?
        }
        read => read?,
    };
    for id in files.half_removed()? {
        remove_leftovers(files, &id);
    }
    for id in files.untidy()? {
        if ended.contains(&id) {
            files.tidy(&id);
        }
    }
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
        match (store.index.stand_in(id, &store.boot_id), problem) {
            (Ok(Some((spec, _))), _) => {
                tracing::error!(run_id = %id, "the run's spec is damaged, so pinfold uses the run's entry in the index instead");
                stand_ins.insert(id.clone());
                specs.push(spec);
            }
            (_, None) => remove_leftovers(files, id),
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
        if let Err(error) = store.index.remove(&[id]) {
            tracing::error!(run_id = %id, "the run's files are gone, and it is still listed: {error}");
        }
    }
    for id in store.pending.ids() {
        // Without its values a run cannot start, which one with a stand-in for its spec must not.
        if !found.contains(&id) || stand_ins.contains(&id) {
            store.pending.remove(&id);
        }
    }

    if let Err(error) = fill_in(store, &ended) {
        tracing::error!(
            "lists by time, host and secret lack some older runs until `pinfold reindex`: {error}"
        );
    }
    let last_serial = last_serial.max(specs.last().map_or(0, |spec| spec.serial));
    Ok(Unfinished { specs, indexed_as_live: unfinished, stand_ins, last_serial })
}

/// Gives the index what an older version did not record of the runs that have `ended`.
fn fill_in(store: &RunStore, ended: &HashSet<RunId>) -> Result<(), StoreError> {
    for id in store.index.unfilled()?.iter().filter(|id| ended.contains(id)) {
        let spec = match store.files.spec(id) {
            Ok(Some(spec)) => Some(spec),
            _ => store.index.stand_in(id, &store.boot_id)?.map(|(spec, _)| spec),
        };
        if let (Some(spec), Some(run)) = (spec, store.index.get(id)?) {
            store.index.record(&spec, &Run { secrets: spec.secrets(), ..run }, store.files.size(id))?;
        }
    }
    Ok(())
}

pub struct Recovery<'a> {
    pub store: &'a RunStore,
    pub recorder: &'a RunRecorder,
    pub drivers: &'a Arc<Drivers>,
}

impl Recovery<'_> {
    /// Blocks.
    pub fn take_up_all(&self, found: Unfinished) {
        for spec in found.specs {
            let as_live = found.indexed_as_live.contains(&spec.id);
            let is_stand_in = found.stand_ins.contains(&spec.id);
            self.take_up(spec, as_live, is_stand_in);
        }
    }

    /// The end of a run that the index did not have `as_live` is no news: the index is being built again.
    fn take_up(&self, spec: Spec, as_live: bool, is_stand_in: bool) {
        let opened = self
            .store
            .files
            .lock_log(&spec.id)
            .and_then(|log| Ok((log, LogFollower::open(&self.store.files, &spec)?)));
        let Ok((log, mut follower)) = opened else {
            // The driver meets the same error again, reports it, and keeps trying. The other runs go on.
            self.recorder.record(&spec, &self.last_recorded(&spec).unwrap_or_else(|| Run::queued(&spec)));
            return self.drivers.spawn(Live::new(spec), false);
        };
        let has_keeper = log.is_none();
        if as_live && let Some(run) = self.last_recorded(&spec) {
            follower.recall(run);
        }
        // As above.
        let _ = follower.read_all();
        if let Some(log) = log
            && !follower.has_ended()
        {
            // Neither the index nor its values show that it still waits, so it may have run and lost its log.
            if !as_live
                && !follower.is_claimed()
                && spec.boot_id == self.store.boot_id
                && self.store.pending.size(&spec.id) == 0
            {
                follower.mark_damaged();
            }
            if is_stand_in {
                let message = "the run's spec is damaged, and the run has no keeper";
                follower.finalize(&self.store.files, &log, Outcome::imposed(Reason::KeeperLost, message));
            } else if follower.is_claimed()
                && follower.seq() == 0
                && !self.store.files.has_socket(&spec.id)
                && spec.boot_id == self.store.boot_id
            {
                // Nothing of it is left for a driver to clear away.
                follower.finalize(&self.store.files, &log, Outcome::imposed(Reason::KeeperLost, DAMAGED));
            }
        }
        self.store.ledger.note(&spec, follower.spending);
        let live = Live::new(spec);
        if follower.has_ended() && !has_keeper {
            if as_live {
                self.recorder.announce_end(&live.spec, &follower.run);
            }
            return self.recorder.conclude(&Arc::new(live), &follower);
        }
        if !follower.has_ended() {
            live.publish(&follower.run, follower.seq());
            self.recorder.record(&live.spec, &follower.run);
        } else if let Some(last_told) = self.last_recorded(&live.spec) {
            // Its end is told once its keeper is gone. Until then it must not seem to be queued again.
            live.publish(&last_told, 0);
        }
        self.drivers.spawn(live, has_keeper || follower.is_claimed());
    }

    fn last_recorded(&self, spec: &Spec) -> Option<Run> {
        self.store.index.get(&spec.id).ok().flatten()
    }
}

/// Of a run whose acceptance or removal was cut short.
fn remove_leftovers(files: &RunFiles, id: &RunId) {
    if let Err(error) = files.remove(id) {
        tracing::error!(run_id = %id, "{error}");
    }
}
