//! The part of the config that governs runs, and that a reload can change.

use std::collections::BTreeMap;

use super::{
    Secret, TelemetrySettings, {CallerSettings, TenantSettings},
};
use crate::{
    adapter::Catalogue,
    model::TENANT_PREFIX,
    model::{Account, Credential, Origin, Scope, Size, Span, Upstream},
    policy::credential::CredentialError,
    policy::prices::Prices,
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub max_runs: usize,
    /// For each caller.
    pub max_queued: usize,
    /// New runs a second, for each caller.
    pub max_rate: u32,
    pub default_user: Option<String>,
    pub callers: BTreeMap<String, CallerSettings>,
    pub tenants: BTreeMap<String, super::TenantConfig>,
    /// The names among `callers` that no user of the host has.
    pub departed: Vec<String>,
    pub catalogue: Catalogue,
    pub secrets: BTreeMap<String, Secret>,
    pub upstream: Option<Upstream>,
    /// Those of `ca_files`, in DER.
    pub authorities: Vec<Vec<u8>>,
    pub telemetry: Option<TelemetrySettings>,
    pub retention_age: Option<Span>,
    /// No run is removed sooner, whoever asks.
    pub min_retention: Option<Span>,
    pub prices: Prices,
    pub retention_size: Option<Size>,
    pub user_quota: Option<Size>,
    /// By default it follows the size of the file system.
    pub min_free_space: Option<Size>,
    pub keep_awake: bool,
}

impl Settings {
    /// The space that new runs need on a file system of `total` bytes. By default it is a hundredth, up to 512 MiB.
    pub fn free_space_floor(&self, total: u64) -> Size {
        self.min_free_space.unwrap_or(Size((total / 100).min(512 << 20)))
    }

    /// A caller's own table, with `[callers.default]` for each key that it leaves out.
    pub fn of(&self, caller: &str) -> CallerSettings {
        if let Some(tenant) = caller.strip_prefix(TENANT_PREFIX) {
            return self.tenant(tenant).limits;
        }
        let [own, default] =
            [caller, "default"].map(|name| self.callers.get(name).cloned().unwrap_or_default());
        let mut settings = CallerSettings {
            run_as: own.run_as.or(default.run_as),
            max_runs: own.max_runs.or(default.max_runs),
            policies: own.policies.or(default.policies),
            daily_tokens: own.daily_tokens.or(default.daily_tokens),
            daily_cost: own.daily_cost.or(default.daily_cost),
        };
        for table in self.may_have_been(caller) {
            if let (Some(allowed), Some(theirs)) = (&mut settings.run_as, &table.run_as) {
                allowed.retain(|name| theirs.contains(name));
            }
            settings.max_runs = settings.max_runs.into_iter().chain(table.max_runs).min();
            settings.policies = settings.policies.or(table.policies.clone());
            settings.daily_tokens = settings.daily_tokens.or(table.daily_tokens);
            settings.daily_cost = settings.daily_cost.or(table.daily_cost);
        }
        settings
    }

    pub fn tenant(&self, name: &str) -> TenantSettings {
        TenantSettings::new(name, &self.tenants, self.callers.get("default").cloned().unwrap_or_default())
    }

    /// `None` for a caller who is no tenant.
    pub fn tenant_of(&self, caller: &Account) -> Option<TenantSettings> {
        Some(self.tenant(&caller.tenant.as_ref()?.name))
    }

    /// The secret with the name of `credential` or of its variable, if there is one.
    pub fn secret_for(
        &self,
        caller: &Account,
        credential: &Credential,
    ) -> Result<Option<(String, Scope)>, CredentialError> {
        let names = [&credential.name, &credential.env];
        let own = |name| self.secrets.get_key_value(&format!("{}/{name}", caller.tenant.as_ref()?.name));
        // Another tenant's secret is not even known by name.
        let common = |name: &String| self.secrets.get_key_value(name).filter(|_| !name.contains('/'));
        let Some((name, secret)) = names.into_iter().find_map(own).or(names.into_iter().find_map(common))
        else {
            return Ok(None);
        };
        if !secret.may_be_used_by(caller) {
            // An adapter has only looked whether there is such a secret.
            if matches!(credential.origin, Origin::Adapter(_)) {
                return Ok(None);
            }
            return Err(CredentialError::NotYours { secret: name.clone(), caller: caller.name.clone() });
        }
        match secret.read() {
            Ok(value) => Ok(Some((value, secret.scope.clone()))),
            Err(problem) => {
                Err(CredentialError::Unreadable(format!("the secret {name} is not available: {problem}")))
            }
        }
    }

    /// Whether `caller` may be any of several users who were held to different policies. None is then safe to apply.
    pub fn is_in_doubt(&self, caller: &str) -> bool {
        let held_to = self.of(caller).policies;
        self.may_have_been(caller).iter().any(|table| table.policies.is_some() && table.policies != held_to)
    }

    /// A deleted user's processes live on, and call by number. They must not escape the limits of their table.
    fn may_have_been(&self, caller: &str) -> Vec<&CallerSettings> {
        let is_nameless = caller.parse::<u32>().is_ok_and(|uid| uid != 0);
        if !is_nameless || self.callers.contains_key(caller) {
            return Vec::new();
        }
        self.departed.iter().filter_map(|name| self.callers.get(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;

    fn with_departed(config: &str, departed: &[&str]) -> Settings {
        let departed = departed.iter().map(|name| name.to_string()).collect();
        Settings { callers: toml::from_str(config).unwrap(), departed, ..Settings::default() }
    }

    #[test]
    fn a_nameless_caller_has_the_limits_of_deleted_users_and_none_of_their_rights() {
        let config =
            "default.run_as = 'x'\nann = { run_as = 'y', max_runs = 2, policies = 'a' }\nbob.policies = 'b'";
        let settings = with_departed(config, &["ann"]);
        let held = CallerSettings {
            run_as: Some(Vec::new()),
            max_runs: NonZeroUsize::new(2),
            policies: Some(vec!["a".into()]),
            ..Default::default()
        };
        assert_eq!(settings.of("1234"), held);
        assert_eq!(settings.of("carl"), settings.callers["default"]);
        assert!(!settings.is_in_doubt("1234"));

        let settings = with_departed(config, &["ann", "bob"]);
        assert!(settings.is_in_doubt("1234"));
        assert!(!settings.is_in_doubt("carl"));
    }
}
