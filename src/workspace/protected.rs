//! Finds the places that a `protect` pattern stands for. A pattern under `.git` applies to each git directory that
//! the repository has, and to the hooks and included files that git's config names.

use std::path::{Path, PathBuf};

use super::{
    Shortfall, Workspace, WorkspaceError,
    git::{self, Repository},
    glob,
};

/// Where git finds code to run for a workspace.
pub struct GitPaths<'a> {
    workspace: &'a Path,
    repository: Option<&'a Repository>,
    /// The git directory of each submodule.
    pub submodules: Vec<PathBuf>,
    hooks: Vec<PathBuf>,
    included_configs: Vec<PathBuf>,
}

impl<'a> GitPaths<'a> {
    /// Adds to `unseen` each place that could not be read in full.
    pub fn find(
        workspace: &'a Workspace,
        repository: Option<&'a Repository>,
        unseen: &mut Vec<Shortfall>,
    ) -> Result<Self, WorkspaceError> {
        let mut found = Self {
            workspace: &workspace.path,
            repository,
            submodules: Vec::new(),
            hooks: Vec::new(),
            included_configs: Vec::new(),
        };
        unseen.extend(git::unread_link(&workspace.path));
        if let Some(repository) = repository {
            let real_home = workspace.real_homes.first().map(PathBuf::as_path);
            found.submodules = repository.submodules(unseen)?;
            [found.hooks, found.included_configs] = repository.extensions(&workspace.path, real_home, unseen);
        }
        Ok(found)
    }

    /// Each directory, with a pattern under it, that must be protected in order to protect `pattern` under `base`.
    pub fn places<'p>(&self, base: &Path, pattern: &'p Path) -> Vec<(PathBuf, &'p Path)> {
        let (repository, inside) = match (self.repository, pattern.strip_prefix(".git")) {
            (Some(repository), Ok(inside)) if base == self.workspace => (repository, inside),
            _ => return vec![(base.into(), pattern)],
        };
        let mut places = vec![(repository.common.clone(), inside), (repository.own.clone(), inside)];
        if !glob::is_glob(inside) {
            for directory in &self.submodules {
                places.push((directory.clone(), inside));
            }
        }
        if repository.is_linked {
            places.push((base.into(), Path::new(".git")));
        } else if repository.common == base {
            // The repository is bare, and git would prefer a `.git` that appeared in it.
            places.push((base.into(), pattern));
        }
        for (name, configured) in [("hooks", &self.hooks), ("config", &self.included_configs)] {
            if inside == Path::new(name) {
                places.extend(configured.iter().map(|path| (path.clone(), Path::new(""))));
            }
        }
        places
    }
}
