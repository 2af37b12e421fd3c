//! Adapters, named agents, and what their runs have used.

use axum::Json;
use bytes::Bytes;

use super::{
    extract::{Name, Query},
    handler::{JsonResult, Shared},
};
use crate::{
    model::{AdapterList, AgentList, CommandLineInfo, ProbeRequest, UsageReport},
    runs::Caller,
};

pub async fn adapters(daemon: Shared, caller: Caller, query: Query) -> JsonResult<AdapterList> {
    let (refresh, wait, user) = (query.flag("refresh")?, query.flag("wait")?, query.get("user")?);
    Ok(Json(
        daemon
            .runs
            .probes
            .adapters(caller, ProbeRequest { refresh, wait, user, ..ProbeRequest::default() })
            .await?,
    ))
}

/// The same, on the caller's own `PATH`.
pub async fn adapters_for(daemon: Shared, caller: Caller, body: Bytes) -> JsonResult<AdapterList> {
    Ok(Json(daemon.runs.probes.adapters(caller, super::runs::json(&body).await?).await?))
}

pub async fn command_line(
    daemon: Shared,
    caller: Caller,
    Name(adapter): Name,
) -> JsonResult<CommandLineInfo> {
    Ok(Json(daemon.runs.specs.command_line(&daemon.runs.scheduler.settings(), &caller, &adapter)?))
}

pub async fn list(daemon: Shared, caller: Caller) -> Json<AgentList> {
    Json(daemon.runs.reader.agents(caller.scope()))
}

pub async fn usage(daemon: Shared, caller: Caller, query: Query) -> JsonResult<UsageReport> {
    Ok(Json(daemon.runs.reader.usage(caller.scope(), query.get("within")?, query.get("agent")?).await?))
}
