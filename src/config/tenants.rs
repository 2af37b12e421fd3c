//! `[tenants.NAME]`.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf};

use serde::Deserialize;

use super::{
    SecretConfig,
    callers::{CallerSettings, one_or_many},
};
use crate::model::{Account, Dollars, Limit, check_tenant_name};

/// In `root`, it stands for the tenant's name.
const PLACEHOLDER: &str = "{tenant}";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantConfig {
    #[serde(deserialize_with = "one_or_many")]
    pub(super) callers: Option<Vec<String>>,
    pub(super) user: Option<String>,
    root: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) run_as: Option<Vec<String>>,
    max_runs: Option<NonZeroUsize>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) policies: Option<Vec<String>>,
    daily_tokens: Option<Limit<u64>>,
    daily_cost: Option<Limit<Dollars>>,
    pub(super) secrets: BTreeMap<String, SecretConfig>,
}

/// One tenant's table, with the defaults filled in.
pub struct TenantSettings {
    callers: Vec<String>,
    pub user: Option<String>,
    pub root: Option<PathBuf>,
    /// Whether every tenant without a `root` in its own table has the same one.
    pub root_is_shared: bool,
    pub limits: CallerSettings,
}

impl TenantConfig {
    /// The error continues a sentence that starts with the table's name.
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        check_tenant_name(name).map_err(|rule| format!("has a bad name: {rule}"))?;
        if name == "default" && !self.secrets.is_empty() {
            return Err("cannot have secrets; give one under [secrets.NAME] `tenants = [\"*\"]`".into());
        }
        match &self.root {
            Some(root)
                if !root.starts_with('/') || root.len() > 2048 || root.split('/').any(|it| it == "..") =>
            {
                Err("needs an absolute path without .. as its `root`, in up to 2048 bytes".into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_fixed_root(&self) -> bool {
        self.root.as_ref().is_some_and(|root| !root.contains(PLACEHOLDER))
    }
}

impl TenantSettings {
    pub fn may_be_named_by(&self, caller: &Account) -> bool {
        caller.is_among(&self.callers)
    }

    /// Where the workspaces that pinfold makes for the tenant are.
    pub fn fresh_workspaces(&self) -> Option<PathBuf> {
        Some(self.root.as_ref().filter(|_| !self.root_is_shared)?.join("fresh-workspaces"))
    }

    /// Each key comes from the tenant's own table, or else `[tenants.default]`, or else `[callers.default]`. A tenant
    /// with no table has no callers.
    pub(super) fn new(
        name: &str,
        tables: &BTreeMap<String, TenantConfig>,
        of_callers: CallerSettings,
    ) -> Self {
        let none = TenantConfig::default();
        let default = tables.get("default").unwrap_or(&none);
        let own = tables.get(name).filter(|_| name != "default").unwrap_or(&none);
        let root = own.root.as_ref().or(default.root.as_ref());
        Self {
            callers: own.callers.clone().or(default.callers.clone()).unwrap_or_default(),
            user: own.user.clone().or(default.user.clone()),
            root: root.map(|root| root.replace(PLACEHOLDER, name).into()),
            root_is_shared: own.root.is_none() && default.has_fixed_root(),
            limits: CallerSettings {
                run_as: own.run_as.clone().or(default.run_as.clone()),
                max_runs: own.max_runs.or(default.max_runs).or(of_callers.max_runs),
                policies: own.policies.clone().or(default.policies.clone()).or(of_callers.policies),
                daily_tokens: own.daily_tokens.or(default.daily_tokens).or(of_callers.daily_tokens),
                daily_cost: own.daily_cost.or(default.daily_cost).or(of_callers.daily_cost),
            },
        }
    }
}
