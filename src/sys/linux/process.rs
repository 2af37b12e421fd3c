//! A process's handle on Linux: a pidfd.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use nix::errno::Errno;

use super::tree::{read_proc, try_stat};
use crate::{
    model::{Exit, ProcessId, Signal},
    sys::tree::exit_of,
};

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
    pub fn try_open(id: ProcessId) -> io::Result<Option<Self>> {
        // SAFETY: pidfd_open takes plain integers.
        let fd = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, id.pid, 0) }) {
            Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => return Ok(None),
            opened => opened?,
        };
        // SAFETY: the call above has just returned this descriptor, and nothing else owns it.
        let process = Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
        // Checked after opening, so the handle is known to be of the process that started then.
        Ok(try_stat(id.pid)?.filter(|stat| stat.starttime == id.start).map(|_| process))
    }

    /// Like [`Self::try_open`], for an id that came from someone who may only name processes of `uid`.
    pub fn try_open_owned(id: ProcessId, uid: u32) -> io::Result<Option<Self>> {
        let Some(process) = Self::try_open(id)? else { return Ok(None) };
        let Some(status) = read_proc(id.pid, "status")? else { return Ok(None) };
        let line = status.lines().find_map(|line| line.strip_prefix("Uid:"));
        let real = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
        Ok((real == Some(uid)).then_some(process))
    }

    /// How this process, which is `id`, ended, though it is another's child. /proc shows that until it is
    /// reaped, and from Linux 6.15 the handle does afterwards.
    pub fn exit(&self, id: ProcessId) -> Option<Exit> {
        if !self.has_exited() {
            return None;
        }
        // /proc shows 0 to a reader who may not trace the process.
        let zombie = try_stat(id.pid).ok().flatten().filter(|stat| stat.starttime == id.start);
        if let Some(status @ 1..) = zombie.and_then(|stat| stat.exit_code) {
            return Some(exit_of(status));
        }
        // SAFETY: the structure is plain integers.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        info.mask = wanted;
        // SAFETY: the request fills in at most that structure, whose size is part of its number.
        let answered = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) } == 0;
        (answered && info.mask & wanted != 0).then(|| exit_of(info.exit_code))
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
    let stat = try_stat(pid).ok()??;
    Some(ProcessId { pid, start: stat.starttime })
}

/// Changes at each boot of the host.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}
