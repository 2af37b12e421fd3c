//! Seccomp's user notification, by which one process answers another's system calls.

use std::{
    fs::File,
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::fs::FileExt,
    },
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::process::open_pidfd;

/// Applies a filter, and returns the descriptor for its notifications.
pub fn install(program: &[seccompiler::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // Without the second flag, a signal would restart a call that the keeper has already made.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only reads the program.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub struct Listener(pub OwnedFd);

/// A system call that a thread of the run is waiting in.
pub struct Call {
    id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub enum Answer {
    Result(Result<(), Errno>),
    /// The kernel makes the call after all, on arguments that may have changed since they were looked at.
    Continue,
}

impl Listener {
    /// The next call, or `None` once the run has no process left.
    pub async fn next(&self) -> Option<Call> {
        loop {
            crate::sys::fd::readable(self.0.as_fd()).await.ok()?;
            let mut ready = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            poll(&mut ready, PollTimeout::ZERO).ok()?;
            match ready[0].revents()? {
                events if events.contains(PollFlags::POLLIN) => {}
                events if events.contains(PollFlags::POLLHUP) => return None,
                _ => continue,
            }
            // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
            // SAFETY: the request fills in exactly that structure. It fails if the caller has just died.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } == 0 {
                return Some(Call {
                    id: call.id,
                    thread: call.pid as i32,
                    number: call.data.nr.into(),
                    arguments: call.data.args,
                });
            }
        }
    }

    /// A copy of the caller's descriptor `fd`, and of `length` bytes at `address` in its memory.
    pub fn fetch(&self, call: &Call, fd: u64, address: u64, length: usize) -> io::Result<(OwnedFd, Vec<u8>)> {
        let process = procfs::process::Process::new(call.thread)
            .and_then(|thread| thread.status())
            .map_err(io::Error::other)?
            .tgid;
        let process = open_pidfd(process)?;
        let memory = File::open(format!("/proc/{}/mem", call.thread))?;
        // While the call is still waiting, the pid that was just used has been its thread's all along.
        // SAFETY: the request only reads the id.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)
        })?;
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        // The run chose this number, and rustix must not be given a negative one.
        let fd = fd as RawFd;
        if fd < 0 {
            return Err(Errno::EBADF.into());
        }
        Ok((pidfd_getfd(&process, fd, PidfdGetfdFlags::empty())?, bytes))
    }

    /// Does nothing if the caller has died.
    pub fn answer(&self, call: &Call, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Result(result) => (result.err().map_or(0, |errno| -(errno as i32)), 0),
            Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request only reads the response.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

/// `listen`, with whatever backlog the caller gave: nix refuses those that the kernel would only cut down.
pub fn listen(socket: BorrowedFd, backlog: i32) -> Result<(), Errno> {
    // SAFETY: the call takes plain integers.
    Errno::result(unsafe { libc::listen(socket.as_raw_fd(), backlog) }).map(drop)
}
