//! Which paths a run's checkpoints cover. It is decided once, before the agent starts.

use std::{
    collections::HashSet,
    io,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use borsh::{BorshDeserialize, BorshSerialize};
use gix_glob::{Pattern, pattern::Case, wildmatch};
use globset::{GlobBuilder, GlobSet};

use super::tree::{Name, as_name, as_path};
use crate::{
    ipc::launch::Launch,
    model::{Access, Plan},
    sys::disk,
    workspace::{Workspace, git::Repository},
};

/// Paths and globs are absolute.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct Coverage {
    pub(super) workspace: Name,
    /// Whether the run could change anything there.
    pub is_writable: bool,
    pub(super) shared_git: Option<SharedGit>,
    /// In the workspace's own `.git`: the directories of the linked worktrees, and their branches.
    pub(super) of_other_worktrees: Vec<Name>,
    denied: Vec<Name>,
    /// These also match files that did not exist at launch.
    denied_globs: Vec<String>,
    protected_globs: Vec<String>,
    skip: Vec<String>,
    pub(super) max_size: Option<u64>,
}

/// The git directory of a linked worktree or a submodule, which lies outside the workspace.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct SharedGit {
    pub path: Name,
    /// The paths in it that belong to no other worktree.
    pub own: Vec<Name>,
}

impl Coverage {
    /// `protected` has a directory and a pattern for each path that is watched for tampering.
    pub fn new(
        launch: &Launch,
        workspace: &Workspace,
        plan: &Plan,
        protected: &[(PathBuf, PathBuf)],
    ) -> Self {
        let rules = &launch.spec.rules;
        let is_unconfined = !launch.backend.features().confines;
        let may_write = |path: &Path| is_unconfined || plan.access(path) == Access::Write;
        let repository = workspace.repository.as_ref();
        // With the sandbox off, nothing has checked that the repository is the workspace's own.
        let outside = repository
            .filter(|it| !it.common.starts_with(&workspace.path) && plan.access(&it.common) == Access::Write);
        let is_covered = |path: &&PathBuf| {
            path.starts_with(&workspace.path) || outside.is_some_and(|it| path.starts_with(&it.common))
        };
        let denies = plan.grants.iter().chain(&plan.absent).filter(|it| it.access == Access::Deny);
        // Not every backend keeps these in its plan.
        let hidden = launch.own.sealed.iter().chain(&launch.own.masked).chain(&workspace.real_homes);
        let denied = denies.map(|it| &it.path).chain(hidden).filter(is_covered);
        let written = rules.paths.iter().filter(|rule| rule.access == Access::Deny);
        let anchored = written.filter_map(|rule| workspace.anchor(&rule.path).ok());
        let mut granted = plan.grants.iter().map(|grant| &grant.path).filter(is_covered);
        Self {
            workspace: as_name(&workspace.path),
            is_writable: may_write(&workspace.path) || granted.any(|path| may_write(path)),
            shared_git: outside.map(SharedGit::of),
            of_other_worktrees: repository
                .filter(|it| it.own == it.common)
                .map(of_other_worktrees)
                .unwrap_or_default(),
            denied: denied.map(|path| as_name(path)).collect(),
            denied_globs: anchored.map(|(base, pattern)| glob_below(base, pattern)).collect(),
            protected_globs: protected.iter().map(|(base, pattern)| glob_below(base, pattern)).collect(),
            skip: rules.checkpoint.skip.iter().map(|rule| rule.value.clone()).collect(),
            max_size: rules.checkpoint.max_size.map(|size| size.0),
        }
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Name> {
        [&self.workspace].into_iter().chain(self.shared_git.as_ref().map(|git| &git.path))
    }

    /// Whether `path` is one of git's own directories, or is in one.
    pub(super) fn is_gits(&self, path: &Path) -> bool {
        match path.strip_prefix(as_path(&self.workspace)) {
            Ok(inside) => inside.iter().any(|name| name == ".git"),
            Err(_) => true,
        }
    }

    pub(super) fn is_git_object(&self, path: &Path) -> bool {
        self.is_gits(path) && self.shown(path).split('/').any(|name| name == "objects")
    }

    /// Whether a change at `path` may be the work of another worktree.
    pub(super) fn is_other_worktrees(&self, path: &Path) -> bool {
        let is_among = |paths: &[Name]| paths.iter().any(|it| path.starts_with(as_path(it)));
        let is_shared = |git: &SharedGit| path.starts_with(as_path(&git.path)) && !is_among(&git.own);
        is_among(&self.of_other_worktrees) || self.shared_git.as_ref().is_some_and(is_shared)
    }

    /// The way from the workspace to `path`, as text.
    pub(super) fn shown(&self, path: &Path) -> String {
        let mut way = PathBuf::new();
        for above in as_path(&self.workspace).ancestors() {
            if let Ok(rest) = path.strip_prefix(above) {
                way.extend(rest);
                break;
            }
            way.push("..");
        }
        if way.as_os_str().is_empty() { ".".into() } else { way.to_string_lossy().into() }
    }

    /// The absolute form of a path that a caller names. No link is followed, since the path may be gone.
    pub(super) fn locate(&self, named: &Path) -> PathBuf {
        let mut path = PathBuf::new();
        for component in as_path(&self.workspace).join(named).components() {
            if component == Component::ParentDir {
                path.pop();
            } else {
                path.push(component);
            }
        }
        path
    }

    pub(super) fn protected(&self) -> io::Result<GlobSet> {
        compile(&self.protected_globs)
    }
}

impl SharedGit {
    fn of(repository: &Repository) -> Self {
        Self { path: as_name(&repository.common), own: of_worktree(&repository.common, &repository.own) }
    }
}

/// A worktree's own git directory, and the ref and the log of its branch.
fn of_worktree(common: &Path, own: &Path) -> Vec<Name> {
    let mut paths = vec![as_name(own)];
    let head = disk::read_text(&own.join("HEAD"), 4096).unwrap_or_default();
    if let Some(branch) = head.trim().strip_prefix("ref: ") {
        paths.extend([common.join(branch), common.join("logs").join(branch)].map(|path| as_name(&path)));
    }
    paths
}

fn of_other_worktrees(repository: &Repository) -> Vec<Name> {
    let worktrees = std::fs::read_dir(repository.common.join("worktrees")).into_iter().flatten().flatten();
    worktrees.take(10_000).flat_map(|entry| of_worktree(&repository.common, &entry.path())).collect()
}

/// A coverage's patterns, compiled.
pub struct Filter<'a> {
    pub coverage: &'a Coverage,
    denied: HashSet<&'a [u8]>,
    denied_globs: GlobSet,
    skip: Vec<Pattern>,
}

impl<'a> Filter<'a> {
    pub fn new(coverage: &'a Coverage) -> io::Result<Self> {
        Ok(Self {
            coverage,
            denied: coverage.denied.iter().map(Vec::as_slice).collect(),
            denied_globs: compile(&coverage.denied_globs)?,
            skip: coverage.skip.iter().filter_map(|text| Pattern::from_bytes(text.as_bytes())).collect(),
        })
    }

    pub fn is_denied(&self, path: &Path) -> bool {
        self.denied.contains(path.as_os_str().as_bytes()) || self.denied_globs.is_match(path)
    }

    /// Whether `checkpoint.skip` skips `path` or keeps it. As in a `.gitignore`, the last pattern that matches decides.
    pub fn is_skipped(&self, path: &Path, is_dir: bool) -> Option<bool> {
        if self.skip.is_empty() {
            return None;
        }
        let inside = path.strip_prefix(as_path(&self.coverage.workspace)).ok()?.as_os_str().as_bytes();
        let name_at = memchr::memrchr(b'/', inside).map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches = |pattern: &&Pattern| {
            pattern.matches_repo_relative_path(inside.into(), name_at, Some(is_dir), Case::Sensitive, mode)
        };
        self.skip.iter().rfind(matches).map(|pattern| !pattern.is_negative())
    }
}

fn glob_below(base: &Path, pattern: &Path) -> String {
    let whole = Path::new(&globset::escape(&base.to_string_lossy())).join(pattern);
    PathBuf::from_iter(whole.components()).to_string_lossy().into()
}

/// Text that is no glob names just itself.
fn compile(globs: &[String]) -> io::Result<GlobSet> {
    let mut set = GlobSet::builder();
    for text in globs {
        let glob = GlobBuilder::new(text).literal_separator(true).build();
        set.add(glob.or_else(|_| globset::Glob::new(&globset::escape(text))).map_err(io::Error::other)?);
    }
    set.build().map_err(io::Error::other)
}
