//! The Landlock backend's types on macOS, where it is never chosen and no ruleset can be built.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    os::fd::{BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::mpsc::UnboundedSender;

use crate::{
    ipc::{direct::Direct, launch::Launch},
    model::{Access, Concern, NetworkRules, Plan},
};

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

pub struct Served(Infallible);

impl Served {
    pub fn new(_: &Launch, _: &Plan, _: &Path, ruleset: &mut Ruleset) -> io::Result<Arc<Self>> {
        match ruleset.0 {}
    }

    pub fn add_terminal(&self, _: BorrowedFd) -> io::Result<()> {
        match self.0 {}
    }

    pub fn has_tmp(&self) -> bool {
        match self.0 {}
    }

    pub fn trust(&self, _: &[Vec<u8>]) {
        match self.0 {}
    }

    pub async fn warn(self: Arc<Self>, _: impl Fn(Concern, String)) {
        match self.0 {}
    }
}

pub fn clear(_: &Path) -> io::Result<()> {
    Ok(())
}

/// A run fails for want of a ruleset before it would need this.
pub struct Broker;

impl Broker {
    pub fn start(
        _: OwnedFd,
        _: Arc<Served>,
        _: Plan,
        _: SocketAddr,
        _: UnboundedSender<Direct>,
    ) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }

    pub fn set_ports(&self, _: &NetworkRules) {}

    pub fn own_server(&self, _: SocketAddr) -> Option<SocketAddr> {
        None
    }
}
