//! Keeps a run's changes to protected files from the host until the user applies them.
//!
//! 1. At launch, [`PrivateCopies`] copies each protected file or directory, with the changes that are already held.
//!    The sandbox mounts each copy over the real path.
//! 2. When the run has ended, `collect` compares each copy with what the run was given. It carries branch tracking
//!    over to the host, and puts every other change in the store.
//! 3. `review` shows the stored changes, and applies or discards them.
//!
//! All of this runs in a keeper, as the run's user, and follows no symbolic link.

mod collect;
mod content;
mod copies;
mod manifest;
mod new_git_files;
mod refresh;
mod review;
mod store;
mod tracking;

pub use self::{
    collect::Collected,
    copies::{PrivateCopies, ProtectedPath},
    new_git_files::NewGitFiles,
    review::review,
};
