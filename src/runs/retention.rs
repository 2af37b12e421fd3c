//! Keeps the history within its age and size. Only ended runs are removed, and never a workspace or a home.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{RunError, Runs, blocking, drive::SWEEP};
use crate::{
    config::Settings,
    model::{Collected, RunId, Span, Timestamp},
    store::{Kept, StoreError},
    sys::heap,
};

/// How often runs are checked for age on a daemon where nothing happens.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);

impl Runs {
    /// The output of each caller's live runs.
    pub(super) fn live_bytes(&self) -> HashMap<u32, u64> {
        let mut bytes = HashMap::new();
        for live in self.all_live(None) {
            *bytes.entry(live.spec.caller_uid).or_default() += live.output_bytes();
        }
        bytes
    }

    /// Keeps a run from retention, until [`Self::unpin`].
    pub fn pin(&self, id: &RunId) {
        self.table().pinned.insert(id.clone());
    }

    pub fn unpin(&self, id: &RunId) {
        self.table().pinned.remove(id);
    }

    /// Whether the run has any file, or that cannot be told. Blocks.
    pub fn has_files(&self, id: &RunId) -> bool {
        self.files.ids().map_or(true, |ids| ids.contains(id))
    }

    /// Removes what retention no longer covers, and what ended more than `older_than` ago, within `scope`.
    pub async fn collect(
        self: &Arc<Self>,
        scope: Option<u32>,
        older_than: Option<Span>,
        dry_run: bool,
    ) -> Result<Collected, RunError> {
        let runs = self.clone();
        blocking(move || {
            let mut settings = (*runs.settings()).clone();
            settings.retention_age = older_than.or(settings.retention_age);
            let mut expired = expired(runs.kept()?, runs.live_bytes(), &settings, Timestamp::now());
            let mut collected = Collected { dry_run, ..Collected::default() };
            let pinned = runs.table().pinned.clone();
            expired.retain(|run| scope.is_none_or(|uid| uid == run.caller) && !pinned.contains(&run.id));
            if !dry_run && !expired.is_empty() {
                runs.remove_all(&expired)?;
            }
            for run in expired {
                collected.bytes += run.bytes;
                collected.runs.push(run.id);
            }
            Ok(collected)
        })
        .await
    }

    /// Every ended run, the last to end first, with those that the index has had no room for.
    fn kept(&self) -> Result<Vec<Kept>, StoreError> {
        let mut kept = Vec::new();
        for live in self.all_live(None) {
            let run = live.run();
            if let Some(ended_at) = run.ended_at {
                kept.push(Kept {
                    bytes: self.files.size(&run.id),
                    id: run.id,
                    caller: live.spec.caller_uid,
                    ended_at,
                });
            }
        }
        let unindexed: HashSet<_> = kept.iter().map(|run| run.id.clone()).collect();
        kept.extend(self.setup.index.kept()?.into_iter().filter(|run| !unindexed.contains(&run.id)));
        kept.sort_by_key(|run| Reverse(run.ended_at));
        Ok(kept)
    }

    /// A start-up finishes what a kill leaves undone at any step. A run that cannot be removed holds up no other.
    fn remove_all(&self, expired: &[Kept]) -> Result<(), StoreError> {
        // All the files first, so that on a full disk the index has room to forget them.
        let mut removed = Vec::new();
        let mut outcome = Ok(());
        for run in expired {
            match self.files.remove(&run.id) {
                Ok(()) => removed.push(&run.id),
                Err(error) => outcome = Err(error),
            }
        }
        self.setup.launcher.state.free_spare_room();
        let mut serials = Vec::new();
        for id in removed {
            self.table().live.remove(id);
            serials.extend(self.setup.index.remove(id)?);
        }
        // What is left there is never found, since each result is looked up in the index.
        if let Err(error) = self.setup.search.remove(&serials) {
            tracing::error!("{error}");
        }
        outcome
    }

    /// The housekeeping that belongs to no one run. Never returns.
    pub async fn sweep(self: Arc<Self>) {
        let (mut changes, mut collected_at) = (self.changes(), None);
        loop {
            self.setup.launcher.state.hold_spare_room();
            tokio::time::sleep(SWEEP).await;
            self.setup.launcher.spares.expire();
            let runs = self.clone();
            blocking(move || {
                runs.record_again();
                runs.setup.index.release_memory();
                runs.setup.search.release_memory();
                heap::trim();
                runs.setup.launcher.cgroups.as_ref().inspect(|cgroups| {
                    cgroups.remove_strays(|id| runs.live(id).is_some() || runs.is_errand(id))
                });
            })
            .await;
            let changed = changes.has_changed().unwrap_or(true);
            changes.mark_unchanged();
            if changed || collected_at.is_none_or(|at: Instant| at.elapsed() > IDLE_INTERVAL) {
                collected_at = Some(Instant::now());
                match self.collect(None, None, false).await {
                    Ok(collected) if collected.runs.is_empty() => {}
                    Ok(collected) => tracing::info!("retention removed {} runs", collected.runs.len()),
                    Err(error) => tracing::error!("retention failed: {error}"),
                }
            }
        }
    }
}

/// Which of `kept`, newest first, must go. `used` is what each caller's live runs take.
fn expired(kept: Vec<Kept>, mut used: HashMap<u32, u64>, settings: &Settings, now: Timestamp) -> Vec<Kept> {
    let (mut gone, mut total) = (Vec::new(), 0);
    let mut histories: BTreeMap<u32, (u64, Vec<Kept>)> = BTreeMap::new();
    for run in kept {
        let own = used.entry(run.caller).or_default();
        *own += run.bytes;
        let too_old = settings.retention_age.is_some_and(|age| now.since(run.ended_at) >= age.duration());
        if too_old || settings.user_quota.is_some_and(|quota| *own > quota.0) {
            gone.push(run);
            continue;
        }
        let (bytes, runs) = histories.entry(run.caller).or_default();
        (*bytes, total) = (*bytes + run.bytes, total + run.bytes);
        runs.push(run);
    }
    // Whoever keeps the most gives way, so that one caller cannot push out another's history.
    while settings.retention_size.is_some_and(|size| total > size.0)
        && let Some((bytes, runs)) = histories.values_mut().max_by_key(|(bytes, _)| *bytes)
        && let Some(oldest) = runs.pop()
    {
        (*bytes, total) = (*bytes - oldest.bytes, total - oldest.bytes);
        gone.push(oldest);
    }
    gone
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Size;

    /// Five runs of 10 bytes that ended 1 to 5 seconds ago. Caller 1 made the newest three.
    fn ages_removed(settings: Settings, live_of_1: u64) -> Vec<i64> {
        let run = |age: i64| {
            let (id, ended_at) =
                (format!("{age:016}").parse().unwrap(), Timestamp::from_millis(10_000 - age * 1000));
            Kept { id, caller: if age <= 3 { 1 } else { 2 }, ended_at, bytes: 10 }
        };
        let removed = expired(
            (1..=5).map(run).collect(),
            [(1, live_of_1)].into(),
            &settings,
            Timestamp::from_millis(10_000),
        );
        removed.iter().map(|run| run.id.as_str().parse().unwrap()).collect()
    }

    #[test]
    fn the_oldest_of_whoever_keeps_too_much_go_first() {
        let with = |age: Option<u32>, size: Option<u64>, quota: Option<u64>| Settings {
            retention_age: age.map(Span::from_secs),
            retention_size: size.map(Size),
            user_quota: quota.map(Size),
            ..Settings::default()
        };
        assert_eq!(ages_removed(with(None, None, None), 0), [0; 0]);
        assert_eq!(ages_removed(with(Some(4), None, None), 0), [4, 5]);
        assert_eq!(ages_removed(with(None, Some(45), None), 1000), [3]);
        assert_eq!(ages_removed(with(None, Some(40), Some(20)), 0), [3]);
        assert_eq!(ages_removed(with(None, None, Some(20)), 10), [2, 3]);
    }
}
