//! Confinement: from a run's rules to a plan, from a plan to a launch, and what runs inside.

mod accounts;
pub mod backend;
pub mod canary;
pub mod file_helper;
pub mod git_verdict;
pub mod init;
#[cfg_attr(target_os = "macos", path = "macos/isolation.rs")]
mod isolation;
pub mod java_trust;
mod jobs;
pub mod mount_verdict;
pub mod path_verdict;
mod program_needs;
mod resolve;
#[cfg(target_os = "linux")]
mod seccomp;
mod spawner;
pub mod ssh_verdict;
mod starter;
pub mod trust_stores;
mod unstarted;
pub mod verdict;

pub use backend::{CopiesToMount, Prepared, baseline, detect, plan, prepare, setup_ahead, unenforced_deny};
pub use resolve::{
    Addition, CertificateListings, FEW_IN_PLACE, HostSecrets, ProtectedMatch, Provided, ResolveError,
    Resolved, ResolvedGit, SHIM_HEADER, Seed, is_shim, resolve_addition,
};
