//! Tasks.

use axum::{
    Json,
    extract::FromRequestParts,
    http::request::Parts,
    response::IntoResponse,
    {http::HeaderMap, response::Response},
};
use bytes::Bytes;
use hyper::StatusCode;

use super::{
    events::{EventFormat, EventQuery},
    extract::LastName,
    extract::{IdempotencyKey, NamedTask, Query, Traced},
    handler::{JsonResult, Shared},
};
use crate::{
    api::error::ApiError,
    model::{Cleanup, Diff, FollowUpList, RunFilter, Task, TaskList},
    runs::{Caller, RunError, blocking},
    task::{self, Fields, Key, TaskError},
};
use futures_util::stream::try_unfold;
use std::io;

/// A caller who hangs up must not leave a change half made.
async fn uninterrupted<T: Send + 'static>(
    change: impl Future<Output = Result<T, TaskError>> + Send + 'static,
) -> JsonResult<T> {
    Ok(Json(tokio::spawn(change).await.map_err(|error| RunError::Io(error.into()))??))
}

/// The headers of a request that makes or starts something.
pub struct StartHeaders {
    caller: u32,
    key: Option<String>,
    trace: Option<(String, String)>,
}

impl<S: Sync> FromRequestParts<S> for StartHeaders {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        Ok(Self {
            caller: Caller::from_request_parts(head, state).await?.account.uid,
            key: IdempotencyKey::from_request_parts(head, state).await?.0,
            trace: Traced::from_request_parts(head, state).await?.0,
        })
    }
}

impl StartHeaders {
    /// A key holds for one route, under the name `route`.
    async fn with_body(self, route: &'static str, body: Bytes) -> Result<(Fields, Option<Key>), TaskError> {
        let Self { caller, key, trace } = self;
        blocking(move || {
            let fields = Fields::parse(&body)?;
            let key = match key {
                Some(text) => Some(Key { caller, route, text, digest: fields.digest()? }),
                None => None,
            };
            Ok((fields.traced(trace)?, key))
        })
        .await
    }
}

fn respond(Json(task::TaskReply { task, replayed }): Json<task::TaskReply>) -> impl IntoResponse {
    (replayed.then_some([("idempotent-replayed", "true")]), Json(task))
}

pub async fn create(
    daemon: Shared,
    caller: Caller,
    headers: StartHeaders,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) = StartHeaders { trace: None, ..headers }.with_body("create", body).await?;
    Ok((StatusCode::CREATED, respond(uninterrupted(daemon.tasks.clone().create(caller, fields, key)).await?)))
}

pub async fn list(daemon: Shared, caller: Caller, query: Query) -> JsonResult<TaskList> {
    let filter = RunFilter {
        labels: query.labels()?,
        limit: query.limit()?,
        after: query.get("after")?,
        ..RunFilter::default()
    };
    Ok(Json(daemon.tasks.list(&caller, &filter).await))
}

pub async fn get(daemon: Shared, NamedTask(task): NamedTask) -> Json<Task> {
    Json(daemon.tasks.view(&task).await)
}

pub async fn update(daemon: Shared, NamedTask(task): NamedTask, body: Bytes) -> JsonResult<Task> {
    let fields = blocking(move || Fields::parse(&body)).await?;
    uninterrupted(daemon.tasks.clone().update(task, fields)).await
}

pub async fn delete(daemon: Shared, NamedTask(task): NamedTask) -> JsonResult<Cleanup> {
    uninterrupted(daemon.tasks.clone().delete(task)).await
}

pub async fn events(
    daemon: Shared,
    NamedTask(task): NamedTask,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let (tasks, until_rest) = (daemon.tasks.clone(), query.flag("untilRest")?);
    let EventQuery { format, after, limit } = EventQuery::of(query, &headers)?;
    if format == EventFormat::Page {
        return Ok(Json(tasks.events(&task, after, limit).await?).into_response());
    }
    Ok(format.respond(try_unfold((tasks, task, after), move |(tasks, task, after)| async move {
        let mut events = Ok(Vec::new());
        let next = async { events = tasks.next_events(&task, after, limit, until_rest).await };
        if let Some(comment) = format.idle(next).await {
            return Ok(Some((comment, (tasks, task, after))));
        }
        let events = events.map_err(io::Error::other)?;
        let Some(last) = events.last() else { return Ok(None) };
        Ok(Some((format.encode(&events, |it| it.event.seq)?, (tasks, task, last.event.seq))))
    })))
}

pub async fn wait(daemon: Shared, NamedTask(task): NamedTask) -> Json<Task> {
    Json(daemon.tasks.wait(&task).await)
}

pub async fn commit(daemon: Shared, NamedTask(task): NamedTask, body: Bytes) -> JsonResult<Task> {
    let fields = blocking(move || Fields::parse(&body)).await?;
    uninterrupted(daemon.tasks.clone().commit(task, fields)).await
}

pub async fn sync(daemon: Shared, NamedTask(task): NamedTask, body: Bytes) -> JsonResult<Task> {
    let fields = blocking(move || Fields::parse(&body)).await?;
    uninterrupted(daemon.tasks.clone().sync(task, fields)).await
}

pub async fn exec(
    daemon: Shared,
    NamedTask(task): NamedTask,
    headers: StartHeaders,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) = headers.with_body("exec", body).await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().exec(task, fields, key)).await?))
}

pub async fn follow_ups(daemon: Shared, NamedTask(task): NamedTask) -> Json<FollowUpList> {
    Json(daemon.tasks.follow_ups(&task))
}

pub async fn cancel_follow_up(
    daemon: Shared,
    NamedTask(task): NamedTask,
    LastName(id): LastName,
) -> JsonResult<Task> {
    uninterrupted(daemon.tasks.clone().cancel_follow_up(task, id)).await
}

pub async fn diff(daemon: Shared, NamedTask(task): NamedTask) -> JsonResult<Diff> {
    Ok(Json(daemon.tasks.clone().diff(task).await?))
}

pub async fn run(
    daemon: Shared,
    NamedTask(task): NamedTask,
    headers: StartHeaders,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) = headers.with_body("run", body).await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().run(task, fields, key)).await?))
}

pub async fn stop(daemon: Shared, caller: Caller, NamedTask(task): NamedTask) -> JsonResult<Task> {
    uninterrupted(daemon.tasks.clone().stop(task, caller)).await
}

pub async fn follow_up(
    daemon: Shared,
    NamedTask(task): NamedTask,
    headers: StartHeaders,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) = headers.with_body("follow-up", body).await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().follow_up(task, fields, key)).await?))
}

pub async fn request_changes(
    daemon: Shared,
    NamedTask(task): NamedTask,
    headers: StartHeaders,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) = headers.with_body("request-changes", body).await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().request_changes(task, fields, key)).await?))
}

pub async fn clean_up(daemon: Shared, NamedTask(task): NamedTask, query: Query) -> JsonResult<Cleanup> {
    uninterrupted(daemon.tasks.clone().clean_up(task, query.flag("dryRun")?, query.flag("force")?)).await
}
