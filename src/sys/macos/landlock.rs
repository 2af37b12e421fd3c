//! Landlock is Linux's alone.

use std::io;

pub fn abi() -> io::Result<u32> {
    Err(io::Error::other("this is macOS"))
}
