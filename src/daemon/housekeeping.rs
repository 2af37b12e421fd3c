//! The periodic work that belongs to no one run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    history::Retention,
    runs::{Runs, SWEEP, blocking},
    store::SearchIndex,
    sys::heap,
};

/// How often runs are checked for age on a daemon where nothing happens.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);

/// Never returns.
pub async fn run(runs: Arc<Runs>, retention: Arc<Retention>, search: Arc<SearchIndex>) {
    let mut changes = runs.scheduler.changes();
    let mut collected_at: Option<Instant> = None;
    loop {
        let launcher = runs.launcher.clone();
        blocking(move || launcher.state.hold_spare_room()).await;
        tokio::time::sleep(SWEEP).await;
        runs.launcher.spares.expire();
        let (runs, search) = (runs.clone(), search.clone());
        blocking(move || tidy(&runs, &search)).await;

        let changed = changes.has_changed().unwrap_or(true);
        changes.mark_unchanged();
        if changed || collected_at.is_none_or(|at| at.elapsed() > IDLE_INTERVAL) {
            collected_at = Some(Instant::now());
            if let Err(error) = retention.collect(None, None, false).await {
                tracing::error!("retention failed: {error}");
            }
        }
    }
}

/// Blocks.
fn tidy(runs: &Runs, search: &SearchIndex) {
    runs.recorder.record_again();
    runs.store.index.release_memory();
    search.release_memory();
    heap::trim();
    if let Some(cgroups) = &runs.launcher.cgroups {
        cgroups.remove_strays(|id| runs.scheduler.live(id).is_some() || runs.internal.contains(id));
    }
}
