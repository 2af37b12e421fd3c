//! What the daemon says about itself.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Enforcement, LogLevel, Protection, RunId, TaskId};

pub const API_VERSION: u32 = 1;

/// The largest body that the API takes.
pub const MAX_REQUEST_BYTES: usize = 8 << 20;

/// A daemon that the command line started puts this header on every response.
pub const ON_DEMAND_HEADER: &str = "pinfold-on-demand";

/// `GET /healthz`. It may be served without authentication, so it says nothing of the sandbox or of runs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub status: String,
    pub name: String,
    pub version: String,
    pub git_sha: String,
    pub schema_version: u32,
    pub api_version: u32,
    /// Names the state directory, and stays the same across restarts.
    pub server_id: String,
    pub uptime_seconds: u64,
    pub connections: usize,
}

/// `GET /api/host`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostInfo {
    pub pid: u32,
    pub version: String,
    /// Whether this is `serve --system`.
    pub system: bool,
    pub draining: bool,
    pub log_level: LogLevel,
    pub sandbox: SandboxStatus,
    pub limits: HostLimits,
    /// The caller's runs; everyone's, for root.
    pub runs: RunCounts,
    /// Whether a run request may have `settings`, which an older daemon refuses.
    #[serde(default)]
    pub takes_settings: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SandboxState {
    On,
    Off,
    Unavailable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SandboxStatus {
    pub state: SandboxState,
    pub backend: Option<String>,
    /// The startup line.
    pub note: String,
    pub hint: Option<String>,
    pub enforced: BTreeSet<Protection>,
    pub gaps: BTreeSet<Protection>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostLimits {
    pub max_runs: usize,
    pub max_queued: usize,
    pub max_request_bytes: usize,
    pub enforced_by: Enforcement,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunCounts {
    pub running: usize,
    pub queued: usize,
}

/// `POST /api/gc`: what was removed, or would be.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Collected {
    pub dry_run: bool,
    pub runs: Vec<RunId>,
    pub tasks: Vec<TaskId>,
    /// How many runs would have gone but for `min_retention`.
    #[serde(default)]
    pub retained: u64,
    pub bytes: u64,
}

/// The body of every error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: String,
    pub code: String,
}
