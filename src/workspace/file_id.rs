//! Tells a file from another file that has taken its place.

use std::{fs, os::unix::fs::MetadataExt, time::SystemTime};

/// Which file is at a path. The time of its birth tells it from a later file that was given the same number.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
}

impl FileId {
    pub fn of(found: &fs::Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino(), born: found.created().ok() }
    }
}
