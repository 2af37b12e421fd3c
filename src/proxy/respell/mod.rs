//! Carries the bytes of a URL that servers take and hyper does not, such as `"` in a query or Latin-1 in a path.
//!
//! On the way in, each such byte becomes a stand-in: the character 256 places above it. On the way out it is put back.
//! hyper parses what comes in after this step, and writes what goes out before it. So a client that confuses this
//! module about where its requests begin can only garble its own data.

mod http1;
mod http2;

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub use self::{
    http1::{Lines, Switch},
    http2::Frames,
};
use crate::net::Io;

const FIRST_STAND_IN: u32 = 0x100;

/// Which way a URL is respelled.
#[derive(Clone, Copy)]
pub enum Spelling {
    ToStandIns,
    /// `lead` is the first of a stand-in's two bytes.
    ToBytes {
        lead: Option<u8>,
    },
}

impl Spelling {
    pub const TO_BYTES: Self = Self::ToBytes { lead: None };

    fn push(&mut self, byte: u8, out: &mut Vec<u8>) {
        match self {
            Self::ToStandIns if !byte.is_ascii() || b"\"<>`".contains(&byte) => {
                out.extend([0xC4 + (byte >> 6), 0x80 + (byte & 0x3F)]);
            }
            Self::ToStandIns => out.push(byte),
            Self::ToBytes { lead } => match lead.take() {
                Some(lead) => out.push(((lead & 3) << 6) | (byte & 0x3F)),
                None if byte.is_ascii() => out.push(byte),
                None => *lead = Some(byte),
            },
        }
    }

    pub fn apply(mut self, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        for byte in text {
            self.push(*byte, &mut out);
        }
        out
    }
}

/// A path with stand-ins, as rules spell it: what is not ASCII is percent-encoded.
pub fn for_rules(path: &str) -> String {
    let mut spelled = String::new();
    for letter in path.chars() {
        match u32::from(letter).checked_sub(FIRST_STAND_IN) {
            Some(byte @ 0..0x80) => spelled.push(char::from(byte as u8)),
            Some(byte) => spelled.push_str(&format!("%{byte:02X}")),
            None => spelled.push(letter),
        }
    }
    spelled
}

/// Finds the URLs in a stream of requests.
pub trait Framing: Unpin + Send + 'static {
    /// Steps over the next bytes that stay as they are, up to `available`, and returns how many they were.
    fn skip(&mut self, available: usize) -> usize;

    /// For when nothing can be skipped. Uses the start of `input`, at least one byte, and returns how much.
    fn rewrite(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<usize>;

    fn rewrite_all(&mut self, mut input: &[u8]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while !input.is_empty() {
            let mut used = self.skip(input.len());
            out.extend_from_slice(&input[..used]);
            if used == 0 {
                used = self.rewrite(input, &mut out)?;
            }
            input = &input[used..];
        }
        Ok(out)
    }
}

/// Takes up to `available` from `left`.
fn take(left: &mut u64, available: usize) -> usize {
    let taken = (*left).min(available as u64);
    *left -= taken;
    taken as usize
}

/// A client's connection, whose requests are respelled as they are read.
pub struct Incoming<T, F> {
    stream: T,
    framing: F,
    unread: Bytes,
    rewritten: Bytes,
}

impl<T, F> Incoming<T, F> {
    pub fn new(stream: T, framing: F) -> Self {
        Self { stream, framing, unread: Bytes::new(), rewritten: Bytes::new() }
    }

    pub fn into_inner(self) -> T {
        self.stream
    }
}

impl<T: Io, F: Framing> AsyncRead for Incoming<T, F> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { stream, framing, unread, rewritten } = self.get_mut();
        let before = buffer.filled().len();
        while buffer.filled().len() == before && buffer.remaining() > 0 {
            if !rewritten.is_empty() {
                buffer.put_slice(&rewritten.split_to(rewritten.len().min(buffer.remaining())));
            } else if unread.is_empty() {
                ready!(Pin::new(&mut *stream).poll_read(context, buffer))?;
                let fresh = &buffer.filled()[before..];
                if fresh.is_empty() {
                    break;
                }
                let skipped = framing.skip(fresh.len());
                *unread = Bytes::copy_from_slice(&fresh[skipped..]);
                buffer.set_filled(before + skipped);
            } else if let skipped @ 1.. = framing.skip(unread.len().min(buffer.remaining())) {
                buffer.put_slice(&unread.split_to(skipped));
            } else {
                // One read can hold many requests, and the keeper has other work on this thread.
                let turn = ready!(tokio::task::coop::poll_proceed(context));
                let mut out = Vec::new();
                let used = framing.rewrite(unread, &mut out)?;
                unread.advance(used);
                *rewritten = out.into();
                turn.made_progress();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Io, F: Framing> AsyncWrite for Incoming<T, F> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// A connection to a server, whose requests are respelled as they are written.
pub struct Outgoing<T, F> {
    stream: T,
    framing: F,
    unsent: Bytes,
}

impl<T: Io, F> Outgoing<T, F> {
    pub fn new(stream: T, framing: F) -> Self {
        Self { stream, framing, unsent: Bytes::new() }
    }

    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.unsent.advance(sent),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Io, F: Framing> AsyncRead for Outgoing<T, F> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<T: Io, F: Framing> AsyncWrite for Outgoing<T, F> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        self.unsent = self.framing.rewrite_all(bytes)?.into();
        // What cannot be sent now goes with the next write or flush.
        let _ = self.poll_send(context)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
