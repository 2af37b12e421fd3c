//! What a backend hands to the proxy when a program does without it: name lookups, and attempts to connect.

use std::{
    io,
    net::{SocketAddr, TcpStream},
};

pub const DNS_PORT: u16 = 53;

#[cfg_attr(target_os = "macos", expect(dead_code, reason = "there a program must use the proxy"))]
pub enum Direct {
    Lookup(Lookup),
    Connect(Attempt),
}

/// One DNS datagram.
pub struct Lookup {
    pub message: Vec<u8>,
    pub client_port: u16,
    pub reply: Box<dyn FnOnce(Vec<u8>) + Send>,
}

/// A TCP connection that the client is still waiting for.
pub struct Attempt {
    pub dialled: SocketAddr,
    pub client_port: u16,
    pub handshake: Box<dyn Handshake>,
}

/// Dropping this refuses the connection.
pub trait Handshake: Send {
    /// Returns the keeper's end, which does not block and may still be connecting.
    fn complete(self: Box<Self>) -> io::Result<TcpStream>;
}
