//! SOCKS5 (RFC 1928), with a name and password (RFC 1929) where the proxy takes a token. Only CONNECT.

use std::{io, net::IpAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Token;
use crate::model::{Host, Target};

pub const VERSION: u8 = 5;
const NO_PASSWORD: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
pub enum SocksReply {
    Connected = 0,
    Failed = 1,
    NotAllowed = 2,
    Unreachable = 4,
    BadCommand = 7,
    BadAddress = 8,
}

pub async fn reply(client: &mut (impl AsyncWrite + Unpin), reply: SocksReply) -> io::Result<()> {
    client.write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await
}

/// A length in one byte, and then that many.
async fn field(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Reads up to the end of the request. `None` if that has been refused.
pub async fn greet(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    token: Option<&Token>,
) -> io::Result<Option<Target>> {
    let _version = client.read_u8().await?;
    let offered = field(client).await?;
    let usable = if token.is_some() { &[PASSWORD][..] } else { &[NO_PASSWORD, PASSWORD] };
    let method = usable.iter().copied().find(|method| offered.contains(method)).unwrap_or(NO_METHOD);
    client.write_all(&[VERSION, method]).await?;
    if method == PASSWORD {
        let _version = client.read_u8().await?;
        let name = field(client).await?;
        let password = field(client).await?;
        let admitted = token.is_none_or(|token| token.is(&[name, password].join(&b':')));
        client.write_all(&[1, u8::from(!admitted)]).await?;
        if !admitted {
            return Ok(None);
        }
    }
    if method == NO_METHOD {
        return Ok(None);
    }
    match request(client).await? {
        Ok(target) => Ok(Some(target)),
        Err(refusal) => {
            reply(client, refusal).await?;
            Ok(None)
        }
    }
}

async fn request(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Result<Target, SocksReply>> {
    let [version, command, _, kind] = client.read_u32().await?.to_be_bytes();
    if version != VERSION {
        return Ok(Err(SocksReply::Failed));
    }
    let address = |address: IpAddr| Some(Host::Address(address.to_canonical()));
    let host = match kind {
        1 => address(client.read_u32().await?.to_be_bytes().into()),
        3 => String::from_utf8(field(client).await?).ok().and_then(|name| name.parse().ok()),
        4 => address(client.read_u128().await?.to_be_bytes().into()),
        _ => return Ok(Err(SocksReply::BadAddress)),
    };
    Ok(match (command, host, client.read_u16().await?) {
        (CONNECT, Some(host), port @ 1..) => Ok(Target { host, port }),
        (CONNECT, ..) => Err(SocksReply::BadAddress),
        _ => Err(SocksReply::BadCommand),
    })
}
