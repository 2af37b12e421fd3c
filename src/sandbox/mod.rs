//! Confinement: from a run's rules to a plan, from a plan to a launch, and what runs inside.

mod backend;
mod bwrap;
pub mod detect;
pub mod init;
mod prune;
mod resolve;
mod seccomp;
mod secrets;
pub mod trial;
mod walk;

pub use backend::{Prepared, baseline, prepare, unenforced_deny};
pub use resolve::{ResolveError, Workspace};
pub use secrets::HostSecrets;
