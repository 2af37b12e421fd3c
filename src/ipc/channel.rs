//! Messages on a Unix stream: a 32-bit little-endian length, then that many bytes, usually of JSON.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::sys::socket::{self, Attached};

/// Room for the largest request with all of its policies.
const MAX_MESSAGE: usize = 64 << 20;

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(frame(&serde_json::to_vec(message)?))
}

fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn room_for(length: u32, limit: usize) -> io::Result<Vec<u8>> {
    match length as usize {
        length if length <= limit => Ok(vec![0; length]),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("a message of {length} bytes is too long"),
        )),
    }
}

/// A blocking stream whose messages can carry descriptors.
pub struct Channel(pub UnixStream);

impl Channel {
    /// The channel that this process was given as its standard input.
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// Whether [`Self::receive`] would have something at once.
    pub fn has_message(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let bytes = encode(message)?;
        let sent = socket::send(&self.0, &bytes, fds)?;
        (&self.0).write_all(&bytes[sent..])
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Attached)> {
        let (mut length, mut attached) = ([0; 4], Attached::default());
        let read = socket::receive(&self.0, &mut length, &mut attached)?;
        (&self.0).read_exact(&mut length[read..])?;
        let mut bytes = room_for(u32::from_le_bytes(length), MAX_MESSAGE)?;
        (&self.0).read_exact(&mut bytes)?;
        Ok((serde_json::from_slice(&bytes)?, attached))
    }
}

pub async fn write_bytes(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&frame(bytes)).await
}

pub async fn write(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?).await
}

pub async fn read_bytes(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = room_for(stream.read_u32_le().await?, limit)?;
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Reads a short message from a process that is not trusted.
pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_bytes(stream, 64 << 10).await?)?)
}

/// Reads the message that follows a request.
pub async fn read_long<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_bytes(stream, MAX_MESSAGE).await?)?)
}
