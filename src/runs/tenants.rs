//! Decides whether a caller may act for a tenant, and removes the files that pinfold keeps for one.

use std::{io, path::PathBuf};

use super::{Caller, RunError, Runs, blocking, keeper_pool::IdleKeeper};
use crate::{
    config::{Settings, TenantSettings},
    ipc::launch::{Chore, KeeperConfig},
    model::{Account, RunId, TENANT_PREFIX, Tenancy, check_tenant_name},
    store::MAX_TENANTS,
    sys::user,
};

const REMOVAL_TIME: std::time::Duration = std::time::Duration::from_secs(3600);

/// The tenant `name` as a caller, in place of the `caller` who named it.
pub async fn enter(runs: &Runs, caller: Caller, name: &str, is_remote: bool) -> Result<Caller, RunError> {
    check_tenant_name(name).map_err(|rule| RunError::Invalid(rule.into()))?;
    check_fit(&runs.scheduler.settings(), &caller.account, name, is_remote)?;
    let id = match runs.store.tenants.get(name) {
        Some(id) => Some(id),
        None => {
            let (store, name) = (runs.store.clone(), name.to_owned());
            blocking(move || store.tenants.add(&name)).await?
        }
    };
    let id = id.ok_or_else(|| {
        RunError::Forbidden(format!(
            "this host has {MAX_TENANTS} tenants; remove some with `pinfold tenant delete`"
        ))
    })?;
    Ok(as_tenant(&caller, name, id, is_remote))
}

pub fn as_tenant(caller: &Caller, name: &str, id: u32, is_remote: bool) -> Caller {
    let account = Account {
        name: format!("{TENANT_PREFIX}{name}"),
        uid: id,
        tenant: Some(Tenancy { name: name.into(), named_by: caller.account.uid }),
        ..caller.account.clone()
    };
    // The process is then the gateway's, whose end must not be a run's.
    Caller { account, process: caller.process.filter(|_| !is_remote) }
}

fn check_fit(settings: &Settings, caller: &Account, name: &str, is_remote: bool) -> Result<(), RunError> {
    let (tenant, own) = (settings.tenant(name), settings.of(&caller.name));
    if !tenant.may_be_named_by(caller) {
        return Err(RunError::Forbidden(format!(
            "{} may not act for the tenant {name}; an admin can allow it with `callers` under [tenants.{name}] or [tenants.default]",
            caller.name
        )));
    }
    // A caller must not shed the admin's limits by naming a tenant.
    let lacks = if tenant.limits.policies.is_none() && (is_remote || own.policies.is_some()) {
        "`policies`"
    } else if !tenant.limits.daily_budget().is_set() && own.daily_budget().is_set() {
        "a daily budget, as its caller has one"
    } else if is_remote && tenant.fresh_workspaces().is_none() {
        "a `root` of its own"
    } else {
        return Ok(());
    };
    Err(RunError::TenantUnfit(format!(
        "the tenant {name} needs {lacks}; an admin can set that under [tenants.{name}] or [tenants.default]"
    )))
}

/// Removes the tenant's homes, checkouts, checkpoints, held changes and fresh workspaces, each as its user. Returns the
/// directories. No run of the tenant's may be live. Blocks.
pub fn remove_files(runs: &Runs, tenant: &Account) -> Result<Vec<PathBuf>, RunError> {
    let (state, Some(tenancy)) = (&runs.launcher.state, &tenant.tenant) else { return Ok(Vec::new()) };
    let workspaces = runs.scheduler.settings().tenant(&tenancy.name).fresh_workspaces();
    let mut removed = Vec::new();
    for uid in state.users_of_tenant(&tenancy.name)? {
        let found = if runs.specs.system { user::find(&uid.to_string())? } else { Some(user::current()?) };
        let user = found.unwrap_or_else(|| user::with_ids(uid, uid, Vec::new()));
        let user = Account { tenant: Some(tenancy.clone()), ..user };
        let homes = state.homes_path(&user);
        let chore = Chore::Remove { homes: homes.clone(), workspaces: workspaces.clone() };
        let keeper = IdleKeeper::start(&KeeperConfig { user: user.clone(), init: None, chore: Some(chore) })?;
        keeper.answer::<Result<(), String>>(REMOVAL_TIME)?.map_err(io::Error::other)?;
        state.remove_homes(&user)?;
        removed.push(homes);
    }
    removed.extend(workspaces.filter(|_| !removed.is_empty()));
    runs.store.saved_hosts.remove_all(tenant.uid)?;
    Ok(removed)
}

/// Removes the workspace of `run`, which pinfold must have made for a tenant. Blocks.
pub fn remove_workspace(runs: &Runs, run: &RunId) -> Result<(), RunError> {
    let spec = runs.store.files.spec(run)?.ok_or_else(|| RunError::NotFound(run.to_string()))?;
    let workspace = spec.workspace();
    let tenant = runs.scheduler.settings().tenant_of(&spec.user);
    let fresh = tenant.as_ref().and_then(TenantSettings::fresh_workspaces);
    let is_fresh = workspace.parent() == fresh.as_deref() && workspace.file_name().is_some();
    let Some(root) = tenant.and_then(|tenant| tenant.root).filter(|_| is_fresh) else {
        return Err(RunError::Impossible(format!(
            "pinfold removes only a workspace that it made for a `source`, and {workspace:?} is none"
        )));
    };
    for live in runs.scheduler.all_live(Some(spec.caller_uid)) {
        let other = live.spec.workspace();
        if (other.starts_with(workspace) || workspace.starts_with(other)) && !live.state().is_final() {
            return Err(RunError::Impossible(format!("run {} works there; stop it first", live.spec.id)));
        }
    }
    let chore = Some(Chore::RemoveWorkspace { root, workspace: workspace.into() });
    let keeper = IdleKeeper::start(&KeeperConfig { user: spec.user.clone(), init: None, chore })?;
    keeper.answer::<Result<(), String>>(REMOVAL_TIME)?.map_err(RunError::Impossible)
}
