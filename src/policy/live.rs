//! Changes to the rules of a live run: its caller's grants, and what a reload of the config revises.

use std::net::IpAddr;

use super::{
    LayerError,
    merge::{check_paths, finalize_ports},
    network, tighten,
};
use crate::model::{
    Access, FileGrants, Grants, Host, NetworkGrants, NetworkMode, NetworkRules, Origin, PathRule,
    RevisedPolicies, Revision, Rule, Rules, Target,
};

const MAX_CHANGES: usize = 100;

/// Checks what can be checked without the run.
pub fn check(grants: &Grants) -> Result<(), String> {
    if !(1..=MAX_CHANGES).contains(&grants.changes().len()) {
        return Err(format!("name 1 to {MAX_CHANGES} hosts, paths or ports"));
    }
    if grants.always && grants.changes().len() != grants.network.allow.len() {
        return Err("only hosts can be allowed always; put paths and ports in a policy".into());
    }
    for paths in [&grants.files.read, &grants.files.write] {
        check_paths(paths, &Origin::Request).map_err(|error: LayerError| error.to_string())?;
    }
    Ok(())
}

pub fn path_rules(FileGrants { read, write }: &FileGrants) -> Vec<PathRule> {
    let rule = |path: &String, access| PathRule { path: path.clone(), access, origin: Origin::Request };
    read.iter()
        .map(|path| rule(path, Access::Read))
        .chain(write.iter().map(|path| rule(path, Access::Write)))
        .collect()
}

/// What `grants` allow that the admin's `ceiling` does not, if anything.
pub fn excess(ceiling: &Rules, grants: &Grants) -> Option<String> {
    let mut wanted = ceiling.clone();
    wanted.paths.extend(path_rules(&grants.files));
    add(&mut wanted.network, &grants.network, true);
    tighten::excess(ceiling, &wanted)
}

/// The grants of a caller who `is_held` are like their request's, and so end when the ceiling drops below them.
fn add(rules: &mut NetworkRules, grants: &NetworkGrants, is_held: bool) {
    let NetworkGrants { allow, deny, forward, publish } = grants;
    for host in allow {
        let is_lifted = |revoked: &Rule<_>| host.covers(&revoked.value);
        rules.deny.retain(|rule| rule.origin != Origin::Live || !is_lifted(rule));
        rules
            .allow
            .push(Rule { value: host.clone(), origin: if is_held { Origin::Request } else { Origin::Live } });
    }
    rules.deny.extend(deny.iter().map(|host| Rule { value: host.clone(), origin: Origin::Live }));
    rules.forward.extend(forward.iter().map(|port| port.get()));
    for mapping in publish {
        rules.add_published(*mapping);
    }
}

/// A run's network rules, from those that it started with and all that has happened since.
#[derive(Clone)]
pub struct LiveRules {
    at_start: NetworkRules,
    revision: Revision,
    /// Each with whether its caller is held to the admin's policies.
    grants: Vec<(NetworkGrants, bool)>,
}

impl LiveRules {
    pub fn new(at_start: NetworkRules) -> Self {
        Self { at_start, revision: Revision::default(), grants: Vec::new() }
    }

    pub fn revise(&mut self, Revision { policies, secrets }: Revision) {
        self.revision = Revision { policies: policies.or(self.revision.policies.take()), secrets };
    }

    /// Fails where a grant would have no effect.
    pub fn with(&self, grants: &NetworkGrants, is_held: bool) -> Result<Self, String> {
        let mut changed = self.clone();
        changed.grants.push((grants.clone(), is_held));
        let rules = changed.current().map_err(|error| error.to_string())?;
        if rules.allow.len() + rules.deny.len() > 2 * super::layer::MAX_RULES || changed.grants.len() > 2000 {
            return Err(
                "the run has had all the grants that it can take; start another, with wildcards".into()
            );
        }
        let widens = !grants.allow.is_empty() || !grants.forward.is_empty() || !grants.publish.is_empty();
        if widens && rules.mode == NetworkMode::None {
            return Err("the run's network.mode is \"none\", and that holds until the run ends".into());
        }
        for host in &grants.allow {
            match rules.deny.iter().find(|rule| rule.value.covers(host)) {
                Some(Rule { value, origin: Origin::Live }) => {
                    return Err(format!("all of \"{value}\" was revoked; allow that"));
                }
                Some(Rule { value, origin }) => {
                    return Err(format!(
                        "network.deny has \"{value}\" in {origin}, and a deny wins over any grant"
                    ));
                }
                None => {}
            }
        }
        match grants.forward.iter().find(|port| !rules.forward.contains(&port.get())) {
            Some(port) => {
                Err(format!("localhost:{port} is denied or revoked, and that wins over a forwarded port"))
            }
            None => Ok(changed),
        }
    }

    pub fn current(&self) -> Result<NetworkRules, LayerError> {
        let mut rules = self.at_start.clone();
        for (grants, is_held) in &self.grants {
            add(&mut rules, grants, *is_held);
        }
        if let Some(policies) = &self.revision.policies {
            replace_installed(&mut rules, policies);
        }
        for secret in &self.revision.secrets {
            let credential = rules.credentials.iter_mut().find(|it| it.name == secret.credential);
            if let (Some(credential), Some((_, bound))) = (credential, &secret.now) {
                credential.bound = Some(bound.clone());
            }
        }
        finalize_ports(&mut rules)?;
        Ok(rules)
    }
}

fn replace_installed(
    rules: &mut NetworkRules,
    RevisedPolicies { installed, inline, ceiling }: &RevisedPolicies,
) {
    let is_installed = |origin: &Origin| matches!(origin, Origin::Policy(name) if !inline.contains(name));
    let lists = [
        (&mut rules.allow, &installed.allow),
        (&mut rules.ask, &installed.ask),
        (&mut rules.deny, &installed.deny),
    ];
    for (list, now) in lists {
        list.retain(|rule| !is_installed(&rule.origin));
        for rule in now {
            if !list.contains(rule) {
                list.push(rule.clone());
            }
        }
    }
    rules.mode = rules.mode.min(installed.mode);
    if let Some(ceiling) = ceiling {
        let stays = |rule: &Rule<_>| {
            rule.origin.is_built_in()
                || rule.origin == Origin::Live
                || tighten::allows_hosts(ceiling, &rule.value)
        };
        rules.allow.retain(stays);
        rules.ask.retain(|rule| stays(rule) || ceiling.ask.contains(rule));
    }
}

/// Whether a connection to `target`, at `address` if that is known, may stay open under `rules`.
pub fn may_stay_open(rules: &NetworkRules, target: &Target, address: Option<IpAddr>) -> bool {
    let is_denied = |address: IpAddr| {
        network::check_denies(rules, &Host::Address(address.to_canonical()), target.port).is_err()
    };
    let is_forwarded = target.host.is_localhost() && rules.forward.contains(&target.port);
    is_forwarded || network::check_target(rules, target).is_ok() && !address.is_some_and(is_denied)
}

/// How `after` differs from `before`, in a few words for each rule.
pub fn differences(before: &NetworkRules, after: &NetworkRules) -> Vec<String> {
    let mut changes = Vec::new();
    for (name, old, new) in [
        ("allow", &before.allow, &after.allow),
        ("ask", &before.ask, &after.ask),
        ("deny", &before.deny, &after.deny),
    ] {
        changes.extend(
            new.iter().filter(|rule| !old.contains(rule)).map(|rule| format!("{name} {}", rule.value)),
        );
        changes.extend(
            old.iter()
                .filter(|rule| !new.contains(rule))
                .map(|rule| format!("no longer {name} {}", rule.value)),
        );
    }
    if before.mode != after.mode {
        changes.push(format!("network.mode is {}", after.mode));
    }
    for (old, new) in before.credentials.iter().zip(&after.credentials) {
        if old.bound != new.bound {
            changes.push(format!("the secret of {} has new rules", new.name));
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::network::tests::rules;

    fn grants(toml: &str) -> NetworkGrants {
        toml::from_str(toml).unwrap()
    }

    fn reaches(live: &LiveRules, target: &str) -> bool {
        may_stay_open(&live.current().unwrap(), &target.parse().unwrap(), None)
    }

    #[test]
    fn a_revocation_can_be_lifted_and_a_policys_deny_cannot() {
        let live = LiveRules::new(rules("allow = ['a.test']\ndeny = ['*.no.test']"));
        let revoked = live.with(&grants("deny = ['a.test']"), false).unwrap();
        assert!(reaches(&live, "a.test") && !reaches(&revoked, "a.test"));
        assert!(reaches(&revoked.with(&grants("allow = ['a.test']"), false).unwrap(), "a.test"));
        assert!(
            revoked
                .with(&grants("allow = ['a.test:443']"), false)
                .is_err_and(|why| why.contains("allow that"))
        );
        assert!(
            live.with(&grants("allow = ['x.no.test']"), false).is_err_and(|why| why.contains("a deny wins"))
        );
        assert!(LiveRules::new(rules("mode = 'none'")).with(&grants("allow = ['a.test']"), false).is_err());
    }

    #[test]
    fn a_lower_ceiling_takes_a_held_callers_hosts_and_leaves_roots() {
        let live = LiveRules::new(rules("allow = ['a.test', 'b.test']"));
        let live = live.with(&grants("allow = ['held.test']"), true).unwrap();
        let mut live = live.with(&grants("allow = ['root.test']"), false).unwrap();
        let policies = RevisedPolicies {
            installed: rules(""),
            inline: Vec::new(),
            ceiling: Some(rules("allow = ['b.test']")),
        };
        live.revise(Revision { policies: Some(policies), secrets: Vec::new() });
        assert_eq!(
            ["a.test", "b.test", "held.test", "root.test"].map(|host| reaches(&live, host)),
            [false, true, false, true]
        );
    }
}
