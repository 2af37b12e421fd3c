//! macOS shows nothing that a process inherits and cannot shed, so a run's processes have no mark there.

use std::io;

use crate::model::ProcessId;

pub fn is_on(_: i32, _: ProcessId) -> io::Result<bool> {
    Ok(false)
}

pub fn kill_marked(_: ProcessId, _: u32) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn check_all_are_listed() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
