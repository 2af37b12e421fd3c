//! Notice of changes in directories, which macOS does not give: a kqueue on a directory misses writes to its
//! files. No watch can be made, so callers look for themselves, as on a Linux host that has run out of watches.

use std::{convert::Infallible, io, path::Path, time::Duration};

pub struct Watch(Infallible);

impl Watch {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _: &Path) -> io::Result<()> {
        match self.0 {}
    }

    pub async fn changed(&self, _: Duration) {
        match self.0 {}
    }

    pub fn has_changed(&self) -> bool {
        match self.0 {}
    }
}
