//! Lists and deletes tenants, for those who may act for them, and removes their fresh workspaces.

use axum::Json;

use super::{
    extract::{Name, NamedRun},
    handler::{JsonResult, Shared},
};
use crate::{
    api::{error::ApiError, state::ApiState, tenants},
    config::LOG_ALWAYS,
    model::{Run, Tenant, TenantList, TenantRemoval},
    runs::{self, Caller, RunError, blocking},
};

fn visible_to(daemon: &ApiState, caller: &Caller) -> Result<Vec<Tenant>, ApiError> {
    if caller.account.tenant.is_some() {
        return Err(ApiError::forbidden("a tenant cannot list or delete tenants; name none"));
    }
    let settings = daemon.runs.scheduler.settings();
    let mut visible = Vec::new();
    for name in daemon.runs.store.tenants.names() {
        let table = settings.tenant(&name);
        if caller.is_admin() || table.may_be_named_by(&caller.account) {
            visible.push(Tenant { name, root: table.root, policies: table.limits.policies });
        }
    }
    Ok(visible)
}

pub async fn list(daemon: Shared, caller: Caller) -> JsonResult<TenantList> {
    Ok(Json(TenantList { tenants: visible_to(&daemon, &caller)? }))
}

pub async fn delete(daemon: Shared, caller: Caller, Name(name): Name) -> JsonResult<TenantRemoval> {
    if !visible_to(&daemon, &caller)?.iter().any(|tenant| tenant.name == name) {
        return Err(RunError::NoTenant(name).into());
    }
    // A caller who hangs up must not leave it half done.
    let deleting = tokio::spawn(tenants::delete(daemon.0, caller, name));
    Ok(Json(deleting.await.map_err(|error| RunError::Io(error.into()))??))
}

pub async fn remove_workspace(daemon: Shared, caller: Caller, NamedRun(id): NamedRun) -> JsonResult<Run> {
    let run = daemon.runs.reader.get(&id).await?;
    if let Some(task) = daemon.tasks.based_in(run.workspace()) {
        let sentence =
            format!("the task {task} has its repository there; remove that first, with `pinfold task rm`");
        return Err(RunError::Impossible(sentence).into());
    }
    let runs = daemon.runs.clone();
    blocking(move || runs::tenants::remove_workspace(&runs, &id)).await?;
    tracing::info!(target: LOG_ALWAYS, "{} removed the workspace {:?}", caller.account.name, run.workspace());
    Ok(Json(run))
}
