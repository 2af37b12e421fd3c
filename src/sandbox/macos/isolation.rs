//! On macOS, sandbox-exec has closed the sandbox before init starts, which leaves init nothing to add.

use std::{io, os::fd::OwnedFd};

use super::spawner::Spawner;
use crate::ipc::init::{InitSetup, Isolated, Isolation};

pub fn apply(setup: &InitSetup, _: &mut Spawner) -> io::Result<Isolated> {
    match setup.isolation {
        Isolation::None | Isolation::Seatbelt => Ok(Isolated::default()),
        Isolation::Namespaces { .. } | Isolation::Landlock { .. } => {
            Err(io::Error::other("this backend needs Linux"))
        }
    }
}

pub fn enter(_: &Isolation, _: &Spawner, _: Option<OwnedFd>) -> io::Result<()> {
    Ok(())
}
