//! Why a run's sandbox cannot be prepared.

use std::{io, path::PathBuf};

use crate::model::Protection;

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("cannot use {path:?} as the workspace: {cause}")]
    Workspace { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} cannot be a workspace, because {why}; run in a project's directory, or name one with --cwd"
    )]
    UnfitWorkspace { path: PathBuf, why: &'static str },
    #[error("{0:?} needs a home directory, and the run's user has none; write the full path")]
    NoHome(String),
    #[error("cannot grant {path:?}: {cause}")]
    Grant { path: PathBuf, cause: io::Error },
    #[error("{0:?} changed while the sandbox was being prepared; try again")]
    Changed(PathBuf),
    #[error("cannot deny {path:?}: {cause}")]
    Deny { path: PathBuf, cause: io::Error },
    #[error(
        "{0:?} has too many directories to find every submodule's hooks; remove those that are no longer used"
    )]
    TooManySubmodules(PathBuf),
    #[error(
        "cannot open {path:?}: {cause}; raise the limit on open files, or name a directory and not each file in it"
    )]
    Exhausted { path: PathBuf, cause: io::Error },
    #[error(
        "the daemon could not search {0:?} for the host's secrets; check its mode and the daemon's limit on open files, and try again"
    )]
    SecretsUnknown(PathBuf),
    #[error(
        "the repository's worktrees and submodules bring the run to more than {0} paths, which is all that this host's sandbox takes; remove those that are no longer used"
    )]
    TooManyGitPaths(usize),
    #[error("cannot expand {pattern:?}: {problem}")]
    Glob { pattern: PathBuf, problem: String },
    #[error("cannot grant {0:?}: a sandbox has a /proc and a /dev of its own; files.devices grants a device")]
    Private(PathBuf),
    #[error("files.devices has {0:?}, which is not in /dev")]
    NotADevice(PathBuf),
    #[error("network.sockets has {0:?}, which is not a socket; files.read grants a file or a directory")]
    NotASocket(PathBuf),
    #[error(
        "{link:?} is a symbolic link that an agent could have made, and it leads to {real:?}; if that is meant, grant {real:?} itself"
    )]
    PlantedLink { link: PathBuf, real: PathBuf },
    #[error(
        "the run could create {0:?}, which pinfold would then read as its own; create it first, or grant less"
    )]
    OwnPathOpen(PathBuf),
    #[error(
        "the policy comes to more than {0} paths on this host; name a directory, and not each file in it"
    )]
    TooManyPaths(usize),
    #[error(
        "the {backend} backend cannot deny {path:?}, which is inside a writable grant; use bwrap, or move it out"
    )]
    Unenforceable { backend: &'static str, path: PathBuf },
    #[error(
        "the policy requires `{0}`, which would be a gap in this run; docs/backends.md says what closes each gap"
    )]
    Required(Protection),
    #[error("{0}")]
    NoProgram(String),
    #[error(
        "{adapter} has no credential; set {key}, or sign in with `pinfold login {adapter}{home}`. If it needs none, set keys = [] under [adapters.{adapter}]"
    )]
    NoCredential { adapter: String, key: String, home: String },
    #[error("cannot prepare the sandbox: {0}")]
    Io(#[from] io::Error),
}
