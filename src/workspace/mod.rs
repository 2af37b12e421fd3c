//! A run's workspace as it is on the host: its git repository, git's settings, and the files to protect in it.

pub mod checkpoint;
mod directory;
mod error;
mod file_id;
pub mod git;
pub mod git_config;
pub mod glob;
pub mod held;
pub mod inferred;
pub mod protected;
pub mod search;
pub mod shortfall;
pub mod staged;
pub mod transfer;
pub mod walk;

pub use self::{
    directory::{Workspace, is_private},
    error::WorkspaceError,
    file_id::FileId,
    git::is_usual_commondir,
    shortfall::{Shortfall, is_absent},
};

/// `claude --worktree` makes its checkouts here. They are work and not settings, so `.claude` is protected without them.
pub const AGENT_WORKTREES: &str = ".claude/worktrees";
