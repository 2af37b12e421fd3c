//! Builds both indexes again from the specs and logs, while the daemon goes on serving from the old ones.

use std::sync::Arc;

use tokio::sync::watch;

use super::SearchIndexer;
use crate::{
    model::{Progress, Run, RunId, Spec},
    runs::{LogFollower, blocking},
    store::{Index, StoreError},
};

impl SearchIndexer {
    /// It goes on to its end, whether or not anybody watches.
    pub fn reindex(self: &Arc<Self>) -> watch::Receiver<Progress> {
        let indexer = self.clone();
        let (sender, progress) = watch::channel(Progress { stage: "runs".into(), ..Progress::default() });
        tokio::spawn(blocking(move || {
            let report = |stage: &str, done, total| {
                sender.send_replace(Progress { stage: stage.into(), done, total, ..Progress::default() });
            };
            let _turn = indexer.indexing.blocking_lock();
            match indexer.rebuild(report) {
                Ok(()) => sender.send_modify(|last| last.finished = true),
                Err(error) => {
                    indexer.store.index.discard_successor();
                    indexer.search.discard_successor();
                    tracing::error!("the reindex failed: {error}");
                    sender.send_modify(|last| last.error = Some(explain(&error)));
                }
            }
        }));
        progress
    }

    /// Neither index is replaced until both new ones are whole on disk.
    fn rebuild(&self, report: impl Fn(&str, usize, usize)) -> Result<(), StoreError> {
        let old = &self.store.index;
        let new = old.successor()?;
        let ids = self.store.files.ids()?;
        for (done, id) in ids.iter().enumerate() {
            report("runs", done, ids.len());
            if self.scheduler.live(id).is_none()
                && let Some((spec, follower)) = self.read_run(id, old)?
                && follower.has_ended()
            {
                new.record(&spec, &follower.run, self.store.files.size(id))?;
            }
        }

        let search = self.search.successor()?;
        let total = new.serials()?.len();
        let mut done = 0;
        loop {
            report("search", done, total);
            match self.index_batch(&new, &search)? {
                0 => break,
                count => done += count,
            }
        }
        search.flush()?;

        self.admission.while_paused(|| old.adopt(new, |new, old| self.complete(new, old)))?;
        self.search.adopt(search)?;
        self.scheduler.notify();
        // gc may have removed runs meanwhile.
        self.search.keep_only(&old.serials()?)
    }

    /// Adds the runs that are live or have come meanwhile, and takes out those that have gone.
    fn complete(&self, new: &Index, old: &Index) -> Result<(), StoreError> {
        let on_disk = self.store.files.ids()?;
        let ended = new.ids(true)?;
        for id in &ended {
            if !on_disk.contains(id) {
                new.remove(&[id])?;
            }
        }
        for id in on_disk.iter().filter(|id| !ended.contains(id)) {
            if let Some((spec, run)) = self.as_it_is_now(id, old)? {
                new.record(&spec, &run, self.store.files.size(id))?;
            }
        }
        Ok(())
    }

    /// No run is being accepted, so one that is not live has ended.
    fn as_it_is_now(&self, id: &RunId, old: &Index) -> Result<Option<(Spec, Run)>, StoreError> {
        if let Some(live) = self.scheduler.live(id) {
            return Ok(Some((live.spec.clone(), live.run())));
        }
        let Some((spec, mut follower)) = self.read_run(id, old)? else { return Ok(None) };
        if !follower.has_ended() {
            follower.give_up();
        }
        Ok(Some((spec, follower.run)))
    }

    /// From its files, and from the `old` index where they have lost what it still knows.
    fn read_run(&self, id: &RunId, old: &Index) -> Result<Option<(Spec, LogFollower)>, StoreError> {
        let spec = match self.store.files.spec(id) {
            Ok(Some(spec)) => spec,
            lost => match (old.stand_in(id, &self.store.boot_id), lost) {
                (Ok(Some((spec, _))), _) => spec,
                // Such as a lack of descriptors, which says nothing about the run.
                (Err(_), Err(error)) if error.is_from_the_system() => return Err(error),
                (_, Err(error)) => {
                    tracing::error!(run_id = %id, "the run is left as it is, and is not listed: {error}");
                    return Ok(None);
                }
                _ => return Ok(None),
            },
        };
        let mut follower = LogFollower::open(&self.store.files, &spec)?;
        // As far as it can be read.
        let _ = follower.read_all();
        if !follower.has_ended()
            && let Ok(Some(run)) = old.get(id)
        {
            follower.run = run;
        }
        Ok(Some((spec, follower)))
    }
}

fn explain(error: &StoreError) -> String {
    if error.is_disk_full() {
        return "the disk is full, so the indexes are left as they were; free some space, as with `pinfold gc`, and try again".into();
    }
    format!("the indexes were not built again: {error}")
}
