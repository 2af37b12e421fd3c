//! Why a run's sandbox cannot be prepared.

use std::{io, path::PathBuf};

use crate::{home::setup::UnreadableRules, model::Protection, sys::host, workspace::WorkspaceError};

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Rules(#[from] UnreadableRules),
    #[error("cannot grant {path:?}: {cause}")]
    Grant { path: PathBuf, cause: io::Error },
    #[error("{0:?} changed while the sandbox was being prepared; try again")]
    Changed(PathBuf),
    #[error("cannot deny {path:?}: {cause}")]
    Deny { path: PathBuf, cause: io::Error },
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
        "the policy requires `{0}`, which the sandbox cannot enforce for this run; docs/backends.md says what closes each gap"
    )]
    Required(Protection),
    #[error("{0}")]
    NoProgram(String),
    #[error(
        "{adapter} has no credential; set {key}, or sign in with `pinfold login {adapter}{home}`. If it needs none, set keys = [] under [adapters.{adapter}]{}",
        keychain_note(adapter)
    )]
    NoCredential { adapter: String, key: String, home: String },
    #[error("cannot prepare the sandbox: {0}")]
    Io(#[from] io::Error),
}

/// For a Mac's user, who may well be signed in outside.
fn keychain_note(adapter: &str) -> &'static str {
    match adapter {
        _ if !host::HAS_SEATBELT => "",
        "claude" => {
            ". On a Mac, claude keeps your login in the keychain, which no run can use; for a subscription, run \
             `claude setup-token` and export its token as CLAUDE_CODE_OAUTH_TOKEN"
        }
        _ => ". No run can use a login that is in the keychain",
    }
}
