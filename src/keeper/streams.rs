//! The agent's three pipes, or its terminal. Each is served by a task of its own, so that none can block another.

use std::{
    cell::OnceCell,
    io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::Mutex,
    sync::OwnedMutexGuard,
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use super::{checkpoints::RunCheckpoints, interactive::SessionFinder, prompts::PromptRecorder};
use crate::{
    ipc::{control::Reply, log::OutputStream},
    model::Pipes,
    sys::terminal,
};

const CHUNK: usize = 64 << 10;
/// How long the first bytes of a character wait for the rest. They may be binary data that has no rest.
const CHARACTER_WAIT: Duration = Duration::from_millis(500);
/// How long output may stay open after the whole tree is gone, as when it was passed to some other process.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// The keeper's ends.
pub struct Streams {
    pub input: Inlet,
    pub output: Output,
    /// The master side, for a run that has a terminal.
    pub terminal: Option<OwnedFd>,
}

/// The agent's ends of its stdin, stdout and stderr, and the keeper's.
pub fn pipes() -> io::Result<([OwnedFd; 3], Streams)> {
    let [(stdin, input), (out, stdout), (err, stderr)] = [io::pipe()?, io::pipe()?, io::pipe()?];
    let input = Inlet::from(pipe::Sender::from_owned_fd(input.into())?);
    let [out, err] = [out, err].map(|pipe| pipe::Receiver::from_owned_fd(pipe.into()));
    let output = Output(vec![(out?, OutputStream::Stdout), (err?, OutputStream::Stderr)]);
    Ok(([stdin.into(), stdout.into(), stderr.into()], Streams { input, output, terminal: None }))
}

/// The same for a terminal, with a pipe for each of `piped`. What the terminal shows is stdout, unless that is a pipe.
pub fn terminal(master: OwnedFd, own: &OwnedFd, piped: Pipes) -> io::Result<([OwnedFd; 3], Streams)> {
    fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    if piped.stdout {
        // The caller's own terminal stays as it is, and does both.
        terminal::stop_echo_and_newline_conversion(own.as_fd())?;
    }
    let (mut ends, Streams { mut input, output: Output(mut output), .. }) = pipes()?;
    for (end, is_pipe) in ends.iter_mut().zip([piped.stdin, piped.stdout, piped.stderr]) {
        if !is_pipe {
            *end = own.try_clone()?;
        }
    }
    let keyboard = pipe::Sender::from_owned_fd_unchecked(master.try_clone()?)?;
    if !piped.stdin {
        input = Inlet { pipe: keyboard, is_terminal: true, keyboard: None };
    } else if !piped.stdout {
        input.keyboard = Some(keyboard);
    }
    let shown = if piped.stdout { OutputStream::Stderr } else { OutputStream::Stdout };
    output.push((pipe::Receiver::from_owned_fd_unchecked(master.try_clone()?)?, shown));
    Ok((ends, Streams { input, output: Output(output), terminal: Some(master) }))
}

pub struct Output(Vec<(pipe::Receiver, OutputStream)>);

pub struct Recording(Vec<JoinHandle<()>>);

impl Output {
    /// `take` gets all of it, in pieces that end between characters.
    pub fn record(self, take: impl Fn(OutputStream, &[u8]) + Clone + 'static) -> Recording {
        Recording(
            self.0.into_iter().map(|(pipe, stream)| spawn_local(pump(pipe, stream, take.clone()))).collect(),
        )
    }
}

impl Recording {
    /// Waits for what is still in the pipes, and returns whether they came to their end.
    pub async fn drain(self) -> bool {
        self.drain_within(DRAIN_TIME).await
    }

    /// Whatever comes later is still recorded.
    pub async fn drain_within(mut self, time: Duration) -> bool {
        if timeout(time, join_all(&mut self.0)).await.is_err() {
            // A keeper that was held up finds the time over before it has read what was there all along.
            tokio::task::yield_now().await;
        }
        self.0.iter().all(JoinHandle::is_finished)
    }
}

async fn pump(mut pipe: pipe::Receiver, stream: OutputStream, take: impl Fn(OutputStream, &[u8])) {
    // A stream that stays silent needs no buffer. The read meets any error again.
    let _ = pipe.readable().await;
    let mut buffer = Vec::with_capacity(CHUNK);
    loop {
        let read = if buffer.is_empty() {
            Ok(pipe.read_buf(&mut buffer).await)
        } else {
            timeout(CHARACTER_WAIT, pipe.read_buf(&mut buffer)).await
        };
        let whole = match read {
            Ok(Ok(1..)) => whole_characters(&buffer),
            Ok(_) => return take(stream, &buffer),
            Err(_waited) => buffer.len(),
        };
        take(stream, &buffer[..whole]);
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

pub struct Inlet {
    pub pipe: pipe::Sender,
    is_terminal: bool,
    /// The terminal, which gets what comes after the pipe is closed. After `cat notes | claude`, the user types.
    keyboard: Option<pipe::Sender>,
}

impl From<pipe::Sender> for Inlet {
    fn from(pipe: pipe::Sender) -> Self {
        Self { pipe, is_terminal: false, keyboard: None }
    }
}

/// The agent's stdin. Writers take turns in the order in which they came.
#[derive(Default)]
pub struct Input {
    feed: Arc<Mutex<StdinFeed>>,
    finder: OnceCell<Rc<SessionFinder>>,
    checkpoints: OnceCell<Rc<RunCheckpoints>>,
    prompts: OnceCell<PromptRecorder>,
}

#[derive(Default)]
struct StdinFeed {
    inlet: Option<Inlet>,
    /// How many bytes have come through [`Input::write`].
    accepted: u64,
    in_mid_line: bool,
}

impl Input {
    pub fn show_to(&self, finder: Rc<SessionFinder>) {
        self.finder.get_or_init(|| finder);
    }

    pub fn record_with(&self, prompts: PromptRecorder) {
        self.prompts.get_or_init(|| prompts);
    }

    /// Holds input back while a turn's checkpoint is being taken, since it may be the next prompt.
    pub fn wait_for(&self, checkpoints: Rc<RunCheckpoints>) {
        self.checkpoints.get_or_init(|| checkpoints);
    }

    /// It must be taken before any `write`.
    pub async fn first_turn(&self) -> FirstTurn {
        FirstTurn(self.feed.clone().lock_owned().await)
    }

    /// For keys of pinfold's own, which no caller's `offset` counts.
    pub async fn press(&self, keys: &[u8]) {
        self.feed.lock().await.send(keys, false).await;
    }

    /// With an `offset`, skips whatever an earlier attempt already delivered. `bytes` is awaited only when its
    /// turn has come, so that writers who wait take no memory here.
    pub async fn write(
        &self,
        bytes: impl Future<Output = io::Result<Vec<u8>>>,
        offset: Option<u64>,
        close: bool,
    ) -> Reply {
        let mut feed = self.feed.lock().await;
        let Ok(bytes) = bytes.await else { return Reply::StdinGap(feed.accepted) };
        let Some(repeated) = feed.accepted.checked_sub(offset.unwrap_or(feed.accepted)) else {
            return Reply::StdinGap(feed.accepted);
        };
        let fresh = bytes.get(repeated as usize..).unwrap_or_default();
        if let Some(finder) = self.finder.get() {
            finder.see_keys(fresh);
        }
        if let Some(checkpoints) = self.checkpoints.get() {
            checkpoints.settled().await;
        }
        if let Some(prompts) =
            self.prompts.get().filter(|_| feed.inlet.as_ref().is_some_and(|it| !it.is_terminal))
        {
            prompts.read(fresh, close);
        }
        if !feed.send(fresh, close).await {
            return Reply::StdinClosed;
        }
        feed.accepted += fresh.len() as u64;
        Reply::Done
    }
}

pub struct FirstTurn(OwnedMutexGuard<StdinFeed>);

impl FirstTurn {
    /// Sends the request's own text.
    pub async fn begin(mut self, inlet: Inlet, text: String, close: bool) {
        self.0.inlet = Some(inlet);
        self.0.send(text.as_bytes(), close).await;
    }
}

impl StdinFeed {
    /// Returns whether the bytes went in. An agent may close its stdin whenever it likes.
    async fn send(&mut self, bytes: &[u8], close: bool) -> bool {
        let Some(Inlet { pipe, is_terminal, keyboard }) = &mut self.inlet else { return bytes.is_empty() };
        let sent = pipe.write_all(bytes).await.is_ok();
        self.in_mid_line = bytes.last().map_or(self.in_mid_line, |last| !b"\r\n".contains(last));
        if close && *is_terminal {
            // A terminal has no end but Ctrl-D, and in the middle of a line the first one only sends that.
            let _ = pipe.write_all(&b"\x04\x04"[usize::from(!self.in_mid_line)..]).await;
        } else if close {
            self.inlet = keyboard.take().map(|pipe| Inlet { pipe, is_terminal: true, keyboard: None });
        } else if !sent && keyboard.is_none() {
            self.inlet = None;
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
