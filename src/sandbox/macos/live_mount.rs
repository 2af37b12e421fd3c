//! Mounts in a live run, on macOS, where a run has none.

use std::{io, os::fd::OwnedFd};

use crate::{model::Plan, sandbox::Addition};

pub const ROLE: &str = "__mount";

pub fn add(_: &Addition, _: &Plan, _: &[OwnedFd]) -> io::Result<()> {
    main()
}

pub fn main() -> io::Result<()> {
    Err(io::Error::other("mounts need Linux"))
}
