//! A process's handle on Linux: a pidfd.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    ptr,
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::proc::{read_proc, try_stat};
use crate::{
    model::{Exit, ProcessId, Signal},
    sys::wait::exit_of,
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
        let process = match open_pidfd(id.pid) {
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(None),
            opened => Self(opened?),
        };
        // Checked after opening, so the handle is known to be of the process that started then.
        match try_stat(id.pid)? {
            Some(stat) if stat.starttime == id.start => Ok(Some(process)),
            _ => Ok(None),
        }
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
        if answered && info.mask & wanted != 0 { Some(exit_of(info.exit_code)) } else { None }
    }

    /// Does nothing to a process that has gone.
    pub fn signal(&self, signal: Signal) {
        // rustix cannot send the real-time signals.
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

/// The descriptor is close-on-exec. A pid below 1 gives `EINVAL`, as it does in the kernel.
pub(super) fn open_pidfd(pid: i32) -> Result<OwnedFd, Errno> {
    // A `Pid` must not be negative, and this number may have come from another process.
    match Pid::from_raw(pid.max(0)) {
        Some(pid) => pidfd_open(pid, PidfdFlags::empty()),
        None => Err(Errno::INVAL),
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
