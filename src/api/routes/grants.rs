//! Live grants, and the hosts that are saved for a workspace.

use std::path::PathBuf;

use axum::Json;
use bytes::Bytes;

use super::{
    extract::{NamedRun, Query},
    handler::{JsonResult, Shared},
    runs::json,
};
use crate::{
    api::error::ApiError,
    model::{HostPattern, Run, SavedHosts},
    runs::{Caller, RunError, blocking},
};

pub async fn grant(daemon: Shared, caller: Caller, NamedRun(id): NamedRun, body: Bytes) -> JsonResult<Run> {
    Ok(Json(daemon.runs.grants.grant(&caller, &id, json(&body).await?).await?))
}

fn workspace_in(query: &Query) -> Result<PathBuf, ApiError> {
    let workspace = query.get::<PathBuf>("workspace")?.filter(|path| path.is_absolute());
    workspace.ok_or_else(|| ApiError::invalid("give `workspace`, as an absolute path"))
}

pub async fn saved(daemon: Shared, caller: Caller, query: Query) -> JsonResult<SavedHosts> {
    let (store, workspace) = (daemon.runs.store.clone(), workspace_in(&query)?);
    Ok(Json(
        blocking(move || store.saved_hosts.get(caller.account.uid, &workspace))
            .await
            .map_err(RunError::from)?,
    ))
}

pub async fn forget(daemon: Shared, caller: Caller, query: Query) -> JsonResult<SavedHosts> {
    let (store, workspace) = (daemon.runs.store.clone(), workspace_in(&query)?);
    let host: HostPattern = query.get("host")?.ok_or_else(|| ApiError::invalid("give `host`"))?;
    let forget = move |saved: &mut SavedHosts| saved.hosts.retain(|it| !host.covers(it));
    Ok(Json(
        blocking(move || store.saved_hosts.change(caller.account.uid, &workspace, forget))
            .await
            .map_err(RunError::from)?,
    ))
}
