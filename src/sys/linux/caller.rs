//! The thread that waits in a notified system call: its memory, its descriptors and its signals.

use std::{
    fs::{self, File},
    io::{self, IoSliceMut},
    os::{
        fd::{OwnedFd, RawFd},
        unix::fs::{FileExt, MetadataExt},
    },
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};
use parking_lot::Mutex;
use procfs::process::{Process, Status};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::{
    notify::{Answer, Call, Listener},
    process::open_pidfd,
};

/// The processes that called last, newest first, each with its pidfd. Finding a thread's process in /proc takes
/// longer than all the rest of a call.
static RECENT: Mutex<Vec<(i32, OwnedFd)>> = Mutex::new(Vec::new());
const MAX_RECENT: usize = 16;

pub struct Caller {
    pub listener: Arc<Listener>,
    pub call: Call,
}

/// A signal that would have ended the wait, had the kernel made the call.
#[derive(Clone, Copy, PartialEq)]
pub enum Interruption {
    /// This thread will take the signal.
    Certain,
    /// The signal is for the process, and this is the thread that the kernel prefers.
    Likely,
}

pub fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

impl Caller {
    pub fn answer(&self, answer: Answer) {
        self.listener.answer(&self.call, answer);
    }

    pub fn check_waiting(&self) -> Result<(), Errno> {
        self.listener.check_waiting(&self.call)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        self.gather(&[RemoteIoVec { base: address as usize, len: length }])
    }

    /// The bytes of all of `parts`, joined.
    pub fn gather(&self, parts: &[RemoteIoVec]) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; parts.iter().map(|part| part.len).sum()];
        if bytes.is_empty() {
            return Ok(bytes);
        }
        let read =
            process_vm_readv(Pid::from_raw(self.call.thread), &mut [IoSliceMut::new(&mut bytes)], parts)?;
        self.check_waiting()?;
        if read == bytes.len() { Ok(bytes) } else { Err(Errno::EFAULT) }
    }

    /// Writes each run of bytes at its address.
    pub fn write(&self, parts: &[(u64, &[u8])]) -> Result<(), Errno> {
        // Unlike a pid, the open file cannot come to mean another process.
        let memory = File::options().write(true).open(format!("/proc/{}/mem", self.call.thread));
        let memory = memory.map_err(errno)?;
        self.check_waiting()?;
        for (address, bytes) in parts {
            memory.write_all_at(bytes, *address).map_err(|_| Errno::EFAULT)?;
        }
        Ok(())
    }

    /// A copy of the caller's descriptor `fd`.
    pub fn descriptor(&self, fd: u64) -> Result<OwnedFd, Errno> {
        // The run chose this number, and rustix must not be given a negative one.
        let fd = fd as RawFd;
        if fd < 0 {
            return Err(Errno::EBADF);
        }
        let copy_from = |process: &OwnedFd| {
            pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).map_err(|error| errno(error.into()))
        };
        let mut recent = RECENT.lock();
        if let Some(at) = recent.iter().position(|(process, _)| self.signal_in(*process, 0).is_ok()) {
            match copy_from(&recent[at].1) {
                // That process has ended, and the caller's has its number.
                Err(Errno::ESRCH) => drop(recent.remove(at)),
                copy => {
                    recent[..=at].rotate_right(1);
                    return self.check_waiting().and(copy);
                }
            }
        }
        let process = self.status()?.tgid;
        let pidfd = open_pidfd(process).map_err(|error| errno(error.into()))?;
        self.check_waiting()?;
        recent.truncate(MAX_RECENT - 1);
        recent.insert(0, (process, pidfd));
        copy_from(&recent[0].1)
    }

    /// Whether its process has no other thread. That stays so for as long as the call waits.
    pub fn is_only_thread(&self) -> bool {
        // A directory has two links, and one more for each directory in it.
        fs::metadata(format!("/proc/{}/task", self.call.thread)).is_ok_and(|tasks| tasks.nlink() == 3)
    }

    pub fn interruption(&self) -> Option<Interruption> {
        let status = self.status().ok()?;
        let (own, shared) = (status.sigpnd & !status.sigblk != 0, status.shdpnd & !status.sigblk != 0);
        if own || (shared && status.threads == 1) {
            Some(Interruption::Certain)
        } else if shared && status.tgid == self.call.thread {
            Some(Interruption::Likely)
        } else {
            None
        }
    }

    /// As the kernel does to a thread that writes to a broken connection.
    pub fn raise_broken_pipe(&self) -> Result<(), Errno> {
        let process = self.status()?.tgid;
        self.check_waiting()?;
        self.signal_in(process, libc::SIGPIPE)
    }

    /// Fails unless the thread belongs to `process`.
    fn signal_in(&self, process: i32, signal: i32) -> Result<(), Errno> {
        // SAFETY: the call takes plain integers.
        Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, process, self.call.thread, signal) }).map(drop)
    }

    fn status(&self) -> Result<Status, Errno> {
        Process::new(self.call.thread).and_then(|thread| thread.status()).map_err(|_| Errno::ESRCH)
    }
}
