//! On macOS, sandbox-exec has closed the sandbox before init starts, which leaves init nothing to add.

use std::{io, os::fd::OwnedFd, process::Command};

use super::spawner::Spawner;
use crate::ipc::init::{InitSetup, Isolation};

pub fn apply(setup: &InitSetup, _: &mut Spawner) -> io::Result<(Vec<OwnedFd>, Option<u16>)> {
    match setup.isolation {
        Isolation::None | Isolation::Seatbelt => Ok((Vec::new(), None)),
        Isolation::Namespaces { .. } | Isolation::Landlock { .. } => {
            Err(io::Error::other("this backend needs Linux"))
        }
    }
}

pub fn enter(_: &Isolation, _: &mut Command, _: Option<OwnedFd>) -> io::Result<()> {
    Ok(())
}
