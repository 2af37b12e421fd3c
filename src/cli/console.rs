//! The command line's own stdin and terminal, as it lends them to a run.

use std::{
    io::{self, IsTerminal},
    num::NonZeroU16,
    os::fd::AsFd,
    thread,
    time::Duration,
};

use bytes::Bytes;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::print::{modes::Modes, output};
use crate::{
    client::Client,
    model::{Event, EventKind, Reason, Run, TerminalSize},
    sys::{spawn, terminal::RawMode},
};

const CHUNK: usize = 256 << 10;

/// While this lives, keys go to the run as they are, and its terminal keeps the size of this one.
pub struct Console {
    _raw: Option<RawMode>,
    /// If stdout is a terminal.
    modes: Option<Modes>,
}

impl Console {
    pub fn take(client: &Client, run: &Run) -> Self {
        let client = client.clone();
        let id = run.id.clone();
        let resized = signal(SignalKind::window_change());
        tokio::spawn(async move {
            let Ok(mut resized) = resized else { return };
            while let Some(size) = size() {
                let _ = client.resize(id.as_str(), size).await;
                resized.recv().await;
            }
        });
        Self { _raw: RawMode::enter(), modes: io::stdout().is_terminal().then(Modes::default) }
    }

    /// Tracks the terminal modes that the output sets. Call it with every event that is written.
    pub fn track_modes(&mut self, events: &[Event]) {
        for event in events {
            if let (EventKind::Stdout(chunk), Some(modes)) = (&event.kind, &mut self.modes) {
                modes.follow(&chunk.0);
            }
        }
    }

    /// Undoes the modes of a program that had no chance to: one that was ended, or is left running.
    pub fn restore(self, ended: Option<&Run>) {
        let exited_by_itself = ended.is_some_and(|run| run.reason == Some(Reason::Exited));
        if !exited_by_itself && let Some(modes) = self.modes {
            let _ = output::write_all(io::stdout().as_fd(), modes.reset_sequence().as_bytes());
        }
    }
}

/// Of whichever standard stream is a terminal.
pub fn size() -> Option<TerminalSize> {
    let (width, height) = terminal_size::terminal_size()?;
    Some(TerminalSize { rows: NonZeroU16::new(height.0)?, cols: NonZeroU16::new(width.0)? })
}

/// Returns on a signal that would have killed the client with the terminal still in raw mode.
pub async fn termination_signal() {
    let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt()];
    let waits = kinds.map(|kind| Box::pin(async move { signal(kind).ok()?.recv().await }));
    futures_util::future::select_all(waits).await;
}

/// Stdin as it comes, until its end.
pub fn read_stdin() -> mpsc::Receiver<Bytes> {
    let (chunks, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        // `pinfold run ... &` must not be stopped for reading a terminal that the command may never want.
        let _ = spawn::refuse_background_reads();
        let stdin = io::stdin();
        let mut buffer = vec![0; CHUNK];
        loop {
            match nix::unistd::read(&stdin, &mut buffer) {
                Ok(read @ 1..) => {
                    if chunks.blocking_send(Bytes::copy_from_slice(&buffer[..read])).is_err() {
                        return;
                    }
                }
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => {
                    let _ = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                }
                // In the background, until the shell brings it back.
                Err(Errno::EIO) if stdin.is_terminal() => thread::sleep(Duration::from_millis(200)),
                _ => return,
            }
        }
    });
    receiver
}
