//! On macOS, sandbox-exec has closed the sandbox before init starts, which leaves init nothing to add.

use std::{io, os::fd::OwnedFd, process::Command};

use crate::wire::init::{Cage, Setup};

pub fn close(setup: &Setup) -> io::Result<(Vec<OwnedFd>, Option<u16>)> {
    match setup.cage {
        Cage::None | Cage::Seatbelt => Ok((Vec::new(), None)),
        Cage::Namespaces { .. } | Cage::Landlock { .. } => Err(io::Error::other("this backend needs Linux")),
    }
}

pub fn enter(_: &Cage, _: &mut Command, _: Option<OwnedFd>) -> io::Result<()> {
    Ok(())
}
