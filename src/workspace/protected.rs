//! Finds the places that a relative `protect` pattern stands for, in every repository that a run can write. A pattern
//! under `.git` applies to each git directory, and to the hooks and included files that git's config names.
//!
//! An agent may have written any file that is read here. That can add a protection, but it grants nothing.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    Shortfall, Workspace, WorkspaceError,
    git::{self, Repository},
    git_config::GitConfig,
    glob, is_private,
    search::Search,
    walk::walk,
};
use crate::model::Access;

/// Of one repository's worktrees, this many are looked at.
const MAX_WORKTREES: usize = 5000;
/// From githooks(5). They are protected one by one where their directory holds the run's work too.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive \
    post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate fsmonitor-watchman \
    p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit post-index-change";

/// Where the host finds code to run, in and around the trees that a run may write.
pub struct ProtectedPlaces<'a> {
    workspace: &'a Workspace,
    /// The workspace and the writable grants.
    roots: &'a BTreeSet<PathBuf>,
    /// Each checkout's top, and the directories from the workspace down to where the run starts.
    tops: BTreeSet<PathBuf>,
    /// The directories in which a `.git` could appear, which git would then prefer.
    without_git: BTreeSet<PathBuf>,
    git_directories: BTreeSet<PathBuf>,
    /// The git directory of each submodule.
    submodules: BTreeSet<PathBuf>,
    /// The `.git` files that lead to a git directory.
    git_files: BTreeSet<PathBuf>,
    hooks: BTreeSet<PathBuf>,
    included_configs: BTreeSet<PathBuf>,
    /// The user's global config files, if the caller's variables name others than usual.
    other_globals: Vec<PathBuf>,
    /// The `.git` file of each submodule's checkout.
    pub submodule_files: BTreeSet<PathBuf>,
    /// One for each common git directory.
    pub repositories: Vec<Repository>,
    /// Each place that could not be read in full.
    pub unseen: Vec<Shortfall>,
}

impl<'a> ProtectedPlaces<'a> {
    pub fn find(
        workspace: &'a Workspace,
        roots: &'a BTreeSet<PathBuf>,
        other_globals: Vec<PathBuf>,
        search: &Search,
        access: &dyn Fn(&Path) -> Access,
    ) -> Result<Self, WorkspaceError> {
        let mut found = Self {
            workspace,
            roots,
            tops: BTreeSet::new(),
            without_git: BTreeSet::new(),
            git_directories: BTreeSet::new(),
            submodules: BTreeSet::new(),
            git_files: BTreeSet::new(),
            hooks: BTreeSet::new(),
            included_configs: BTreeSet::new(),
            other_globals,
            submodule_files: BTreeSet::new(),
            repositories: Vec::new(),
            unseen: search.unseen.iter().filter(|it| access(&it.path) == Access::Write).cloned().collect(),
        };
        // The user's own settings hold in repositories that the run cannot see, too.
        let usual = workspace.path.join(".git");
        found.add_settings(GitConfig::of_user(found.real_home(), &usual), &[]);
        found.add_settings(GitConfig::of_files(found.real_home(), &found.other_globals, &usual), &[]);

        let mut ahead: Vec<_> = search.tops.iter().cloned().collect();
        for directory in &search.bare {
            let repository = Repository::at(directory.clone());
            found.without_git.insert(directory.clone());
            found.add_config(&repository, None);
            found.add_repository(repository, &mut ahead)?;
        }
        let mut seen = BTreeSet::new();
        while let Some(top) = ahead.pop() {
            if seen.insert(top.clone()) {
                found.add_checkout(top, &mut ahead)?;
            }
        }
        for directory in workspace.cwd.ancestors().take_while(|above| above.starts_with(&workspace.path)) {
            if found.tops.insert(directory.into()) {
                found.without_git.insert(directory.into());
            }
        }
        // A mount on its `.git` file would keep git from moving or removing a submodule.
        for file in &found.submodule_files {
            let top = file.parent().filter(|top| !roots.contains(*top));
            if top.and_then(Repository::claimed_by).is_some_and(|it| found.submodules.contains(&it.own)) {
                found.git_files.remove(file);
            }
        }
        found.spell_out_hooks();
        Ok(found)
    }

    /// Each directory, with a pattern under it, that must be protected in order to protect the relative `pattern`.
    pub fn places<'p>(&self, pattern: &'p Path) -> Vec<(PathBuf, &'p Path)> {
        let under = |directories: &BTreeSet<PathBuf>, pattern: &'p Path| -> Vec<_> {
            // `**` would search all of a repository that only lies around the run's trees.
            let is_deep = pattern.iter().any(|name| name == "**");
            let kept = directories.iter().filter(|directory| !is_deep || self.is_in_a_root(directory));
            kept.map(|directory| (directory.clone(), pattern)).collect()
        };
        let pattern = pattern.strip_prefix(".").unwrap_or(pattern);
        let Ok(inside) = pattern.strip_prefix(".git") else { return under(&self.tops, pattern) };
        let mut places = under(&self.git_directories, inside);
        if !glob::is_glob(inside) {
            places.extend(under(&self.submodules, inside));
        }
        places.extend(under(&self.without_git, pattern));
        for top in self.git_files.iter().filter_map(|file| file.parent()) {
            places.push((top.into(), Path::new(".git")));
        }
        for (name, configured) in [("hooks", &self.hooks), ("config", &self.included_configs)] {
            if inside == Path::new(name) {
                places.extend(under(configured, Path::new("")));
            }
        }
        places
    }

    fn real_home(&self) -> Option<&'a Path> {
        self.workspace.real_homes.first().map(PathBuf::as_path)
    }

    fn is_in_a_root(&self, path: &Path) -> bool {
        let is_workspaces = self.workspace.repository.as_ref().is_some_and(|it| path.starts_with(&it.common));
        is_workspaces || path.ancestors().any(|above| self.roots.contains(above))
    }

    /// Adds to `ahead` the other checkouts of its repository.
    fn add_checkout(&mut self, top: PathBuf, ahead: &mut Vec<PathBuf>) -> Result<(), WorkspaceError> {
        self.unseen.extend(git::unread_link(&top));
        match Repository::claimed_by(&top) {
            Some(repository) => {
                if repository.is_linked {
                    self.git_files.insert(top.join(".git"));
                }
                self.add_config(&repository, Some(&top));
                self.add_repository(repository, ahead)?;
            }
            None => {
                self.without_git.insert(top.clone());
                if top.join(".git").is_file() {
                    self.git_files.insert(top.join(".git"));
                }
            }
        }
        self.tops.insert(top);
        Ok(())
    }

    fn add_repository(
        &mut self,
        repository: Repository,
        ahead: &mut Vec<PathBuf>,
    ) -> Result<(), WorkspaceError> {
        let common = &repository.common;
        self.git_directories.extend([common.clone(), repository.own.clone()]);
        if self.repositories.iter().any(|known| known.common == *common) {
            return Ok(());
        }
        let (files, shortfall) = repository.worktree_files(MAX_WORKTREES);
        self.unseen.extend(shortfall);
        let main = common.ends_with(".git").then(|| common.clone());
        let mut checkouts: Vec<_> = files.into_iter().chain(main).collect();

        let is_workspaces = self.workspace.repository.as_ref().is_some_and(|it| it.common == *common);
        let submodules = match repository.submodules(&mut self.unseen) {
            Ok(submodules) => submodules,
            Err(error) if is_workspaces => return Err(error),
            Err(_) => {
                self.unseen.push(Shortfall::new(&common.join("modules"), "it has too many directories"));
                Vec::new()
            }
        };
        for directory in submodules {
            let file = git::submodule_file(&directory, &mut self.unseen);
            self.add_config(&Repository::at(directory.clone()), file.as_deref().and_then(Path::parent));
            self.submodules.insert(directory);
            self.submodule_files.extend(file.clone());
            checkouts.extend(file);
        }
        for top in checkouts.iter().filter_map(|dot_git| dot_git.parent()) {
            if self.is_in_a_root(top) {
                ahead.push(top.into());
            }
        }
        self.repositories.push(repository);
        Ok(())
    }

    /// git runs hooks in the checkout's top. It runs those of a push in the git directory.
    fn add_config(&mut self, repository: &Repository, top: Option<&Path>) {
        let mut all = vec![GitConfig::of_user(self.real_home(), &repository.own)];
        if !self.other_globals.is_empty() {
            all.push(GitConfig::of_files(self.real_home(), &self.other_globals, &repository.own));
        }
        let starts: Vec<_> = top.into_iter().chain([repository.own.as_path()]).collect();
        for mut settings in all {
            settings.read(&repository.common.join("config"));
            settings.read(&repository.own.join("config.worktree"));
            self.add_settings(settings, &starts);
        }
    }

    /// A relative `core.hooksPath` starts at each of `starts`.
    fn add_settings(&mut self, mut settings: GitConfig, starts: &[&Path]) {
        self.unseen.append(&mut settings.unread);
        if let Some(mut hooks) = settings.path("core", "hookspath") {
            // husky's are stubs, which run the scripts above them.
            if hooks.ends_with(".husky/_") {
                hooks.pop();
            }
            if hooks.is_absolute() {
                self.hooks.insert(hooks);
            } else {
                self.hooks.extend(starts.iter().map(|start| start.join(&hooks)));
            }
        }
        // Only a file can be included. A directory here could make all of the run's work read-only.
        let is_file = |path: &PathBuf| !path.is_dir() && !is_private(&walk(path).real);
        self.included_configs.extend(settings.included.into_iter().filter(is_file));
    }

    /// With `hooksPath = .`, to protect the whole directory would leave the run nothing to write.
    fn spell_out_hooks(&mut self) {
        for directory in std::mem::take(&mut self.hooks) {
            let real = walk(&directory).real;
            if is_private(&real) {
                continue;
            }
            if self.workspace.cwd.starts_with(&real) || self.git_directories.contains(&real) {
                self.hooks.extend(HOOKS.split(' ').map(|name| directory.join(name)));
            } else {
                self.hooks.insert(directory);
            }
        }
    }
}
