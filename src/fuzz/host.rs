//! Hosts and host patterns, one on each line.

use std::net::IpAddr;

use super::{assert_reads_back, words};
use crate::model::{Host, HostPattern, Target};

pub fn check(input: &[u8]) {
    let words = words(input);
    let patterns: Vec<HostPattern> = words.iter().flat_map(|word| word.parse()).collect();
    let mut targets: Vec<Target> = words.iter().flat_map(|word| word.parse()).collect();
    for target in &targets {
        assert_reads_back(target);
    }
    for host in words.iter().flat_map(|word| word.parse()) {
        assert_normal(&host);
        targets.push(Target { host, port: 80 });
    }
    for pattern in &patterns {
        assert_reads_back(pattern);
        assert!(pattern.covers(pattern), "{pattern}");
        // A deny that can match nothing would be a silent hole.
        if let Some(member) = member_of(pattern) {
            assert!(pattern.matches(&member.host, member.port), "{pattern} does not match {member}");
            targets.push(member);
        }
    }
    for (wide, narrow) in patterns.iter().flat_map(|wide| patterns.iter().map(move |narrow| (wide, narrow))) {
        if wide.covers(narrow) {
            for Target { host, port } in targets.iter().filter(|it| narrow.matches(&it.host, it.port)) {
                assert!(wide.matches(host, *port), "{wide} covers {narrow}, but not {host}:{port}");
            }
        }
    }
}

/// It has one spelling, and no resolver or HTTP header could take that for something else.
pub(super) fn assert_normal(host: &Host) {
    assert_reads_back(host);
    match host {
        Host::Address(address) => assert_eq!(*address, address.to_canonical()),
        Host::Name(name) => {
            assert!(name.len() <= 253 && name.split('.').all(|label| (1..=63).contains(&label.len())));
            assert!(name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
            // inet_aton(3) takes up to four such numbers for an address.
            let is_number = |label: &str| match label.strip_prefix("0x") {
                Some(hex) => hex.bytes().all(|digit| digit.is_ascii_hexdigit()),
                None => label.bytes().all(|digit| digit.is_ascii_digit()),
            };
            assert!(!name.split('.').all(is_number), "{name} is an address");
        }
    }
}

/// One of the targets that the pattern's text stands for, where that is short enough to be one.
fn member_of(pattern: &HostPattern) -> Option<Target> {
    let text = pattern.to_string().replace('*', "a");
    let Some((first, prefix)) = text.split_once('/') else { return text.parse().ok() };
    let address: IpAddr = first.trim_start_matches('[').parse().expect("a range starts with an address");
    let port = prefix.split_once(':').map_or(443, |(_, port)| port.parse().expect("a port follows a colon"));
    Some(Target { host: Host::Address(address.to_canonical()), port })
}
