//! Confines a process to the descriptors that it already has. On macOS, pinfold does not do that yet.

use std::io;

/// macOS has no capabilities.
pub fn drop_privileges() -> io::Result<()> {
    Ok(())
}

pub fn deny_files() -> io::Result<()> {
    Err(io::Error::other("this is macOS"))
}

pub fn deny_system_calls() -> io::Result<()> {
    Err(io::Error::other("this is macOS"))
}
