//! Why the daemon will not do what a caller asked with a task.

use crate::{
    model::{RunId, TaskId},
    runs::RunError,
    store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("{0}")]
    Invalid(String),
    #[error(
        "there is no task {0:?}, or more than one task's id starts with that; `pinfold task list` lists yours"
    )]
    NotFound(String),
    #[error("this task's run {0} is still live; stop it or wait for it, or send a follow-up")]
    Busy(RunId),
    #[error("task {1} already has the name {0:?}; choose another, or remove that task")]
    NameTaken(String, TaskId),
    #[error("no such follow-up waits; it may have been sent already")]
    NoFollowUp,
    #[error("no running agent for this task")]
    NotRunning,
    #[error("no worktree to clean up")]
    NoCheckout,
    #[error("this task is being started and stopped more than once a second; slow down")]
    TooFast,
    #[error("{0}")]
    Full(String),
    #[error(
        "the values in this task's `{0}` are never stored permanently, and were lost in a reboot; send that field again"
    )]
    ValuesLost(String),
    #[error(
        "the checkout is kept, since it may have the only copy of some commits: {0}; fix the cause, or force the clean-up to discard them"
    )]
    Unsaved(String),
    #[error("follow-ups still wait for this task; let them run, or drop them with `pinfold task stop`")]
    FollowUpsWait,
    #[error("this Idempotency-Key came with another request for task {0}; use a new key for a new request")]
    KeyReused(TaskId),
    #[error("retention went through all runs and tasks, but failed on task {id}: {cause}")]
    Uncollected { id: TaskId, cause: String },
    #[error("git failed: {0}")]
    Git(String),
}

impl From<StoreError> for TaskError {
    fn from(error: StoreError) -> Self {
        Self::Run(error.into())
    }
}
