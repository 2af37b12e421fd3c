//! A run's events as the daemon streams them to pinfold's own client. Each is a line of JSON, as for any caller,
//! except output: that is a line `[SEQ, TIME, IS_STDERR, LENGTH]` and then the bytes as they are, which spares both
//! ends its escaping. So a client can also read the stream of a daemon that does not know this one.

use crate::model::{Chunk, Event, EventKind, Timestamp};

/// What to put in `Accept`.
pub const MEDIA_TYPE: &str = "application/vnd.pinfold.events.v1";

type Head = (u64, Timestamp, bool, usize);

pub fn encode(events: &[Event]) -> serde_json::Result<Vec<u8>> {
    let output = |event: &'_ Event| match &event.kind {
        EventKind::Stdout(Chunk(bytes)) | EventKind::Stderr(Chunk(bytes)) => bytes.len(),
        _ => 0,
    };
    let mut encoded = Vec::with_capacity(events.iter().map(|event| 64 + output(event)).sum());
    for event in events {
        let bytes = match &event.kind {
            EventKind::Stdout(Chunk(bytes)) | EventKind::Stderr(Chunk(bytes)) => {
                let head: Head =
                    (event.seq, event.time, matches!(event.kind, EventKind::Stderr(_)), bytes.len());
                serde_json::to_writer(&mut encoded, &head).map(|()| &bytes[..])?
            }
            _ => serde_json::to_writer(&mut encoded, event).map(|()| &[][..])?,
        };
        encoded.push(b'\n');
        encoded.extend_from_slice(bytes);
    }
    Ok(encoded)
}

/// The first event and its length, once all of it is in `bytes`.
pub fn decode(bytes: &[u8]) -> serde_json::Result<Option<(Event, usize)>> {
    let Some(line) = memchr::memchr(b'\n', bytes).map(|end| &bytes[..=end]) else { return Ok(None) };
    if !line.starts_with(b"[") {
        return Ok(Some((serde_json::from_slice(line)?, line.len())));
    }
    let (seq, time, is_stderr, length): Head = serde_json::from_slice(line)?;
    let kind = if is_stderr { EventKind::Stderr } else { EventKind::Stdout };
    let event = |output: &[u8]| (Event { seq, time, kind: kind(Chunk(output.into())) }, line.len() + length);
    Ok(bytes[line.len()..].get(..length).map(event))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_event_comes_back_when_its_last_byte_has_come() {
        let kinds = [
            EventKind::Stdout(Chunk(b"[1]\n\xff".into())),
            EventKind::Stderr(Chunk(vec![])),
            EventKind::warning("a\nb"),
        ];
        for kind in kinds {
            let event = Event { seq: 7, time: Timestamp::from_millis(5), kind };
            let as_json = [serde_json::to_vec(&event).unwrap(), b"\n".into()].concat();
            for bytes in [encode(std::slice::from_ref(&event)).unwrap(), as_json] {
                assert!((0..bytes.len()).all(|cut| decode(&bytes[..cut]).unwrap().is_none()));
                assert_eq!(decode(&bytes.repeat(2)).unwrap(), Some((event.clone(), bytes.len())));
            }
        }
    }
}
