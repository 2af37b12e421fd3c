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
    /// Empty if `run` has a `source`.
    #[serde(skip_serializing_if = "is_empty")]
    pub repo: PathBuf,
    /// By default the repository's `HEAD`.
    pub base: Option<String>,
    pub timeout_minutes: Option<u32>,
    /// Without `cwd`, which is the checkout.
    #[serde(flatten)]
    pub run: RunRequest,
}

fn is_empty(path: &std::path::Path) -> bool {
    path.as_os_str().is_empty()
}

/// What a task has beyond the request of its runs. On the wire, its fields are beside those of [`TaskRequest`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskOptions {
    /// It can stand for the task's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Commit what each run leaves.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub auto_commit: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<TaskSetup>,
}

/// What is done in each new checkout, before its first run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSetup {
    /// Paths or globs in the repository, such as `.env`. git ignores the copies.
    pub copy: Vec<String>,
    /// It runs in the sandbox, with the task's policy.
    pub command: Vec<String>,
}

/// What one of a task's runs gets on top of the task's own policies and variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunAdditions {
    pub policies: Vec<super::PolicyRef>,
    pub policy: Option<super::Policy>,
    pub env: super::Env,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WaitingFollowUp {
    /// Its run will have this id.
    pub id: RunId,
    /// The first 4 KiB.
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FollowUpList {
    pub follow_ups: Vec<WaitingFollowUp>,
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
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default)]
    pub labels: std::collections::BTreeMap<String, String>,
    pub agent_status: AgentStatus,
    /// Why it has failed, or needs a human.
    #[serde(default)]
    pub reason: Option<String>,
    /// What the checkout had and the branch did not, after the last run. A merge of the branch leaves that out.
    #[serde(default)]
    pub branch_lacks: Option<String>,
    #[serde(default)]
    pub auto_commit: bool,
    #[serde(default)]
    pub setup: Option<TaskSetup>,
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
    /// The latest of `runs` that did more than commit, and its state.
    pub run_id: Option<RunId>,
    pub run_state: Option<State>,
    pub runs: Vec<RunId>,
    pub rework_rounds: u32,
    /// How many wait for the live run to end.
    pub follow_ups: usize,
    #[serde(default)]
    pub waiting: Vec<WaitingFollowUp>,
    /// What all its runs have used.
    #[serde(default)]
    pub spent: super::Spend,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskList {
    pub tasks: Vec<Task>,
    /// The `after` that gives the next page, if there is one.
    #[serde(default)]
    pub next: Option<u64>,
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
    /// The checkout lacks something that the repository has, or its set-up has failed.
    Setup = 12,
    Synced,
    /// The next run is a caller's own command, a set-up or a commit.
    Command,
    // serde needs this variant last. Its number is the one that was released.
    #[serde(other)]
    Other = 11,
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
