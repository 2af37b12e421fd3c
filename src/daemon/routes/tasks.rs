//! Tasks.

use axum::Json;
use bytes::Bytes;
use hyper::StatusCode;

use super::{
    Answer, ApiError, Shared,
    events::{DEFAULT_PAGE, MAX_PAGE},
    extract::{NamedTask, Query, Traced},
};
use crate::{
    model::{Cleanup, Diff, Task, TaskEventPage, TaskList},
    runs::{Caller, RunError},
    task::{Fields, TaskError},
};

const DEFAULT_LIST: usize = 100;

/// A caller who hangs up must not leave a change half made.
async fn whole<T: Send + 'static>(
    change: impl Future<Output = Result<T, TaskError>> + Send + 'static,
) -> Answer<T> {
    Ok(Json(tokio::spawn(change).await.map_err(|error| RunError::Io(error.into()))??))
}

pub async fn create(
    daemon: Shared,
    caller: Caller,
    body: Bytes,
) -> Result<(StatusCode, Json<Task>), ApiError> {
    Ok((StatusCode::CREATED, whole(daemon.tasks.clone().create(caller, Fields::parse(&body)?)).await?))
}

pub async fn list(daemon: Shared, caller: Caller, query: Query) -> Answer<TaskList> {
    Ok(Json(daemon.tasks.list(&caller, query.limit()?.unwrap_or(DEFAULT_LIST)).await))
}

pub async fn get(daemon: Shared, NamedTask(task): NamedTask) -> Json<Task> {
    Json(daemon.tasks.view(&task).await)
}

pub async fn update(daemon: Shared, NamedTask(task): NamedTask, body: Bytes) -> Answer<Task> {
    whole(daemon.tasks.clone().update(task, Fields::parse(&body)?)).await
}

pub async fn delete(daemon: Shared, NamedTask(task): NamedTask) -> Answer<Cleanup> {
    whole(daemon.tasks.clone().delete(task)).await
}

pub async fn events(daemon: Shared, NamedTask(task): NamedTask, query: Query) -> Answer<TaskEventPage> {
    let (after, limit) =
        (query.get("after")?.unwrap_or(0), query.limit()?.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE));
    Ok(Json(daemon.tasks.events(&task, after, limit).await?))
}

pub async fn diff(daemon: Shared, NamedTask(task): NamedTask) -> Answer<Diff> {
    Ok(Json(daemon.tasks.diff(&task).await?))
}

pub async fn run(
    daemon: Shared,
    NamedTask(task): NamedTask,
    Traced(trace): Traced,
    body: Bytes,
) -> Answer<Task> {
    whole(daemon.tasks.clone().run(task, Fields::parse(&body)?.traced(trace))).await
}

pub async fn stop(daemon: Shared, caller: Caller, NamedTask(task): NamedTask) -> Answer<Task> {
    whole(daemon.tasks.clone().stop(task, caller)).await
}

pub async fn follow_up(
    daemon: Shared,
    NamedTask(task): NamedTask,
    Traced(trace): Traced,
    body: Bytes,
) -> Answer<Task> {
    whole(daemon.tasks.clone().follow_up(task, Fields::parse(&body)?.traced(trace))).await
}

pub async fn request_changes(
    daemon: Shared,
    NamedTask(task): NamedTask,
    Traced(trace): Traced,
    body: Bytes,
) -> Answer<Task> {
    whole(daemon.tasks.clone().request_changes(task, Fields::parse(&body)?.traced(trace))).await
}

pub async fn clean_up(daemon: Shared, NamedTask(task): NamedTask, query: Query) -> Answer<Cleanup> {
    whole(daemon.tasks.clone().clean_up(task, query.flag("dryRun")?, query.flag("force")?)).await
}
