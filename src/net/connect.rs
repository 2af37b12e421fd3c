//! Connects to whichever of a host's addresses answers first. The caller has already checked them.

use std::{io, net::IpAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, time};

use crate::sys::quota::Share;

/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub async fn connect_any(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter().take(MAX_ADDRESSES).peekable();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        // The caller has a share for one socket. Without another, the addresses are tried in turn.
        let share = if attempts.is_empty() { None } else { Share::if_spare(1) };
        if (attempts.is_empty() || share.is_some())
            && let Some(address) = waiting.next()
        {
            attempts.push(async move {
                let _share = share;
                TcpStream::connect((address, port)).await
            });
        }
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => {
                    stream.set_nodelay(true)?;
                    return Ok(stream);
                }
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = time::sleep(HEAD_START), if waiting.peek().is_some() => {}
        }
    }
}
