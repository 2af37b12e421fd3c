//! Why a directory cannot be a workspace, or cannot be searched.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("cannot use {path:?} as the workspace: {cause}")]
    Unusable { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} cannot be a workspace, because {why}; run in a project's directory, or name one with pinfold's --cwd"
    )]
    Unfit { path: PathBuf, why: &'static str },
    #[error("{path:?} is or leads outside the tenant's root, {root:?}; name a path inside that")]
    OutsideRoot { path: PathBuf, root: PathBuf },
    #[error("cannot start in {path:?}: {cause}")]
    UnusableCwd { path: PathBuf, cause: io::Error },
    #[error(
        "cannot start in {cwd:?}, which is outside the workspace {workspace:?}; name a directory inside it with --cwd"
    )]
    CwdOutside { cwd: PathBuf, workspace: PathBuf },
    #[error("pinfold does not choose {path:?} as the workspace by itself, because {why}")]
    NotInferred { path: PathBuf, why: &'static str },
    #[error("{0:?} needs a home directory, and the run's user has none; write the full path")]
    NoHome(String),
    #[error(
        "{0:?} has too many directories to find every submodule's hooks; remove those that are no longer used"
    )]
    TooManySubmodules(PathBuf),
    #[error("cannot expand {pattern:?}: {problem}")]
    Glob { pattern: PathBuf, problem: String },
    #[error("cannot prepare the sandbox: {0}")]
    Io(#[from] io::Error),
}
