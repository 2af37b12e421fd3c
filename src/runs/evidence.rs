//! Picks out of a run's log the events that could explain it, without reading all of its output.

use std::{collections::VecDeque, io, sync::Arc};

use super::{RunError, Runs, blocking, log_follower::DAMAGED};
use crate::{
    ipc::log::{LogEntry, Position},
    model::{Concern, Event, EventKind, RunId, Timestamp},
};

/// How many are kept of each sort, the last ones.
const OUTPUT: usize = 32;
const TOOL_EVENTS: usize = 200;
const OTHERS: usize = 1500;

fn keep<T>(last: &mut VecDeque<T>, most: usize, item: T) {
    last.drain(..last.len().saturating_sub(most - 1));
    last.push_back(item);
}

impl Runs {
    /// In their order.
    pub async fn notable_events(self: &Arc<Self>, id: &RunId) -> Result<Vec<Event>, RunError> {
        let has_ended = self.get(id).await?.state.is_final();
        let (runs, id) = (self.clone(), id.clone());
        blocking(move || {
            let mut log = runs.files.read_log_or_empty(&id, Position::default())?;
            let (mut output, mut tools, mut others) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
            let mut before = log.position();
            while let Some((time, entry)) = log.next_entry()? {
                let event = |kind| Event { seq: log.position().seq, time, kind };
                match entry {
                    LogEntry::Output(_) => keep(&mut output, OUTPUT, before),
                    LogEntry::Event(
                        kind @ (EventKind::ToolStarted { .. }
                        | EventKind::ToolFinished { .. }
                        | EventKind::Message { .. }
                        | EventKind::Result { .. }),
                    ) => {
                        keep(&mut tools, TOOL_EVENTS, event(kind));
                    }
                    LogEntry::Event(EventKind::Usage(_)) | LogEntry::RecoveryRecord(_) => {}
                    LogEntry::Event(kind) => keep(&mut others, OTHERS, event(kind)),
                }
                before = log.position();
            }
            if has_ended && !(log.is_at_end()? && log.has_both_ends()?) {
                let kind = EventKind::concern(Concern::Damaged, DAMAGED.into());
                others.push_back(Event { seq: log.position().seq + 1, time: Timestamp::now(), kind });
            }
            let read = |at: Position| {
                log.seek(at);
                log.next_event(at.seq, u64::MAX).transpose()
            };
            let mut events = output.into_iter().filter_map(read).collect::<io::Result<Vec<_>>>()?;
            events.extend(tools.into_iter().chain(others));
            events.sort_by_key(|event| event.seq);
            Ok(events)
        })
        .await
    }
}
