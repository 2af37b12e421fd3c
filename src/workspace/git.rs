//! Finds the parts of a workspace's repository, whatever its shape. An agent may have written any file that is read
//! here, so nothing is granted on the word of one alone.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    Shortfall, WorkspaceError,
    git_config::{GitConfig, read_text},
    is_absent,
    walk::walk,
};

/// Of the directories that are searched for submodules.
const MAX_SEARCHED: usize = 5000;
const MAX_SUBMODULES: usize = 500;
/// Each takes three of the 9,000 arguments that bwrap allows.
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
            let own = if dot_git.is_dir() {
                dot_git
            } else if is_bare() {
                workspace.to_owned()
            } else {
                return None;
            };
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
            _ if own.starts_with(workspace)
                || submodule_file(&own, &mut Vec::new()).is_some_and(|file| file == dot_git) =>
            {
                &own
            }
            _ => return None,
        };
        Some(Self { common: common.into(), own, is_linked: true })
    }

    /// The git directories of its submodules, at any depth.
    pub fn submodules(&self, unseen: &mut Vec<Shortfall>) -> Result<Vec<PathBuf>, WorkspaceError> {
        let mut ahead = vec![self.common.join("modules"), self.own.join("modules")];
        ahead.dedup();
        let (mut found, mut seen) = (Vec::new(), 0);
        let is_git = |directory: &Path| directory.join("config").is_file();
        while let Some(directory) = ahead.pop() {
            let has_contents = is_git(&directory);
            // In a directory that can be listed and not entered, every name looks like no repository.
            let entries = match fs::metadata(directory.join(".")).and_then(|_| fs::read_dir(&directory)) {
                Ok(entries) => Some(entries),
                Err(error) => {
                    unseen.extend(Shortfall::of(&directory, &error));
                    None
                }
            };
            for entry in entries.into_iter().flatten() {
                let (kind, entry) = match entry.and_then(|entry| Ok((entry.file_type()?, entry))) {
                    Ok(typed) => typed,
                    Err(error) => {
                        unseen.extend(Shortfall::of(&directory, &error));
                        continue;
                    }
                };
                let is_content = has_contents && CONTENTS.iter().any(|name| entry.file_name() == *name);
                if kind.is_dir() && (!is_content || is_git(&entry.path())) {
                    ahead.push(entry.path());
                    seen += 1;
                }
                if seen > MAX_SEARCHED || found.len() > MAX_SUBMODULES {
                    return Err(WorkspaceError::TooManySubmodules(self.common.join("modules")));
                }
            }
            if has_contents {
                found.push(directory);
            }
        }
        Ok(found)
    }

    /// What its config makes part of the hooks or of itself below `workspace`: `core.hooksPath`, and included files.
    pub fn extensions(
        &self,
        workspace: &Path,
        real_home: Option<&Path>,
        unseen: &mut Vec<Shortfall>,
    ) -> [Vec<PathBuf>; 2] {
        let mut settings = GitConfig::of_user(real_home, &self.own);
        settings.read(&self.common.join("config"));
        settings.read(&self.own.join("config.worktree"));
        unseen.append(&mut settings.unread);
        let mut hooks = settings.path("core", "hookspath").map(|path| workspace.join(path));
        // husky's are stubs, which run the scripts above them.
        if let Some(hooks) = &mut hooks
            && hooks.ends_with(".husky/_")
        {
            hooks.pop();
        }
        let is_below =
            |path: &PathBuf| walk(path).real.parent().is_some_and(|above| above.starts_with(workspace));
        [Vec::from_iter(hooks), settings.included].map(|paths| paths.into_iter().filter(is_below).collect())
    }

    /// The `.git` file of each linked worktree, and why some may be missing.
    pub fn worktree_files(&self) -> (Vec<PathBuf>, Option<Shortfall>) {
        let (top, mut files) = (self.common.join("worktrees"), Vec::new());
        let entries = match fs::read_dir(&top) {
            Ok(entries) => entries,
            Err(error) => return (files, Shortfall::of(&top, &error)),
        };
        let mut others = 0;
        for entry in entries {
            let own = match entry {
                Ok(entry) => entry.path(),
                Err(error) => return (files, Shortfall::of(&top, &error)),
            };
            others += usize::from(own != self.own);
            if others > MAX_WORKTREES {
                return (files, Some(Shortfall::new(&top, format!("it has over {MAX_WORKTREES} worktrees"))));
            }
            if let Some(file) = points_at(&own)
                && file.ends_with(".git")
                && named_by(&file) == Some(own)
            {
                files.push(file);
            }
        }
        (files, None)
    }
}

/// Why it is unknown which repository the `.git` file in `workspace` leads to.
pub fn unread_link(workspace: &Path) -> Option<Shortfall> {
    let file = workspace.join(".git");
    Shortfall::of(&file, &read_text(&file).err()?)
}

/// The `.git` file in the checkout of the submodule whose git directory this is.
pub fn submodule_file(directory: &Path, unseen: &mut Vec<Shortfall>) -> Option<PathBuf> {
    let mut settings = GitConfig::of_user(None, directory);
    settings.read(&directory.join("config"));
    unseen.append(&mut settings.unread);
    Some(follow(directory, settings.path("core", "worktree")?.to_str()?)?.join(".git"))
}

/// Whether `path` is a worktree's `commondir` as `git worktree add` makes it, empty at first, or as `git worktree
/// remove` leaves it: gone with its directory.
pub fn is_usual_commondir(path: &Path) -> io::Result<bool> {
    let in_worktrees = |own: &&Path| own.parent().is_some_and(|above| above.ends_with("worktrees"));
    let Some(own) = path.parent().filter(in_worktrees).filter(|_| path.ends_with("commondir")) else {
        return Ok(false);
    };
    let walked = walk(path);
    if !walked.links.is_empty() {
        return Ok(false);
    }
    match walked.found.and_then(|_| read_text(path)) {
        Ok(text) => Ok(text.is_empty() || text == "../..\n"),
        Err(error) if is_absent(&error) => Ok(!own.try_exists()?),
        Err(error) => Err(error),
    }
}

/// The `.git` file that a worktree's directory names.
fn points_at(own: &Path) -> Option<PathBuf> {
    follow(own, &read_text(&own.join("gitdir")).ok()?)
}

/// The directory that a `.git` file names.
fn named_by(file: &Path) -> Option<PathBuf> {
    follow(file.parent()?, read_text(file).ok()?.strip_prefix("gitdir:")?)
}

fn follow(from: &Path, written: &str) -> Option<PathBuf> {
    if written.len() >= MAX_PATH {
        return None;
    }
    Some(walk(&from.join(written.trim())).real)
}
