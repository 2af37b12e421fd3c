//! The host's settings for looking up names, which a run's programs read too.

use std::{fs, net::IpAddr};

use crate::{model::Host, policy::names::SearchList, sys};

/// A missing file, or a line that makes no sense, means the defaults, as it does to the C library.
pub fn config() -> resolv_conf::Config {
    resolv_conf::Config::parse_with_errors(&fs::read("/etc/resolv.conf").unwrap_or_default()).0
}

pub fn own_name() -> Option<Host> {
    sys::net::host_name()?.parse().ok()
}

pub fn search_list() -> SearchList {
    let config = config();
    let mut domains: Vec<String> = config.get_last_search_or_domain().cloned().collect();
    if domains.is_empty()
        && let Some(Host::Name(name)) = own_name()
        && let Some((_, domain)) = name.split_once('.')
    {
        domains.push(domain.into());
    }
    SearchList::new(&domains, config.ndots as usize)
}

/// The names of `address` in `/etc/hosts`. A program finds those without asking a name server.
pub fn names_of(address: IpAddr) -> Vec<Host> {
    let table = fs::read("/etc/hosts").unwrap_or_default();
    let mut names = Vec::new();
    for line in String::from_utf8_lossy(&table).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if words.next().and_then(|first| first.parse().ok()) == Some(address) {
            names.extend(words.filter_map(|name| name.parse().ok()));
        }
    }
    names
}
