//! Decides whether a repository's top may be the workspace of a user who named only a directory inside it.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use super::{Workspace, WorkspaceError, git::is_git_directory, is_absent, search::Search};
use crate::model::{Access, Plan, hex_digest};

/// `homes` is the directory of the user's private homes, which no run can write.
pub fn check(workspace: &Workspace, uid: u32, homes: &Path) -> Result<(), WorkspaceError> {
    let top = &workspace.path;
    let is_own = |path: &Path| fs::symlink_metadata(path).is_ok_and(|found| found.uid() == uid);
    let why = if workspace.real_homes.iter().any(|home| home.starts_with(top)) {
        "it holds your home directory"
    } else if !workspace.repository.as_ref().is_some_and(|it| is_git_directory(&it.common)) {
        "its .git is not a repository that belongs to it"
    } else if !is_own(top) || !is_own(&top.join(".git")) {
        "another user owns it"
    } else if !fs::symlink_metadata(mark(homes, top)).is_err_and(|error| is_absent(&error)) {
        "its .git appeared during a run"
    } else {
        return Ok(());
    };
    Err(WorkspaceError::NotInferred { path: top.clone(), why })
}

/// The repositories that were in a run's writable trees when it started.
#[derive(Default)]
pub struct KnownTops {
    pub roots: BTreeSet<PathBuf>,
    pub tops: BTreeSet<PathBuf>,
}

impl KnownTops {
    /// The writable repositories that have appeared since.
    pub fn find_new(&self, plan: &Plan) -> Vec<PathBuf> {
        let now = Search::of(&self.roots, &|path| plan.access(path) != Access::Deny);
        now.tops.difference(&self.tops).filter(|top| plan.access(top) == Access::Write).cloned().collect()
    }
}

/// Marks repositories that a run has made, so that they never widen a later run.
pub fn mark_new(tops: &[PathBuf], homes: &Path) -> io::Result<()> {
    for top in tops {
        fs::File::create(mark(homes, top))?;
    }
    Ok(())
}

fn mark(homes: &Path, top: &Path) -> PathBuf {
    homes.join(format!("new-repository-{}", &hex_digest(&[top.as_os_str().as_bytes()])[..24]))
}
