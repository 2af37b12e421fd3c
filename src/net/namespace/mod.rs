//! The keeper's side of a run's own network namespace, in which programs look up names and connect as they do outside.

mod attempts;
mod lookups;
mod routes;

use std::{io, net::SocketAddr, os::fd::OwnedFd, sync::Arc};

use socket2::{Domain, Type};
use tokio::{net::TcpSocket, sync::mpsc::UnboundedSender, task::spawn_local};

use super::ports;
use super::ports::Listening;
use crate::{ipc::direct::Direct, sys::namespace::NetworkNamespace};

#[derive(Clone)]
pub struct RunNetwork(Arc<NetworkNamespace>);

impl RunNetwork {
    /// `namespace` is init's `/proc/self/ns/net`.
    pub fn new(namespace: OwnedFd) -> io::Result<Self> {
        Ok(Self(Arc::new(NetworkNamespace::new(namespace)?)))
    }

    /// A socket of the run's network, for an address of this family.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let socket = self.0.socket(Domain::for_address(address), Type::STREAM, None)?;
        Ok(TcpSocket::from_std_stream(socket.into()))
    }

    /// Sends `proxy` every lookup, and every attempt to connect beyond loopback. Call this on a `LocalSet`.
    pub fn divert(&self, proxy: &UnboundedSender<Direct>) -> io::Result<()> {
        // Until the routes are there, a connection fails at once. With routes and nobody to answer, it would hang.
        attempts::watch(&self.0, proxy.clone())?;
        let servers = lookups::ipv6_servers();
        routes::add(&self.0, &servers)?;
        lookups::listen(&self.0, &servers, proxy)
    }

    /// Sends `proxy` every connection to `port` on the run's loopback.
    pub fn divert_port(&self, port: u16, proxy: &UnboundedSender<Direct>) -> io::Result<Vec<Listening>> {
        let listeners = ports::listen_inside(|address| self.socket_for(address), port)?;
        Ok(listeners
            .into_iter()
            .map(|it| Listening(spawn_local(attempts::accept(it, proxy.clone()))))
            .collect())
    }
}
