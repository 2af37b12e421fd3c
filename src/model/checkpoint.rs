//! Checkpoints of a workspace, what a run changed between them, and undoing that.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChangeKind, RunId};

/// How much a run's request needs its checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointNeed {
    /// The run starts with a warning if the first cannot be taken.
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointStage {
    Start,
    Turn,
    End,
}

impl fmt::Display for CheckpointStage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// A `checkpoint` event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Checkpoint {
    pub stage: CheckpointStage,
    /// The number of the turn that has ended, from 1.
    pub turn: Option<u32>,
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
    /// What the store did not have yet.
    pub added_bytes: u64,
    /// Whether the store had no other checkpoint of this workspace.
    pub first: bool,
    /// The first 100 of what it does not cover.
    pub skipped: Vec<SkippedPath>,
    pub skipped_count: u64,
    /// At the end: what the run changed.
    pub changes: Option<ChangeCounts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkippedPath {
    pub path: String,
    /// Such as `rebuildable` or `too large`.
    pub reason: String,
}

/// A run's checkpoints so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunCheckpoints {
    /// The last turn that has one.
    pub turns: u32,
    /// The size of the files in the largest.
    pub bytes: u64,
    /// What they added to the store, apart from a workspace's first checkpoint.
    pub added_bytes: u64,
    /// What the run changed, once it has ended.
    pub changes: Option<ChangeCounts>,
}

impl RunCheckpoints {
    pub(crate) fn add(&mut self, checkpoint: &Checkpoint) {
        self.turns = checkpoint.turn.unwrap_or(self.turns);
        self.bytes = self.bytes.max(checkpoint.bytes);
        if !checkpoint.first {
            self.added_bytes = self.added_bytes.saturating_add(checkpoint.added_bytes);
        }
        self.changes = checkpoint.changes;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangeCounts {
    pub added: u64,
    pub modified: u64,
    pub deleted: u64,
    /// Changes in git's own directories, which the other counts leave out.
    pub git: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PathChange {
    /// From the workspace.
    pub path: String,
    pub kind: ChangeKind,
    /// A directory is listed only if it is empty, is skipped, or has another mode.
    pub directory: bool,
    /// Whether it is in one of git's own directories.
    pub git: bool,
    /// Why a checkpoint lacks its contents, if one does.
    pub skipped: Option<String>,
}

/// The answer of `GET /api/runs/ID/changes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangeList {
    pub changes: Vec<PathChange>,
    /// Of all the changes, listed or not.
    pub counts: ChangeCounts,
    /// Whether `changes` is cut short.
    pub truncated: bool,
    /// The first 100 paths that the first checkpoint does not cover.
    pub skipped: Vec<SkippedPath>,
    pub warnings: Vec<String>,
}

/// The body of `POST /api/runs/ID/undo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct UndoRequest {
    /// Only the changes at or below these paths. A relative path starts at the workspace.
    pub paths: Vec<PathBuf>,
    /// Go back to the end of this turn, and not to the run's start.
    pub turn: Option<u32>,
    /// Take back an undo instead: the one with `number`, or else the last that still stands.
    pub redo: bool,
    pub number: Option<u32>,
    /// Only say what would change.
    pub dry_run: bool,
    /// Also replace what has changed since the run, and remove what was moved in from a skipped path. A redo brings that back.
    pub force: bool,
}

/// What an undo did to the workspace, or would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undone {
    pub dry_run: bool,
    /// For a redo of it. `None` if nothing was changed.
    pub number: Option<u32>,
    /// `added` is a path that the undo brings back, and `deleted` one that it removes.
    pub changes: Vec<PathChange>,
    pub counts: ChangeCounts,
    /// Whether one of the lists is cut short.
    pub truncated: bool,
    /// The paths that have changed again since the run.
    pub conflicts: Vec<String>,
    /// The run's changes that stay.
    pub left: Vec<SkippedPath>,
    /// A run that is at work in the same workspace. Only `force` goes ahead beside it.
    #[serde(default)]
    pub live_run: Option<RunId>,
}
