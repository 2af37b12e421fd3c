//! Folds a run's log into the run, and into what recovery needs to know about it.

use std::{fs::File, io, os::unix::net::UnixStream, time::Duration};

use crate::{
    ipc::{
        channel::Channel,
        control::{self, Envelope, Request},
        log::{LogEntry, Position, Reader, RecoveryRecord, Writer},
    },
    model::{Concern, DailySpend, Day, EventKind, Outcome, ProcessId, Reason, Run, Spec, Spend, Timestamp},
    store::{RunFiles, StoreError},
    sys::socket::Address,
};

/// What is said of a run whose log has lost something, wherever its events or its record are shown.
pub const DAMAGED: &str = "the run's log is damaged, and some of its output and events are lost";
/// How long past its grace a keeper whose log was removed has to leave.
const LEAVE_TIME: Duration = Duration::from_secs(10);
/// Records in one step, after which other tasks get a turn.
const STEP: usize = 1024;
/// A keeper notes two for each try at a sandbox, and has ended those of its earlier tries.
const MAX_HELPERS: usize = 4;

pub struct LogFollower {
    reader: Reader,
    pub run: Run,
    pub spending: DailySpend,
    pub keeper: Option<ProcessId>,
    claimed: bool,
    pub helpers: Vec<ProcessId>,
    pub marked: Option<ProcessId>,
    /// Whether the run had a control socket, which is made only after a keeper has been noted in the log.
    had_socket: bool,
    /// Whether the last reading stopped anywhere but at the end of a sound log.
    stopped_short: bool,
    /// Whether something that was written is known to be lost.
    damaged: bool,
    /// The run as it was known before this reading, if it had started by then.
    known: Option<Run>,
}

impl LogFollower {
    pub fn open(files: &RunFiles, spec: &Spec) -> Result<Self, StoreError> {
        let had_socket = files.has_socket(&spec.id);
        Ok(Self {
            reader: files.read_log_or_empty(&spec.id, Position::default())?,
            run: Run::queued(spec),
            spending: DailySpend::default(),
            keeper: None,
            claimed: false,
            helpers: Vec::new(),
            marked: None,
            had_socket,
            stopped_short: false,
            damaged: false,
            known: None,
        })
    }

    /// Takes `run` in place of the log's account, should the log no longer show that the run started.
    pub fn recall(&mut self, run: Run) {
        if run.started_at.is_some() && !run.state.is_final() {
            self.known = Some(run);
        }
    }

    pub fn mark_damaged(&mut self) {
        self.damaged = true;
    }

    pub fn seq(&self) -> u64 {
        self.reader.position().seq
    }

    /// Whether the agent may have been started. A log that cannot be read cannot show that it was not.
    pub fn is_claimed(&self) -> bool {
        self.claimed || self.seq() > 0 || self.stopped_short || self.damaged
    }

    pub fn has_ended(&self) -> bool {
        self.run.state.is_final()
    }

    /// Reads a bounded amount, and returns whether that was all there is for now.
    pub fn step(&mut self) -> io::Result<bool> {
        for _ in 0..STEP {
            if self.has_ended() {
                return Ok(true);
            }
            let Some((time, entry)) = self.reader.next_entry()? else {
                self.look_for_loss()?;
                return Ok(true);
            };
            match entry {
                LogEntry::Event(EventKind::Warning { about: Some(Concern::Damaged), .. }) => {
                    self.damaged = true
                }
                LogEntry::Output(bytes) => self.run.apply_output(time, bytes),
                LogEntry::Event(event) => {
                    if let EventKind::Usage(usage) = event {
                        self.spending.update(Day::of(time), Spend::of(Some(usage)));
                    }
                    self.run.apply(time, event)
                }
                LogEntry::RecoveryRecord(Some(RecoveryRecord::Keeper(keeper))) => self.keeper = Some(keeper),
                LogEntry::RecoveryRecord(Some(RecoveryRecord::Helper(helper))) => {
                    self.helpers.drain(..self.helpers.len().saturating_sub(MAX_HELPERS - 1));
                    self.helpers.push(helper);
                }
                LogEntry::RecoveryRecord(Some(RecoveryRecord::Marked(init))) => self.marked = Some(init),
                LogEntry::RecoveryRecord(_) => self.claimed = true,
            }
        }
        Ok(false)
    }

    fn look_for_loss(&mut self) -> io::Result<()> {
        self.stopped_short = !self.reader.is_at_end()? || (self.had_socket && self.keeper.is_none());
        if let Some(known) = self.known.take()
            && self.run.started_at.is_none()
        {
            self.run = known;
            self.damaged = true;
        }
        Ok(())
    }

    pub fn read_all(&mut self) -> io::Result<()> {
        while !self.step()? {}
        Ok(())
    }

    /// Takes over as the writer of the locked `log`, all of which has been read.
    pub fn writer(&self, files: &RunFiles, log: &File) -> io::Result<Writer> {
        files.trim_log(&self.run.id, log, &self.reader).map_err(io::Error::other)?;
        Writer::resume(log.try_clone()?)
    }

    /// Ends a run that has no keeper to do so. It ends even if its log cannot say so.
    pub fn finalize(&mut self, files: &RunFiles, log: &File, outcome: Outcome) {
        self.finalize_with(files, log, outcome, Vec::new());
    }

    /// The same, with `warnings` before the end. They are written only after the log has been looked at for damage.
    pub fn finalize_with(
        &mut self,
        files: &RunFiles,
        log: &File,
        outcome: Outcome,
        warnings: Vec<EventKind>,
    ) {
        let id = self.run.id.clone();
        // The socket goes only once the run has ended, so this log has lost its end. State from another boot may have
        // come from a backup, which keeps no sockets.
        let was_tidied = self.is_claimed() && !files.has_socket(&id) && outcome.reason != Reason::HostRestart;
        let is_damaged = self.damaged || self.stopped_short || was_tidied;
        let ended = if is_damaged {
            self.stop_any_keeper(files);
            self.ending_after_damage(outcome, was_tidied)
        } else {
            self.ending(outcome)
        };
        if let Err(error) = self.write_end(files, log, &warnings, &ended, is_damaged) {
            tracing::error!(run_id = %id, "cannot write the end of the run to its log: {error}");
        }
        if !self.has_ended() {
            self.run.apply(Timestamp::now(), ended);
        }
    }

    /// Ends a run whose log lacks its end, and writes nothing.
    pub fn give_up(&mut self) {
        let ended = self.ending_after_damage(Outcome::imposed(Reason::KeeperLost, ""), true);
        self.run.apply(Timestamp::now(), ended);
    }

    fn ending(&self, outcome: Outcome) -> EventKind {
        let duration_ms = self.run.elapsed_ms(Timestamp::now());
        EventKind::Ended { state: outcome.state(), outcome, duration_ms, resources: None }
    }

    /// The keeper's own, if that lies whole beyond the damage. Otherwise the run is lost, and not one that never ran.
    fn ending_after_damage(&mut self, presumed: Outcome, was_tidied: bool) -> EventKind {
        if let Ok(Some(EventKind::Ended { state, mut outcome, duration_ms, resources })) =
            self.reader.ending()
        {
            outcome.message = Some(and_damaged(outcome.message));
            return EventKind::Ended { state, outcome, duration_ms, resources };
        }
        let still_holds = match presumed.reason {
            Reason::HostRestart => true,
            Reason::KeeperLost => !was_tidied && self.keeper.is_some(),
            _ => false,
        };
        let outcome = if still_holds {
            Outcome { message: Some(and_damaged(presumed.message)), ..presumed }
        } else {
            Outcome::imposed(Reason::KeeperLost, format!("{DAMAGED}, so how the run ended is not known"))
        };
        self.ending(outcome)
    }

    fn write_end(
        &mut self,
        files: &RunFiles,
        log: &File,
        warnings: &[EventKind],
        ended: &EventKind,
        is_damaged: bool,
    ) -> io::Result<()> {
        if is_damaged {
            // The damage may lie in what has been read already.
            self.reader = files.read_log(&self.run.id, Position::default()).map_err(io::Error::other)?;
            while self.reader.next_entry()?.is_some() {}
        }
        let mut writer = self.writer(files, log)?;
        for warning in warnings {
            if let Err(error) = writer.event(warning) {
                tracing::error!(run_id = %self.run.id, "cannot add to the run's log: {error}; {warning:?}");
            }
        }
        if is_damaged {
            // With an end, the log would otherwise pass for whole.
            writer.event(&EventKind::concern(Concern::Damaged, DAMAGED.into()))?;
        }
        writer.finish(ended)?;
        self.read_all()
    }

    /// A keeper's lock is on the file that it was given. If someone has removed that, the keeper may live on.
    fn stop_any_keeper(&self, files: &RunFiles) {
        let send = |request| -> io::Result<UnixStream> {
            let channel =
                Channel(UnixStream::connect(Address::of(&files.control_socket(&self.run.id))?.path())?);
            channel.send(&Envelope { version: control::VERSION, request }, &[])?;
            Ok(channel.0)
        };
        let Ok(mut watch) = send(Request::Watch) else { return };
        let _stop = send(Request::Stop(Outcome::imposed(Reason::KeeperLost, DAMAGED)));
        let patience = Duration::from_millis(self.run.limits.grace_ms) + LEAVE_TIME;
        // The connection closes when the keeper exits.
        if watch.set_read_timeout(Some(patience)).is_ok() {
            let _ = io::copy(&mut watch, &mut io::sink());
        }
    }
}

/// A run's `message`, with the damage to its log added.
pub fn and_damaged(message: Option<String>) -> String {
    match message {
        Some(message) if message.contains(DAMAGED) => message,
        Some(message) => format!("{message}; {DAMAGED}"),
        None => DAMAGED.into(),
    }
}
