//! What a daemon asks a keeper to do with a user's checkpoints, in place of a run.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{ChangeList, Checkpoint, Diff, RunId, UndoRequest, Undone};

/// How long one checkpoint may take.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);

/// The answer is a `Result<CheckpointAnswer, CheckpointRefusal>`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct CheckpointJob {
    pub homes: PathBuf,
    /// The most bytes that a checkpoint may copy.
    pub room: u64,
    pub action: CheckpointAction,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum CheckpointAction {
    /// Take the last checkpoint of a run whose keeper died.
    Finish(RunId),
    Changes(Comparison),
    Diff(Comparison),
    Undo(RunId, UndoRequest),
    /// List the runs that have checkpoints.
    List,
    /// Drop the checkpoints of these runs, and then all contents that no other checkpoint needs.
    Forget(Vec<RunId>),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub run: RunId,
    pub is_live: bool,
    pub paths: Vec<PathBuf>,
    /// Only what this turn changed.
    pub turn: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum CheckpointAnswer {
    /// `None` if there was nothing to do.
    Finished(Option<Checkpoint>),
    Changes(ChangeList),
    Diff(Diff),
    Undone(Undone),
    Runs(Vec<RunId>),
    /// The contents stay while a checkpoint is being taken.
    Forgotten {
        is_swept: bool,
    },
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum CheckpointRefusal {
    #[error("run {0} has no checkpoint; start a run with --checkpoint (`checkpoint` in the API) to have one")]
    None(RunId),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Failed(String),
}

impl From<std::io::Error> for CheckpointRefusal {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
