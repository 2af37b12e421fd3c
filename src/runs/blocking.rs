//! Moves blocking work off the async threads.

/// Runs file or database work where it cannot hold up the daemon's other tasks.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The daemon is exiting.
        Err(_) => std::future::pending().await,
    }
}
