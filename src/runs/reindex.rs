//! Builds both indexes again from the specs and logs, while the daemon goes on serving from the old ones.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Runs, blocking, tail::Tail};
use crate::{
    model::{Progress, RunId, Spec},
    store::{Index, StoreError},
};

impl Runs {
    /// It goes on to its end, whether or not anybody watches.
    pub fn reindex(self: &Arc<Self>) -> watch::Receiver<Progress> {
        let (runs, (tell, progress)) =
            (self.clone(), watch::channel(Progress { stage: "runs".into(), ..Progress::default() }));
        tokio::spawn(blocking(move || {
            let report = |stage: &str, done, total| {
                drop(tell.send_replace(Progress { stage: stage.into(), done, total, ..Progress::default() }))
            };
            let error = runs.rebuild(report).err().map(|error| error.to_string());
            tell.send_modify(|last| (last.finished, last.error) = (error.is_none(), error));
        }));
        progress
    }

    fn rebuild(&self, report: impl Fn(&str, usize, usize)) -> Result<(), StoreError> {
        let (_turn, old) = (self.indexing.blocking_lock(), &self.setup.index);
        let (new, ids) = (old.successor()?, self.files.ids()?);
        for (done, id) in ids.iter().enumerate().filter(|(_, id)| self.live(id).is_none()) {
            report("runs", done, ids.len());
            let Some((spec, mut tail)) = self.read_run(id) else { continue };
            // Only the index knows of an end that the log could not take.
            if !tail.has_ended() {
                tail.run = old.get(id).ok().flatten().unwrap_or(tail.run);
            }
            new.record(&spec, &tail.run, self.files.size(id))?;
        }
        let admission = self.admission.blocking_lock();
        old.adopt(new, |new| self.complete(new))?;
        drop(admission);
        self.changed.send_replace(());

        self.setup.search.clear()?;
        let (total, mut done) = (old.ids(true)?.len(), 0);
        loop {
            report("search", done, total.max(done));
            match self.index_batch()? {
                0 => return Ok(()),
                count => done += count,
            }
        }
    }

    /// Adds the runs that are live or have come meanwhile, and takes out those that have gone.
    fn complete(&self, new: &Index) -> Result<(), StoreError> {
        let (on_disk, ended) = (self.files.ids()?, new.ids(true)?);
        ended.iter().filter(|id| !on_disk.contains(id)).try_for_each(|id| new.remove(id).map(drop))?;
        let mut rest = on_disk.iter().filter(|id| !ended.contains(id)).filter_map(|id| self.read_run(id));
        rest.try_for_each(|(spec, tail)| new.record(&spec, &tail.run, self.files.size(&spec.id)))
    }

    fn read_run(&self, id: &RunId) -> Option<(Spec, Tail)> {
        let spec = self
            .files
            .spec(id)
            .inspect_err(|error| tracing::error!(run_id = %id, "the run is not listed: {error}"))
            .ok()??;
        let mut tail = Tail::open(&self.files, &spec).ok()?;
        // As far as it can be read.
        let _ = tail.read_all();
        Some((spec, tail))
    }
}
