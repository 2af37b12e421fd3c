//! The agent's three pipes. Each is served by a task of its own, so that none can block another.

use std::{io, os::fd::OwnedFd, rc::Rc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::Mutex,
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use super::journal::Journal;
use crate::wire::{control::Reply, log::Stream};

const CHUNK: usize = 64 << 10;
/// How long the first bytes of a character wait for the rest. They may be binary data that has no rest.
const CHARACTER_WAIT: Duration = Duration::from_millis(500);
/// How long output may stay open after the whole tree is gone, as when it was passed to some other process.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// The agent's ends of its stdin, stdout and stderr, and the keeper's.
pub fn open() -> io::Result<([OwnedFd; 3], Rc<Input>, Output)> {
    let [(stdin, input), (out, stdout), (err, stderr)] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let input = Feed { pipe: Some(pipe::Sender::from_owned_fd(input.into())?), accepted: 0 };
    let output =
        Output([pipe::Receiver::from_owned_fd(out.into())?, pipe::Receiver::from_owned_fd(err.into())?]);
    Ok(([stdin.into(), stdout.into(), stderr.into()], Rc::new(Input(Mutex::new(input))), output))
}

pub struct Output([pipe::Receiver; 2]);

pub struct Recording([JoinHandle<()>; 2]);

impl Output {
    pub fn record(self, journal: &Rc<Journal>) -> Recording {
        let [stdout, stderr] = self.0;
        let pipes = [(stdout, Stream::Stdout), (stderr, Stream::Stderr)];
        Recording(pipes.map(|(pipe, stream)| spawn_local(pump(pipe, stream, journal.clone()))))
    }
}

impl Recording {
    /// Waits for what is still in the pipes.
    pub async fn drain(self) {
        let [stdout, stderr] = self.0;
        let _ = timeout(DRAIN_TIME, async { tokio::join!(stdout, stderr) }).await;
    }
}

async fn pump(mut pipe: pipe::Receiver, stream: Stream, journal: Rc<Journal>) {
    let mut buffer = Vec::with_capacity(CHUNK);
    loop {
        let read = match buffer.is_empty() {
            true => Ok(pipe.read_buf(&mut buffer).await),
            false => timeout(CHARACTER_WAIT, pipe.read_buf(&mut buffer)).await,
        };
        let whole = match read {
            Ok(Ok(1..)) => whole_characters(&buffer),
            Ok(_) => return journal.output(stream, &buffer),
            Err(_waited) => buffer.len(),
        };
        journal.output(stream, &buffer[..whole]);
        buffer.drain(..whole);
    }
}

/// How much of `bytes` to record now: all, unless they are text that stops in the middle of a character.
fn whole_characters(bytes: &[u8]) -> usize {
    match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => error.valid_up_to(),
        _ => bytes.len(),
    }
}

/// The agent's stdin. Writers take turns in the order in which they came.
pub struct Input(Mutex<Feed>);

struct Feed {
    pipe: Option<pipe::Sender>,
    /// How many bytes have come through [`Input::write`].
    accepted: u64,
}

impl Input {
    /// Sends the request's own text. Call it before any `write`.
    pub async fn begin(self: Rc<Self>, text: String, close: bool) {
        self.0.lock().await.send(text.as_bytes(), close).await;
    }

    /// With an `offset`, skips whatever an earlier attempt already delivered. `bytes` is awaited only when its
    /// turn has come, so that writers who wait take no memory here.
    pub async fn write(
        &self,
        bytes: impl Future<Output = io::Result<Vec<u8>>>,
        offset: Option<u64>,
        close: bool,
    ) -> Reply {
        let mut feed = self.0.lock().await;
        let Ok(bytes) = bytes.await else { return Reply::StdinGap(feed.accepted) };
        let Some(repeated) = feed.accepted.checked_sub(offset.unwrap_or(feed.accepted)) else {
            return Reply::StdinGap(feed.accepted);
        };
        let fresh = bytes.get(repeated as usize..).unwrap_or_default();
        if !feed.send(fresh, close).await {
            return Reply::StdinClosed;
        }
        feed.accepted += fresh.len() as u64;
        Reply::Done
    }
}

impl Feed {
    /// Returns whether the bytes went in. An agent may close its stdin whenever it likes.
    async fn send(&mut self, bytes: &[u8], close: bool) -> bool {
        let sent = match &mut self.pipe {
            Some(pipe) => pipe.write_all(bytes).await.is_ok(),
            None => bytes.is_empty(),
        };
        if close || !sent {
            self.pipe = None;
        }
        sent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_character_is_held_back() {
        let cases: [(&[u8], usize); 5] =
            [(b"a\xe2\x82\xac", 4), (b"a\xe2\x82", 1), (b"\xf0", 0), (b"a\xff", 2), (b"\xffa\xe2", 3)];
        for (bytes, whole) in cases {
            assert_eq!(whole_characters(bytes), whole, "{bytes:?}");
        }
    }
}
