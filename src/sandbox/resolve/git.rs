//! Finds the parts of a workspace's repository, whatever its shape. An agent may have written any file that is read
//! here, so nothing is granted on the word of one alone.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::git_config::{read, setting};
use crate::sandbox::walk::{Walked, walk};

/// Of the directories that are searched for submodules.
const MAX_SEARCHED: usize = 5000;
/// In a git directory, these hold no submodule, and may be large.
const CONTENTS: [&str; 7] = ["objects", "refs", "logs", "hooks", "info", "lfs", "rr-cache"];

#[derive(Clone)]
pub struct Repository {
    /// Where the objects and the config are.
    pub common: PathBuf,
    /// Where `HEAD` and the index are. Only a linked worktree's is another.
    pub own: PathBuf,
    /// Whether a `.git` file in the workspace leads here.
    pub is_linked: bool,
}

impl Repository {
    pub fn of(workspace: &Path) -> Option<Self> {
        let dot_git = workspace.join(".git");
        let Some(own) = named_by(&dot_git) else {
            let is_bare = || workspace.join("HEAD").is_file() && workspace.join("objects").is_dir();
            let own = if dot_git.is_dir() { dot_git } else { is_bare().then(|| workspace.to_owned())? };
            return Some(Self { common: own.clone(), own, is_linked: false });
        };
        let leads_to = |written: Option<String>, wanted: &Path| {
            written.is_some_and(|path| walk(&own.join(path.trim())).real == wanted)
        };
        // A worktree's directory is COMMON/worktrees/NAME. Its place says where COMMON is; no file is believed on that.
        let common = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        // What is in the workspace proves nothing about what is above it.
        let common = common.filter(|common| common.starts_with(workspace) || !own.starts_with(workspace));
        let common = match common {
            Some(common)
                if leads_to(read(&own.join("gitdir")), &dot_git) && common.join("objects").is_dir() =>
            {
                common
            }
            _ if own.starts_with(workspace) || leads_to(setting(&own, "core", "worktree"), workspace) => &own,
            _ => return None,
        };
        Some(Self { common: common.into(), own, is_linked: true })
    }

    /// The git directories of its submodules, at any depth.
    pub fn submodules(&self) -> Vec<PathBuf> {
        let (mut ahead, mut found) = (vec![self.own.join("modules")], Vec::new());
        for _ in 0..MAX_SEARCHED {
            let Some(directory) = ahead.pop() else { break };
            let is_git = directory.join("config").is_file();
            let inside = fs::read_dir(&directory).into_iter().flatten().flatten().filter(|entry| {
                entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !(is_git && CONTENTS.iter().any(|name| entry.file_name() == *name))
            });
            ahead.extend(inside.map(|entry| entry.path()));
            found.extend(is_git.then_some(directory));
        }
        found
    }

    /// Where `core.hooksPath` puts the hooks, if that is below `workspace`.
    pub fn moved_hooks(&self, workspace: &Path) -> Option<PathBuf> {
        let mut hooks = workspace.join(setting(&self.common, "core", "hookspath")?);
        // husky's are stubs, which run the scripts above them.
        if hooks.ends_with(".husky/_") {
            hooks.pop();
        }
        walk(&hooks).real.parent()?.starts_with(workspace).then_some(hooks)
    }

    /// The `.git` file of each linked worktree, which holds only the name of a directory in this repository.
    pub fn worktree_files(&self) -> impl Iterator<Item = Walked> {
        fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten().filter_map(|entry| {
            let own = entry.path();
            let file = walk(&own.join(read(&own.join("gitdir"))?.trim()));
            let points_back = file.real.ends_with(".git") && named_by(&file.real)? == own;
            (points_back && file.links.is_empty()).then_some(file)
        })
    }
}

/// The `.git` file in the checkout of the submodule whose git directory this is.
pub fn submodule_file(directory: &Path) -> Option<PathBuf> {
    Some(walk(&directory.join(setting(directory, "core", "worktree")?)).real.join(".git"))
}

/// The directory that a `.git` file names.
fn named_by(file: &Path) -> Option<PathBuf> {
    Some(walk(&file.with_file_name("").join(read(file)?.strip_prefix("gitdir:")?.trim())).real)
}
