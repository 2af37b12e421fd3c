//! The descriptors that a keeper may spend on its run's connections. The rest of its limit is kept for its guards,
//! which must be able to open files however many connections the run makes.

use std::{
    fs,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::Notify;

use super::os::files::OWN_DESCRIPTORS;

/// For the guards, the daemon's commands, and the few that each of the keeper's blocking threads opens for a moment.
const RESERVE: usize = 128;
/// For connections that are only told that they are too many.
const FOR_REFUSALS: usize = 8;

/// Counted at the first use, when what the keeper holds for the whole run is open. If it cannot be, none is free.
static FREE: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let free = match (getrlimit(Resource::RLIMIT_NOFILE), fs::read_dir(OWN_DESCRIPTORS)) {
        (Ok((limit, _)), Ok(open)) => spendable(limit as usize, open.count()),
        _ => 0,
    };
    AtomicUsize::new(free)
});
static EXHAUSTED: Notify = Notify::const_new();

/// Under a very low limit, the connections still get a quarter.
fn spendable(limit: usize, open: usize) -> usize {
    let unused = limit.saturating_sub(open);
    unused.saturating_sub(RESERVE).max(unused / 4)
}

/// The right to hold some descriptors, until this is dropped.
pub struct Share(usize);

impl Share {
    /// For a connection, which is refused if there is no share.
    pub fn for_connection(descriptors: usize) -> Option<Self> {
        let share = Self::take(descriptors, FOR_REFUSALS);
        if share.is_none() {
            EXHAUSTED.notify_one();
        }
        share
    }

    /// For what only makes a connection faster.
    pub fn if_spare(descriptors: usize) -> Option<Self> {
        Self::take(descriptors, FOR_REFUSALS)
    }

    pub fn for_refusal() -> Option<Self> {
        Self::take(1, 0)
    }

    fn take(descriptors: usize, leaving: usize) -> Option<Self> {
        let mut free = FREE.load(Ordering::SeqCst);
        while free >= descriptors + leaving {
            match FREE.compare_exchange(free, free - descriptors, Ordering::SeqCst, Ordering::SeqCst) {
                Ok(_) => return Some(Self(descriptors)),
                Err(now) => free = now,
            }
        }
        None
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        FREE.fetch_add(self.0, Ordering::SeqCst);
    }
}

/// Returns once a connection has been refused for want of a share.
pub async fn exhausted() {
    EXHAUSTED.notified().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_never_get_all_that_is_unused() {
        for (limit, open, expected) in [(1024, 24, 872), (1024, 900, 31), (64, 24, 10), (16, 24, 0)] {
            assert_eq!(spendable(limit, open), expected, "{open} of {limit}");
        }
    }
}
