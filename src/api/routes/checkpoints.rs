//! What a run changed in its workspace, and undoing that.

use std::path::PathBuf;

use axum::{Json, body::Bytes};

use super::{
    extract::{NamedRun, Query},
    handler::{JsonResult, Shared},
    runs::json,
};
use crate::{
    model::{ChangeList, Diff, UndoRequest, Undone},
    runs::Caller,
};

pub async fn changes(
    daemon: Shared,
    caller: Caller,
    NamedRun(id): NamedRun,
    query: Query,
) -> JsonResult<ChangeList> {
    let paths = query.all("path").map(PathBuf::from).collect();
    Ok(Json(daemon.runs.checkpoints.changes(caller, id, paths, query.get("turn")?).await?))
}

pub async fn diff(daemon: Shared, caller: Caller, NamedRun(id): NamedRun, query: Query) -> JsonResult<Diff> {
    let paths = query.all("path").map(PathBuf::from).collect();
    Ok(Json(daemon.runs.checkpoints.diff(caller, id, paths, query.get("turn")?).await?))
}

pub async fn undo(daemon: Shared, caller: Caller, NamedRun(id): NamedRun, body: Bytes) -> JsonResult<Undone> {
    let request = if body.trim_ascii().is_empty() { UndoRequest::default() } else { json(&body).await? };
    Ok(Json(daemon.runs.checkpoints.undo(caller, id, request).await?))
}
