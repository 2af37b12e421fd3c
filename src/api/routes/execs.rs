//! Commands in a live run.

use axum::{
    Json,
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream::try_unfold;

use super::{
    events::{self, EventFormat, EventQuery},
    extract::{IdempotencyKey, LastName, NamedRun, Query},
    handler::{JsonResult, Shared},
    runs::json,
};
use crate::{
    api::error::ApiError,
    ipc::control::Request,
    model::{EventPage, Exec, ExecPage, ExecRequest, RunId, SignalRequest},
    runs::{Caller, ExecFeed, RunError},
};

const MAX_PAGE: usize = 100;

/// The command that the path names.
pub struct ExecId(u32);

impl<S: Send + Sync> FromRequestParts<S> for ExecId {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let LastName(id) = LastName::from_request_parts(head, state).await?;
        Ok(Self(id.parse().map_err(|_| RunError::NoExec)?))
    }
}

pub async fn start(
    daemon: Shared,
    caller: Caller,
    NamedRun(run): NamedRun,
    IdempotencyKey(key): IdempotencyKey,
    query: Query,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, ApiError> {
    let request: ExecRequest = json(&body).await?;
    drop(body);
    let wait = query.get("wait")?.or(request.wait).unwrap_or(true);
    let EventQuery { format, after, .. } = EventQuery::of(query, &headers)?;
    let execs = &daemon.runs.execs;
    let place = execs.start(&caller, &run, request, key).await?;
    let mut response = match format {
        EventFormat::Page => Json(execs.get(&run, place, wait).await?).into_response(),
        _ => follow(execs.feed(&run, place, after).await?, format, &headers),
    };
    // The run's id too, for a caller who named it by `last`.
    response.headers_mut().extend(
        format!("/api/runs/{run}/exec/{}", place.id)
            .parse()
            .ok()
            .map(|path| (axum::http::header::LOCATION, path)),
    );
    Ok(response)
}

pub async fn list(daemon: Shared, NamedRun(run): NamedRun, query: Query) -> JsonResult<ExecPage> {
    let limit = query.limit()?.unwrap_or(MAX_PAGE).min(MAX_PAGE);
    Ok(Json(daemon.runs.execs.list(&run, query.get("after")?.unwrap_or(0), limit).await?))
}

pub async fn get(daemon: Shared, NamedRun(run): NamedRun, ExecId(id): ExecId) -> JsonResult<Exec> {
    let execs = &daemon.runs.execs;
    Ok(Json(execs.get(&run, execs.find(&run, id).await?, false).await?))
}

pub async fn wait(daemon: Shared, NamedRun(run): NamedRun, ExecId(id): ExecId) -> JsonResult<Exec> {
    let execs = &daemon.runs.execs;
    Ok(Json(execs.get(&run, execs.find(&run, id).await?, true).await?))
}

pub async fn events(
    daemon: Shared,
    NamedRun(run): NamedRun,
    ExecId(id): ExecId,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let EventQuery { format, after, limit } = EventQuery::of(query, &headers)?;
    let execs = &daemon.runs.execs;
    let mut feed = execs.feed(&run, execs.find(&run, id).await?, after).await?;
    if format != EventFormat::Page {
        return Ok(follow(feed, format, &headers));
    }
    loop {
        let (mut events, is_all) = feed.read().await.map_err(RunError::from)?;
        if is_all || !events.is_empty() {
            events.truncate(limit);
            return Ok(Json(EventPage { next: events.last().map_or(after, |last| last.seq), events })
                .into_response());
        }
    }
}

fn follow(feed: ExecFeed, format: EventFormat, headers: &HeaderMap) -> Response {
    let format = format.for_events(headers);
    format.respond(try_unfold(feed, move |mut feed| async move {
        while !feed.is_finished() {
            if let Some(comment) = format.idle(feed.changed()).await {
                return Ok(Some((comment, feed)));
            }
            let (events, _) = feed.read().await?;
            if !events.is_empty() {
                return Ok(Some((events::encode(format, &events)?, feed)));
            }
        }
        Ok(None)
    }))
}

pub async fn signal(
    daemon: Shared,
    NamedRun(run): NamedRun,
    ExecId(id): ExecId,
    body: Bytes,
) -> JsonResult<Accepted> {
    let SignalRequest { signal } = json(&body).await?;
    order(daemon, &run, Request::SignalExec(id, signal), None).await
}

pub async fn resize(
    daemon: Shared,
    NamedRun(run): NamedRun,
    ExecId(id): ExecId,
    body: Bytes,
) -> JsonResult<Accepted> {
    order(daemon, &run, Request::ResizeExec(id, json(&body).await?), None).await
}

pub async fn stdin(
    daemon: Shared,
    NamedRun(run): NamedRun,
    ExecId(id): ExecId,
    query: Query,
    body: Bytes,
) -> JsonResult<Accepted> {
    let request = Request::ExecStdin { id, offset: query.get("offset")?, close: query.flag("close")? };
    order(daemon, &run, request, Some(&body)).await
}

/// It is done, and there is no more to say.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Accepted {}

async fn order(daemon: Shared, run: &RunId, request: Request, bytes: Option<&[u8]>) -> JsonResult<Accepted> {
    daemon.runs.execs.order(run, request, bytes).await?;
    Ok(Json(Accepted {}))
}
