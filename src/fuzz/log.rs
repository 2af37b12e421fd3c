//! A run log: as a keeper may write it, as it grows, and damaged. Each line is a record's kind and payload.

use std::{
    env,
    fs::{self, File},
    io::Write,
    process,
    sync::atomic::{AtomicU64, Ordering},
};

use super::{dice::Dice, lines};
use crate::{
    ipc::log::{LogEntry, OutputStream, Position, Reader, Writer},
    model::{Chunk, Event, EventKind},
};

const MAGIC: &[u8] = b"pinfold\x01";
const NOTE: u8 = 4;

pub fn check(input: &[u8]) {
    let mut dice = Dice::of(input);
    let records: Vec<(u8, &[u8])> =
        lines(input).filter_map(<[u8]>::split_first).map(|(kind, rest)| (kind % 8, rest)).collect();
    let log = [MAGIC.into()].into_iter().chain(records.iter().map(encode)).collect::<Vec<_>>().concat();

    let mut reader = reader_of(&log);
    let events = rest_of(&mut reader);
    assert!(!reader.is_damaged() && reader.position().offset == log.len() as u64);
    let written: Vec<_> = records.iter().filter(|(kind, _)| *kind != NOTE).collect();
    assert!(events.iter().map(|event| event.seq).eq(1..=written.len() as u64));
    for (event, (kind, payload)) in events.iter().zip(written) {
        match kind {
            1 => assert_eq!(event.kind, EventKind::Stdout(Chunk(payload.to_vec()))),
            2 => assert_eq!(event.kind, EventKind::Stderr(Chunk(payload.to_vec()))),
            _ => assert!(serde_json::to_vec(event).is_ok(), "the daemon cannot serve {event:?}"),
        }
    }

    check_paging(&mut reader, &events, &mut dice);
    check_growth(&log, &events, &mut dice);
    check_damage(&log, &events, &mut dice);
    check_writer(&events);
    // With no checksum of ours, it is most unlikely to be a log at all.
    let mut raw = reader_of(&[MAGIC, input].concat());
    rest_of(&mut raw);
    assert!(raw.position().offset <= (MAGIC.len() + input.len()) as u64);
}

/// A page is a slice of the whole, and skimming counts as reading does.
fn check_paging(reader: &mut Reader, events: &[Event], dice: &mut Dice) {
    let (end, until) = (reader.position(), dice.below(events.len() + 1));
    let after = dice.below(until + 1);
    reader.seek(Position::default());
    let page = std::iter::from_fn(|| reader.next_event(after as u64, until as u64).unwrap());
    assert_eq!(page.collect::<Vec<_>>(), events[after..until]);
    reader.seek(Position::default());
    while let Some((_, entry)) = reader.next_entry().unwrap() {
        if let LogEntry::Event(kind) = entry {
            assert_eq!(kind, events[reader.position().seq as usize - 1].kind);
        }
    }
    assert_eq!(reader.position(), end);
}

/// A follower reads the same, wherever it catches up with the writer.
fn check_growth(log: &[u8], events: &[Event], dice: &mut Dice) {
    let mut file = scratch();
    let mut reader = Reader::new(file.try_clone().unwrap(), Position::default());
    let mut followed = Vec::new();
    for piece in dice.cut(log) {
        file.write_all(piece).unwrap();
        followed.extend(rest_of(&mut reader));
        assert!(!reader.is_damaged());
    }
    assert_eq!(followed, events);
}

/// Damage loses events, and says so. It never changes one.
fn check_damage(log: &[u8], events: &[Event], dice: &mut Dice) {
    let mut damaged = log.to_vec();
    // A CRC-32 catches every burst of up to four bytes, so a miss here is the reader's.
    let (at, length, fill) = (dice.below(log.len()), 1 + dice.below(4), dice.below(256) as u8);
    for byte in damaged.iter_mut().skip(at).take(length) {
        *byte = fill;
    }
    let mut reader = reader_of(&damaged);
    let read = rest_of(&mut reader);
    assert!(read.len() == events.len() || read.len() < events.len() && reader.is_damaged());
    for (read, written) in read.iter().zip(events) {
        let is_lost = matches!(&read.kind, EventKind::Warning { message, .. } if message.contains("damaged"));
        assert!(read == written || is_lost && read.seq == written.seq, "{read:?} is not {written:?}");
    }
}

/// Whatever event can be read can be written, and is then read as the same kind.
fn check_writer(events: &[Event]) {
    let file = scratch();
    let mut writer = Writer::resume(file.try_clone().unwrap()).unwrap();
    for event in events {
        match &event.kind {
            EventKind::Stdout(Chunk(bytes)) => writer.output(OutputStream::Stdout, bytes).unwrap(),
            other => writer.event(other).unwrap(),
        }
    }
    let again = rest_of(&mut Reader::new(file, Position::default()));
    assert_eq!(again.len(), events.len());
    for (again, event) in again.iter().zip(events) {
        assert_same(&again.kind, &event.kind);
    }
}

/// Equal, but for fractions: serde_json may read the last digit of one otherwise.
pub(super) fn assert_same(read: &EventKind, written: &EventKind) {
    match written {
        EventKind::Usage(_) | EventKind::ToolStarted { .. } => {
            assert_eq!(std::mem::discriminant(read), std::mem::discriminant(written), "{written:?}");
        }
        _ => assert_eq!(read, written),
    }
}

/// From the format's description, and not by the writer, since a keeper can write anything.
fn encode((kind, payload): &(u8, &[u8])) -> Vec<u8> {
    let (length, time) = (payload.len() as u32, payload.first_chunk::<8>().unwrap_or(&[0; 8]));
    let header =
        [&[*kind][..], &length.to_le_bytes(), time, &crc32fast::hash(payload).to_le_bytes()].concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), payload].concat()
}

fn rest_of(reader: &mut Reader) -> Vec<Event> {
    std::iter::from_fn(|| reader.next_event(0, u64::MAX).unwrap()).collect()
}

fn reader_of(bytes: &[u8]) -> Reader {
    let mut file = scratch();
    file.write_all(bytes).unwrap();
    Reader::new(file, Position::default())
}

/// A new file without a name.
fn scratch() -> File {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let name = format!("pinfold-fuzz-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    let path = env::temp_dir().join(name);
    let file = File::options().read(true).append(true).create_new(true).open(&path).unwrap();
    fs::remove_file(path).unwrap();
    file
}
