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
pub const MAX_WORKTREES: usize = 1000;
/// Of the object directories that one repository borrows from, at any depth.
const MAX_ALTERNATES: usize = 32;
const MAX_PATH: usize = 4096;
/// In a git directory, these hold no submodule, and may be large.
pub(super) const CONTENTS: [&str; 7] = ["objects", "refs", "logs", "hooks", "info", "lfs", "rr-cache"];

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

    /// The repository that git would use in `top`, on the word of its `.git` alone. Nothing may be granted for it.
    pub fn claimed_by(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        match named_by(&dot_git) {
            Some(own) => {
                let repository = Self { is_linked: true, ..Self::at(own) };
                if is_git_directory(&repository.common) { Some(repository) } else { Self::of(top) }
            }
            None if dot_git.is_dir() => Some(Self::at(dot_git)),
            None => None,
        }
    }

    /// The repository that has this git directory.
    pub fn at(own: PathBuf) -> Self {
        let above = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
        let common = above.filter(|common| is_git_directory(common)).unwrap_or(&own).into();
        Self { common, own, is_linked: false }
    }

    /// The git directories of the submodules of all its worktrees, at any depth.
    pub fn submodules(&self, unseen: &mut Vec<Shortfall>) -> Result<Vec<PathBuf>, WorkspaceError> {
        let mut ahead = vec![self.common.join("modules")];
        // `worktree_files` reports a directory that cannot be listed.
        let worktrees = fs::read_dir(self.common.join("worktrees")).into_iter().flatten().flatten();
        ahead.extend(worktrees.take(MAX_SEARCHED).map(|entry| entry.path().join("modules")));
        if self.own != self.common && !ahead.contains(&self.own.join("modules")) {
            ahead.push(self.own.join("modules"));
        }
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

    /// The `.git` file of each linked worktree, up to `most` besides its own, and why some may be missing.
    pub fn worktree_files(&self, most: usize) -> (Vec<PathBuf>, Option<Shortfall>) {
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
            if others > most {
                return (files, Some(Shortfall::new(&top, format!("it has over {most} worktrees"))));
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

/// The config counts alone. It is protected, whereas one run could remove `HEAD` and the next put it back.
pub fn is_git_directory(path: &Path) -> bool {
    let is_gits = |config: String| config.contains("repositoryformatversion");
    read_text(&path.join("config")).is_ok_and(is_gits)
        || path.join("HEAD").is_file() && path.join("objects").is_dir()
}

/// The object directories that `objects` borrows from, and those that they borrow from in turn.
pub fn alternates(objects: &Path) -> Vec<PathBuf> {
    let mut found = vec![objects.to_owned()];
    let mut next = 0;
    while let Some(from) = found.get(next).map(|path| walk(path).real) {
        let listed = read_text(&from.join("info/alternates")).unwrap_or_default();
        for line in listed.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let path = from.join(line.trim_matches('"'));
            if line.len() < MAX_PATH && found.len() <= MAX_ALTERNATES && !found.contains(&path) {
                found.push(path);
            }
        }
        next += 1;
    }
    found.split_off(1)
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
