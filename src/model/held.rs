//! Changes to protected files that wait for the user.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HeldChange {
    pub path: String,
    pub kind: ChangeKind,
    /// The last run that changed this path.
    pub run_id: RunId,
    /// The host's file has changed since then, or the host is on another branch.
    pub conflict: bool,
    /// What applying this change would do to the host's file. An agent wrote the text.
    pub diff: String,
}

/// The answer of `GET /api/runs/ID/held` and of `POST /api/runs/ID/apply`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HeldChanges {
    pub changes: Vec<HeldChange>,
    /// Stands for all that is held for the run, as it was before any of it was applied.
    pub digest: String,
    /// About changes that could not be held.
    pub warnings: Vec<String>,
}

/// The body of `POST /api/runs/ID/apply`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyRequest {
    /// Only the changes at or below these paths. A relative path starts at the workspace.
    pub paths: Vec<PathBuf>,
    /// Drop the changes instead.
    pub discard: bool,
    /// Apply a change even if it has a conflict.
    pub force: bool,
    /// Do nothing unless what is held still has this digest.
    pub digest: Option<String>,
}
