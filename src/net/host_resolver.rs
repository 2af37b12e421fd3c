//! The host's settings for looking up names, which a run's programs read too.

use std::fs;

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
