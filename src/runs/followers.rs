//! Counts those who read the events of a run or a command, to tell when its client has gone.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

#[derive(Default)]
pub struct Followers(watch::Sender<usize>);

/// Counts for as long as it lives.
pub struct Follower(watch::Sender<usize>);

impl Followers {
    pub fn add(&self) -> Follower {
        self.0.send_modify(|count| *count += 1);
        Follower(self.0.clone())
    }

    /// Returns when there has been none for `patience`.
    pub async fn gone_for(&self, patience: Duration) {
        let mut count = self.0.subscribe();
        loop {
            // The sender is `self`'s own, so this cannot fail.
            let _ = count.wait_for(|count| *count == 0).await;
            if timeout(patience, count.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
