//! Who a run runs as.

use super::{Caller, RunError};
use crate::{
    config::{CallerSettings, Settings},
    model::Account,
    model::Tenancy,
    sys::user,
};

const MAX_NAME: usize = 256;

/// Who a run of `caller` runs as, if the request has `named` that user. `system` is set under `serve --system`.
pub fn choose(
    system: bool,
    settings: &Settings,
    caller: &Caller,
    named: Option<&str>,
) -> Result<Account, RunError> {
    if named.is_some_and(|name| name.len() > MAX_NAME) {
        return Err(RunError::Invalid(format!("`user` is over {MAX_NAME} bytes")));
    }
    if settings.is_in_doubt(&caller.account.name) {
        return Err(RunError::Forbidden(format!(
            "uid {0} has no name, and may be a deleted user of config.toml; an admin can remove that user's table, or add [callers.{0}]",
            caller.account.uid
        )));
    }
    if let Some(tenancy) = &caller.account.tenant {
        let user = tenant_user(system, settings, &caller.account, tenancy, named)?;
        return Ok(Account { tenant: Some(tenancy.clone()), ..user });
    }
    if system {
        system_user(caller, named, &settings.of(&caller.account.name), settings.default_user.as_deref())
    } else {
        owner(named)
    }
}

/// The tenant's `user`, or else whoever the runs of the caller who named it would run as.
fn tenant_user(
    system: bool,
    settings: &Settings,
    caller: &Account,
    tenancy: &Tenancy,
    named: Option<&str>,
) -> Result<Account, RunError> {
    let table = settings.tenant(&tenancy.name);
    if !system {
        owner(table.user.as_deref())?;
        return owner(named);
    }
    let listed = |name: &str| match user::find(name)? {
        Some(user) if user.uid != 0 => Ok(user),
        _ => Err(RunError::Forbidden(format!(
            "the tenant {} is to run as {name:?}, who is root or no user of this host; an admin can mend config.toml",
            tenancy.name
        ))),
    };
    if let Some(name) = named
        && table.limits.run_as.iter().flatten().any(|allowed| allowed == name)
    {
        return listed(name);
    }
    let usual = match &table.user {
        Some(name) => listed(name)?,
        None => {
            let account = user::with_ids(tenancy.named_by, caller.gid, caller.groups.clone());
            choose(true, settings, &Caller { account, process: None }, None)?
        }
    };
    match named {
        Some(name) if name != usual.name && name != usual.uid.to_string() => {
            Err(RunError::Forbidden(format!(
                "the tenant {0} may not run as {name:?}; an admin can allow it with run_as under [tenants.{0}]",
                tenancy.name
            )))
        }
        _ => Ok(usual),
    }
}

/// A daemon of one user runs everything as that user.
fn owner(named: Option<&str>) -> Result<Account, RunError> {
    let owner = user::current()?;
    match named {
        Some(name) if name != owner.name && name != owner.uid.to_string() => {
            Err(RunError::Forbidden(format!(
                "this daemon runs everything as {}; running as {name:?} takes `pinfold serve --system`",
                owner.name
            )))
        }
        _ => Ok(owner),
    }
}

fn system_user(
    caller: &Caller,
    named: Option<&str>,
    own: &CallerSettings,
    default: Option<&str>,
) -> Result<Account, RunError> {
    let caller = &caller.account;
    let never_root = || {
        RunError::Forbidden("cannot run as root: pass --user NAME, or set default_user in config.toml".into())
    };
    let default = if caller.uid == 0 { default } else { None };
    let Some(name) = named.or(default) else {
        return if caller.uid == 0 { Err(never_root()) } else { Ok(caller.clone()) };
    };
    let found = user::find(name)?;
    let listed = |user: &Account| {
        own.run_as.iter().flatten().any(|allowed| *allowed == user.name || *allowed == user.uid.to_string())
    };
    match found {
        Some(user) if user.uid == 0 => Err(never_root()),
        // With the groups that the caller has now, which may be fewer than a login would give.
        Some(user) if user.uid == caller.uid => Ok(caller.clone()),
        Some(user) if caller.uid == 0 || listed(&user) => Ok(user),
        None if caller.uid == 0 => Err(RunError::Invalid(format!("there is no user {name:?} on this host"))),
        _ => Err(RunError::Forbidden(format!(
            "{0} may not run as {name:?}; an admin can allow it with run_as under [callers.{0}]",
            caller.name
        ))),
    }
}
