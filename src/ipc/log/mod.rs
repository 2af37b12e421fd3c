//! The run log: one append-only file that holds all that happened in a run.
//!
//! The file starts with [`MAGIC`]. Each record is a header and a payload, with integers little-endian:
//!
//! | bytes | field |
//! |---|---|
//! | 1 | kind: 1 stdout, 2 stderr, 3 an event as JSON, 4 a [`RecoveryRecord`] as JSON, 5 and 6 a command's stdout and stderr after its 4-byte id |
//! | 4 | length of the payload |
//! | 8 | time, in milliseconds since 1970 |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the 17 bytes above |
//!
//! An event's `seq` is its place among the records that are not notes. The header has a checksum of its own so
//! that a reader can step over output without reading it, and past a damaged payload.

mod reader;
mod writer;

pub use reader::{LogEntry, Position, Reader};
use serde::{Deserialize, Serialize};
pub use writer::Writer;

use crate::model::{ProcessId, Timestamp};

/// The last byte is the format's version.
const MAGIC: &[u8; 8] = b"pinfold\x01";
/// The length of a log that has no record yet.
pub const EMPTY_LENGTH: u64 = MAGIC.len() as u64;
const HEADER: usize = 21;
const MAX_PAYLOAD: usize = 1 << 20;

const EVENT: u8 = 3;
const NOTE: u8 = 4;
const EXEC_STDOUT: u8 = 5;
const EXEC_STDERR: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputStream {
    Stdout = 1,
    Stderr = 2,
}

/// What a daemon needs in order to recover a run. Callers never see these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryRecord {
    /// The daemon has started this keeper.
    Keeper(ProcessId),
    /// The keeper has the run and is about to start it. No other keeper may ever be given it.
    Claimed,
    /// A process that must be gone before the run can be called ended. The agent is below the last one.
    Helper(ProcessId),
    /// This init, and so all that it starts, bears the mark that is made from its id.
    Marked(ProcessId),
}

struct Header {
    kind: u8,
    length: usize,
    time: Timestamp,
    checksum: u32,
}

impl Header {
    fn encode(&self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[0] = self.kind;
        bytes[1..5].copy_from_slice(&(self.length as u32).to_le_bytes());
        bytes[5..13].copy_from_slice(&self.time.as_millis().to_le_bytes());
        bytes[13..17].copy_from_slice(&self.checksum.to_le_bytes());
        let own = crc32fast::hash(&bytes[..17]);
        bytes[17..].copy_from_slice(&own.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8; HEADER]) -> Option<Self> {
        let (&kind, rest) = bytes.split_first()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (time, rest) = rest.split_first_chunk()?;
        let (checksum, own) = rest.split_first_chunk()?;
        let length = u32::from_le_bytes(*length) as usize;
        if crc32fast::hash(&bytes[..17]).to_le_bytes() != own || length > MAX_PAYLOAD {
            return None;
        }
        Some(Self {
            kind,
            length,
            time: Timestamp::from_millis(i64::from_le_bytes(*time)),
            checksum: u32::from_le_bytes(*checksum),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write};

    use super::*;
    use crate::model::{Chunk, EventKind, Outcome};

    fn sample() -> (Vec<u8>, Vec<EventKind>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::resume(File::options().append(true).open(file.path()).unwrap()).unwrap();
        let ended = EventKind::ended(Outcome::shutdown());
        writer.note(&RecoveryRecord::Claimed).unwrap();
        writer.output(OutputStream::Stdout, b"one").unwrap();
        writer.output(OutputStream::Stderr, b"\xfftwo").unwrap();
        writer.finish(&ended).unwrap();
        let events =
            vec![EventKind::Stdout(Chunk(b"one".into())), EventKind::Stderr(Chunk(b"\xfftwo".into())), ended];
        (std::fs::read(file.path()).unwrap(), events)
    }

    fn events(reader: &mut Reader) -> Vec<EventKind> {
        std::iter::from_fn(|| reader.next_event(0, u64::MAX).unwrap()).map(|event| event.kind).collect()
    }

    fn file_with(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn a_torn_tail_is_dropped_until_the_rest_arrives() {
        let (bytes, whole) = sample();
        for cut in 0..bytes.len() {
            let mut file = file_with(&bytes[..cut]);
            let mut reader = Reader::new(file.try_clone().unwrap(), Position::default());
            let mut read = events(&mut reader);
            assert!(read.len() < whole.len() && !reader.is_damaged(), "{cut}");
            file.write_all(&bytes[cut..]).unwrap();
            read.extend(events(&mut reader));
            assert_eq!(read, whole, "{cut}");
        }
    }

    #[test]
    fn a_paused_reader_sees_what_replaced_a_torn_tail() {
        let (bytes, whole) = sample();
        for forgets in [true, false] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let append = || File::options().append(true).open(file.path()).unwrap();
            append().write_all(&bytes[..bytes.len() - 1]).unwrap();
            let mut reader = Reader::new(file.reopen().unwrap(), Position::default());
            assert_eq!(reader.next_event(1, 2).unwrap().unwrap().kind, whole[1]);

            append().set_len(reader.position().offset).unwrap();
            let ended = EventKind::ended(Outcome::client_gone());
            Writer::resume(append()).unwrap().finish(&ended).unwrap();
            if forgets {
                reader.forget_read_ahead();
            }
            assert_eq!(events(&mut reader) == [ended], forgets);
        }
    }

    #[test]
    fn a_flipped_bit_never_passes_for_data() {
        let (bytes, whole) = sample();
        for at in 0..bytes.len() {
            let mut garbled = bytes.clone();
            garbled[at] ^= 0x10;
            let mut reader = Reader::new(file_with(&garbled), Position::default());
            let read = events(&mut reader);
            assert!(read.len() == whole.len() || reader.is_damaged(), "{at}");
            for (read, written) in read.iter().zip(&whole) {
                assert!(read == written || matches!(read, EventKind::Warning { .. }), "{at}: {read:?}");
            }
        }
    }
}
