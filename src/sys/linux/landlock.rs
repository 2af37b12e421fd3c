//! The two Landlock calls that its crate does not offer in the form that is needed.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    ptr,
};

use nix::errno::Errno;

/// The Landlock ABI of the running kernel.
pub fn abi() -> io::Result<u32> {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no ruleset, and only returns a number.
    Ok(Errno::result(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, ASK_FOR_VERSION)
    })? as u32)
}

/// Makes this thread, and all that it starts, enter the ruleset. The process's other threads stay outside.
pub fn restrict_thread(ruleset: OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes an open descriptor and a plain integer.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    Ok(())
}
