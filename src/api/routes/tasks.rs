//! Tasks.

use axum::{Json, response::IntoResponse};
use bytes::Bytes;
use hyper::StatusCode;

use super::{
    events::{DEFAULT_PAGE, MAX_PAGE},
    extract::{IdempotencyKey, NamedTask, Query, Traced},
    handler::{JsonResult, Shared},
};
use crate::{
    api::error::ApiError,
    model::{Cleanup, Diff, Task, TaskEventPage, TaskList},
    runs::{Caller, RunError, blocking},
    task::{self, Fields, Key, TaskError},
};

const DEFAULT_LIST: usize = 100;

/// A caller who hangs up must not leave a change half made.
async fn uninterrupted<T: Send + 'static>(
    change: impl Future<Output = Result<T, TaskError>> + Send + 'static,
) -> JsonResult<T> {
    Ok(Json(tokio::spawn(change).await.map_err(|error| RunError::Io(error.into()))??))
}

/// A request that makes or starts something, as it arrived.
struct RawRequest {
    /// A key holds for one route, under this name.
    route: &'static str,
    caller: u32,
    key: Option<String>,
    trace: Option<(String, String)>,
    body: Bytes,
}

impl RawRequest {
    async fn parse(self) -> Result<(Fields, Option<Key>), TaskError> {
        let Self { route, caller, key, trace, body } = self;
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
    IdempotencyKey(key): IdempotencyKey,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) =
        RawRequest { route: "create", caller: caller.account.uid, key, trace: None, body }.parse().await?;
    Ok((StatusCode::CREATED, respond(uninterrupted(daemon.tasks.clone().create(caller, fields, key)).await?)))
}

pub async fn list(daemon: Shared, caller: Caller, query: Query) -> JsonResult<TaskList> {
    Ok(Json(daemon.tasks.list(&caller, query.limit()?.unwrap_or(DEFAULT_LIST)).await))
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

pub async fn events(daemon: Shared, NamedTask(task): NamedTask, query: Query) -> JsonResult<TaskEventPage> {
    let (after, limit) =
        (query.get("after")?.unwrap_or(0), query.limit()?.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE));
    Ok(Json(daemon.tasks.events(&task, after, limit).await?))
}

pub async fn diff(daemon: Shared, NamedTask(task): NamedTask) -> JsonResult<Diff> {
    Ok(Json(daemon.tasks.clone().diff(task).await?))
}

pub async fn run(
    daemon: Shared,
    caller: Caller,
    NamedTask(task): NamedTask,
    IdempotencyKey(key): IdempotencyKey,
    Traced(trace): Traced,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) =
        RawRequest { route: "run", caller: caller.account.uid, key, trace, body }.parse().await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().run(task, fields, key)).await?))
}

pub async fn stop(daemon: Shared, caller: Caller, NamedTask(task): NamedTask) -> JsonResult<Task> {
    uninterrupted(daemon.tasks.clone().stop(task, caller)).await
}

pub async fn follow_up(
    daemon: Shared,
    caller: Caller,
    NamedTask(task): NamedTask,
    IdempotencyKey(key): IdempotencyKey,
    Traced(trace): Traced,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) =
        RawRequest { route: "follow-up", caller: caller.account.uid, key, trace, body }.parse().await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().follow_up(task, fields, key)).await?))
}

pub async fn request_changes(
    daemon: Shared,
    caller: Caller,
    NamedTask(task): NamedTask,
    IdempotencyKey(key): IdempotencyKey,
    Traced(trace): Traced,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let (fields, key) =
        RawRequest { route: "request-changes", caller: caller.account.uid, key, trace, body }.parse().await?;
    Ok(respond(uninterrupted(daemon.tasks.clone().request_changes(task, fields, key)).await?))
}

pub async fn clean_up(daemon: Shared, NamedTask(task): NamedTask, query: Query) -> JsonResult<Cleanup> {
    uninterrupted(daemon.tasks.clone().clean_up(task, query.flag("dryRun")?, query.flag("force")?)).await
}
