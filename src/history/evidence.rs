//! Picks out of a run's log the events that could explain it, without reading all of its output.

use std::collections::VecDeque;

use crate::{
    ipc::log::{LogEntry, Position},
    model::{Concern, Event, EventKind, RunId, Timestamp},
    runs::{DAMAGED, RunError},
    store::RunFiles,
};

/// How many are kept of each sort, the last ones.
const OUTPUT: usize = 32;
const TOOL_EVENTS: usize = 200;
const OTHERS: usize = 1500;
/// More output is kept if it takes more to have this many bytes. Some programs, such as curl, write an error byte by byte.
const OUTPUT_BYTES: u64 = 4096;

fn keep<T>(last: &mut VecDeque<T>, most: usize, item: T) {
    last.drain(..last.len().saturating_sub(most - 1));
    last.push_back(item);
}

/// The events come in their order. `has_ended` is whether the run had ended before this call. Blocks.
pub fn notable_events(files: &RunFiles, id: &RunId, has_ended: bool) -> Result<Vec<Event>, RunError> {
    let mut log = files.read_log_or_empty(id, Position::default())?;
    let (mut output, mut tools, mut others) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
    let (mut before, mut output_bytes) = (log.position(), 0);
    while let Some((time, entry)) = log.next_entry()? {
        let event = |kind| Event { seq: log.position().seq, time, kind };
        match entry {
            LogEntry::Output(length) => {
                output.push_back((before, length.max(1)));
                output_bytes += length.max(1);
                while output.len() > OUTPUT && output_bytes - output[0].1 >= OUTPUT_BYTES {
                    output_bytes -= output[0].1;
                    output.pop_front();
                }
            }
            LogEntry::Event(
                kind @ (EventKind::ToolStarted { .. }
                | EventKind::ToolFinished { .. }
                | EventKind::Message { .. }
                | EventKind::Result { .. }),
            ) => {
                keep(&mut tools, TOOL_EVENTS, event(kind));
            }
            LogEntry::Event(
                EventKind::Usage(_)
                | EventKind::Request(_)
                | EventKind::Prompt { .. }
                | EventKind::ExecStarted(_)
                | EventKind::ExecEnded(_)
                | EventKind::Transfer { .. },
            )
            | LogEntry::RecoveryRecord(_) => {}
            LogEntry::Event(kind) => keep(&mut others, OTHERS, event(kind)),
        }
        before = log.position();
    }
    if has_ended && !(log.is_at_end()? && log.has_both_ends()?) {
        let kind = EventKind::concern(Concern::Damaged, DAMAGED.into());
        others.push_back(Event { seq: log.position().seq + 1, time: Timestamp::now(), kind });
    }
    let mut events = Vec::new();
    for (at, _) in output {
        log.seek(at);
        events.extend(log.next_event(at.seq, u64::MAX)?);
    }
    events.extend(tools.into_iter().chain(others));
    events.sort_by_key(|event| event.seq);
    Ok(events)
}
