//! Keeps the host from sleeping while runs are live, if the config asks for that.

use std::{io, process::Stdio, sync::Arc};

use tokio::process::{Child, Command};

use super::Runs;
use crate::sys::host::STAY_AWAKE;

impl Runs {
    /// Never returns.
    pub async fn keep_awake(self: Arc<Self>) {
        let (mut changes, mut inhibitor) = (self.changes(), None);
        loop {
            match (self.settings().keep_awake && self.counts(None).running > 0, &inhibitor) {
                (true, None) => {
                    inhibitor = Some(
                        inhibit()
                            .inspect_err(|error| tracing::warn!("keep_awake needs {}: {error}", STAY_AWAKE.0))
                            .ok(),
                    )
                }
                (true, Some(_)) => {}
                (false, _) => inhibitor = None,
            }
            let _ = changes.changed().await;
        }
    }
}

/// The lock lasts until `cat` reads the end of its input: when the child is dropped, or the daemon dies.
fn inhibit() -> io::Result<Child> {
    let mut command = Command::new(STAY_AWAKE.0);
    command.args(STAY_AWAKE.1).arg("cat");
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()
}
