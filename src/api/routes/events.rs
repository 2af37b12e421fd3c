//! Events: a page at a time, or followed as JSON lines or server-sent events.

use std::{io, time::Duration};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, stream::try_unfold};
use hyper::{HeaderMap, header};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    extract::{self, NamedRun, Query},
    handler::Shared,
};
use crate::{
    api::error::ApiError,
    ipc::stream,
    model::{Event, EventPage},
    runs::{Caller, EventFeed, RunError},
};

pub const DEFAULT_PAGE: usize = 1000;
pub const MAX_PAGE: usize = 10_000;
/// A page stops growing once it has this much output, and one piece of a stream at the second.
const PAGE_BYTES: u64 = 1 << 20;
const PIECE_BYTES: u64 = 256 << 10;
/// How often an idle SSE stream gets a comment, which keeps proxies from closing it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum EventFormat {
    Page,
    Lines,
    Sse,
    /// For pinfold's own client, and only for a run's events.
    Own,
}

pub struct EventQuery {
    pub format: EventFormat,
    pub after: u64,
    pub limit: usize,
}

impl EventQuery {
    pub fn of(query: Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let format = EventFormat::of(&query, headers)?;
        // A browser reconnects to the same URL, so the header is the newer of the two.
        let resumed = text("last-event-id").map(|id| extract::parse("Last-Event-ID", id)).transpose()?;
        let after = resumed.or(query.get("after")?).unwrap_or(0);
        Ok(Self { format, after, limit: query.limit()?.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE) })
    }
}

impl EventFormat {
    pub fn of(query: &Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        Ok(match query.get("follow")? {
            Some(true) | None if accept.is_some_and(|accept| accept.contains("text/event-stream")) => {
                Self::Sse
            }
            Some(true) => Self::Lines,
            _ => Self::Page,
        })
    }

    pub fn for_events(self, headers: &HeaderMap) -> Self {
        if headers.get(header::ACCEPT).is_some_and(|accept| accept == stream::MEDIA_TYPE) {
            Self::Own
        } else {
            self
        }
    }

    pub fn encode<T: Serialize>(self, events: &[T], id: impl Fn(&T) -> u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for event in events {
            if self == Self::Sse {
                bytes.extend(format!("id: {}\ndata: ", id(event)).bytes());
            }
            serde_json::to_writer(&mut bytes, event)?;
            bytes.extend(if self == Self::Sse { &b"\n\n"[..] } else { b"\n" });
        }
        Ok(bytes)
    }

    /// Waits for `change`. Returns something to send if that takes too long.
    pub async fn idle(self, change: impl Future) -> Option<Vec<u8>> {
        match self {
            Self::Sse => timeout(KEEP_ALIVE, change).await.err().map(|_| b":\n\n".into()),
            _ => {
                change.await;
                None
            }
        }
    }

    pub fn respond(self, pieces: impl Stream<Item = io::Result<Vec<u8>>> + Send + 'static) -> Response {
        let kind = match self {
            Self::Sse => "text/event-stream",
            Self::Own => stream::MEDIA_TYPE,
            Self::Page | Self::Lines => "application/x-ndjson",
        };
        ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")], Body::from_stream(pieces))
            .into_response()
    }
}

pub async fn of_run(
    daemon: Shared,
    NamedRun(id): NamedRun,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let EventQuery { format, after, limit } = EventQuery::of(query, &headers)?;
    let feed = daemon.runs.reader.feed(&id, after).await?;
    if format == EventFormat::Page {
        let page = move |events: Vec<Event>| {
            Json(EventPage { next: events.last().map_or(after, |event| event.seq), events }).into_response()
        };
        let (response, feed) = feed.read(limit, PAGE_BYTES, page).await.map_err(RunError::from)?;
        feed.bookmark();
        return Ok(response);
    }
    Ok(follow(feed, format, &headers))
}

pub async fn attach(
    daemon: Shared,
    NamedRun(id): NamedRun,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(follow(daemon.runs.reader.recent_feed(&id).await?, EventFormat::Lines, &headers))
}

pub fn encode(format: EventFormat, events: &[Event]) -> io::Result<Vec<u8>> {
    if format == EventFormat::Own {
        Ok(stream::encode(events)?)
    } else {
        format.encode(events, |event| event.seq)
    }
}

fn follow(feed: EventFeed, format: EventFormat, headers: &HeaderMap) -> Response {
    let format = format.for_events(headers);
    format.respond(try_unfold(feed, move |mut feed| async move {
        while !feed.is_finished() {
            if let Some(comment) = format.idle(feed.changed()).await {
                return Ok(Some((comment, feed)));
            }
            let piece;
            (piece, feed) =
                feed.read(DEFAULT_PAGE, PIECE_BYTES, move |events| encode(format, &events)).await?;
            let piece = piece?;
            if !piece.is_empty() {
                return Ok(Some((piece, feed)));
            }
        }
        Ok(None)
    }))
}

pub async fn of_all(
    daemon: Shared,
    caller: Caller,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let labels = query.labels()?;
    let EventQuery { format, after, limit } = EventQuery::of(query, &headers)?;
    let (runs, scope) = (daemon.runs.clone(), caller.scope());
    if format == EventFormat::Page {
        return Ok(Json(runs.reader.lifecycle(scope, labels, after, limit).await?).into_response());
    }
    Ok(format.respond(try_unfold((runs, labels, after), move |(runs, labels, after)| async move {
        // Taken before the reading, so that nothing falls between the two.
        let mut changes = runs.scheduler.changes();
        loop {
            let page = runs
                .reader
                .lifecycle(scope, labels.clone(), after, DEFAULT_PAGE)
                .await
                .map_err(io::Error::other)?;
            let piece = if page.events.is_empty() {
                format.idle(changes.changed()).await
            } else {
                Some(format.encode(&page.events, |event| event.cursor)?)
            };
            if let Some(piece) = piece {
                return Ok(Some((piece, (runs, labels, page.next))));
            }
        }
    })))
}
