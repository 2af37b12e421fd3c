//! An opaque tunnel. Nothing in it is read but the name in a TLS ClientHello, which must be the one that was
//! allowed: one address may serve many sites.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, split};

use super::{Io, splice::Socket, traffic::Counted};
use crate::model::Host;

/// The first byte of a TLS connection.
pub const HANDSHAKE: u8 = 0x16;
const BUFFER: usize = 64 << 10;
const MAX_CLIENT_HELLO: usize = 64 << 10;

/// A client that was allowed an address may call it by any name.
pub fn is_named_for(host: &Host, server_name: Option<&str>) -> bool {
    matches!(host, Host::Address(_))
        || server_name.is_none_or(|name| name.parse().is_ok_and(|name: Host| name == *host))
}

/// Copies both ways, and passes on each side's half-close. An error is the other name that the client asked for.
/// `socket` is the one under `client`.
pub async fn opaque(
    client: &mut impl Io,
    socket: Option<&Socket>,
    server: Counted,
    host: &Host,
) -> Result<(), String> {
    let sockets = server.socket.clone().zip(socket);
    let counter = server.counter.clone();
    let (from_client, mut to_client) = split(client);
    let (mut from_server, mut to_server) = split(server);
    let outward = async {
        let mut from_client = BufReader::with_capacity(BUFFER, from_client);
        if from_client.fill_buf().await?.first() == Some(&HANDSHAKE) && matches!(host, Host::Name(_)) {
            let (client_hello, name) = read_client_hello(&mut from_client).await?;
            if !is_named_for(host, name.as_deref()) {
                return Err(TunnelError::Misnamed(name.unwrap_or_default()));
            }
            to_server.write_all(&client_hello).await?;
        }
        copy_buf(&mut from_client, &mut to_server).await?;
        Ok(to_server.shutdown().await?)
    };
    // The server may speak first.
    let inward = async {
        let mut piece = Vec::with_capacity(BUFFER);
        while from_server.read_buf(&mut piece).await? > 0 {
            to_client.write_all(&piece).await?;
            to_client.flush().await?;
            if piece.len() >= BUFFER
                && let Some((server, client)) = &sockets
            {
                server.splice_into(client, |bytes| counter.moved(0, bytes)).await?;
            }
            piece.clear();
        }
        Ok(to_client.shutdown().await?)
    };
    match tokio::try_join!(outward, inward) {
        Err(TunnelError::Misnamed(name)) => Err(name),
        // Either side may hang up at any time, and the other then sees its connection close.
        Ok(_) | Err(TunnelError::Broken) => Ok(()),
    }
}

/// The same for two ends that have already been checked.
pub async fn join(mut one: impl Io, mut other: impl Io) {
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut one, &mut other, BUFFER, BUFFER).await;
}

enum TunnelError {
    Broken,
    Misnamed(String),
}

impl From<io::Error> for TunnelError {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

/// The bytes up to the end of the ClientHello, and the name in it.
async fn read_client_hello(client: &mut (impl AsyncRead + Unpin)) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    loop {
        let before = bytes.len();
        bytes.reserve(2048);
        if client.take(4096).read_buf(&mut bytes).await? == 0 || bytes.len() > MAX_CLIENT_HELLO {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut fresh = &bytes[before..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh)?;
        }
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            let name = accepted.client_hello().server_name().map(String::from);
            return Ok((bytes, name));
        }
    }
}
