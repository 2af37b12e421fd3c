//! The keeper's side of the run log: appends to it, holds output to its limit, and wakes the daemon.

use std::{
    cell::{Cell, RefCell},
    io::{self, Write},
    os::unix::net::UnixStream,
    rc::Rc,
    time::Instant,
};

use tokio::sync::Notify;

use crate::{
    ipc::log::Position,
    ipc::log::{OutputStream, RecoveryRecord, Writer},
    model::{EventKind, Outcome, Reason, Size},
};

pub struct RunLogger {
    writer: RefCell<Writer>,
    watchers: RefCell<Vec<UnixStream>>,
    output_limit: Option<Size>,
    output_bytes: Cell<u64>,
    last_output: Cell<Option<Instant>>,
    /// Why the log no longer has all of the output. Such a run must end, and cannot be a success.
    failure: RefCell<Option<Outcome>>,
    pub failed: Notify,
    has_ended: Cell<bool>,
}

impl RunLogger {
    pub fn new(writer: Writer, output_limit: Option<Size>) -> Rc<Self> {
        Rc::new(Self {
            writer: RefCell::new(writer),
            watchers: RefCell::default(),
            output_limit,
            output_bytes: Cell::new(0),
            last_output: Cell::new(None),
            failure: RefCell::new(None),
            failed: Notify::new(),
            has_ended: Cell::new(false),
        })
    }

    pub fn last_output(&self) -> Option<Instant> {
        self.last_output.get()
    }

    pub fn failure(&self) -> Option<Outcome> {
        self.failure.borrow().clone()
    }

    /// Whether a daemon was following when the log last grew.
    pub fn is_watched(&self) -> bool {
        !self.watchers.borrow().is_empty()
    }

    pub fn add_watcher(&self, watcher: UnixStream) -> io::Result<()> {
        watcher.set_nonblocking(true)?;
        self.watchers.borrow_mut().push(watcher);
        self.wake_watchers();
        Ok(())
    }

    /// Recovery rests on notes, so the run must not go on without one.
    pub fn note(&self, note: &RecoveryRecord) -> io::Result<()> {
        self.writer.borrow_mut().note(note).map(|()| self.wake_watchers())
    }

    pub fn event(&self, event: &EventKind) {
        self.append(|writer| writer.event(event));
    }

    pub fn position(&self) -> Position {
        self.writer.borrow().position()
    }

    pub fn output(&self, stream: OutputStream, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.last_output.set(Some(Instant::now()));
        }
        self.within_limit(bytes, |writer, kept| writer.output(stream, kept));
    }

    /// It counts toward the run's output, and is no sign of life from the run's own command.
    pub fn exec_output(&self, id: u32, stream: OutputStream, bytes: &[u8]) {
        self.within_limit(bytes, |writer, kept| writer.exec_output(id, stream, kept));
    }

    fn within_limit(&self, bytes: &[u8], write: impl FnOnce(&mut Writer, &[u8]) -> io::Result<()>) {
        if bytes.is_empty() || self.failure.borrow().is_some() {
            return;
        }
        // Each write is a record with a header, so output in single bytes would take twenty times its size.
        let bloated = |limit: Size| self.writer.borrow().length() / 2 > limit.0.saturating_add(1 << 20);
        let room = self
            .output_limit
            .map_or(u64::MAX, |limit| if bloated(limit) { 0 } else { limit.0 - self.output_bytes.get() });
        let kept = &bytes[..room.min(bytes.len() as u64) as usize];
        if !kept.is_empty() {
            self.output_bytes.set(self.output_bytes.get() + kept.len() as u64);
            self.append(|writer| write(writer, kept));
        }
        if kept.len() < bytes.len()
            && let Some(limit) = self.output_limit
        {
            let message = format!(
                "the run wrote more than its output limit of {limit}; limits.output changes the limit"
            );
            self.fail(Outcome::imposed(Reason::OutputLimit, message));
        }
    }

    /// The daemon hears of this when the keeper exits.
    pub fn finish(&self, ended: &EventKind) -> io::Result<()> {
        self.has_ended.set(true);
        self.writer.borrow_mut().finish(ended)
    }

    fn append(&self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        // A task that is dropped with the keeper may still have something to say.
        if self.has_ended.get() {
            return;
        }
        match write(&mut self.writer.borrow_mut()) {
            Ok(()) => self.wake_watchers(),
            Err(error) => {
                let message =
                    format!("cannot write the run's log: {error}; free some space, as with `pinfold gc`");
                self.fail(Outcome::imposed(Reason::DiskFull, message));
            }
        }
    }

    fn fail(&self, outcome: Outcome) {
        self.failure.borrow_mut().get_or_insert(outcome);
        self.failed.notify_one();
    }

    /// A watcher whose buffer is full has plenty of reminders, so a slow daemon never holds up the run.
    fn wake_watchers(&self) {
        self.watchers.borrow_mut().retain_mut(|watcher| match watcher.write(&[0]) {
            Ok(_) => true,
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
    }
}
