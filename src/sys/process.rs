//! A handle on one process. Unlike a pid, it can never come to mean another.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use crate::model::{ProcessId, Signal};

pub struct Process(OwnedFd);

impl From<OwnedFd> for Process {
    fn from(pidfd: OwnedFd) -> Self {
        Self(pidfd)
    }
}

impl Process {
    /// `None` if that process has gone, or cannot be opened.
    pub fn open(id: ProcessId) -> Option<Self> {
        Self::try_open(id).ok().flatten()
    }

    /// An error, such as a lack of descriptors, says nothing of the process.
    fn try_open(id: ProcessId) -> io::Result<Option<Self>> {
        // SAFETY: pidfd_open takes plain integers.
        let fd = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, id.pid, 0) }) {
            Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => return Ok(None),
            opened => opened?,
        };
        // SAFETY: the call above has just returned this descriptor, and nothing else owns it.
        let process = Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
        // Checked after opening, so the handle is known to be of the process that started then.
        match identify(id.pid) {
            None if !process.has_exited() => Err(io::Error::other("cannot read the process's start time")),
            found => Ok((found == Some(id)).then_some(process)),
        }
    }

    /// Like [`Self::open`], for an id that came from someone who may only name processes of `uid`.
    pub fn open_owned(id: ProcessId, uid: u32) -> Option<Self> {
        let process = Self::open(id)?;
        let status = procfs::process::Process::new(id.pid).and_then(|process| process.status()).ok()?;
        (status.ruid == uid).then_some(process)
    }

    /// Does nothing to a process that has gone.
    pub fn signal(&self, signal: Signal) {
        // SAFETY: the descriptor is open, and the call allows a null `siginfo`.
        unsafe {
            libc::syscall(
                libc::SYS_pidfd_send_signal,
                self.0.as_raw_fd(),
                signal.number(),
                ptr::null::<u8>(),
                0,
            )
        };
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
            .is_ok_and(|ready| ready > 0)
    }

    pub async fn exited(&self) -> io::Result<()> {
        super::fd::readable(self.0.as_fd()).await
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

pub fn identify(pid: i32) -> Option<ProcessId> {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()?;
    Some(ProcessId { pid, start: stat.starttime })
}

/// Changes at each boot of the host.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

/// Signals a child that has not been reaped, or its process group.
pub fn signal_child(pid: i32, signal: Signal, group: bool) {
    // SAFETY: kill takes plain integers. It is used here, and not nix's, for the real-time signals.
    unsafe { libc::kill(if group { -pid } else { pid }, signal.number()) };
}
