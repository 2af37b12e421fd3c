//! What comes of a call that the keeper looks at.

use std::{io, os::fd::OwnedFd};

use nix::fcntl::OFlag;

/// What a call gets, where the keeper has made it.
pub enum Made {
    Value(i64),
    Descriptor(OwnedFd, OFlag),
}

/// `None` leaves the call to the kernel.
pub type Outcome = io::Result<Option<Made>>;

pub const DONE: Outcome = Ok(Some(Made::Value(0)));
