//! macOS's side of what a process inherits.

use std::process::Command;

use nix::sys::resource::{Resource, getrlimit};
use rustix::process::{Pid, getpriority_process};

use crate::model::Inherited;

pub const LIMITS: [(&str, Resource); 6] = [
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("stack", Resource::RLIMIT_STACK),
];

/// As much as can be read of the process `pid`, or with 0 of this one. No call gives another process's limits.
pub fn of(pid: i32) -> Inherited {
    let mut found = Inherited { nice: getpriority_process(Pid::from_raw(pid)).ok(), ..Inherited::default() };
    if pid == 0 {
        for (name, resource) in LIMITS {
            found.limits.extend(getrlimit(resource).ok().map(|limit| (name.into(), limit)));
        }
    }
    found
}

/// [`of`] reads nothing that only macOS has.
pub fn give(_command: &mut Command, _changes: &Inherited) {}

/// Only Linux has an OOM score.
pub fn take_score(_changes: &Inherited) -> std::io::Result<()> {
    Ok(())
}
