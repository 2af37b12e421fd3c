//! Keeps the host from sleeping while runs are live, if the config asks for that.

use std::{io, process::Stdio, sync::Arc};

use tokio::process::{Child, Command};

use super::Scheduler;
use crate::sys::host::STAY_AWAKE;

/// Never returns.
pub async fn keep_awake(scheduler: Arc<Scheduler>) {
    let mut changes = scheduler.changes();
    // `Some` while the host should stay awake, even if the inhibitor failed to start: one warning is enough.
    let mut inhibitor = None;
    loop {
        let is_wanted = scheduler.settings().keep_awake && scheduler.counts(None).running > 0;
        if !is_wanted {
            inhibitor = None;
        } else if inhibitor.is_none() {
            let started = inhibit();
            if let Err(error) = &started {
                tracing::warn!("keep_awake needs {}: {error}", STAY_AWAKE.0);
            }
            inhibitor = Some(started);
        }
        let _ = changes.changed().await;
    }
}

/// The lock lasts until `cat` reads the end of its input: when the child is dropped, or the daemon dies.
fn inhibit() -> io::Result<Child> {
    let mut command = Command::new(STAY_AWAKE.0);
    command.args(STAY_AWAKE.1).arg("cat");
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()
}
