//! Keeps a direct connection pending until the proxy has decided on it and reached the server.
//!
//! The run's socket is connected to a listener that ignores it, so it stays in SYN-SENT. To complete the connection,
//! a second socket on the listener's port connects back to it, which TCP treats as a simultaneous open. To refuse the
//! connection, the listener is closed, and the kernel resets the next SYN.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::errno::Errno;

use super::address::{self, Address};
use crate::{
    ipc::direct::Handshake,
    sys::{
        quota::Share,
        receivers::{self, Protocol},
        sockets,
    },
};

/// The listener ignores a packet whose time to live is any less.
const HIGHEST_TTL: i32 = 255;
const USUAL_TTL: i32 = 64;
/// About half an hour of trying, for an approval to arrive in.
const SYN_RETRIES: i32 = 20;

pub struct DeafListener {
    pub at: SocketAddr,
    _socket: OwnedFd,
    _share: Share,
}

fn bound_beside_others(at: SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = sockets::new(address::family(at), libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0)?;
    sockets::set_option(&socket, libc::SOL_SOCKET, libc::SO_REUSEPORT, 1)?;
    sockets::bind(&socket, &Address::Ip(at).bytes())?;
    Ok(socket)
}

impl DeafListener {
    /// On loopback, in the family of `dialled`. It also prepares `client` to wait there.
    pub fn new(client: &OwnedFd, dialled: SocketAddr) -> Result<Self, Errno> {
        let share = Share::for_connection(1).ok_or(Errno::EMFILE)?;
        let (level, ttl, least_ttl) = match dialled {
            SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TTL, libc::IP_MINTTL),
            SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS, libc::IPV6_MINHOPCOUNT),
        };
        let socket = sockets::new(address::family(dialled), libc::SOCK_STREAM, 0)?;
        sockets::bind(&socket, &Address::Ip(address::localhost(dialled, 0)).bytes())?;
        // A socket filter would be plainer, but newer kernels want a capability to put one on a TCP socket.
        sockets::set_option(&socket, level, least_ttl, HIGHEST_TTL)?;
        sockets::listen(&socket, 1)?;
        // Only now, so that the port is not one that another listener shares.
        sockets::set_option(&socket, libc::SOL_SOCKET, libc::SO_REUSEPORT, 1)?;
        if sockets::option(client, level, ttl) == Ok(HIGHEST_TTL) {
            sockets::set_option(client, level, ttl, USUAL_TTL)?;
        }
        sockets::set_option(client, libc::IPPROTO_TCP, libc::TCP_SYNCNT, SYN_RETRIES)?;
        Ok(Self { at: address::local(&socket)?, _socket: socket, _share: share })
    }
}

pub struct PendingConnection {
    pub listener: DeafListener,
    pub client: SocketAddr,
    pub client_id: u64,
    /// Set when this is dropped without having been completed.
    pub refused: Option<Arc<AtomicBool>>,
    /// Counts the pending connections.
    pub _counted: Arc<()>,
}

impl PendingConnection {
    /// The client may have given up, and its port may be another program's by now.
    fn check_client(&self) -> Result<(), Errno> {
        let found = receivers::find(Protocol::Tcp, self.listener.at, self.client)?;
        if found.contains(&self.client_id) { Ok(()) } else { Err(Errno::ECONNABORTED) }
    }
}

impl Handshake for PendingConnection {
    fn complete(mut self: Box<Self>) -> io::Result<TcpStream> {
        let socket = bound_beside_others(self.listener.at)?;
        self.check_client()?;
        match sockets::connect(&socket, &Address::Ip(self.client).bytes()) {
            Ok(()) | Err(Errno::EINPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        self.check_client()?;
        self.refused = None;
        Ok(socket.into())
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        if let Some(refused) = &self.refused {
            refused.store(true, Ordering::SeqCst);
        }
    }
}
