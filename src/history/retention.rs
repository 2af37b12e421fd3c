//! Keeps the history within its age and size. Only ended runs are removed, and never a workspace or a home.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    config::LOG_ALWAYS,
    model::{Collected, Size, Span, Timestamp},
    runs::{Caller, Checkpoints, Launcher, RunError, RunStore, Runs, Scheduler, blocking},
    store::{Kept, SearchIndex, StoreError},
};

const REMOVALS_AT_ONCE: usize = 500;

pub struct Retention {
    scheduler: Arc<Scheduler>,
    store: Arc<RunStore>,
    search: Arc<SearchIndex>,
    /// For the state directory's spare room.
    launcher: Arc<Launcher>,
    checkpoints: Arc<Checkpoints>,
    /// Whether the checkpoints of a removed run may still take space, as they may after any restart.
    is_sweep_due: AtomicBool,
}

/// How much history may be kept.
struct RetentionLimits {
    age: Option<Span>,
    size: Option<Size>,
    /// For each caller.
    quota: Option<Size>,
}

impl Retention {
    pub fn new(runs: &Runs, search: Arc<SearchIndex>) -> Self {
        Self {
            scheduler: runs.scheduler.clone(),
            store: runs.store.clone(),
            search,
            launcher: runs.launcher.clone(),
            checkpoints: runs.checkpoints.clone(),
            is_sweep_due: true.into(),
        }
    }

    /// Has the next collection sweep the stores of checkpoints, even if it removes no run.
    pub fn ask_for_sweep(&self) {
        self.is_sweep_due.store(true, Relaxed);
    }

    /// Removes what retention no longer covers, and what ended more than `older_than` ago, of the runs that
    /// `caller` sees. Without a caller it is the daemon's own collection.
    pub async fn collect(
        self: &Arc<Self>,
        caller: Option<Caller>,
        older_than: Option<Span>,
        dry_run: bool,
    ) -> Result<Collected, RunError> {
        let retention = self.clone();
        blocking(move || {
            let scope = caller.as_ref().and_then(Caller::scope);
            let settings = retention.scheduler.settings();
            let limits = RetentionLimits {
                age: older_than.or(settings.retention_age),
                size: settings.retention_size,
                quota: settings.user_quota,
            };
            let mut expired =
                expired(retention.kept()?, retention.scheduler.live_bytes(), &limits, Timestamp::now());
            let mut collected = Collected { dry_run, ..Collected::default() };
            let pinned = retention.scheduler.pinned();
            expired.retain(|run| scope.is_none_or(|uid| uid == run.caller) && !pinned.contains(&run.id));
            let is_young = |run: &mut Kept| {
                settings.min_retention.is_some_and(|age| run.ended_at > Timestamp::now().before(age))
            };
            collected.retained = expired.extract_if(.., is_young).count() as u64;
            if !dry_run {
                let by = caller.as_ref().map(|caller| caller.account.name.as_str());
                let removed = if expired.is_empty() { Ok(()) } else { retention.remove_all(&expired, by) };
                retention.sweep(&expired);
                removed?;
            }
            for run in expired {
                collected.bytes += run.bytes;
                collected.runs.push(run.id);
            }
            Ok(collected)
        })
        .await
    }

    /// Leaves no text of a removed run in the indexes' files. Blocks.
    pub fn purge(&self) -> Result<(), StoreError> {
        self.search.purge()?;
        self.store.index.flush()
    }

    /// One user's damaged store holds up nobody's retention.
    fn sweep(&self, removed: &[Kept]) {
        if self.is_sweep_due.swap(false, Relaxed) || removed.iter().any(|run| run.checkpoint.is_some()) {
            match self.checkpoints.sweep() {
                Ok(true) => {}
                Ok(false) => self.ask_for_sweep(),
                Err(error) => tracing::error!("cannot remove old checkpoints: {error}"),
            }
        }
    }

    /// Every ended run, the last to end first, with those that the index has had no room for.
    fn kept(&self) -> Result<Vec<Kept>, StoreError> {
        let mut kept = Vec::new();
        for live in self.scheduler.all_live(None) {
            let run = live.run();
            if run.ended_at.is_some() {
                kept.push(Kept::of(&live.spec, &run, self.store.files.size(&run.id)));
            }
        }
        let unindexed: HashSet<_> = kept.iter().map(|run| run.id.clone()).collect();
        kept.extend(self.store.index.kept()?.into_iter().filter(|run| !unindexed.contains(&run.id)));
        kept.sort_by_key(|run| Reverse(run.ended_at));
        Ok(kept)
    }

    /// A start-up finishes what a kill leaves undone at any step. A run that cannot be removed holds up no other.
    fn remove_all(&self, expired: &[Kept], by: Option<&str>) -> Result<(), StoreError> {
        // All the files first, so that on a full disk the index has room to forget them.
        let mut removed = Vec::new();
        let mut outcome = Ok(());
        for run in expired {
            // Before the removal, so that a kill leaves none unlogged.
            match by {
                Some(caller) => {
                    tracing::info!(target: LOG_ALWAYS, run_id = %run.id, caller, "gc by {caller} removes run {}", run.id)
                }
                None => tracing::info!(run_id = %run.id, "retention removes run {}", run.id),
            }
            match self.store.files.remove(&run.id) {
                Ok(()) => removed.push(&run.id),
                Err(error) => outcome = Err(error),
            }
        }
        self.launcher.state.free_spare_room();
        for id in &removed {
            self.scheduler.forget(id);
        }
        // In batches, so that a launch does not wait long for the index.
        let mut serials = Vec::new();
        for batch in removed.chunks(REMOVALS_AT_ONCE) {
            serials.extend(self.store.index.remove(batch)?);
        }
        // What is left there is never found, since each result is looked up in the index.
        if let Err(error) = self.search.remove(&serials) {
            tracing::error!("{error}");
        }
        outcome
    }
}

/// Which of `kept`, newest first, must go. `used` is what each caller's live runs take.
fn expired(
    kept: Vec<Kept>,
    mut used: HashMap<u32, u64>,
    limits: &RetentionLimits,
    now: Timestamp,
) -> Vec<Kept> {
    let (mut gone, mut total) = (Vec::new(), 0);
    let mut histories: BTreeMap<u32, (u64, Vec<Kept>)> = BTreeMap::new();
    let mut workspaces: HashMap<String, u64> = HashMap::new();
    for mut run in kept {
        // A workspace's checkpoints share their contents, which count for the newest run that needs them.
        if let Some((workspace, size)) = &run.checkpoint {
            let counted = workspaces.entry(workspace.clone()).or_default();
            run.bytes += size.saturating_sub(*counted);
            *counted = (*counted).max(*size);
        }
        let own = used.entry(run.caller).or_default();
        *own += run.bytes;
        let too_old = limits.age.is_some_and(|age| now.since(run.ended_at) >= age.duration());
        if too_old || limits.quota.is_some_and(|quota| *own > quota.0) {
            gone.push(run);
            continue;
        }
        let (bytes, runs) = histories.entry(run.caller).or_default();
        *bytes += run.bytes;
        total += run.bytes;
        runs.push(run);
    }
    // Whoever keeps the most gives way, so that one caller cannot push out another's history.
    while limits.size.is_some_and(|size| total > size.0)
        && let Some((bytes, runs)) = histories.values_mut().max_by_key(|(bytes, _)| *bytes)
        && let Some(oldest) = runs.pop()
    {
        *bytes -= oldest.bytes;
        total -= oldest.bytes;
        gone.push(oldest);
    }
    gone
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five runs of 10 bytes that ended 1 to 5 seconds ago. Caller 1 made the newest three.
    fn ages_removed(limits: RetentionLimits, live_of_1: u64) -> Vec<i64> {
        let run = |age: i64| {
            let (id, ended_at) =
                (format!("{age:016}").parse().unwrap(), Timestamp::from_millis(10_000 - age * 1000));
            Kept { checkpoint: None, id, caller: if age <= 3 { 1 } else { 2 }, ended_at, bytes: 10 }
        };
        let removed = expired(
            (1..=5).map(run).collect(),
            [(1, live_of_1)].into(),
            &limits,
            Timestamp::from_millis(10_000),
        );
        removed.iter().map(|run| run.id.as_str().parse().unwrap()).collect()
    }

    #[test]
    fn the_oldest_of_whoever_keeps_too_much_go_first() {
        let with = |age: Option<u32>, size: Option<u64>, quota: Option<u64>| RetentionLimits {
            age: age.map(Span::from_secs),
            size: size.map(Size),
            quota: quota.map(Size),
        };
        assert_eq!(ages_removed(with(None, None, None), 0), [0; 0]);
        assert_eq!(ages_removed(with(Some(4), None, None), 0), [4, 5]);
        assert_eq!(ages_removed(with(None, Some(45), None), 1000), [3]);
        assert_eq!(ages_removed(with(None, Some(40), Some(20)), 0), [3]);
        assert_eq!(ages_removed(with(None, None, Some(20)), 10), [2, 3]);
    }
}
