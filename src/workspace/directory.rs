//! The workspace, and the paths that a policy writes relative to it.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    WorkspaceError,
    git::Repository,
    walk::{Walked, walk},
};
use crate::{
    ipc::launch::OwnPaths,
    model::{Link, Spec},
    sys::disk,
};

/// A directory that is fit to be a run's workspace.
#[derive(Clone)]
pub struct Workspace {
    pub path: PathBuf,
    /// Where the command starts: the workspace, or a directory inside it.
    pub cwd: PathBuf,
    /// Whether the user named only `cwd`, and so wrote relative paths from there.
    pub is_inferred: bool,
    pub links: Vec<Link>,
    /// What `~` means, and then the home in the user database.
    pub real_homes: Vec<PathBuf>,
    pub lent: Option<PathBuf>,
    /// The real path of a tenant's root.
    pub root: Option<PathBuf>,
    pub repository: Option<Repository>,
}

impl Workspace {
    pub fn open(spec: &Spec, own: &OwnPaths) -> Result<Self, WorkspaceError> {
        if let Some(lent) = &spec.lent {
            disk::make_dirs(lent, 0o700)?;
        }
        let lent = spec.lent.as_ref().map(|lent| walk(lent).real);
        let root = spec.root.as_ref().map(|root| walk(root).real);
        let check_in_root = |real: &Path, named: &Path| match &spec.root {
            Some(written) if !is_within(real, &root, &lent) => {
                Err(WorkspaceError::OutsideRoot { path: named.into(), root: written.clone() })
            }
            _ => Ok(()),
        };
        // First, so that no other error says what is outside.
        for named in [spec.workspace(), &spec.cwd].into_iter().filter(|_| root.is_some()) {
            check_in_root(&walk(named).real, named)?;
        }
        let unusable = |cause| WorkspaceError::Unusable { path: spec.workspace().into(), cause };
        if spec.workspace_is_new {
            disk::make_dirs(spec.workspace(), 0o777 & !spec.umask).map_err(unusable)?;
        }
        let (path, mut links) = open_directory(spec.workspace()).map_err(unusable)?;
        check_in_root(&path, spec.workspace())?;
        let mut cwd = path.clone();
        if spec.workspace.is_some() {
            let (real, on_the_way) = open_directory(&spec.cwd)
                .map_err(|cause| WorkspaceError::UnusableCwd { path: spec.cwd.clone(), cause })?;
            if !real.starts_with(&path) {
                return Err(WorkspaceError::CwdOutside { cwd: real, workspace: path });
            }
            cwd = real;
            links.extend(on_the_way);
        }
        let real_homes: Vec<_> =
            spec.real_home.iter().chain(&spec.user.home).map(|home| walk(home).real).collect();
        let why = if lent.as_ref().is_some_and(|lent| path.starts_with(lent)) {
            None
        } else if path == Path::new("/") {
            Some("it is the whole file system")
        } else if real_homes.contains(&path) {
            Some("it is your home directory")
        } else if own.sealed.iter().any(|sealed| path.starts_with(sealed)) || own.masked.contains(&path) {
            Some("it holds pinfold's own files")
        } else if is_private(&path) || path.starts_with("/sys") {
            Some("it belongs to the kernel")
        } else {
            None
        };
        if let Some(why) = why {
            return Err(WorkspaceError::Unfit { path, why });
        }
        let is_inferred = spec.workspace_inferred;
        let repository = Repository::of(&path);
        if let Some(repository) = &repository {
            check_in_root(&repository.common, &path.join(".git"))?;
        }
        Ok(Self { repository, path, cwd, is_inferred, links, real_homes, lent, root })
    }

    /// Whether a tenant may name this real path. Any other caller may name all.
    pub fn is_in_root(&self, path: &Path) -> bool {
        is_within(path, &self.root, &self.lent)
    }

    /// The directory that a written path starts from, and the rest of it.
    pub fn anchor<'a>(&'a self, written: &'a str) -> Result<(&'a Path, &'a Path), WorkspaceError> {
        let path = Path::new(written);
        match (path.strip_prefix("~"), path.strip_prefix("/")) {
            (Ok(rest), _) => {
                Ok((self.real_homes.first().ok_or_else(|| WorkspaceError::NoHome(written.into()))?, rest))
            }
            (_, Ok(rest)) => Ok((Path::new("/"), rest)),
            _ if self.is_inferred => Ok((&self.cwd, path)),
            _ => Ok((&self.path, path)),
        }
    }
}

fn is_within(path: &Path, root: &Option<PathBuf>, lent: &Option<PathBuf>) -> bool {
    // What does not exist keeps its `..`.
    let climbs = path.iter().any(|name| name == "..");
    root.is_none() || !climbs && root.iter().chain(lent).any(|top| path.starts_with(top))
}

/// The real path of a directory, and the links on the way to it.
fn open_directory(path: &Path) -> io::Result<(PathBuf, Vec<Link>)> {
    let Walked { real, links, found } = walk(path);
    if found?.is_dir { Ok((real, links)) } else { Err(io::ErrorKind::NotADirectory.into()) }
}

/// Whether a sandbox has its own in place of this.
pub fn is_private(path: &Path) -> bool {
    let shared_memory = path.parent().is_some_and(|parent| parent.starts_with("/dev/shm"));
    path.starts_with("/proc") || path.starts_with("/dev") && !shared_memory
}
