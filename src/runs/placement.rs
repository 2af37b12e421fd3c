//! What pinfold itself decides about a run, and no request can.

use std::path::PathBuf;

use crate::model::{RunId, Span, Spend, TaskId, Trace};

#[derive(Clone, Default)]
pub struct Placement {
    pub id: Option<RunId>,
    /// The request's adapter is only asked for its version.
    pub probe: bool,
    /// A directory of pinfold's own that the run may use.
    pub lent: Option<PathBuf>,
    /// Where the task's checkout was before the state directory moved.
    pub former_cwd: Option<PathBuf>,
    pub task: Option<TaskId>,
    /// By the task's earlier runs.
    pub spent_before: Option<Spend>,
    /// In place of the built-in one.
    pub default_wall: Option<Span>,
    /// From the request's headers, which a repeat of it need not have the same.
    pub trace: Option<Trace>,
}
