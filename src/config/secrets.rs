//! The daemon's own secrets, which callers can use as credentials and never read.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    model::check_tenant_name,
    model::{Account, HostPattern, RefPattern, RequestPattern, Scope},
    policy::credential::{MAX_VALUE, problem_of, read_only},
    sys::disk,
};

/// `[secrets.NAME]`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretConfig {
    file: Option<PathBuf>,
    /// The name under which systemd passes it. By default the secret's own.
    credential: Option<String>,
    callers: Option<Vec<String>>,
    tenants: Vec<String>,
    hosts: Vec<HostPattern>,
    #[serde(alias = "methods")]
    allow: Option<Vec<RequestPattern>>,
    ask: Vec<RequestPattern>,
    #[serde(alias = "refs")]
    push: Vec<RefPattern>,
    delete: Vec<RefPattern>,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub file: PathBuf,
    /// `*` is anyone who names no tenant.
    pub callers: Vec<String>,
    /// `*` is every tenant.
    pub tenants: Vec<String>,
    pub scope: Scope,
}

impl Secret {
    /// A relative `file` starts at `directory`. The error continues a sentence that starts with the table's name.
    pub fn new(name: &str, written: SecretConfig, directory: &Path, system: bool) -> Result<Self, String> {
        let SecretConfig { file, credential, callers, tenants, hosts, allow, ask, push, delete } = written;
        let scope = Scope { hosts, allow: allow.unwrap_or_else(read_only), ask, push, delete };
        if let Some(problem) = problem_of(&scope) {
            return Err(problem.into());
        }
        if scope.hosts.is_empty() {
            return Err("needs `hosts`: where it may be sent".into());
        }
        for tenant in tenants.iter().filter(|tenant| *tenant != "*") {
            check_tenant_name(tenant).map_err(|rule| format!("has {tenant:?} in `tenants`, but {rule}"))?;
        }
        let callers = match callers {
            Some(callers) => callers,
            None if !tenants.is_empty() => Vec::new(),
            None if system => return Err("needs `callers`: who may use it, or [\"*\"]".into()),
            None => vec!["*".into()],
        };
        // Outside the unit, as for `config check`, the variable is not set.
        let from_systemd = || {
            let passed =
                env::var_os("CREDENTIALS_DIRECTORY").unwrap_or("/run/credentials/pinfold.service".into());
            Path::new(&passed).join(credential.as_deref().unwrap_or(name))
        };
        let file = file.map_or_else(from_systemd, |file| directory.join(file));
        Ok(Self { file: file.canonicalize().unwrap_or(file), callers, tenants, scope })
    }

    /// `[tenants.TENANT.secrets.NAME]`, which systemd passes as `TENANT.NAME`.
    pub fn of_tenant(
        tenant: &str,
        name: &str,
        written: SecretConfig,
        directory: &Path,
    ) -> Result<Self, String> {
        if written.callers.is_some() || !written.tenants.is_empty() {
            return Err("is that tenant's alone, so it takes no `callers` or `tenants`".into());
        }
        let written = SecretConfig { tenants: vec![tenant.into()], ..written };
        Self::new(&format!("{tenant}.{name}"), written, directory, true)
    }

    pub fn may_be_used_by(&self, caller: &Account) -> bool {
        if let Some(tenant) = &caller.tenant {
            return self.tenants.iter().any(|may| may == "*" || *may == tenant.name);
        }
        caller.is_among(&self.callers)
    }

    /// It is read for each run, so a new value needs no reload.
    pub fn read(&self) -> Result<String, String> {
        let text = disk::read_limited(&self.file, MAX_VALUE)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match text.as_ref().map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Ok("") => Err(format!("{} is empty", self.file.display())),
            Ok(value) => Ok(value.into()),
            Err(error) => Err(format!("cannot read {}: {error}", self.file.display())),
        }
    }
}
