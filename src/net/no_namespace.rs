//! A run's own network on macOS, where there is none.

use std::{convert::Infallible, io, net::SocketAddr, os::fd::OwnedFd};

use tokio::{net::TcpSocket, sync::mpsc::UnboundedSender};

use crate::ipc::direct::Direct;

#[derive(Clone)]
pub struct RunNetwork(Infallible);

impl RunNetwork {
    pub fn new(_: OwnedFd) -> io::Result<Self> {
        Err(io::Error::other("network namespaces need Linux"))
    }

    pub fn socket_for(&self, _: SocketAddr) -> io::Result<TcpSocket> {
        match self.0 {}
    }

    pub fn divert_port(
        &self,
        _: u16,
        _: &UnboundedSender<Direct>,
    ) -> io::Result<Vec<super::ports::Listening>> {
        match self.0 {}
    }

    pub fn divert(&self, _: &UnboundedSender<Direct>) -> io::Result<()> {
        match self.0 {}
    }
}
