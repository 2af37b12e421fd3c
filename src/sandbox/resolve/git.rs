//! Finds the parts of a workspace's repository, whatever its shape. An agent may have written any file that is read
//! here, so nothing is granted on the word of one alone.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    ResolveError,
    git_config::{Settings, read},
};
use crate::sandbox::walk::walk;

/// Of the directories that are searched for submodules.
const MAX_SEARCHED: usize = 5000;
const MAX_SUBMODULES: usize = 500;
const MAX_WORKTREES: usize = 1000;
const MAX_PATH: usize = 4096;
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
        // A worktree's directory is COMMON/worktrees/NAME. Its place says where COMMON is; no file is believed on that.
        let common = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        // What is in the workspace proves nothing about what is above it.
        let common = common.filter(|common| common.starts_with(workspace) || !own.starts_with(workspace));
        let common = match common {
            Some(common)
                if points_at(&own).is_some_and(|file| file == dot_git) && common.join("objects").is_dir() =>
            {
                common
            }
            _ if own.starts_with(workspace) || submodule_file(&own).is_some_and(|file| file == dot_git) => {
                &own
            }
            _ => return None,
        };
        Some(Self { common: common.into(), own, is_linked: true })
    }

    /// The git directories of its submodules, at any depth.
    pub fn submodules(&self) -> Result<Vec<PathBuf>, ResolveError> {
        let mut ahead = vec![self.common.join("modules"), self.own.join("modules")];
        ahead.dedup();
        let (mut found, mut seen) = (Vec::new(), 0);
        let is_git = |directory: &Path| directory.join("config").is_file();
        while let Some(directory) = ahead.pop() {
            let has_contents = is_git(&directory);
            for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
                let is_content = has_contents && CONTENTS.iter().any(|name| entry.file_name() == *name);
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && (!is_content || is_git(&entry.path()))
                {
                    ahead.push(entry.path());
                    seen += 1;
                }
                if seen > MAX_SEARCHED || found.len() > MAX_SUBMODULES {
                    return Err(ResolveError::TooManySubmodules(self.common.join("modules")));
                }
            }
            found.extend(has_contents.then_some(directory));
        }
        Ok(found)
    }

    /// What its config makes part of the hooks or of itself below `workspace`: `core.hooksPath`, and included files.
    pub fn extensions(&self, workspace: &Path, real_home: Option<&Path>) -> [Vec<PathBuf>; 2] {
        let mut settings = Settings::of_user(real_home, &self.own);
        settings.read(&self.common.join("config"));
        settings.read(&self.own.join("config.worktree"));
        let mut hooks = settings.path("core", "hookspath").map(|path| workspace.join(path));
        // husky's are stubs, which run the scripts above them.
        hooks.as_mut().filter(|hooks| hooks.ends_with(".husky/_")).map(PathBuf::pop);
        let is_below =
            |path: &PathBuf| walk(path).real.parent().is_some_and(|above| above.starts_with(workspace));
        [Vec::from_iter(hooks), settings.included].map(|paths| paths.into_iter().filter(is_below).collect())
    }

    /// The `.git` file of each linked worktree.
    pub fn worktree_files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        entries.take(MAX_WORKTREES).filter_map(|entry| {
            let own = entry.path();
            points_at(&own).filter(|file| file.ends_with(".git") && named_by(file) == Some(own))
        })
    }
}

/// The `.git` file in the checkout of the submodule whose git directory this is.
pub fn submodule_file(directory: &Path) -> Option<PathBuf> {
    let mut settings = Settings::of_user(None, directory);
    settings.read(&directory.join("config"));
    Some(follow(directory, settings.path("core", "worktree")?.to_str()?)?.join(".git"))
}

/// Whether `path` is a worktree's `commondir` as `git worktree add` makes it, empty at first, or as `git worktree
/// remove` leaves it: gone with its directory.
pub fn is_usual_commondir(path: &Path) -> bool {
    let Some(own) =
        path.parent().filter(|own| own.parent().is_some_and(|above| above.ends_with("worktrees")))
    else {
        return false;
    };
    let is_usual = || read(path).map_or_else(|| !own.exists(), |text| text.is_empty() || text == "../..\n");
    path.ends_with("commondir") && walk(path).links.is_empty() && is_usual()
}

/// The `.git` file that a worktree's directory names.
fn points_at(own: &Path) -> Option<PathBuf> {
    follow(own, &read(&own.join("gitdir"))?)
}

/// The directory that a `.git` file names.
fn named_by(file: &Path) -> Option<PathBuf> {
    follow(file.parent()?, read(file)?.strip_prefix("gitdir:")?)
}

fn follow(from: &Path, written: &str) -> Option<PathBuf> {
    (written.len() < MAX_PATH).then(|| walk(&from.join(written.trim())).real)
}
