//! A peer in memory, whose bytes arrive in given pieces and who never makes anyone wait.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, ReadBuf};

pub struct Trickle<'a>(VecDeque<&'a [u8]>);

impl<'a> Trickle<'a> {
    pub fn new(pieces: impl Into<VecDeque<&'a [u8]>>) -> Self {
        Self(pieces.into())
    }

    pub fn unread(&self) -> usize {
        self.0.iter().map(|piece| piece.len()).sum()
    }
}

impl AsyncRead for Trickle<'_> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let piece = self.0.pop_front().unwrap_or_default();
        let (now, later) = piece.split_at(piece.len().min(buffer.remaining()));
        buffer.put_slice(now);
        if !later.is_empty() {
            self.0.push_front(later);
        }
        Poll::Ready(Ok(()))
    }
}

pub fn at_once<T>(reading: impl Future<Output = T>) -> T {
    reading.now_or_never().expect("a parser waits for nothing but its input")
}
