//! Merges a run's credentials, and finds the value of each: the caller's, or one of the daemon's secrets.

use std::collections::BTreeMap;

use super::{Layer, LayerError, is_policy_name};
use crate::model::{
    Credential, CredentialPolicy, Env, Host, HostPattern, NetworkRules, Origin, RequestPattern, Scope,
    SensitiveInputs, Target,
};

const MAX_CREDENTIALS: usize = 32;
const MAX_PATTERNS: usize = 200;
pub const MAX_VALUE: usize = 8 << 10;

/// As with all policy, lists add up and `env` replaces.
pub fn merge(layers: &[Layer]) -> Result<Vec<Credential>, LayerError> {
    let mut merged: BTreeMap<&String, Credential> = BTreeMap::new();
    for Layer { origin, policy, .. } in layers {
        for (name, CredentialPolicy { env, hosts, allow, ask, push, delete }) in &policy.credentials {
            let is_first = !merged.contains_key(name);
            let credential = merged.entry(name).or_insert_with(|| Credential {
                name: name.clone(),
                env: String::new(),
                origin: origin.clone(),
                scope: Scope::default(),
                bound: None,
            });
            if let Some(env) = env {
                credential.env = env.clone();
            }
            credential.origin = origin.clone();
            let scope = &mut credential.scope;
            scope.hosts.extend_from_slice(hosts);
            match allow {
                Some(allow) => scope.allow.extend_from_slice(allow),
                // The default stands in for the first layer's list, and later layers add to it.
                None if is_first => scope.allow.extend(read_only()),
                None => {}
            }
            scope.ask.extend_from_slice(ask);
            scope.push.extend_from_slice(push);
            scope.delete.extend_from_slice(delete);
        }
    }
    let all: Vec<Credential> = merged.into_values().collect();
    // A policy that names the variable of an adapter's key says what it is for, in the adapter's place.
    let is_replaced = |own: &Credential| {
        matches!(own.origin, Origin::Adapter(_))
            && all.iter().any(|other| other.env == own.env && other.name != own.name)
    };
    let kept: Vec<_> = all.iter().filter(|own| !is_replaced(own)).cloned().collect();
    for (count, credential) in kept.iter().enumerate() {
        if let Some(problem) = credential_problem(credential, &kept[..count]) {
            return Err(LayerError::Credential(credential.name.chars().take(64).collect(), problem.into()));
        }
    }
    Ok(kept)
}

/// `earlier` are the run's credentials that come before this one.
fn credential_problem(credential: &Credential, earlier: &[Credential]) -> Option<&'static str> {
    if !is_policy_name(&credential.name) {
        Some("needs a name of up to 64 letters, digits, hyphens and underscores")
    } else if !is_variable(&credential.env) {
        Some("needs `env`: the name of a variable, such as \"GH_TOKEN\"")
    } else if earlier.iter().any(|other| other.env == credential.env) {
        Some("has the `env` of another credential")
    } else if earlier.len() == MAX_CREDENTIALS {
        Some("is over the limit; a run takes 32 credentials at most")
    } else {
        problem_of(&credential.scope)
    }
}

pub fn read_only() -> Vec<RequestPattern> {
    "GET /**".parse().into_iter().collect()
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && is_policy_name(name) && !name.contains('-')
}

pub fn problem_of(scope: &Scope) -> Option<&'static str> {
    let Scope { hosts, allow, ask, push, delete } = scope;
    if hosts.iter().any(|host| host.specificity().0 == 0) {
        Some("has \"*\" in `hosts`, which would give it to anybody")
    } else if allow.iter().any(|pattern| pattern.is_push()) {
        Some("has PUSH in `allow`; put the ref in `push`")
    } else if hosts.len() + allow.len() + ask.len() + push.len() + delete.len() > MAX_PATTERNS {
        Some("has over 200 patterns; use wildcards")
    } else {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("[credentials.{0}] needs `hosts`: where it may be sent")]
    NoHosts(String),
    #[error("the value of {0} cannot go in a header: it must be up to 8 KiB of printable ASCII")]
    Value(String),
    #[error(
        "the secret {secret} is not for {host}; a request can only narrow what the admin has bound it to"
    )]
    Beyond { secret: String, host: String },
    #[error(
        "{caller} may not use the secret {secret}; an admin can add them to `callers` under [secrets.{secret}]"
    )]
    NotYours { secret: String, caller: String },
    #[error("{0}")]
    Unreadable(String),
}

/// One of the daemon's secrets, if it has one for this credential: its value and what it is bound to.
pub type Lookup<'a> = &'a dyn Fn(&Credential) -> Result<Option<(String, Scope)>, CredentialError>;

/// Moves each credential's value out of the run's environment, and returns a warning for each that has none.
pub fn resolve(
    layers: &[Layer],
    rules: &mut NetworkRules,
    values: &mut SensitiveInputs,
    offered: &Env,
    secrets: Lookup,
) -> Result<Vec<String>, CredentialError> {
    let mut warnings = Vec::new();
    for credential in &mut rules.credentials {
        let is_from_adapter = matches!(credential.origin, Origin::Adapter(_));
        let mut value = values.env.0.remove(&credential.env);
        // An adapter's layer has already taken what it may.
        if value.is_none() && !is_from_adapter {
            value = offered.get(&credential.env).map(String::from);
        }
        if value.as_ref().is_none_or(|value| value.trim().is_empty()) {
            value = None;
            if let Some((secret, bound)) = secrets(credential)? {
                bind(credential, bound, is_from_adapter)?;
                value = Some(secret);
            }
        }
        if credential.scope.hosts.is_empty() && !is_from_adapter {
            return Err(CredentialError::NoHosts(credential.name.clone()));
        }
        match value.as_deref().map(str::trim) {
            Some(value) if !fits_header(value) => {
                return Err(CredentialError::Value(credential.env.clone()));
            }
            Some(value) => values.credentials.set(&credential.name, value),
            None if is_from_adapter => {}
            None => warnings.push(format!(
                "the credential {} has no value, since {} is not set",
                credential.name, credential.env
            )),
        }
    }
    // Without its key, an adapter's traffic is nothing to look into.
    rules
        .credentials
        .retain(|it| values.credentials.get(&it.name).is_some() || !matches!(it.origin, Origin::Adapter(_)));
    let bound: Vec<_> =
        rules.credentials.iter().filter_map(|it| it.bound.as_ref()).flat_map(|bound| &bound.hosts).collect();
    let admins_pin = |host: &Host| {
        layers
            .iter()
            .rev()
            .filter(|layer| layer.installed)
            .find_map(|layer| layer.policy.network.hosts.get(host))
    };
    // A caller must not redirect a host that gets one of the daemon's secrets. Only the admin's pin holds there.
    rules.hosts.retain(|host, address| {
        if !bound.iter().any(|pattern| pattern.matches_host(host)) {
            return true;
        }
        let Some(pinned) = admins_pin(host) else { return false };
        *address = *pinned;
        true
    });
    Ok(warnings)
}

pub fn fits_header(value: &str) -> bool {
    value.len() <= MAX_VALUE && value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn bind(credential: &mut Credential, bound: Scope, is_from_adapter: bool) -> Result<(), CredentialError> {
    let hosts = &mut credential.scope.hosts;
    if hosts.is_empty() {
        hosts.clone_from(&bound.hosts);
    }
    // A host that is named without its port is still the same host, and the bound ports hold.
    let is_bound = |host: &HostPattern| {
        bound
            .hosts
            .iter()
            .any(|own| own.covers(host) || host.specificity().0 == usize::MAX && host.covers(own))
    };
    if let Some(host) = hosts.iter().find(|host| !is_from_adapter && !is_bound(host)) {
        return Err(CredentialError::Beyond { secret: credential.name.clone(), host: host.to_string() });
    }
    credential.bound = Some(bound);
    Ok(())
}

/// Whether `credential` is for `target`.
pub fn applies(credential: &Credential, target: &Target) -> bool {
    let has = |scope: &Scope| scope.hosts.iter().any(|host| host.matches(&target.host, target.port));
    has(&credential.scope) && credential.bound.as_ref().is_none_or(has)
}
