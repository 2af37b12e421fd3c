//! One step along a path, which follows no link.

use std::{ffi::OsString, os::fd::OwnedFd, path::PathBuf};

#[cfg(target_os = "linux")]
pub use super::os::files::{bind, own_mounts};
pub use super::os::files::{leap, open_root, step};

pub enum Step {
    /// A symbolic link, with its target.
    Link(PathBuf),
    /// Anything else. `name` is spelled as the file system spells it.
    Entry { handle: OwnedFd, is_dir: bool, name: OsString },
}
