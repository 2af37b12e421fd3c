//! Landlock and seccomp's notifications are Linux's alone.

use std::io;

pub fn landlock_abi() -> io::Result<u32> {
    Err(io::Error::other("this is macOS"))
}
