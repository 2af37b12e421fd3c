//! Adapters, named agents, and what their runs have used.

use axum::Json;
use bytes::Bytes;

use super::{
    extract::{Name, Query},
    handler::{JsonResult, Shared},
};
use crate::{
    model::{AdapterList, AgentList, CommandLineInfo, ProbeRequest, RunFilter, Timestamp, UsageReport},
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
    let filter = RunFilter {
        since: query.get("within")?.map(|span| Timestamp::now().before(span)),
        agent: daemon.runs.reader.agent_named(caller.scope(), query.get("agent")?).await?,
        labels: query.labels()?,
        ..RunFilter::default()
    };
    Ok(Json(daemon.runs.reader.usage(caller, filter).await?))
}
