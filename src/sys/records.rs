//! The results that `linux/` and `macos/` both fill in.

use std::{ffi::OsString, os::fd::OwnedFd, path::PathBuf};

use super::os::process::Process;
use crate::model::ProcessId;

/// What one name in a path leads to.
pub enum Step {
    /// A symbolic link, with its target.
    Link(PathBuf),
    /// Anything else. `name` is spelled as the file system spells it.
    Entry { handle: OwnedFd, is_dir: bool, name: OsString },
}

/// The process that connected, as the kernel recorded it at that moment.
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// `None` when the peer is outside this process's pid namespace.
    pub pid: Option<i32>,
    /// From Linux 6.5 on. While it is alive, `pid` has not been reused.
    pub process: Option<Process>,
}

/// One process's place in its tree.
pub struct Member {
    pub id: ProcessId,
    pub parent: i32,
    pub name: String,
}

/// What the processes below one hold at one moment.
pub struct TreeUsage {
    /// Processes and threads, as the kernel's own limit counts them.
    pub tasks: u64,
    /// Each shared page is divided among the processes that share it.
    pub memory: u64,
}
