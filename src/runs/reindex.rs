//! Builds both indexes again from the specs and logs, while the daemon goes on serving from the old ones.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Runs, blocking, log_follower::LogFollower};
use crate::{
    model::{Progress, Run, RunId, Spec},
    store::{Index, StoreError},
};

impl Runs {
    /// It goes on to its end, whether or not anybody watches.
    pub fn reindex(self: &Arc<Self>) -> watch::Receiver<Progress> {
        let runs = self.clone();
        let (tell, progress) = watch::channel(Progress { stage: "runs".into(), ..Progress::default() });
        tokio::spawn(blocking(move || {
            let report = |stage: &str, done, total| {
                tell.send_replace(Progress { stage: stage.into(), done, total, ..Progress::default() });
            };
            let _turn = runs.indexing.blocking_lock();
            match runs.rebuild(report) {
                Ok(()) => tell.send_modify(|last| last.finished = true),
                Err(error) => {
                    runs.setup.index.discard_successor();
                    runs.setup.search.discard_successor();
                    tracing::error!("the reindex failed: {error}");
                    tell.send_modify(|last| last.error = Some(explain(&error)));
                }
            }
        }));
        progress
    }

    /// Neither index is replaced until both new ones are whole on disk.
    fn rebuild(&self, report: impl Fn(&str, usize, usize)) -> Result<(), StoreError> {
        let old = &self.setup.index;
        let new = old.successor()?;
        let ids = self.files.ids()?;
        for (done, id) in ids.iter().enumerate() {
            report("runs", done, ids.len());
            if self.live(id).is_none()
                && let Some((spec, tail)) = self.read_run(id, old)?
                && tail.has_ended()
            {
                new.record(&spec, &tail.run, self.files.size(id))?;
            }
        }

        let search = self.setup.search.successor()?;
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

        let admission = self.admission.blocking_lock();
        old.adopt(new, |new, old| self.complete(new, old))?;
        drop(admission);
        self.setup.search.adopt(search)?;
        self.changed.send_replace(());
        // gc may have removed runs meanwhile.
        self.setup.search.keep_only(&old.serials()?)
    }

    /// Adds the runs that are live or have come meanwhile, and takes out those that have gone.
    fn complete(&self, new: &Index, old: &Index) -> Result<(), StoreError> {
        let on_disk = self.files.ids()?;
        let ended = new.ids(true)?;
        for id in &ended {
            if !on_disk.contains(id) {
                new.remove(id)?;
            }
        }
        for id in on_disk.iter().filter(|id| !ended.contains(id)) {
            if let Some((spec, run)) = self.as_it_is_now(id, old)? {
                new.record(&spec, &run, self.files.size(id))?;
            }
        }
        Ok(())
    }

    /// No run is being accepted, so one that is not live has ended.
    fn as_it_is_now(&self, id: &RunId, old: &Index) -> Result<Option<(Spec, Run)>, StoreError> {
        if let Some(live) = self.live(id) {
            return Ok(Some((live.spec.clone(), live.run())));
        }
        let Some((spec, mut tail)) = self.read_run(id, old)? else { return Ok(None) };
        if !tail.has_ended() {
            tail.give_up();
        }
        Ok(Some((spec, tail.run)))
    }

    /// From its files, and from the `old` index where they have lost what it still knows.
    fn read_run(&self, id: &RunId, old: &Index) -> Result<Option<(Spec, LogFollower)>, StoreError> {
        let spec = match self.files.spec(id) {
            Ok(Some(spec)) => spec,
            lost => match (old.stand_in(id, &self.setup.boot_id), lost) {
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
        let mut tail = LogFollower::open(&self.files, &spec)?;
        // As far as it can be read.
        let _ = tail.read_all();
        if !tail.has_ended()
            && let Ok(Some(run)) = old.get(id)
        {
            tail.run = run;
        }
        Ok(Some((spec, tail)))
    }
}

fn explain(error: &StoreError) -> String {
    if error.is_disk_full() {
        return "the disk is full, so the indexes are left as they were; free some space, as with `pinfold gc`, and try again".into();
    }
    format!("the indexes were not built again: {error}")
}
