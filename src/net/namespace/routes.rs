//! Gives a run's network the addresses and routes by which the keeper sees what would leave it.
//!
//! ```text
//! ip address add 127.0.0.2/8 dev lo
//! ip route add default dev lo src 127.0.0.2 table 100
//! ip rule add ipproto tcp lookup 100
//! ip rule add ipproto udp dport 53 lookup 100
//! ip address add fe80::1/128 dev lo nodad
//! ```
//!
//! The route is not of the type `local`, so the kernel delivers a SYN and sends no reset for it. Any other datagram
//! has no route, and fails at once. glibc's `AI_ADDRCONFIG` wants an address of each family besides `localhost`'s.

use std::{
    io::{self, Read},
    net::{Ipv4Addr, Ipv6Addr},
};

use socket2::{Domain, Socket, Type};

use crate::{ipc::direct::DNS_PORT, sys::namespace::NetworkNamespace};

const SOURCE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
/// The index of `lo` in every network namespace.
const LOOPBACK_DEVICE: [u8; 4] = 1u32.to_ne_bytes();
const TABLE: u8 = 100;
const INET: u8 = libc::AF_INET as u8;

// From linux/fib_rules.h, which the libc crate lacks.
const FR_ACT_TO_TBL: u8 = 1;
const FRA_IP_PROTO: u16 = 22;
const FRA_DPORT_RANGE: u16 = 24;

/// `name_servers` become addresses of the run's own.
pub fn add(namespace: &NetworkNamespace, name_servers: &[Ipv6Addr]) -> io::Result<()> {
    let kernel = namespace.socket(Domain::from(libc::AF_NETLINK), Type::RAW, None)?;
    let address = [[INET, 8, 0, libc::RT_SCOPE_HOST], LOOPBACK_DEVICE].concat();
    create(&kernel, libc::RTM_NEWADDR, &address, &[(libc::IFA_LOCAL, &SOURCE.octets())])?;

    let route =
        [INET, 0, 0, 0, TABLE, libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0];
    let way: [(u16, &[u8]); 2] = [(libc::RTA_OIF, &LOOPBACK_DEVICE), (libc::RTA_PREFSRC, &SOURCE.octets())];
    create(&kernel, libc::RTM_NEWROUTE, &route, &way)?;

    let rule = [INET, 0, 0, 0, TABLE, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    create(&kernel, libc::RTM_NEWRULE, &rule, &[(FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8])])?;
    let ports = DNS_PORT.to_ne_bytes().repeat(2);
    let for_names: [(u16, &[u8]); 2] =
        [(FRA_IP_PROTO, &[libc::IPPROTO_UDP as u8]), (FRA_DPORT_RANGE, &ports)];
    create(&kernel, libc::RTM_NEWRULE, &rule, &for_names)?;

    let address = [[libc::AF_INET6 as u8, 128, libc::IFA_F_NODAD as u8, 0], LOOPBACK_DEVICE].concat();
    for own in name_servers.iter().chain([&LINK_LOCAL]) {
        // The host may have no IPv6, and `::1` is there already.
        let _ = create(&kernel, libc::RTM_NEWADDR, &address, &[(libc::IFA_LOCAL, &own.octets())]);
    }
    Ok(())
}

/// Sends one rtnetlink request. The kernel has answered by the time that the send returns.
fn create(mut kernel: &Socket, kind: u16, header: &[u8], attributes: &[(u16, &[u8])]) -> io::Result<()> {
    const HEAD: usize = size_of::<libc::nlmsghdr>();
    let mut body = header.to_vec();
    for (name, value) in attributes {
        body.extend([&(4 + value.len() as u16).to_ne_bytes(), &name.to_ne_bytes(), *value].concat());
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let length = (HEAD + body.len()) as u32;
    kernel.send(
        &[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat(),
    )?;

    let mut answer = [0; HEAD + 4];
    kernel.read_exact(&mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
