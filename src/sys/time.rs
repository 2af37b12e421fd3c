//! Waiting on the monotonic clock.

use std::time::Instant;

/// Returns at `moment`. With none, never.
pub async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => std::future::pending().await,
    }
}
