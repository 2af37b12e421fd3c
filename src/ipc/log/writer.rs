//! Appends to a run log. Whoever holds the log's lock is its only writer.

use std::{
    fs::File,
    io::{self, Write},
};

use super::{
    EVENT, HEADER, Header, MAGIC, MAX_PAYLOAD, NOTE, OutputStream, RecoveryRecord,
    {EXEC_STDERR, EXEC_STDOUT, Position},
};
use crate::{
    model::{EventKind, Timestamp},
    sys::disk,
};

/// Kept allocated past the end of the log, so that a full disk still has room for `ended`.
const RESERVE: u64 = 16 << 10;

pub struct Writer {
    file: File,
    length: u64,
    reserved_to: u64,
    events: u64,
    buffer: Vec<u8>,
}

impl Writer {
    /// Carries on at the end of `file`, which is open for appending and ends with a whole record or is empty.
    pub fn resume(file: File) -> io::Result<Self> {
        let mut length = file.metadata()?.len();
        if length == 0 {
            disk::reserve(&file, 0, 2 * RESERVE)?;
            (&file).write_all(MAGIC)?;
            length = MAGIC.len() as u64;
        }
        Ok(Self { file, length, reserved_to: 2 * RESERVE, events: 0, buffer: Vec::new() })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn output(&mut self, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        self.append(stream as u8, bytes)
    }

    pub fn exec_output(&mut self, id: u32, stream: OutputStream, bytes: &[u8]) -> io::Result<()> {
        let kind = if stream == OutputStream::Stdout { EXEC_STDOUT } else { EXEC_STDERR };
        self.append(kind, &[&id.to_le_bytes(), bytes].concat())
    }

    /// The end of a log that had no event when this writer took it, as a keeper's has not.
    pub fn position(&self) -> Position {
        Position { offset: self.length, seq: self.events }
    }

    pub fn event(&mut self, event: &EventKind) -> io::Result<()> {
        self.append(EVENT, &serde_json::to_vec(event)?)
    }

    pub fn note(&mut self, note: &RecoveryRecord) -> io::Result<()> {
        self.append(NOTE, &serde_json::to_vec(note)?)
    }

    /// Appends the last event, into the reserve if need be, and syncs.
    pub fn finish(&mut self, ended: &EventKind) -> io::Result<()> {
        self.write(EVENT, &serde_json::to_vec(ended)?)?;
        self.file.sync_data()
    }

    fn append(&mut self, kind: u8, payload: &[u8]) -> io::Result<()> {
        let needed = self.length + (HEADER + payload.len()) as u64 + RESERVE;
        if needed > self.reserved_to {
            // Steps grow with the log, so that a large one does not pay for an allocation at every record.
            let generous = needed + self.length.min(4 << 20);
            let reserve = |to: u64| disk::reserve(&self.file, self.length, to - self.length).map(|()| to);
            self.reserved_to = reserve(generous).or_else(|_| reserve(needed))?;
        }
        self.write(kind, payload)
    }

    fn write(&mut self, kind: u8, payload: &[u8]) -> io::Result<()> {
        if payload.len() > MAX_PAYLOAD {
            return Err(io::Error::other("the record is too long for the log"));
        }
        let header = Header {
            kind,
            length: payload.len(),
            time: Timestamp::now(),
            checksum: crc32fast::hash(payload),
        };
        self.buffer.clear();
        self.buffer.extend(header.encode());
        self.buffer.extend(payload);
        if let Err(error) = self.file.write_all(&self.buffer) {
            // Half a record would hide every later one.
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += self.buffer.len() as u64;
        self.events += u64::from(kind != NOTE);
        Ok(())
    }
}
