//! Tells addresses on the public internet from those that lead into the host or its networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

const LOCAL_V4: [(Ipv4Net, &str); 11] = [
    (v4(0, 0, 0, 0, 8), "a loopback address"), // Linux connects 0.0.0.0 to the host itself
    (v4(127, 0, 0, 0, 8), "a loopback address"),
    (v4(10, 0, 0, 0, 8), "a private address"),
    (v4(100, 64, 0, 0, 10), "a private address"),
    (v4(172, 16, 0, 0, 12), "a private address"),
    (v4(192, 168, 0, 0, 16), "a private address"),
    (v4(198, 18, 0, 0, 15), "a private address"),
    (v4(169, 254, 0, 0, 16), "a link-local address"),
    (v4(168, 63, 129, 16, 32), "a cloud metadata address"), // Azure's, in public space
    (v4(192, 0, 0, 0, 24), "a reserved address"),
    (v4(224, 0, 0, 0, 3), "a reserved address"),
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);
const SIX_TO_FOUR: Ipv6Net = v6(0x2002, 0, 16);
const TEREDO: Ipv6Net = v6(0x2001, 0, 32);

/// What kind of local address this is, or `None` for a public one. `own` are the host's own addresses.
pub fn local_kind(address: IpAddr, own: &[IpAddr]) -> Option<&'static str> {
    let address = address.to_canonical();
    let carried = |bits: u128| local_kind(Ipv4Addr::from_bits(bits as u32).into(), own);
    let by_range = match address {
        IpAddr::V4(v4) => LOCAL_V4.iter().find(|(range, _)| range.contains(&v4)).map(|(_, kind)| *kind),
        IpAddr::V6(v6) if v6.is_loopback() || v6.is_unspecified() => Some("a loopback address"),
        IpAddr::V6(v6) if v6.is_unique_local() => Some("a private address"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        // These two carry an IPv4 address, which is where a gateway delivers them.
        IpAddr::V6(v6) if NAT64.contains(&v6) => carried(v6.to_bits()),
        IpAddr::V6(v6) if SIX_TO_FOUR.contains(&v6) => carried(v6.to_bits() >> 80),
        IpAddr::V6(v6) if TEREDO.contains(&v6) || !GLOBAL_V6.contains(&v6) => Some("a reserved address"),
        IpAddr::V6(_) => None,
    };
    by_range.or(own.contains(&address).then_some("an address of this host"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_each_range_and_its_edges() {
        let kind = |text: &str| local_kind(text.parse().unwrap(), &["203.0.113.9".parse().unwrap()]);
        let local = "127.0.0.1 127.255.255.255 0.0.0.0 10.0.0.0 100.64.0.1 100.127.255.255 172.16.0.1 172.31.255.255 \
                     192.168.1.1 169.254.169.254 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 203.0.113.9 :: ::1 \
                     ::ffff:10.0.0.1 ::ffff:203.0.113.9 ::127.0.0.1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 \
                     64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1";
        for text in local.split(' ') {
            assert!(kind(text).is_some(), "{text}");
        }
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 203.0.113.10 \
                      2001:db8::1 64:ff9b::cb00:7101 2002:cb00:7101::";
        for text in public.split(' ') {
            assert_eq!(kind(text), None, "{text}");
        }
    }
}
