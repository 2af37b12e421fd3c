//! A process's handle on Linux: a pidfd.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use nix::errno::Errno;

use crate::model::{ProcessId, Signal};

pub struct Process(OwnedFd);

impl From<OwnedFd> for Process {
    fn from(pidfd: OwnedFd) -> Self {
        Self(pidfd)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Process {
    /// An error, such as a lack of descriptors, says nothing of the process.
    pub(in crate::sys) fn try_open(id: ProcessId) -> io::Result<Option<Self>> {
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
}

pub fn identify(pid: i32) -> Option<ProcessId> {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()?;
    Some(ProcessId { pid, start: stat.starttime })
}

/// Changes at each boot of the host.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}
