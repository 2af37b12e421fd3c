//! Collects children that have ended, and reads their wait status.

use nix::errno::Errno;

use crate::model::{Exit, Signal};

pub enum Reaped {
    Child(i32, Exit),
    NoneReady,
    NoneLeft,
}

/// One `waitpid` that does not wait, with these further flags.
pub(super) fn reap_child(flags: i32) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result. nix's waitpid loses a status with a real-time signal.
    match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | flags) }) {
        Err(Errno::ECHILD) => Reaped::NoneLeft,
        Ok(0) | Err(_) => Reaped::NoneReady,
        // A process that asked its parent to trace it is reported when it stops, and has not ended.
        Ok(_) if libc::WIFSTOPPED(status) => Reaped::NoneReady,
        Ok(pid) => Reaped::Child(pid, exit_of(status)),
    }
}

/// Reads the wait status of a process that has ended.
pub fn exit_of(status: i32) -> Exit {
    match Signal::from_number(libc::WTERMSIG(status)) {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(libc::WEXITSTATUS(status) as u8),
    }
}
