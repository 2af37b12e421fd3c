//! Reads a run's events for a caller, straight from its log. A slow reader holds up nobody else.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, PoisonError},
};

use tokio::sync::watch;

use super::{RunError, Runs, blocking, live::View};
use crate::{
    model::{Event, EventKind, Run, RunId},
    wire::log::{Entry, Position, Reader},
};

const REPLAY: u64 = 64 << 10;
const MAX_BOOKMARKS: usize = 256;

/// Where recent pages ended, so that paging through a long log does not read it from the start each time.
#[derive(Default)]
pub struct Bookmarks(Mutex<VecDeque<(RunId, Position)>>);

impl Bookmarks {
    fn nearest(&self, id: &RunId, after: u64) -> Position {
        let marks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = marks.iter().filter(|(marked, position)| marked == id && position.seq <= after);
        usable.map(|(_, position)| *position).max_by_key(|position| position.seq).unwrap_or_default()
    }

    fn add(&self, id: RunId, position: Position) {
        let mut marks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        marks.truncate(MAX_BOOKMARKS - 1);
        marks.push_front((id, position));
    }
}

pub struct Feed {
    runs: Arc<Runs>,
    id: RunId,
    reader: Reader,
    after: u64,
    source: Source,
    finished: bool,
}

enum Source {
    Live(watch::Receiver<View>),
    Ended(Box<Run>),
}

impl Runs {
    /// A feed that starts with the last screenfuls of a terminal's output.
    pub async fn recent_feed(self: &Arc<Self>, id: &RunId) -> Result<Feed, RunError> {
        let run = Some(self.get(id).await?)
            .filter(|run| run.tty)
            .ok_or_else(|| RunError::NoTerminal(id.clone()))?;
        let mut reader = self.files.read_log(id, Position::default())?;
        let skipped = blocking(move || {
            let (mut to_skip, mut position) = (run.output_bytes.saturating_sub(REPLAY), Position::default());
            while let Some((_, entry)) = reader.next_entry()? {
                let length = if let Entry::Output(length) = entry { length } else { 0 };
                let Some(left) = to_skip.checked_sub(length).filter(|_| to_skip > 0) else { break };
                (to_skip, position) = (left, reader.position());
            }
            io::Result::Ok(position)
        });
        let position = skipped.await?;
        self.bookmarks.add(id.clone(), position);
        self.feed(id, position.seq).await
    }

    /// The `seq` of the last event of a run that has ended.
    pub async fn last_seq(self: &Arc<Self>, id: &RunId) -> Result<u64, RunError> {
        let mut reader = self.files.read_log(id, Position::default())?;
        blocking(move || {
            let mut has_end = false;
            while let Some((_, entry)) = reader.next_entry()? {
                has_end |= matches!(entry, Entry::Event(EventKind::Ended { .. }));
            }
            // A feed makes up an end that the log lacks.
            Ok(reader.position().seq + u64::from(!has_end))
        })
        .await
    }

    pub async fn feed(self: &Arc<Self>, id: &RunId, after: u64) -> Result<Feed, RunError> {
        let source = match self.live(id) {
            Some(live) => Source::Live(live.watch()),
            None => Source::Ended(self.get(id).await?.into()),
        };
        let reader = self.files.read_log(id, self.bookmarks.nearest(id, after))?;
        Ok(Feed { runs: self.clone(), id: id.clone(), reader, after, source, finished: false })
    }
}

impl Feed {
    /// Whether `ended` has been read, or lay before the start.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Returns when there may be more to read.
    pub async fn changed(&mut self) {
        if let Source::Live(view) = &mut self.source {
            let seq = self.reader.position().seq;
            let _ = view.wait_for(|view| view.seq > seq || view.run.state.is_final()).await;
        }
    }

    /// Up to `limit` events, or the first that reach `bytes` of log, passed through `encode` off the main threads.
    pub async fn read<T: Send + 'static>(
        mut self,
        limit: usize,
        bytes: u64,
        encode: impl FnOnce(Vec<Event>) -> T + Send + 'static,
    ) -> io::Result<(T, Self)> {
        blocking(move || self.events(limit, bytes).map(|events| (encode(events), self))).await
    }

    /// Lets the next page start where this one stopped.
    pub fn bookmark(self) {
        if !self.finished {
            self.runs.bookmarks.add(self.id, self.reader.position());
        }
    }

    fn events(&mut self, limit: usize, bytes: u64) -> io::Result<Vec<Event>> {
        let (until, ended) = match &self.source {
            Source::Ended(run) => (u64::MAX, Some((**run).clone())),
            Source::Live(view) => {
                let view = view.borrow();
                (view.seq, view.run.state.is_final().then(|| view.run.clone()))
            }
        };
        // What lay past the last `until` may have been a killed keeper's torn record, where `ended` is now.
        self.reader.forget_read_ahead();
        let (mut events, mut first_offset) = (Vec::new(), None);
        while !self.finished && events.len() < limit {
            if first_offset.is_some_and(|first| self.reader.position().offset >= first + bytes) {
                break;
            }
            // The event at `after` is read too, since it may be the last.
            let Some(event) = self.reader.next_event(self.after.saturating_sub(1), until)? else {
                self.finished = ended.is_some();
                // The log of an ended run lacks its end if the disk was full, or if it was damaged since.
                let seq = self.reader.position().seq + 1;
                events.extend(ended.filter(|_| seq > self.after).and_then(|run| ending_of(&run, seq)));
                break;
            };
            self.finished = matches!(event.kind, EventKind::Ended { .. });
            if event.seq > self.after {
                first_offset.get_or_insert(self.reader.position().offset);
                events.push(event);
            }
        }
        Ok(events)
    }
}

fn ending_of(run: &Run, seq: u64) -> Option<Event> {
    let kind = EventKind::Ended {
        state: run.state,
        outcome: run.outcome()?,
        duration_ms: run.duration_ms,
        resources: run.resources,
    };
    Some(Event { seq, time: run.ended_at?, kind })
}
