//! Kills keepers at random moments of their lives, from before they have claimed their run to their last write.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use tokio::time::sleep;

use super::{
    Soak, mostly_short,
    processes::{self, Handle},
};

/// About the life of a long job.
const LATEST: Duration = Duration::from_millis(400);
/// How long to look for a new keeper. There is none while the daemon is away, or after the last job.
const SEARCH: Duration = Duration::from_secs(2);

pub async fn torment(soak: &Soak<'_>, mut rng: Rng) -> Result<()> {
    for kill in 0..soak.kills {
        let age = mostly_short(&mut rng, LATEST);
        if soak.turn_of(kill).await
            && let Some((run, keeper)) = newborn(soak).await?
        {
            sleep(age).await;
            if keeper.kill() {
                soak.bereaved.borrow_mut().insert(run);
            }
        }
    }
    Ok(())
}

/// The next keeper to be given a run, and its run's id.
async fn newborn(soak: &Soak<'_>) -> Result<Option<(String, Handle)>> {
    let known = |pid: &i32| !processes::is_spare(&processes::arguments(*pid));
    let (began, old): (_, HashSet<i32>) = (Instant::now(), processes::pids()?.filter(known).collect());
    while began.elapsed() < SEARCH {
        for pid in processes::pids()?.filter(|pid| !old.contains(pid)) {
            // The handle first: if it still works later, then what was read in between was of that process.
            let Some(handle) = Handle::open(pid) else { continue };
            if let [_, role, run] = processes::arguments(pid).as_slice()
                && role == "__keeper"
                // A keeper's child has the keeper's arguments until it has become bwrap.
                && processes::parent(pid).is_some_and(|parent| !processes::arguments(parent).contains(run))
                // Other daemons on this host have keepers too.
                && soak.scratch.home().join(format!("state/runs/{run}.json")).exists()
                // A run whose every keeper is killed fails to start, and rightly.
                && !soak.bereaved.borrow().contains(run)
            {
                return Ok(Some((run.clone(), handle)));
            }
        }
        sleep(Duration::from_millis(1)).await;
    }
    Ok(None)
}
