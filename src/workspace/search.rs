//! Finds the repositories around some directories, and up to two levels down in them. It follows no link.

use std::{
    collections::{BTreeSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use super::{
    Shortfall,
    git::{CONTENTS, is_git_directory},
    is_private,
};

const DEPTH: usize = 2;
/// These three bound the search under one root.
const MAX_NAMES: usize = 1_000_000;
const MAX_DIRECTORIES: usize = 100_000;
const MAX_REPOSITORIES: usize = 500;

#[derive(Default)]
pub struct Search {
    /// The directories that have a `.git` in them, whatever that is.
    pub tops: BTreeSet<PathBuf>,
    /// The git directories that have another name, as a bare repository has.
    pub bare: BTreeSet<PathBuf>,
    /// Where an error or a bound stopped the search.
    pub unseen: Vec<Shortfall>,
}

impl Search {
    /// `is_visible` says whether the run can see a directory. The search does not enter any other.
    pub fn of(roots: &BTreeSet<PathBuf>, is_visible: &dyn Fn(&Path) -> bool) -> Self {
        let mut search = Self::default();
        let around: BTreeSet<_> = roots.iter().flat_map(|root| root.ancestors().skip(1)).collect();
        for directory in around {
            search.look_at(directory, &|_| true);
        }
        for root in roots {
            search.below(root, is_visible);
        }
        search
    }

    /// Goes level by level, so that a bound cuts off only the deepest directories.
    fn below(&mut self, root: &Path, is_visible: &dyn Fn(&Path) -> bool) {
        let known = self.tops.len() + self.bare.len();
        let (mut ahead, mut names, mut directories) = (VecDeque::from([(root.to_owned(), 0)]), 0, 0);
        let mut bound = None;
        while let Some((directory, depth)) = ahead.pop_front() {
            if self.tops.len() + self.bare.len() - known > MAX_REPOSITORIES {
                bound = Some(format!("it has over {MAX_REPOSITORIES} repositories"));
                break;
            }
            let is_bare = self.look_at(&directory, is_visible);
            let is_kernels = || is_private(&directory) || directory.starts_with("/sys");
            if depth == DEPTH || bound.is_some() || is_kernels() || !is_visible(&directory) {
                continue;
            }
            let entries = match fs::read_dir(&directory) {
                Ok(entries) => entries,
                Err(error) => {
                    self.note(&directory, &error);
                    continue;
                }
            };
            for entry in entries {
                names += 1;
                if names > MAX_NAMES || directories > MAX_DIRECTORIES {
                    bound = Some(format!(
                        "its first {DEPTH} levels have over {MAX_DIRECTORIES} directories or {MAX_NAMES} names"
                    ));
                    break;
                }
                match entry.and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.file_name()))) {
                    Ok((true, name))
                        if name == ".git" || is_bare && CONTENTS.iter().any(|it| name == *it) => {}
                    Ok((true, name)) => {
                        directories += 1;
                        ahead.push_back((directory.join(name), depth + 1));
                    }
                    Ok((false, _)) => {}
                    Err(error) => self.note(&directory, &error),
                }
            }
        }
        self.unseen.extend(bound.map(|cause| Shortfall::new(root, cause)));
    }

    /// Returns whether `directory` is a git directory. It can be a top as well, since an agent can add a `.git` to it.
    fn look_at(&mut self, directory: &Path, is_visible: &dyn Fn(&Path) -> bool) -> bool {
        let dot_git = directory.join(".git");
        match fs::symlink_metadata(&dot_git) {
            Ok(_) if is_visible(directory) => {
                self.tops.insert(directory.into());
            }
            Ok(_) => {}
            Err(error) => self.unseen.extend(Shortfall::of(&dot_git, &error)),
        }
        let is_git = is_git_directory(directory) && is_visible(directory);
        if is_git && !directory.ends_with(".git") {
            self.bare.insert(directory.into());
        }
        is_git
    }

    fn note(&mut self, directory: &Path, error: &io::Error) {
        // A run can use what is in another user's directory without listing it.
        let can_enter = error.kind() == io::ErrorKind::PermissionDenied
            && directory.is_dir()
            && access(directory, AccessFlags::X_OK).is_ok();
        if can_enter {
            self.unseen.push(Shortfall::new(directory, error));
        } else {
            self.unseen.extend(Shortfall::of(directory, error));
        }
    }
}
