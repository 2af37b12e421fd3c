//! What is known of how a keeper died, and the sentence that tells it.

use std::{fs::File, io, os::unix::process::ExitStatusExt, time::Duration};

use tokio::{
    io::AsyncReadExt,
    process::Child,
    time::{sleep, timeout},
};

use super::blocking;
use crate::{
    ipc::launch::{MAX_STDERR, last_words, one_line},
    model::{Exit, Outcome, ProcessId, RunId},
    store::RunFiles,
    sys::{process::Process, tree::exit_of},
};

/// How long a keeper has to exit once it has let go of its log.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// The daemon's hold on a keeper's process.
pub enum KeeperHandle {
    Child(Child),
    Adopted(Process, ProcessId),
}

#[derive(Default)]
pub struct Postmortem {
    /// Unknown if no daemon was running at the time.
    pub exit: Option<Exit>,
    /// The end of its stderr.
    pub stderr: String,
}

impl Postmortem {
    /// For a keeper that has let go of its log.
    pub async fn of(keeper: Option<KeeperHandle>, files: &RunFiles, id: &RunId) -> Self {
        let mut found = Self::default();
        match keeper {
            Some(KeeperHandle::Child(mut child)) => {
                if let Ok(Ok(status)) = timeout(EXIT_TIME, child.wait()).await {
                    found.exit = Some(exit_of(status.into_raw()));
                }
                // What it wrote before it had the run.
                if let Some(pipe) = child.stderr.take() {
                    let mut bytes = Vec::new();
                    let _ = timeout(EXIT_TIME, pipe.take(MAX_STDERR as u64).read_to_end(&mut bytes)).await;
                    found.stderr = one_line(&bytes);
                }
            }
            Some(KeeperHandle::Adopted(process, id)) => {
                // The status may show only once the keeper's new parent has reaped it.
                let shown = async {
                    while process.exit(id).is_none() {
                        sleep(Duration::from_millis(20)).await;
                    }
                };
                let _ = timeout(EXIT_TIME, shown).await;
                found.exit = process.exit(id);
            }
            None => {}
        }
        let path = files.keeper_stderr(id);
        match blocking(move || last_words(&File::open(path)?)).await {
            Ok(stderr) => found.stderr += &stderr,
            // A keeper of an older version has no such file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => found.stderr += &format!("(cannot be read: {error})"),
        }
        found
    }

    /// Such as ` (SIGKILL)`, or nothing. It has no semicolon, which in a message comes before the remedy.
    pub fn in_brackets(&self) -> String {
        let exit = self.exit.map(|exit| match exit {
            Exit::Code(code) => format!("exit code {code}"),
            Exit::Signal(signal) => signal.to_string(),
        });
        let stderr = (!self.stderr.is_empty()).then(|| format!("stderr: {}", self.stderr.replace(';', ",")));
        let known: Vec<_> = exit.into_iter().chain(stderr).collect();
        if known.is_empty() { String::new() } else { format!(" ({})", known.join(", ")) }
    }
}

/// Adds to `cause` what became of the run's processes. `killed` has the reason why some may live on.
pub fn with_fate(cause: Outcome, killed: &Result<(), String>) -> Outcome {
    let fate = match killed {
        Ok(()) => "so the run was killed; run it again; the workspace is as the run left it".into(),
        Err(why) => format!(
            "so pinfold killed what it found of the run, but some of its processes may live on: {why}; \
             look for them among the user's processes before you use its workspace"
        ),
    };
    Outcome::imposed(cause.reason, format!("{}, {fate}", cause.message.unwrap_or_default()))
}
