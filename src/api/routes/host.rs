//! The daemon as a whole: its health, its sandbox, and what an admin does to it.

use axum::Json;
use bytes::Bytes;

use super::{
    extract::{Admin, Query},
    handler::{JsonResult, Shared},
};
use crate::{
    api::logging,
    model::{
        API_VERSION, Collected, Enforcement, Health, HostInfo, HostLimits, LogLevelRequest,
        MAX_REQUEST_BYTES, Outcome, RunPage,
    },
    runs::{Caller, Cgroups, Intake, RunError, RunStore},
};

pub async fn health(daemon: Shared) -> Json<Health> {
    Json(Health {
        status: "ok".into(),
        name: "pinfold".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        git_sha: env!("PINFOLD_GIT_SHA").into(),
        schema_version: RunStore::SCHEMA_VERSION,
        api_version: API_VERSION,
        server_id: daemon.server_id.clone(),
        uptime_seconds: daemon.started.elapsed().as_secs(),
        connections: daemon.connections.count(),
    })
}

pub async fn describe(daemon: Shared, caller: Caller) -> Json<HostInfo> {
    let runs = &daemon.runs;
    let settings = runs.scheduler.settings();
    Json(HostInfo {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        system: daemon.system,
        draining: runs.scheduler.intake() != Intake::Open,
        log_level: logging::level(),
        sandbox: daemon.sandbox.clone(),
        limits: HostLimits {
            max_runs: settings.max_runs,
            max_queued: settings.max_queued,
            max_request_bytes: MAX_REQUEST_BYTES,
            enforced_by: runs.launcher.cgroups.as_ref().map_or(Enforcement::Keeper, Cgroups::enforcement),
        },
        runs: runs.scheduler.counts(caller.scope()),
        takes_settings: true,
    })
}

/// Takes no new runs, and answers when the accepted ones have ended or the drain has been cancelled.
pub async fn drain(daemon: Shared, caller: Caller, _: Admin, query: Query) -> JsonResult<HostInfo> {
    let wait = query.get("wait")?.unwrap_or(true);
    daemon.runs.admission.close(Intake::Draining).await;
    let mut changes = daemon.runs.scheduler.changes();
    while wait && !daemon.runs.scheduler.is_idle() && daemon.runs.scheduler.intake() != Intake::Open {
        let _ = changes.changed().await;
    }
    Ok(describe(daemon, caller).await)
}

pub async fn undrain(daemon: Shared, caller: Caller, _: Admin) -> Json<HostInfo> {
    daemon.runs.scheduler.set_intake(Intake::Open);
    describe(daemon, caller).await
}

pub async fn shutdown(daemon: Shared, _: Admin) -> JsonResult<RunPage> {
    // In a task of its own, since a caller who hangs up must not leave the daemon half shut down.
    let shutting_down = tokio::spawn(async move {
        daemon.runs.admission.close(Intake::ShuttingDown).await;
        let runs = daemon.runs.control.stop_all(None, &Default::default(), Outcome::shutdown()).await;
        daemon.shut_down.notify_one();
        RunPage { runs, next: None }
    });
    Ok(Json(shutting_down.await.map_err(|error| RunError::Io(error.into()))?))
}

pub async fn collect(daemon: Shared, caller: Caller, query: Query) -> JsonResult<Collected> {
    let (scope, age, dry_run) = (caller.scope(), query.get("olderThan")?, query.flag("dryRun")?);
    // Tasks go first, since on a full disk their checkouts make the room that the index needs to forget runs.
    let tasks = tokio::spawn(daemon.tasks.clone().collect(scope, age, dry_run)).await;
    daemon.retention.ask_for_sweep();
    let runs = daemon.retention.collect(Some(caller), age, dry_run).await?;
    Ok(Json(Collected { tasks: tasks.map_err(|error| RunError::Io(error.into()))??, ..runs }))
}

pub async fn set_log_level(daemon: Shared, caller: Caller, _: Admin, body: Bytes) -> JsonResult<HostInfo> {
    let LogLevelRequest { level } = super::runs::json(&body).await?;
    logging::set_level(level);
    Ok(describe(daemon, caller).await)
}
