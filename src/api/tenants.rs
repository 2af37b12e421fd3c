//! Makes a request that names a tenant that tenant's own, and deletes a tenant.

use std::sync::Arc;

use hyper::HeaderMap;

use super::{error::ApiError, state::ApiState};
use crate::{
    model::{Outcome, REMOTE_HEADER, Span, TENANT_HEADER, TenantRemoval},
    runs::{Caller, RunError, blocking, tenants},
};

/// The tenant that `headers` name, or else `caller`.
pub async fn acting(daemon: &ApiState, caller: Caller, headers: &HeaderMap) -> Result<Caller, ApiError> {
    let is_remote = headers.contains_key(REMOTE_HEADER);
    let name = match headers.get_all(TENANT_HEADER).iter().collect::<Vec<_>>()[..] {
        [] if !is_remote => return Ok(caller),
        [name] => String::from_utf8_lossy(name.as_bytes()),
        _ => return Err(ApiError::invalid("give exactly one Pinfold-Tenant header")),
    };
    if daemon.leaving.lock().contains(&*name) {
        return Err(being_deleted(&name));
    }
    Ok(tenants::enter(&daemon.runs, caller, &name, is_remote).await?)
}

fn being_deleted(name: &str) -> ApiError {
    RunError::Impossible(format!("the tenant {name} is being deleted; wait until that is done")).into()
}

/// One that fails or is cut short can be run again.
pub async fn delete(daemon: Arc<ApiState>, caller: Caller, name: String) -> Result<TenantRemoval, ApiError> {
    let id = daemon.runs.store.tenants.get(&name).ok_or_else(|| RunError::NoTenant(name.clone()))?;
    if !daemon.leaving.lock().insert(name.clone()) {
        return Err(being_deleted(&name));
    }
    tracing::info!(target: crate::config::LOG_ALWAYS, "{} deletes the tenant {name}", caller.account.name);
    let removal = remove_all(&daemon, &caller, tenants::as_tenant(&caller, &name, id, false)).await;
    daemon.leaving.lock().remove(&name);
    removal
}

async fn remove_all(daemon: &ApiState, by: &Caller, tenant: Caller) -> Result<TenantRemoval, ApiError> {
    let (runs, at_once) = (&daemon.runs, Some(Span::from_secs(0)));
    let is_live = || runs.scheduler.all_live(tenant.scope()).iter().any(|live| !live.state().is_final());
    let retained = daemon.retention.collect(Some(tenant.clone()), at_once, true).await?.retained;
    if retained > 0 || is_live() && runs.scheduler.settings().min_retention.is_some() {
        let why = "min_retention keeps some of the tenant's runs, so nothing was deleted; try again when they are older";
        return Err(RunError::Impossible(why.into()).into());
    }
    let tasks = daemon.tasks.clone().abandon_all(tenant.account.uid, by).await?;
    runs.control.stop_all(tenant.scope(), &Default::default(), Outcome::stopped_by(&by.account.name)).await;
    let collected = daemon.retention.collect(Some(tenant.clone()), at_once, false).await?;
    let filter = crate::model::RunFilter { limit: Some(1), ..Default::default() };
    if !runs.reader.list(&tenant, filter).await?.runs.is_empty() {
        return Err(RunError::Impossible(
            "a run of the tenant's is still in use; delete the tenant again".into(),
        )
        .into());
    }
    let (runs, retention) = (runs.clone(), daemon.retention.clone());
    let directories = blocking(move || {
        let directories = tenants::remove_files(&runs, &tenant.account)?;
        retention.purge()?;
        if let Some(tenancy) = &tenant.account.tenant {
            runs.store.tenants.remove(&tenancy.name)?;
        }
        Ok::<_, RunError>(directories)
    });
    Ok(TenantRemoval { runs: collected.runs.len(), tasks, directories: directories.await? })
}
