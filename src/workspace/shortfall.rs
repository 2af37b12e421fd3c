//! Tells a path that is not there from one that could not be looked at.

use std::{
    fmt, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::walk::walk;

/// A place that a search did not see all of, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub path: PathBuf,
    pub cause: String,
}

impl Shortfall {
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }

    /// `None` if `error` shows that neither the user nor a run has anything at `path`.
    pub fn of(path: &Path, error: &io::Error) -> Option<Self> {
        let is_nothing = match error.kind() {
            io::ErrorKind::PermissionDenied => !could_reopen(path),
            _ => is_absent(error),
        };
        if is_nothing { None } else { Some(Self::new(path, error)) }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.path, self.cause)
    }
}

/// Whether `error` proves that its path leads to nothing.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

/// Whether `error` is about this process or the host, and says nothing of its path.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Whether this user owns what closes the way to `path`, so that a run could change its mode.
fn could_reopen(path: &Path) -> bool {
    for above in path.ancestors() {
        match fs::symlink_metadata(above) {
            Ok(found) if found.is_symlink() => {
                // The walk stops at what is closed, and what it has passed holds no link.
                let real = walk(above).real;
                let last_seen = real.ancestors().find_map(|above| fs::symlink_metadata(above).ok());
                return last_seen.is_none_or(|found| is_own(&found));
            }
            Ok(found) => return is_own(&found),
            Err(_) => {}
        }
    }
    true
}

fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == nix::unistd::geteuid().as_raw()
}
