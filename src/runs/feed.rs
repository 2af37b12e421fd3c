//! Reads a run's events for a caller, straight from its log. A slow reader holds up nobody else.

use std::{io, sync::Arc};

use tokio::sync::watch;

use super::{
    RunError, RunReader, blocking,
    followers::Follower,
    live::View,
    log_follower::{DAMAGED, and_damaged},
};
use crate::{
    ipc::log::{LogEntry, Position, Reader},
    model::clip,
    model::{Concern, Event, EventKind, Run, RunId, Timestamp},
};

const REPLAY: u64 = 64 << 10;

/// Among which a run's last complaint is looked for.
const LAST_EVENTS: usize = 30;

pub struct EventFeed {
    run_reader: Arc<RunReader>,
    id: RunId,
    reader: Reader,
    after: u64,
    source: Source,
    finished: bool,
    is_followed: bool,
    _follower: Option<Follower>,
    /// The `seq` of the warning that stands for the lost part of the log, once reading has come to that.
    loss_at: Option<u64>,
}

enum Source {
    Live(watch::Receiver<View>),
    Ended(Box<Run>),
}

impl RunReader {
    /// A feed that starts with the last screenfuls of a terminal's output.
    pub async fn recent_feed(self: &Arc<Self>, id: &RunId) -> Result<EventFeed, RunError> {
        let run = self.get(id).await?;
        if !run.tty {
            return Err(RunError::NoTerminal(id.clone()));
        }
        let mut reader = self.open_log(id, Position::default()).await?;
        let skipped = blocking(move || {
            let (mut to_skip, mut position) = (run.output_bytes.saturating_sub(REPLAY), Position::default());
            while let Some((_, entry)) = reader.next_entry()? {
                let length = if let LogEntry::Output(length) = entry { length } else { 0 };
                if to_skip == 0 || length > to_skip {
                    break;
                }
                to_skip -= length;
                position = reader.position();
            }
            io::Result::Ok(position)
        });
        let position = skipped.await?;
        self.bookmarks.add(id.clone(), position);
        self.feed(id, position.seq).await
    }

    /// The `seq` of the last event of a run that has ended.
    pub async fn last_seq(self: &Arc<Self>, id: &RunId) -> Result<u64, RunError> {
        let mut reader = self.open_log(id, Position::default()).await?;
        blocking(move || {
            let mut has_end = false;
            while let Some((_, entry)) = reader.next_entry()? {
                has_end |= matches!(entry, LogEntry::Event(EventKind::Ended { .. }));
            }
            // For a log that lacks its end, a feed makes up a warning and an end.
            Ok(reader.position().seq + if has_end { 0 } else { 2 })
        })
        .await
    }

    pub async fn feed(self: &Arc<Self>, id: &RunId, after: u64) -> Result<EventFeed, RunError> {
        self.feed_from(id, self.bookmarks.nearest(id, after), after).await
    }

    /// `position` is at or before the event `after`.
    pub(super) async fn feed_from(
        self: &Arc<Self>,
        id: &RunId,
        position: Position,
        after: u64,
    ) -> Result<EventFeed, RunError> {
        let live = self.scheduler.live(id);
        let source = match &live {
            Some(live) => Source::Live(live.watch()),
            None => Source::Ended(self.get(id).await?.into()),
        };
        let reader = self.open_log(id, position).await?;
        Ok(EventFeed {
            run_reader: self.clone(),
            id: id.clone(),
            reader,
            after,
            source,
            finished: false,
            is_followed: false,
            _follower: live.map(|live| live.followers.add()),
            loss_at: None,
        })
    }

    /// The end of what a run that has ended wrote to stderr, on one line.
    pub async fn last_complaint(self: &Arc<Self>, id: &RunId) -> Option<String> {
        let after = self.last_seq(id).await.ok()?.saturating_sub(LAST_EVENTS as u64);
        let (events, _) =
            self.feed(id, after).await.ok()?.read(LAST_EVENTS, 4 << 20, |events| events).await.ok()?;
        let said = events.iter().rfind(|event| matches!(event.kind, EventKind::Stderr(_)))?.kind.text()?;
        Some(clip(&said.split_whitespace().collect::<Vec<_>>().join(" "), 500))
    }

    pub(super) async fn open_log(&self, id: &RunId, position: Position) -> Result<Reader, RunError> {
        let store = self.store.clone();
        let id = id.clone();
        Ok(blocking(move || store.files.read_log_or_empty(&id, position)).await?)
    }

    /// The run, with a word in its `message` if it has ended and its log has since lost its start or its end.
    pub async fn get_checked(self: &Arc<Self>, id: &RunId) -> Result<Run, RunError> {
        let mut run = self.get(id).await?;
        if !run.state.is_final() {
            return Ok(run);
        }
        let store = self.store.clone();
        blocking(move || {
            if !store.files.read_log_or_empty(&run.id, Position::default())?.has_both_ends()? {
                run.message = Some(and_damaged(run.message));
            }
            Ok(run)
        })
        .await
    }
}

impl EventFeed {
    /// Whether `ended` has been read, or lay before the start.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Returns when there may be more to read.
    pub async fn changed(&mut self) {
        self.is_followed = true;
        if let Source::Live(view) = &mut self.source {
            // Nothing beyond a loss can be read, so only the end is left to wait for.
            let seq = if self.loss_at.is_some() { u64::MAX } else { self.reader.position().seq };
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
            self.run_reader.bookmarks.add(self.id, self.reader.position());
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
            if first_offset
                .is_some_and(|first| self.reader.position().offset >= u64::saturating_add(first, bytes))
            {
                break;
            }
            // The event at `after` is read too, since it may be the last.
            let next = match self.loss_at {
                Some(_) => None,
                None => self.reader.next_event(self.after.saturating_sub(1), until)?,
            };
            let Some(event) = next else {
                self.finished = ended.is_some();
                if self.has_lost_the_rest(until, ended.is_some())? {
                    events.extend(self.stand_ins(ended.as_ref(), limit - events.len())?);
                }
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

    /// With nothing more to read: whether there should have been more.
    fn has_lost_the_rest(&mut self, until: u64, has_ended: bool) -> io::Result<bool> {
        if self.loss_at.is_some() {
            return Ok(true);
        }
        if !has_ended {
            return Ok(self.reader.position().seq < until);
        }
        // A sound log is read to its end in vain by a caller who asks for what comes after that.
        let is_past_the_end = self.after > self.reader.position().seq;
        Ok(!(is_past_the_end && self.reader.is_at_end()? && self.reader.has_both_ends()?))
    }

    /// Up to `room` of what stands for the lost part of the log: a warning, and then the run's end as it is known.
    fn stand_ins(&mut self, ended: Option<&Run>, room: usize) -> io::Result<Vec<Event>> {
        let mut loss_at = self.loss_at.unwrap_or(self.reader.position().seq + 1);
        if self.after > loss_at + 1 {
            // The caller has had events that are now lost. An empty page would say that there were no more.
            if !self.is_followed {
                return Err(io::Error::new(io::ErrorKind::InvalidData, DAMAGED));
            }
            loss_at = self.after.saturating_add(1);
        }
        self.loss_at = Some(loss_at);
        let time = ended.and_then(|run| run.ended_at).unwrap_or_else(Timestamp::now);
        let mut events =
            vec![Event { seq: loss_at, time, kind: EventKind::concern(Concern::Damaged, DAMAGED.into()) }];
        events.extend(ended.and_then(|run| ending_of(run, loss_at.saturating_add(1))));
        events.retain(|event| event.seq > self.after);
        if events.len() > room {
            events.truncate(room);
            self.finished = false;
        }
        self.after = events.last().map_or(self.after, |event| event.seq);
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
