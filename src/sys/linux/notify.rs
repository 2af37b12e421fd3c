//! Seccomp's user notification, by which one process answers another's system calls.

use std::{
    ffi::{CStr, OsString},
    io::{self, IoSliceMut},
    mem,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStringExt,
    },
    path::PathBuf,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};

/// Applies a filter, and returns the descriptor for its notifications.
pub fn install(program: &[seccompiler::sock_filter]) -> io::Result<OwnedFd> {
    // Without this flag, a signal would restart a call that the listener has already made.
    install_with(program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
}

/// For a listener that never waits before it answers. That also works before Linux 5.19.
pub fn install_for_quick_answers(program: &[seccompiler::sock_filter]) -> io::Result<Listener> {
    let listener = Listener(install(program).or_else(|_| install_with(program, 0))?);
    listener.hand_over_processor();
    Ok(listener)
}

/// Whether Yama lets a process read the memory of its descendants, where their calls' paths are.
pub fn may_read_memory() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(scope.trim(), "2" | "3")
}

fn install_with(program: &[seccompiler::sock_filter], flags: libc::c_ulong) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only reads the program.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub struct Listener(pub OwnedFd);

/// A system call that a thread of the run is waiting in.
#[derive(Clone)]
pub struct Call {
    id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The path at `address` in the caller's memory. The caller may change it at any time.
    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        const PAGE: usize = 4096;
        /// Most paths fit in one.
        const PIECE: usize = 256;
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let base = (address as usize).wrapping_add(path.len());
            // The page after the path may not be mapped.
            let (mut bytes, part) = ([0; PIECE], RemoteIoVec { base, len: PIECE.min(PAGE - base % PAGE) });
            let length =
                process_vm_readv(Pid::from_raw(self.thread), &mut [IoSliceMut::new(&mut bytes)], &[part])?;
            if let Ok(end) = CStr::from_bytes_until_nul(&bytes[..length]) {
                path.extend_from_slice(end.to_bytes());
                return Ok(OsString::from_vec(path).into());
            }
            path.extend_from_slice(&bytes[..length]);
        }
        Err(Errno::ENAMETOOLONG.into())
    }

    /// Up to `most` of the words in the argument list at `address`. It stops at a word that is longer than a path.
    pub fn read_words(&self, address: u64, most: usize) -> io::Result<Vec<PathBuf>> {
        let mut words = Vec::new();
        while words.len() < most {
            let mut pointer = [0; size_of::<u64>()];
            let part = RemoteIoVec {
                base: (address as usize).wrapping_add(words.len() * pointer.len()),
                len: pointer.len(),
            };
            process_vm_readv(Pid::from_raw(self.thread), &mut [IoSliceMut::new(&mut pointer)], &[part])?;
            // The list ends with a null pointer, where nothing can be read.
            match self.read_path(u64::from_ne_bytes(pointer)) {
                Ok(word) => words.push(word),
                Err(_) => break,
            }
        }
        Ok(words)
    }
}

pub enum Answer {
    Result(Result<(), Errno>),
    /// The call returns a copy of this descriptor.
    Opened {
        fd: OwnedFd,
        close_on_exec: bool,
    },
    Value(i64),
    /// Only for a caller with a signal pending. It takes the signal, and the call restarts or fails with `EINTR`.
    Interrupted,
    /// The kernel makes the call after all, on arguments that may have changed since they were looked at.
    Continue,
}

impl Listener {
    /// From Linux 6.6, a caller then hands its processor straight to the listener, and gets it back the same way.
    pub fn hand_over_processor(&self) {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: the request takes a plain integer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    }

    /// Blocks until the next call. Once the run has no process left, this returns `None`, or never before Linux 6.11.
    pub fn wait(&self) -> Option<Call> {
        loop {
            if let Some(call) = self.receive() {
                return Some(call);
            }
            let mut ready = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            if poll(&mut ready, PollTimeout::NONE).is_ok() && !ready[0].revents()?.contains(PollFlags::POLLIN)
            {
                return None;
            }
        }
    }

    /// While the call is still waiting, the pid that was just used has been its thread's all along.
    pub fn check_waiting(&self, call: &Call) -> Result<(), Errno> {
        // SAFETY: the request only reads the id.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)
        })
        .map(drop)
    }

    /// Waits for a call. `None` if its caller has just died, or after a signal.
    pub fn receive(&self) -> Option<Call> {
        // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request fills in exactly that structure.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
            return None;
        }
        Some(Call {
            id: call.id,
            thread: call.pid as i32,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// Does nothing if the caller has died.
    pub fn answer(&self, call: &Call, answer: Answer) {
        const ERESTARTSYS: i32 = 512;
        let plain = |result: Result<i32, Errno>| match result {
            Ok(value) => (value.into(), 0, 0),
            Err(errno) => (0, -(errno as i32), 0),
        };
        let (val, error, flags) = match answer {
            Answer::Result(result) => plain(result.map(|()| 0)),
            Answer::Opened { fd, close_on_exec } => plain(self.give(call, &fd, close_on_exec)),
            Answer::Value(value) => (value, 0, 0),
            Answer::Interrupted => (0, -ERESTARTSYS, 0),
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        // SAFETY: the request only reads the response.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    /// Returns the number that `fd` has in the caller.
    fn give(&self, call: &Call, fd: &OwnedFd, close_on_exec: bool) -> Result<i32, Errno> {
        let srcfd = fd.as_raw_fd() as u32;
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let request = libc::seccomp_notif_addfd { id: call.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        // SAFETY: the request only reads the structure.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
    }
}
