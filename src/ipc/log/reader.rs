//! Reads a run log, which may be growing, torn or garbled. A keeper wrote it, so nothing in it is trusted.

use std::{fs::File, io, os::unix::fs::FileExt};

use super::{
    EVENT, HEADER, Header, MAGIC, MAX_PAYLOAD, NOTE, OutputStream, RecoveryRecord, {EXEC_STDERR, EXEC_STDOUT},
};
use crate::model::{Chunk, Concern, Event, EventKind, Timestamp};

const STDOUT: u8 = OutputStream::Stdout as u8;
const STDERR: u8 = OutputStream::Stderr as u8;
const READ_AHEAD: usize = 4096;

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub offset: u64,
    /// The `seq` of the last event before it.
    pub seq: u64,
}

/// A record, with output reduced to its length.
pub enum LogEntry {
    Output(u64),
    Event(EventKind),
    RecoveryRecord(Option<RecoveryRecord>),
}

pub struct Reader {
    file: File,
    position: Position,
    /// Whole records end at or before this, as far as is known.
    length: u64,
    window: Vec<u8>,
    window_start: u64,
    damaged: bool,
}

impl Reader {
    pub fn new(file: File, position: Position) -> Self {
        Self { file, position, length: 0, window: Vec::new(), window_start: 0, damaged: false }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn seek(&mut self, position: Position) {
        self.position = position;
    }

    /// Whether reading stopped at something that is not a record, and not merely at an unfinished one.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    /// Whether all of the file has been read, as whole records. One that was emptied or cut shorter has not.
    pub fn is_at_end(&self) -> io::Result<bool> {
        Ok(self.position.offset > 0 && self.position.offset == self.file.metadata()?.len())
    }

    /// Whether the file starts as a log does, and ends with `ended`. What lies between is not read.
    pub fn has_both_ends(&mut self) -> io::Result<bool> {
        Ok(self.bytes(0, MAGIC.len())? == Some(MAGIC) && self.ending()?.is_some())
    }

    /// The last record, if that is `ended`. It is sought from the end of the file, so earlier damage does not hide it.
    pub fn ending(&mut self) -> io::Result<Option<EventKind>> {
        let length = self.file.metadata()?.len();
        for most in [READ_AHEAD, HEADER + MAX_PAYLOAD] {
            let count = length.min(most as u64);
            let Some(bytes) = self.bytes(length - count, count as usize)? else { return Ok(None) };
            for start in memchr::memrchr_iter(EVENT, bytes) {
                let Some((header, payload)) = bytes[start..].split_first_chunk() else { continue };
                let Some(header) = Header::decode(header) else { continue };
                if header.length == payload.len() && header.checksum == crc32fast::hash(payload) {
                    let event = serde_json::from_slice(payload).ok();
                    return Ok(event.filter(|event| matches!(event, EventKind::Ended { .. })));
                }
            }
        }
        Ok(None)
    }

    /// The next record, or `None` if there is no whole one yet.
    pub fn next_entry(&mut self) -> io::Result<Option<(Timestamp, LogEntry)>> {
        let Some(header) = self.header()? else { return Ok(None) };
        let entry = match header.kind {
            STDOUT | STDERR => LogEntry::Output(header.length as u64),
            EXEC_STDOUT | EXEC_STDERR => {
                LogEntry::Output(header.length.saturating_sub(size_of::<u32>()) as u64)
            }
            NOTE => LogEntry::RecoveryRecord(
                self.payload(&header)?.and_then(|json| serde_json::from_slice(json).ok()),
            ),
            _ => LogEntry::Event(self.event(&header)?),
        };
        self.advance(&header);
        Ok(Some((header.time, entry)))
    }

    /// The next event with a `seq` above `after` and at most `until`.
    pub fn next_event(&mut self, after: u64, until: u64) -> io::Result<Option<Event>> {
        while self.position.seq < until
            && let Some(header) = self.header()?
        {
            let wanted = header.kind != NOTE && self.position.seq >= after;
            let kind = if wanted { Some(self.event(&header)?) } else { None };
            self.advance(&header);
            if let Some(kind) = kind {
                return Ok(Some(Event { seq: self.position.seq, time: header.time, kind }));
            }
        }
        Ok(None)
    }

    fn advance(&mut self, header: &Header) {
        self.position.offset += (HEADER + header.length) as u64;
        self.position.seq += u64::from(header.kind != NOTE);
    }

    fn event(&mut self, header: &Header) -> io::Result<EventKind> {
        let event = self.payload(header)?.and_then(|bytes| match header.kind {
            STDOUT => Some(EventKind::Stdout(Chunk(bytes.into()))),
            STDERR => Some(EventKind::Stderr(Chunk(bytes.into()))),
            EXEC_STDOUT | EXEC_STDERR => {
                let (id, output) = bytes.split_first_chunk()?;
                let (exec_id, chunk) = (u32::from_le_bytes(*id), Chunk(output.into()));
                Some(if header.kind == EXEC_STDOUT {
                    EventKind::ExecStdout { exec_id, chunk }
                } else {
                    EventKind::ExecStderr { exec_id, chunk }
                })
            }
            EVENT => serde_json::from_slice(bytes).ok(),
            _ => Some(EventKind::Unknown),
        });
        Ok(event.unwrap_or_else(|| {
            EventKind::concern(Concern::Damaged, "this event is damaged in the run's log".into())
        }))
    }

    /// The header at the position, if all of its record has been written.
    fn header(&mut self) -> io::Result<Option<Header>> {
        if self.position.offset == 0 {
            match self.bytes(0, MAGIC.len())?.map(|start| start == MAGIC) {
                Some(true) => self.position.offset = MAGIC.len() as u64,
                found => return Ok(self.stop(found.is_some())),
            }
        }
        let at = self.position.offset;
        match self.bytes(at, HEADER)?.and_then(<[u8]>::first_chunk).map(Header::decode) {
            Some(Some(header)) if self.has(at + (HEADER + header.length) as u64)? => Ok(Some(header)),
            found => Ok(self.stop(matches!(found, Some(None)))),
        }
    }

    /// A writer may cut an unfinished record off and put another in its place. A reader that paused before it
    /// came to the end of the log calls this before it goes on.
    pub fn forget_read_ahead(&mut self) {
        self.length = 0;
        self.window = Vec::new();
    }

    fn stop(&mut self, damaged: bool) -> Option<Header> {
        self.damaged = damaged;
        self.forget_read_ahead();
        None
    }

    fn payload(&mut self, header: &Header) -> io::Result<Option<&[u8]>> {
        let bytes = self.bytes(self.position.offset + HEADER as u64, header.length)?;
        Ok(bytes.filter(|bytes| crc32fast::hash(bytes) == header.checksum))
    }

    fn has(&mut self, length: u64) -> io::Result<bool> {
        if self.length < length {
            self.length = self.file.metadata()?.len();
        }
        Ok(self.length >= length)
    }

    fn bytes(&mut self, at: u64, count: usize) -> io::Result<Option<&[u8]>> {
        if at < self.window_start || at + count as u64 > self.window_start + self.window.len() as u64 {
            self.window.resize(count + READ_AHEAD, 0);
            let read = match self.file.read_at(&mut self.window, at) {
                Ok(read) => read,
                Err(error) => {
                    self.window.clear();
                    return Err(error);
                }
            };
            self.window.truncate(read);
            self.window_start = at;
        }
        Ok(self.window[(at - self.window_start) as usize..].get(..count))
    }
}
