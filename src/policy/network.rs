//! Decides whether a run may connect somewhere: first by the name, then by each address that it resolves to.
//! A name that is refused is never looked up, since a look-up would itself carry data out.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::address::local_kind;
use crate::model::{
    Denial, Host, HostPattern, NetworkMode, NetworkRules, Origin, PolicyLine, Rule, Target, shell_words,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub rule: String,
    pub remedy: String,
    pub allowed_by: Option<PolicyLine>,
}

impl Refusal {
    /// A refusal that an `allow` rule for `target` would lift.
    pub fn missing_allow_rule(target: &Target, rule: String) -> Self {
        let allowed_by = Some(PolicyLine::new("network.allow", target));
        Self { rule, remedy: format!("--allow-host {}", suggestion(target)), allowed_by }
    }

    fn no_network(pattern: &str) -> Self {
        let remedy = format!("set network.mode = \"allowlist\", and --allow-host {pattern}");
        Self { rule: "network.mode is \"none\"".into(), remedy, allowed_by: None }
    }

    fn denied_by(rule: &Rule<HostPattern>) -> Self {
        if rule.origin == Origin::Live {
            return Self {
                rule: format!("\"{}\" was revoked", rule.value),
                remedy: format!("--allow-host {}", shell_words(&[rule.value.to_string()])),
                allowed_by: Some(PolicyLine::new("network.allow", &rule.value)),
            };
        }
        Self {
            rule: format!("network.deny has \"{}\"", rule.value),
            remedy: format!("remove \"{}\" from network.deny in {}", rule.value, rule.origin),
            allowed_by: None,
        }
    }
}

/// Where an allowed target is.
#[derive(Debug, PartialEq)]
pub enum TargetRoute {
    /// The policy itself gives the addresses.
    Fixed(Vec<IpAddr>),
    /// These addresses, where they pass [`check_address`].
    Literal(IpAddr),
    /// Whatever the name resolves to, where that passes [`check_address`].
    Resolve(String),
}

pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub fn loopback_names() -> [Host; 3] {
    [Host::Name("localhost".into()), Host::Address(LOOPBACK[0]), Host::Address(LOOPBACK[1])]
}

pub fn check_target(rules: &NetworkRules, target: &Target) -> Result<TargetRoute, Refusal> {
    let Target { host, port } = target;
    if rules.mode == NetworkMode::None {
        return Err(Refusal::no_network(&suggestion(target)));
    }
    check_denies(rules, host, *port)?;
    if rules.mode == NetworkMode::Allowlist && !rules.reachable().any(|rule| rule.matches(host, *port)) {
        return Err(Refusal::missing_allow_rule(target, "not in network.allow".into()));
    }
    let fixed = match (rules.hosts.get(host), host) {
        (Some(pinned), _) => vec![pinned.to_canonical()],
        (None, _) if host.is_localhost() && has_literal_rule(rules, host, *port) => LOOPBACK.into(),
        (None, Host::Address(address)) => return Ok(TargetRoute::Literal(*address)),
        (None, Host::Name(name)) => return Ok(TargetRoute::Resolve(name.clone())),
    };
    for address in &fixed {
        check_denies(rules, &Host::Address(*address), *port)?;
    }
    Ok(TargetRoute::Fixed(fixed))
}

/// Passes if a connection to some port of `name` could.
pub fn check_name(rules: &NetworkRules, name: &Host) -> Result<(), Refusal> {
    if rules.mode == NetworkMode::None {
        return Err(Refusal::no_network(&name.to_string()));
    }
    if let Some(rule) =
        rules.deny.iter().find(|rule| rule.value.port().is_none() && rule.value.matches_host(name))
    {
        return Err(Refusal::denied_by(rule));
    }
    if rules.mode == NetworkMode::Allowlist && !rules.reachable().any(|rule| rule.matches_host(name)) {
        return Err(Refusal {
            rule: "not in network.allow".into(),
            remedy: format!("--allow-host {name}"),
            allowed_by: Some(PolicyLine::new("network.allow", name)),
        });
    }
    Ok(())
}

/// Whether `target` is on the run's own loopback, since no rule makes it the host's. `is_alias` knows the host's further
/// names for loopback.
pub fn is_runs_own(
    rules: &NetworkRules,
    Target { host, port }: &Target,
    is_alias: impl Fn(&Host) -> bool,
) -> bool {
    let mut spellings = [host.clone(), Host::Address(LOOPBACK[0]), Host::Address(LOOPBACK[1])].into_iter();
    !rules.hosts.contains_key(host)
        && !spellings.any(|host| has_literal_rule(rules, &host, *port))
        && (host.is_loopback() || is_alias(host))
}

/// The ports of the host's loopback that a rule names, and that are not forwarded or published. A program that connects
/// to a pinned alias of loopback dials loopback too.
pub fn granted_loopback_ports(rules: &NetworkRules, is_alias: impl Fn(&Host) -> bool) -> BTreeSet<u16> {
    let mut spellings = loopback_names().to_vec();
    spellings.extend(rules.hosts.keys().filter(|name| is_alias(name)).cloned());
    let is_for_loopback =
        |rule: &&HostPattern| rule.is_literal() && spellings.iter().any(|host| rule.matches_host(host));
    let named = rules.reachable().filter(is_for_loopback).filter_map(HostPattern::port);
    named.filter(|port| !rules.forward.contains(port) && !rules.publish.contains(port)).collect()
}

/// The `ask` rule that holds a target which has passed [`check_target`]. Only a more specific `allow` lifts one, or a live grant.
pub fn must_ask(rules: &NetworkRules, Target { host, port }: &Target) -> Option<String> {
    if rules.allow.iter().any(|rule| rule.origin == Origin::Live && rule.value.matches(host, *port)) {
        return None;
    }
    let allow = rules.allowed().filter(|rule| rule.matches(host, *port)).map(HostPattern::specificity).max();
    let mut asks = rules.ask.iter().map(|rule| &rule.value);
    asks.find(|ask| ask.matches(host, *port) && Some(ask.specificity()) >= allow)
        .map(|ask| format!("{}\"{ask}\"", Denial::OF_ASK))
}

/// Checks one address of an allowed target. `own` are the host's own addresses.
pub fn check_address(
    rules: &NetworkRules,
    address: IpAddr,
    port: u16,
    own: &[IpAddr],
) -> Result<(), Refusal> {
    let host = Host::Address(address.to_canonical());
    check_denies(rules, &host, port)?;
    match local_kind(address, own) {
        Some(kind) if !has_literal_rule(rules, &host, port) => {
            let rule = format!("{host} is {kind}, which needs a rule of its own");
            Err(Refusal::missing_allow_rule(&Target { host, port }, rule))
        }
        _ => Ok(()),
    }
}

/// The loopback names that programs should reach without the proxy, and so find inside the sandbox: all but
/// those by which the policy grants one of the host's own services. `[::1]` is not among them, since httpx
/// refuses to start with it. The proxy leads back to the run's own servers for that and any other spelling.
pub fn unproxied(rules: &NetworkRules) -> Vec<&'static str> {
    let granted = |name: &str| {
        let named = |host: Host| rules.reachable().any(|rule| rule.is_literal() && rule.matches_host(&host));
        name.parse().is_ok_and(named)
    };
    ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().filter(|name| !granted(name)).collect()
}

pub fn check_denies(rules: &NetworkRules, host: &Host, port: u16) -> Result<(), Refusal> {
    match rules.deny.iter().find(|rule| rule.value.matches(host, port)) {
        Some(rule) => Err(Refusal::denied_by(rule)),
        None => Ok(()),
    }
}

pub fn has_literal_rule(rules: &NetworkRules, host: &Host, port: u16) -> bool {
    rules.reachable().any(|rule| rule.is_literal() && rule.matches(host, port))
}

/// The pattern to suggest, ready for a shell. A web site needs no port; anything else gets just the one.
fn suggestion(target: &Target) -> String {
    match &target.host {
        Host::Name(name) if matches!(target.port, 80 | 443) && !target.host.is_localhost() => name.clone(),
        Host::Address(IpAddr::V6(_)) => format!("'{target}'"),
        _ => target.to_string(),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::{super::layer::tests::*, *};
    use crate::{model::Mode, policy::merge};

    pub fn rules(network: &str) -> NetworkRules {
        merge(&stack(&Shelf(&[]), Mode::Edit, &[], &format!("[network]\n{network}")).unwrap())
            .unwrap()
            .network
    }

    /// The verdict on `host`, port 443, in a world where every name resolves to `resolved`.
    fn verdict(network: &str, host: &str, resolved: &str) -> Result<(), Refusal> {
        let rules = rules(network);
        match check_target(&rules, &Target { host: host.parse().unwrap(), port: 443 })? {
            TargetRoute::Fixed(_) => Ok(()),
            TargetRoute::Literal(address) => check_address(&rules, address, 443, &[]),
            TargetRoute::Resolve(_) => check_address(&rules, resolved.parse().unwrap(), 443, &[]),
        }
    }

    #[test]
    fn decides_by_name_and_then_by_address() {
        const PUBLIC: &str = "203.0.113.1";
        let cases = [
            ("", "a.test", PUBLIC, false),
            ("allow = ['a.test']", "A.test.", PUBLIC, true),
            ("allow = ['a.test:80']", "a.test", PUBLIC, false),
            ("allow = ['a.test']\ndeny = ['*.test']", "a.test", PUBLIC, false),
            ("allow = ['a.test']\ndeny = ['203.0.113.0/24']", "a.test", PUBLIC, false),
            ("allow = ['a.test']\nmode = 'none'", "a.test", PUBLIC, false),
            ("allow = ['a.test']", "a.test", "169.254.169.254", false),
            ("allow = ['a.test']", "a.test", "::ffff:127.0.0.1", false),
            ("allow = ['a.test', '10.0.0.0/8']", "a.test", "10.1.2.3", true),
            ("allow = ['a.test', '10.1.2.3:80']", "a.test", "10.1.2.3", false),
            ("allow = ['a.test']\nhosts = { 'A.test' = '127.0.0.1' }", "a.test", PUBLIC, true),
            ("hosts = { 'a.test' = '127.0.0.1' }", "a.test", PUBLIC, false),
            (
                "allow = ['a.test']\ndeny = ['10.0.0.1']\nhosts = { 'a.test' = '10.0.0.1' }",
                "a.test",
                PUBLIC,
                false,
            ),
            ("mode = 'open'", "a.test", PUBLIC, true),
            ("mode = 'open'\ndeny = ['a.test']", "a.test", PUBLIC, false),
            ("mode = 'open'", "0x7f.1", PUBLIC, false),
            ("mode = 'open'", "localhost", "127.0.0.1", false),
            ("allow = ['*']", "192.168.0.1", PUBLIC, false),
            ("allow = ['127.0.0.1:443']", "2130706433", PUBLIC, true),
            ("allow = ['localhost:443']", "localhost", "127.0.0.1", true),
        ];
        for (network, host, resolved, allowed) in cases {
            assert_eq!(verdict(network, host, resolved).is_ok(), allowed, "{network} | {host} -> {resolved}");
        }
    }

    #[test]
    fn the_more_specific_of_allow_and_ask_wins() {
        let cases = [
            ("ask = ['a.test']\nmode = 'open'", true),
            ("ask = ['*']\nallow = ['*.test']", false),
            ("ask = ['a.test']\nallow = ['*.test:443']", true),
            ("ask = ['a.test']\nallow = ['a.test']", true),
            ("ask = ['a.test']\nallow = ['a.test:443']", false),
            ("ask = ['b.test']\nallow = ['a.test']", false),
        ];
        for (network, asks) in cases {
            assert_eq!(must_ask(&rules(network), &"a.test".parse().unwrap()).is_some(), asks, "{network}");
        }
    }

    #[test]
    fn the_remedy_is_the_flag_that_is_missing() {
        assert_eq!(verdict("", "a.test", "::").unwrap_err().remedy, "--allow-host a.test");
        assert_eq!(
            verdict("allow = ['a.test']", "a.test", "10.0.0.1").unwrap_err().remedy,
            "--allow-host 10.0.0.1:443"
        );
    }

    #[test]
    fn loopback_goes_through_the_proxy_only_where_it_is_granted() {
        assert_eq!(unproxied(&rules("allow = ['*']")), ["localhost", "127.0.0.1", "::1", "0.0.0.0"]);
        assert_eq!(unproxied(&rules("allow = ['127.0.0.1:5432']")), ["localhost", "::1", "0.0.0.0"]);
    }
}
