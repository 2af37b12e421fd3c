//! Tasks: durable sequences of runs on one checkout.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{Event, RunId, RunRequest, State, Timestamp};

/// A task's id has the form of a run's.
pub type TaskId = RunId;

/// The body of `POST /api/tasks`. On the wire, the fields of `run` are beside the others.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskRequest {
    pub repo: PathBuf,
    /// By default the repository's `HEAD`.
    pub base: Option<String>,
    pub timeout_minutes: Option<u32>,
    /// Without `cwd`, which is the checkout.
    #[serde(flatten)]
    pub run: RunRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AgentStatus {
    Idle,
    Planning,
    Executing,
    Complete,
    Failed,
    NeedsHuman,
}

impl fmt::Display for AgentStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: TaskId,
    pub agent_status: AgentStatus,
    /// Whether a keeper holds the lock of its run. A run that is queued has none yet.
    pub is_running: bool,
    pub repo: PathBuf,
    pub base: String,
    pub base_commit: String,
    /// In the repository, where the agent's commits are fetched to.
    pub branch: String,
    /// The commit that was last fetched there.
    pub head: Option<String>,
    /// Its path, while there is one.
    pub checkout: Option<PathBuf>,
    pub user: String,
    pub adapter: Option<String>,
    pub agent: Option<String>,
    pub command: Vec<String>,
    pub prompt: Option<String>,
    /// The wall limit of each run, in two units.
    pub timeout_minutes: Option<u64>,
    pub timeout_ms: Option<u64>,
    /// The latest of `runs`, and its state.
    pub run_id: Option<RunId>,
    pub run_state: Option<State>,
    pub runs: Vec<RunId>,
    pub rework_rounds: u32,
    /// How many wait for the live run to end.
    pub follow_ups: usize,
    /// What all its runs have used.
    #[serde(default)]
    pub spent: super::Spend,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskList {
    pub tasks: Vec<Task>,
}

/// What happened to a task, between its runs' own events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActivityKind {
    Created,
    FollowUp,
    FollowUpDropped,
    ChangesRequested,
    NeedsHuman,
    Timeout,
    Stopped,
    SystemRecovery,
    Fetched,
    FetchFailed,
    CleanedUp,
    #[serde(other)]
    Other,
}

impl fmt::Display for ActivityKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Its `seq` counts across all of the task's runs.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskEvent {
    pub run_id: Option<RunId>,
    #[serde(flatten)]
    pub event: Event,
}

// By hand, because an approval has a `runId` of its own: the one key has to serve both.
impl Serialize for TaskEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serde_json::to_value(&self.event).map_err(ser::Error::custom)?;
        fields["runId"] = self.run_id.as_ref().map(RunId::as_str).into();
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TaskEvent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Value::deserialize(deserializer)?;
        let run_id = Option::deserialize(&fields["runId"]).map_err(de::Error::custom)?;
        Ok(Self { run_id, event: Event::deserialize(fields).map_err(de::Error::custom)? })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskEventPage {
    pub events: Vec<TaskEvent>,
    pub next: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    pub diff: String,
    pub files: Vec<FileChange>,
    pub additions: u64,
    pub deletions: u64,
    /// Whether `diff` or `files` is cut short, or leaves out what cannot be read.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileChange {
    pub path: String,
    /// For a rename.
    pub old_path: Option<String>,
    pub status: FileStatus,
    pub additions: u64,
    pub deletions: u64,
    pub binary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// What a clean-up did, or with `dryRun` would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cleanup {
    pub success: bool,
    /// With `dryRun`: whether the checkout holds work that is nowhere else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<bool>,
}
