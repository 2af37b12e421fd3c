//! The command line's own stdin and terminal, as it lends them to a run.

use std::{
    fs::File,
    io::{self, IsTerminal},
    num::NonZeroU16,
    os::fd::AsFd,
    sync::Once,
    sync::atomic::{AtomicBool, Ordering},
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
    sync::oneshot,
};

use super::print::{modes::Modes, output};
use crate::{
    client::{self, Client},
    model::{Event, EventKind, Pipes, Reason, Run, RunId, Signal, TerminalSize},
    sys::{
        spawn,
        terminal::{self, RawMode},
    },
};
use parking_lot::Mutex;

const CHUNK: usize = 256 << 10;
/// As a terminal sends it: plainly, in kitty's keyboard protocol, and with xterm's `modifyOtherKeys`.
const CTRL_Z: [&[u8]; 3] = [b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~"];

static LAST_KEY_IS_CTRL_Z: AtomicBool = AtomicBool::new(false);
static IS_STDIN_READ: AtomicBool = AtomicBool::new(false);
static WANTS_LINE: Mutex<Option<oneshot::Sender<Bytes>>> = Mutex::new(None);

/// While this lives, keys go to the run as they are, and its terminal keeps the size of this one.
pub struct Console {
    raw: Option<RawMode>,
    /// If stdout is a terminal.
    modes: Option<Modes>,
    /// Where keys are to go, if stdin is a pipe and the program may yet turn out to be interactive.
    keys_for: Option<(Client, RunId)>,
}

impl Console {
    pub fn take(client: &Client, run: &Run) -> Self {
        Self { raw: RawMode::enter(io::stdin().as_fd()), ..Self::share(client, run) }
    }

    /// For a run that has only some streams on its terminal. The other programs of a pipeline or a script may be using
    /// this terminal too.
    pub fn take_as_needed(client: &Client, run: &Run, pipes: Pipes) -> Self {
        if pipes.stdout || terminal::is_in_background(io::stdout().as_fd()) {
            Self::share(client, run)
        } else if pipes.stdin {
            Self { keys_for: Some((client.clone(), run.id.clone())), ..Self::share(client, run) }
        } else {
            Self::take(client, run)
        }
    }

    fn share(client: &Client, run: &Run) -> Self {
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
        Self { raw: None, modes: io::stdout().is_terminal().then(Modes::default), keys_for: None }
    }

    /// Tracks the terminal modes that the output sets. Call it with every event that is written.
    pub fn track_modes(&mut self, events: &[Event]) {
        for event in events {
            if let (EventKind::Stdout(chunk), Some(modes)) = (&event.kind, &mut self.modes) {
                modes.follow(&chunk.0);
            }
        }
        if self.has_modes_set()
            && let Some((client, id)) = self.keys_for.take()
        {
            self.take_keyboard(client, id);
        }
    }

    fn has_modes_set(&self) -> bool {
        self.modes.as_ref().is_some_and(|modes| !modes.reset_sequence().is_empty())
    }

    /// Stops the run and this job until the shell continues them, if the program has answered Ctrl-Z by giving up the
    /// terminal. The program leads its session, so the kernel discards the signal that it sends to itself.
    pub async fn suspend_if_asked(&self, client: &Client, run: &Run) -> Result<(), client::Error> {
        if let Some(raw) = &self.raw
            && !self.has_modes_set()
            && LAST_KEY_IS_CTRL_Z.swap(false, Ordering::Relaxed)
        {
            client.signal(run.id.as_str(), Signal::STOP).await?;
            let _ = raw.leave_during(spawn::suspend_job);
            client.signal(run.id.as_str(), Signal::CONT).await?;
        }
        Ok(())
    }

    fn take_keyboard(&mut self, client: Client, id: RunId) {
        let Ok(keyboard) = File::open("/dev/tty") else { return };
        self.raw = RawMode::enter(keyboard.as_fd());
        let mut chunks = read(keyboard);
        tokio::spawn(async move {
            while let Some(keys) = chunks.recv().await {
                let _ = client.type_in(&id, keys).await;
            }
        });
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

/// Stdin, for a receiver that counts its bytes.
pub struct Stdin {
    chunks: mpsc::Receiver<Bytes>,
    /// `None` after the end.
    offset: Option<u64>,
}

impl Stdin {
    pub fn read() -> Self {
        Self { chunks: read_stdin(), offset: Some(0) }
    }

    /// The next bytes, and how many came before them. The last are empty.
    pub async fn next(&mut self) -> Option<(Bytes, u64)> {
        let offset = self.offset?;
        let chunk = self.chunks.recv().await.unwrap_or_default();
        self.offset = if chunk.is_empty() { None } else { Some(offset + chunk.len() as u64) };
        Some((chunk, offset))
    }
}

/// The next line that is typed on the terminal. The run does not get it, even if it has been reading the terminal.
/// That holds from this call on, and not only once the answer is awaited.
pub fn typed_line() -> Option<oneshot::Receiver<Bytes>> {
    static OWN_READER: Once = Once::new();
    if !io::stdin().is_terminal() || !IS_STDIN_READ.load(Ordering::Relaxed) {
        let keyboard = File::open("/dev/tty").ok()?;
        OWN_READER.call_once(|| {
            drop(tokio::spawn(async move {
                let mut unwanted = read(keyboard);
                while unwanted.recv().await.is_some() {}
            }))
        });
    }
    let (sender, line) = oneshot::channel();
    *WANTS_LINE.lock() = Some(sender);
    Some(line)
}

/// Stdin as it comes, until its end.
pub fn read_stdin() -> mpsc::Receiver<Bytes> {
    IS_STDIN_READ.store(true, Ordering::Relaxed);
    read(io::stdin())
}

fn read(source: impl AsFd + IsTerminal + Send + 'static) -> mpsc::Receiver<Bytes> {
    let (chunks, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        // `pinfold run ... &` must not be stopped for reading a terminal that the command may never want.
        let _ = spawn::refuse_background_reads();
        let mut buffer = vec![0; CHUNK];
        loop {
            match nix::unistd::read(&source, &mut buffer) {
                Ok(read @ 1..) => {
                    LAST_KEY_IS_CTRL_Z.store(CTRL_Z.contains(&&buffer[..read]), Ordering::Relaxed);
                    let mut chunk = Bytes::copy_from_slice(&buffer[..read]);
                    if let Some(asker) = WANTS_LINE.lock().take_if(|_| source.is_terminal()) {
                        let Err(unwanted) = asker.send(chunk) else { continue };
                        chunk = unwanted;
                    }
                    if chunks.blocking_send(chunk).is_err() {
                        return;
                    }
                }
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => {
                    let _ = poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                }
                // In the background, until the shell brings it back.
                Err(Errno::EIO) if source.is_terminal() => thread::sleep(Duration::from_millis(200)),
                _ => return,
            }
        }
    });
    receiver
}
