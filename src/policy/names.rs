//! Decides what a run is told when it looks up a name. No port is known yet, so the connection is judged again.

use super::network::{self, Refusal};
use crate::model::{Host, NetworkRules};

/// The domains that a resolver appends to a name, from `resolv.conf`.
pub struct SearchList {
    /// Each starts with a dot. The longest is first.
    suffixes: Vec<String>,
    /// A name with fewer dots than this gets the suffixes before it is tried as it is.
    ndots: usize,
}

impl SearchList {
    pub fn new(domains: &[String], ndots: usize) -> Self {
        let domains = domains.iter().filter_map(|domain| domain.parse::<Host>().ok());
        let mut suffixes: Vec<_> = domains.map(|domain| format!(".{domain}")).collect();
        suffixes.sort_by_key(|suffix| usize::MAX - suffix.len());
        Self { suffixes, ndots }
    }

    /// What the program asked for, if its resolver made `asked` out of that.
    fn shorten(&self, asked: &Host) -> Option<String> {
        let Host::Name(name) = asked else { return None };
        self.suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).map(String::from)
    }
}

#[derive(Debug, PartialEq)]
pub enum NameVerdict {
    /// An address that stands for this name.
    Allowed(Host),
    Denied(Host, Refusal),
    /// The run's own loopback.
    Own,
    /// The name is only a resolver's guess, so it does not exist, and is worth no record.
    Guess,
}

/// `own_name` is the host's. `was_denied` says whether the run has just been denied a name.
pub fn judge(
    rules: &NetworkRules,
    search: &SearchList,
    own_name: Option<&Host>,
    asked: Host,
    was_denied: impl Fn(&Host) -> bool,
) -> NameVerdict {
    let is_spelled_out =
        |name: &Host| rules.reachable().any(|rule| rule.is_literal() && rule.matches_host(name));
    let as_it_is = |name: Host| match network::check_name(rules, &name) {
        _ if !is_spelled_out(&name) && (name.is_loopback() || own_name == Some(&name)) => NameVerdict::Own,
        Ok(()) => NameVerdict::Allowed(name),
        Err(refusal) => NameVerdict::Denied(name, refusal),
    };
    let Some(short) = search.shorten(&asked).filter(|_| !is_spelled_out(&asked)) else {
        return as_it_is(asked);
    };
    let dots = short.matches('.').count();
    let short = Host::Name(short);
    // A wildcard would allow `example.com.corp.test`, but the program wants `example.com`.
    if (1..search.ndots).contains(&dots) {
        return as_it_is(short);
    }
    if dots > 0 && was_denied(&short) {
        return NameVerdict::Guess;
    }
    match (as_it_is(asked), as_it_is(short)) {
        (_, NameVerdict::Own) | (NameVerdict::Denied(..), NameVerdict::Allowed(_)) => NameVerdict::Guess,
        (verdict, _) => verdict,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::network::tests::rules, *};

    fn verdict(network: &str, ndots: usize, asked: &str) -> String {
        let search = SearchList::new(&["corp.test".into(), "eu.Corp.test.".into()], ndots);
        let (own, denied) = (Host::Name("box".into()), Host::Name("no.test".into()));
        match judge(&rules(network), &search, Some(&own), asked.parse().unwrap(), |name| *name == denied) {
            NameVerdict::Allowed(name) => format!("allowed {name}"),
            NameVerdict::Denied(name, _) => format!("denied {name}"),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_name_is_allowed_if_any_of_its_ports_is() {
        let cases = [
            ("allow = ['a.test:22']", "allowed a.test"),
            ("ask = ['*.test']", "allowed a.test"),
            ("mode = 'open'\ndeny = ['a.test:25']", "allowed a.test"),
            ("mode = 'open'\ndeny = ['*.test']", "denied a.test"),
            ("mode = 'none'\nallow = ['a.test']", "denied a.test"),
            ("hosts = { 'a.test' = '127.0.0.1' }", "denied a.test"),
        ];
        for (network, expected) in cases {
            assert_eq!(verdict(network, 1, "a.test"), expected, "{network}");
        }
    }

    #[test]
    fn a_search_domain_neither_opens_a_name_nor_hides_one() {
        let cases = [
            ("allow = ['*.corp.test']", 1, "db.corp.test", "allowed db.corp.test"),
            ("allow = ['*.corp.test']", 1, "a.b.corp.test", "allowed a.b.corp.test"),
            ("allow = ['*.corp.test']", 1, "no.test.corp.test", "Guess"),
            ("allow = ['*.corp.test']", 5, "no.test.eu.corp.test", "denied no.test"),
            ("allow = ['no.test.corp.test']", 5, "no.test.corp.test", "allowed no.test.corp.test"),
            ("mode = 'open'", 5, "a.test.corp.test", "allowed a.test"),
            ("allow = ['db']", 1, "db.corp.test", "Guess"),
            ("", 1, "db.corp.test", "denied db.corp.test"),
            ("mode = 'open'", 1, "box.corp.test", "Guess"),
            ("", 1, "box", "Own"),
            ("mode = 'open'", 1, "app.localhost", "Own"),
        ];
        for (network, ndots, asked, expected) in cases {
            assert_eq!(verdict(network, ndots, asked), expected, "{network} | {asked}");
        }
    }
}
