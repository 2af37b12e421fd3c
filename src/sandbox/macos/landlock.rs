//! The Landlock backend's types on macOS, where it is never chosen and no ruleset can be built.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    io,
    net::SocketAddr,
    os::fd::{BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::Arc,
};

use crate::model::{Access, Plan};

pub struct Ruleset(Infallible);

impl Ruleset {
    pub fn build(_: u32, _: &Plan, _: &HashMap<PathBuf, OwnedFd>) -> io::Result<Self> {
        Err(io::Error::other("Landlock needs Linux"))
    }

    pub fn allow(&mut self, _: BorrowedFd, _: Access) -> io::Result<()> {
        match self.0 {}
    }

    pub fn into_fd(self) -> io::Result<OwnedFd> {
        match self.0 {}
    }
}

/// A run fails for want of a ruleset before it would need this.
pub struct Broker;

impl Broker {
    pub fn new(_: OwnedFd, _: Plan, _: SocketAddr, _: BTreeSet<u16>) -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn vouches_for(&self, _: SocketAddr) -> bool {
        false
    }

    pub async fn serve(self: Arc<Self>) {}
}
