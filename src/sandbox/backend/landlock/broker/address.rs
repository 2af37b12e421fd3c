//! Socket addresses, as the kernel lays them out, and the kinds of socket.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
};

use nix::{
    errno::Errno,
    sys::socket::{self, SockaddrStorage, UnixAddr},
};

use crate::sys::{caller::Caller, sockets};

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Ip(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
    /// To bind a Unix socket to this gives it an abstract name that the kernel picks.
    Unnamed,
    /// To connect to this undoes a connection.
    Nowhere,
    Other,
}

impl Address {
    /// Copies it out of the caller's memory. Only the copy is judged, and only the copy is used.
    pub fn read(caller: &Caller, at: u64, length: u64) -> Result<Self, Errno> {
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        Ok(Self::parse(&caller.read(at, length)?))
    }

    fn parse(bytes: &[u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Other };
        let ip = |ip: Option<IpAddr>| {
            ip.zip(rest.first_chunk())
                .map_or(Self::Other, |(ip, port)| Self::Ip((ip, u16::from_be_bytes(*port)).into()))
        };
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, _) => {
                ip(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| IpAddr::from(*ip)))
            }
            (libc::AF_INET6, _) => {
                ip(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| IpAddr::from(*ip)))
            }
            (libc::AF_UNIX, []) => Self::Unnamed,
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(name.into()),
            (libc::AF_UNIX, _) => Self::Path(rest.iter().copied().take_while(|byte| *byte != 0).collect()),
            (libc::AF_UNSPEC, _) => Self::Nowhere,
            _ => Self::Other,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let join =
            |family: i32, parts: &[&[u8]]| [&(family as u16).to_ne_bytes()[..], &parts.concat()].concat();
        match self {
            Self::Ip(SocketAddr::V4(at)) => {
                join(libc::AF_INET, &[&at.port().to_be_bytes(), &at.ip().octets(), &[0; 8]])
            }
            Self::Ip(SocketAddr::V6(at)) => {
                join(libc::AF_INET6, &[&at.port().to_be_bytes(), &[0; 4], &at.ip().octets(), &[0; 4]])
            }
            Self::Path(path) => join(libc::AF_UNIX, &[path]),
            Self::Abstract(name) => join(libc::AF_UNIX, &[&[0], name]),
            Self::Unnamed => join(libc::AF_UNIX, &[]),
            Self::Nowhere | Self::Other => join(libc::AF_UNSPEC, &[]),
        }
    }
}

pub fn ip_of(address: &SockaddrStorage) -> Option<SocketAddr> {
    address.as_sockaddr_in().map(|v4| (*v4).into()).or(address.as_sockaddr_in6().map(|v6| (*v6).into()))
}

/// Where a TCP or UDP socket is bound.
pub fn local(socket: impl AsFd) -> Result<SocketAddr, Errno> {
    ip_of(&socket::getsockname(socket.as_fd().as_raw_fd())?).ok_or(Errno::EAFNOSUPPORT)
}

pub fn abstract_name(socket: impl AsFd) -> Result<Option<Vec<u8>>, Errno> {
    let own: UnixAddr = socket::getsockname(socket.as_fd().as_raw_fd())?;
    Ok(own.as_abstract().map(Vec::from))
}

/// With an IPv4 address as such, and not mapped into IPv6.
pub fn canonical(at: SocketAddr) -> SocketAddr {
    SocketAddr::new(at.ip().to_canonical(), at.port())
}

/// `at`, as a socket that uses addresses like `model` spells it.
pub fn spelled_like(model: SocketAddr, at: SocketAddr) -> Address {
    Address::Ip(match at.ip() {
        IpAddr::V4(ip) if model.is_ipv6() => SocketAddr::new(ip.to_ipv6_mapped().into(), at.port()),
        _ => at,
    })
}

/// `localhost` in the family of `model`.
pub fn localhost(model: SocketAddr, port: u16) -> SocketAddr {
    match model.ip().to_canonical() {
        IpAddr::V4(_) => (Ipv4Addr::LOCALHOST, port).into(),
        IpAddr::V6(_) => (Ipv6Addr::LOCALHOST, port).into(),
    }
}

/// Where the kernel sends what is addressed to `asked`.
pub fn destination(asked: SocketAddr) -> SocketAddr {
    if asked.ip().to_canonical().is_unspecified() { localhost(asked, asked.port()) } else { canonical(asked) }
}

/// Whether `socket`, bound to `at`, receives both IPv4 and IPv6.
pub fn is_dual(socket: impl AsFd, at: SocketAddr) -> Result<bool, Errno> {
    Ok(at.ip() == Ipv6Addr::UNSPECIFIED
        && sockets::option(socket, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY)? == 0)
}

pub fn family(at: SocketAddr) -> i32 {
    if at.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tcp,
    Udp,
    /// With its type, such as `SOCK_STREAM`.
    Unix(i32),
    Netlink,
}

impl Kind {
    pub fn of(socket: impl AsFd) -> Result<Self, Errno> {
        let option = |name| sockets::option(&socket, libc::SOL_SOCKET, name);
        match (option(libc::SO_DOMAIN)?, option(libc::SO_TYPE)?) {
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => Ok(Self::Tcp),
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM) => Ok(Self::Udp),
            (libc::AF_UNIX, kind) => Ok(Self::Unix(kind)),
            (libc::AF_NETLINK, _) => Ok(Self::Netlink),
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_addresses_and_nothing_shorter() {
        let with =
            |family: i32, rest: &[u8]| Address::parse(&[&(family as u16).to_ne_bytes(), rest].concat());
        assert_eq!(with(libc::AF_INET, &[0, 80, 192, 0, 2, 1]), Address::Ip("192.0.2.1:80".parse().unwrap()));
        assert_eq!(
            with(libc::AF_INET6, &[&[1, 0][..], &[0; 19], &[1]].concat()),
            Address::Ip("[::1]:256".parse().unwrap())
        );
        assert_eq!(with(libc::AF_UNIX, b"a\0junk"), Address::Path(b"a".into()));
        assert_eq!(with(libc::AF_UNIX, b"\0a\0"), Address::Abstract(b"a\0".into()));
        assert_eq!(with(libc::AF_UNIX, b""), Address::Unnamed);
        assert_eq!([with(libc::AF_INET, &[0, 80, 1]), Address::parse(&[2])], [const { Address::Other }; 2]);
    }
}
