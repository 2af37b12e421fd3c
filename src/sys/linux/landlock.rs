//! The two Landlock calls that its crate does not offer in the form that is needed.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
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

/// Makes `command`'s process, and not this one, enter the ruleset just before it executes.
pub fn restrict(command: &mut Command, ruleset: OwnedFd) {
    // SAFETY: the closure makes one system call, on a descriptor that it owns, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            Ok(Errno::result(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))
                .map(drop)?)
        })
    };
}
