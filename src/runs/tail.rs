//! Folds a run's log into the run, and into what recovery needs to know about it.

use std::{fs::File, io};

use crate::{
    model::{EventKind, Outcome, ProcessId, Run, Spec, Timestamp},
    store::{RunFiles, StoreError},
    wire::log::{Entry, Note, Position, Reader, Writer},
};

/// Records in one step, after which other tasks get a turn.
const STEP: usize = 1024;
/// A keeper notes two for each try at a sandbox, and has ended those of its earlier tries.
const MAX_HELPERS: usize = 4;

pub struct Tail {
    reader: Reader,
    pub run: Run,
    pub keeper: Option<ProcessId>,
    claimed: bool,
    pub helpers: Vec<ProcessId>,
    pub marked: Option<ProcessId>,
}

impl Tail {
    pub fn open(files: &RunFiles, spec: &Spec) -> Result<Self, StoreError> {
        let reader = files.read_log(&spec.id, Position::default())?;
        Ok(Self {
            reader,
            run: Run::queued(spec),
            keeper: None,
            claimed: false,
            helpers: Vec::new(),
            marked: None,
        })
    }

    pub fn seq(&self) -> u64 {
        self.reader.position().seq
    }

    /// Whether the agent may have been started. A log that cannot be read cannot show that it was not.
    pub fn is_claimed(&self) -> bool {
        self.claimed || self.seq() > 0 || self.reader.is_damaged()
    }

    pub fn has_ended(&self) -> bool {
        self.run.state.is_final()
    }

    /// Reads a bounded amount, and returns whether that was all there is for now.
    pub fn step(&mut self) -> io::Result<bool> {
        for _ in 0..STEP {
            let next = if self.has_ended() { None } else { self.reader.next_entry()? };
            let Some((time, entry)) = next else { return Ok(true) };
            match entry {
                Entry::Output(bytes) => self.run.apply_output(time, bytes),
                Entry::Event(event) => self.run.apply(time, event),
                Entry::Note(Some(Note::Keeper(keeper))) => self.keeper = Some(keeper),
                Entry::Note(Some(Note::Helper(helper))) => {
                    self.helpers.drain(..self.helpers.len().saturating_sub(MAX_HELPERS - 1));
                    self.helpers.push(helper);
                }
                Entry::Note(Some(Note::Marked(init))) => self.marked = Some(init),
                Entry::Note(_) => self.claimed = true,
            }
        }
        Ok(false)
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
    pub fn settle(&mut self, files: &RunFiles, log: &File, outcome: Outcome) {
        let (now, id) = (Timestamp::now(), self.run.id.clone());
        let ended = EventKind::Ended {
            state: outcome.state(),
            outcome,
            duration_ms: self.run.elapsed_ms(now),
            resources: None,
        };
        let written = self.writer(files, log).and_then(|mut writer| writer.finish(&ended));
        if let Err(error) = written.and_then(|()| self.read_all()) {
            tracing::error!(run_id = %id, "cannot write the end of the run to its log: {error}");
        }
        if !self.has_ended() {
            self.run.apply(now, ended);
        }
    }
}
