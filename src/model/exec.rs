//! Commands that callers start in a live run, and files that they move in and out of it.

use std::path::PathBuf;

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Env, RunId, Signal, State, TerminalSize, Timestamp};

/// The body of `POST /api/runs/ID/exec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExecRequest {
    pub command: Vec<String>,
    /// By default the run's own, at which a relative path starts too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// On top of the run's environment.
    pub env: Env,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Keep stdin open for more.
    pub open_stdin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    pub tty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
    /// End the command when the process that asked for it is gone.
    pub attached: bool,
    /// Kill the command once nobody has waited for it or followed its events for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandon_after_ms: Option<u64>,
    /// The same as the query's `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecStart {
    /// Counts from 1 in each run.
    pub exec_id: u32,
    pub command: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub tty: bool,
    /// The caller who asked for it.
    pub by: String,
    pub idempotency: Option<Idempotency>,
}

/// Digests of an `Idempotency-Key`, and of the request that came with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Idempotency {
    pub key: String,
    pub request: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExecEnd {
    pub exec_id: u32,
    pub state: State,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
    /// A sentence for people, when the command did not start or did not end by itself.
    pub message: Option<String>,
}

impl ExecEnd {
    /// What `pinfold exec` exits with. Zero for a success, and for nothing else.
    pub fn process_exit_code(&self) -> u8 {
        let own = self.signal.map(Signal::exit_code).or(self.exit_code).filter(|code| *code != 0);
        match self.state {
            State::Succeeded => 0,
            State::TimedOut => super::Outcome::TIMED_OUT,
            _ => own.unwrap_or(super::Outcome::REFUSED),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Exec {
    pub id: u32,
    pub run_id: RunId,
    pub state: State,
    pub command: Vec<String>,
    pub by: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
    pub message: Option<String>,
    /// A byte that is not UTF-8 becomes U+FFFD. A list leaves the output empty.
    pub stdout: String,
    pub stderr: String,
    /// The exact bytes, where they are not UTF-8.
    pub stdout_base64: Option<String>,
    pub stderr_base64: Option<String>,
    /// Not all of the output is here, as when a stream is over 4 MiB. The command's events have the rest.
    pub truncated: bool,
}

impl Exec {
    pub(crate) const MAX_OUTPUT: usize = 4 << 20;

    pub(crate) fn started(run_id: RunId, started_at: Timestamp, start: ExecStart) -> Self {
        Self {
            id: start.exec_id,
            run_id,
            state: State::Running,
            command: start.command,
            by: start.by,
            started_at,
            ended_at: None,
            exit_code: None,
            signal: None,
            message: None,
            stdout: String::new(),
            stderr: String::new(),
            stdout_base64: None,
            stderr_base64: None,
            truncated: false,
        }
    }

    pub(crate) fn end(&mut self, time: Timestamp, end: ExecEnd) {
        self.state = end.state;
        self.ended_at = Some(time);
        self.exit_code = end.exit_code;
        self.signal = end.signal;
        self.message = end.message;
    }

    pub(crate) fn set_output(&mut self, stdout: &[u8], stderr: &[u8]) {
        let exact = |bytes| str::from_utf8(bytes).is_err().then(|| BASE64_STANDARD.encode(bytes));
        self.stdout = String::from_utf8_lossy(stdout).into();
        self.stderr = String::from_utf8_lossy(stderr).into();
        self.stdout_base64 = exact(stdout);
        self.stderr_base64 = exact(stderr);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecPage {
    pub execs: Vec<Exec>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<u32>,
}

/// The answer to `PUT /api/runs/ID/files`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Uploaded {
    pub path: PathBuf,
    /// Of the request's body.
    pub bytes: u64,
}

/// On a download: the permission bits, in octal.
pub(crate) const MODE_HEADER: &str = "pinfold-mode";
/// On the download of a directory: which entries are left out and why, percent-encoded.
pub(crate) const SKIPPED_HEADER: &str = "pinfold-skipped";
pub(crate) const ARCHIVE_TYPE: &str = "application/x-tar";
