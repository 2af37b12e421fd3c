//! A process's handle on macOS: its start time, and a kqueue that holds the notice of its exit.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, BorrowedFd},
    ptr,
};

use nix::{
    errno::Errno,
    sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue},
};

use super::table;
use crate::model::{Exit, ProcessId, Signal};

pub struct Process {
    id: ProcessId,
    /// Never read, so it stays readable once the notice has come.
    exit: Kqueue,
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exit.as_fd()
    }
}

impl Process {
    /// An error, such as a lack of descriptors, says nothing of the process.
    pub fn try_open(id: ProcessId) -> io::Result<Option<Self>> {
        let exit = Kqueue::new()?;
        let on_exit = KEvent::new(
            id.pid as usize,
            EventFilter::EVFILT_PROC,
            EvFlags::EV_ADD,
            FilterFlag::NOTE_EXIT,
            0,
            0,
        );
        // The start time is checked second, so the notice is known to be of the process that started then.
        match exit.kevent(&[on_exit], &mut [], None).and_then(|_| table::basics(id.pid)) {
            Ok(found) => Ok((table::id(&found) == id).then_some(Self { id, exit })),
            // Another user's start time is hidden. Its exit can still be awaited, and `signal` will not touch it.
            Err(Errno::EPERM) => Ok(Some(Self { id, exit })),
            Err(Errno::ESRCH) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Like [`Self::try_open`], for an id that came from someone who may only name processes of `uid`.
    pub fn try_open_owned(id: ProcessId, uid: u32) -> io::Result<Option<Self>> {
        let process = Self::try_open(id)?;
        match table::basics(id.pid) {
            Ok(found) if found.pbi_ruid == uid => Ok(process),
            _ => Ok(None),
        }
    }

    /// Only a process's parent learns how it ended.
    pub fn exit(&self, _: ProcessId) -> Option<Exit> {
        None
    }

    /// Does nothing to a process that has gone.
    pub fn signal(&self, signal: Signal) {
        send(self.id, signal);
    }
}

/// macOS signals only by pid. Pids are given out in order, so all would have to be used up between the check
/// and the call for it to reach another process.
pub(super) fn send(id: ProcessId, signal: Signal) {
    if id.pid > 0 && identify(id.pid) == Some(id) {
        // SAFETY: kill takes plain integers.
        unsafe { libc::kill(id.pid, signal.number()) };
    }
}

pub fn identify(pid: i32) -> Option<ProcessId> {
    table::basics(pid).ok().as_ref().map(table::id)
}

/// Changes at each boot of the host.
pub fn boot_id() -> io::Result<String> {
    let mut text = [0u8; 64];
    let mut length = text.len();
    // SAFETY: the name ends with a NUL, `text` is writable for `length` bytes, and no new value is given.
    Errno::result(unsafe {
        libc::sysctlbyname(
            c"kern.bootsessionuuid".as_ptr(),
            text.as_mut_ptr().cast(),
            &mut length,
            ptr::null_mut(),
            0,
        )
    })?;
    Ok(CStr::from_bytes_until_nul(&text).map_err(io::Error::other)?.to_string_lossy().into())
}
