//! The names in `/etc/hosts`, which a program finds without asking a name server. A keeper reads the file once.

use std::{collections::HashMap, fs, net::IpAddr, sync::LazyLock};

use crate::model::Host;

static TABLE: LazyLock<HashMap<IpAddr, Vec<Host>>> = LazyLock::new(|| {
    let mut table = HashMap::<_, Vec<_>>::new();
    for line in String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse) {
            table.entry(address).or_default().extend(words.filter_map(|name| name.parse().ok()));
        }
    }
    table
});

pub fn names_of(address: IpAddr) -> Vec<Host> {
    TABLE.get(&address).cloned().unwrap_or_default()
}

pub fn is_loopback_name(name: &Host) -> bool {
    TABLE.iter().any(|(address, names)| address.is_loopback() && names.contains(name))
}
