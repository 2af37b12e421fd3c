//! One stream of events across a task's runs, with its own activity between them.

use std::sync::Arc;

use super::{Slot, TaskError, Tasks, record::HistoryEntry};
use crate::{
    model::{Event, EventKind, TaskEvent, TaskEventPage},
    runs::RunError,
};

/// A page stops growing once it has about this much output.
const PAGE_BYTES: u64 = 1 << 20;

impl Tasks {
    /// The next events, once there are any. Returns none if the task is gone, or `until_rest` and it is at rest.
    pub async fn next_events(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        after: u64,
        limit: usize,
        until_rest: bool,
    ) -> Result<Vec<TaskEvent>, TaskError> {
        let mut changes = slot.changed.subscribe();
        loop {
            // These are taken before the reading, so that nothing falls between the two.
            let record = slot.record();
            let mut run_changes =
                record.open_run().and_then(|id| self.runs.scheduler.live(&id)).map(|live| live.watch());
            let mut stages = self.runs.scheduler.changes();
            let events = self.events(slot, after, limit).await?.events;
            if !events.is_empty()
                || until_rest && record.is_at_rest()
                || !self.all.lock().contains_key(&record.id)
            {
                return Ok(events);
            }
            let run_changed = async {
                match &mut run_changes {
                    Some(run) => drop(run.changed().await),
                    // An open run that is not live yet is being accepted.
                    None if record.open_run().is_some() => drop(stages.changed().await),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = run_changed => {}
            }
        }
    }

    /// The events of a run that retention has removed leave a gap in `seq`.
    pub async fn events(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        after: u64,
        limit: usize,
    ) -> Result<TaskEventPage, TaskError> {
        self.catch_up(slot).await;
        let (mut events, mut before, mut bytes) = (Vec::new(), 0u64, 0);
        for entry in slot.record().history {
            if events.len() == limit || bytes >= PAGE_BYTES {
                break;
            }
            let (id, count) = match entry {
                HistoryEntry::Activity { time, kind, message } => {
                    before += 1;
                    let event = Event { seq: before, time, kind: EventKind::Activity { kind, message } };
                    if before > after {
                        events.push(TaskEvent { run_id: None, event });
                    }
                    continue;
                }
                HistoryEntry::Run { id, settled, role: _ } => (id, settled.map(|settled| settled.events)),
            };
            let start = before;
            before += count.unwrap_or(0);
            if count.is_some() && before <= after {
                continue;
            }
            let feed = match self.runs.reader.feed(&id, after.saturating_sub(start)).await {
                Err(RunError::NotFound(_)) => continue,
                feed => feed?,
            };
            let (read, feed) =
                feed.read(limit - events.len(), PAGE_BYTES, |read| read).await.map_err(RunError::from)?;
            bytes +=
                read.iter().map(|event| event.kind.text().map_or(0, |text| text.len() as u64)).sum::<u64>();
            events.extend(read.into_iter().map(|event| TaskEvent {
                run_id: Some(id.clone()),
                event: Event { seq: start + event.seq, ..event },
            }));
            if !feed.is_finished() {
                feed.bookmark();
                break;
            }
        }
        Ok(TaskEventPage { next: events.last().map_or(after, |last| last.event.seq), events })
    }
}
