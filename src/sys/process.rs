//! A handle on one process. Unlike a pid, it can never come to mean another. Its descriptor becomes readable
//! when the process exits.

use std::{io, os::fd::AsFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use super::os::process::{Process, boot_id, identify};
use crate::model::{ProcessId, Signal};

impl Process {
    /// `None` if that process has gone, or cannot be opened.
    pub fn open(id: ProcessId) -> Option<Self> {
        Self::try_open(id).ok().flatten()
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
            .is_ok_and(|ready| ready > 0)
    }

    pub async fn exited(&self) -> io::Result<()> {
        super::fd::readable(self.as_fd()).await
    }

    /// Returns when that process is gone. With none to wait for, never.
    pub async fn gone(id: Option<ProcessId>) {
        let Some(id) = id else { return std::future::pending().await };
        loop {
            match Self::try_open(id) {
                Ok(None) => return,
                Ok(Some(process)) if process.exited().await.is_ok() => return,
                _ => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
            }
        }
    }
}

/// Signals a child that has not been reaped, or its process group.
pub fn signal_child(pid: i32, signal: Signal, group: bool) {
    // SAFETY: kill takes plain integers. It is used here, and not nix's, for the real-time signals.
    unsafe { libc::kill(if group { -pid } else { pid }, signal.number()) };
}
