//! Saves a workspace before, during and after a run, compares what was saved, and restores it.
//!
//! A checkpoint is a [tree] of hashes, whose contents lie once in the user's [store]. [`scan`] makes one from the
//! workspace. An [`undo`] has [`merge`] work out the tree that the workspace should become, saves the present tree,
//! and has [`restore`] make the change.
//!
//! All of this runs in a keeper, as the run's user. It reaches each file from its directory's descriptor, and follows no
//! symbolic link, so an agent that is still at work cannot lead it out of the workspace.

mod compare;
mod coverage;
mod entry;
mod job;
mod later_git;
mod merge;
mod moved_in;
mod patch;
mod record;
mod restore;
mod scan;
mod store;
mod sweep;
mod take;
mod tree;
mod undo;

pub use self::{coverage::Coverage, job::perform, take::Checkpointer};
