//! Finds the socket that a packet on loopback would reach.
//!
//! The kernel's sock_diag answers in the same time however many sockets there are. A kernel that lacks its modules
//! still has the tables in /proc, which take longer to read as they grow.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    sync::LazyLock,
};

use nix::{
    errno::Errno,
    sys::{
        socket::{self, MsgFlags},
        stat::fstat,
    },
};
use parking_lot::Mutex;
use procfs::{ProcError, net};

use super::{
    caller::errno,
    sockets::{self, LOOPBACK},
};

static SOCK_DIAG: LazyLock<Option<Mutex<OwnedFd>>> = LazyLock::new(|| open_sock_diag().map(Mutex::new));

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// The number by which [`find`] names `socket`: its cookie, or its inode where the tables are read.
pub fn id(socket: &OwnedFd) -> Result<u64, Errno> {
    match *SOCK_DIAG {
        Some(_) => rustix::net::sockopt::socket_cookie(socket).map_err(|error| errno(error.into())),
        None => Ok(fstat(socket)?.st_ino),
    }
}

/// The tables do not say which of several sockets would get the packet, so each is returned. The two addresses are of
/// one family.
pub fn find(protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Vec<u64>, Errno> {
    match &*SOCK_DIAG {
        Some(kernel) => Ok(Vec::from_iter(ask(&kernel.lock(), protocol, from, to)?)),
        None => read_tables(protocol, from, to),
    }
}

/// Without a protocol's module the kernel says that there is no such socket, so it is asked for two that exist.
fn open_sock_diag() -> Option<OwnedFd> {
    let kernel = sockets::new(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG).ok()?;
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let (tcp, udp) = (TcpListener::bind(any_port).ok()?, UdpSocket::bind(any_port).ok()?);
    ask(&kernel, Protocol::Tcp, any_port, tcp.local_addr().ok()?).ok()??;
    ask(&kernel, Protocol::Udp, any_port, udp.local_addr().ok()?).ok()??;
    Some(kernel)
}

fn read_tables(protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Vec<u64>, Errno> {
    let tcp = |entry: net::TcpNetEntry| (entry.local_address, entry.remote_address, entry.inode);
    let udp = |entry: net::UdpNetEntry| (entry.local_address, entry.remote_address, entry.inode);
    let tables: [Result<Vec<_>, _>; 2] = match protocol {
        Protocol::Tcp => [net::tcp(), net::tcp6()].map(|table| Ok(table?.into_iter().map(tcp).collect())),
        Protocol::Udp => [net::udp(), net::udp6()].map(|table| Ok(table?.into_iter().map(udp).collect())),
    };
    let mut found = Vec::new();
    for table in tables {
        let table = match table {
            // The kernel has no IPv6.
            Err(ProcError::NotFound(_)) => continue,
            table => table.map_err(|_| Errno::EIO)?,
        };
        for (local, remote, inode) in table {
            let ip = local.ip().to_canonical();
            let has_address = ip == to.ip() || (ip.is_unspecified() && (ip.is_ipv6() || to.is_ipv4()));
            let peer = SocketAddr::new(remote.ip().to_canonical(), remote.port());
            if local.port() == to.port() && has_address && (peer.ip().is_unspecified() || peer == from) {
                found.push(inode);
            }
        }
    }
    Ok(found)
}

fn ask(kernel: &OwnedFd, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Option<u64>, Errno> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    /// Where `inet_diag_msg` has the cookie, in two halves.
    const COOKIE: usize = HEADER + 44;
    // The kernel reads the two ends in the opposite order for UDP.
    let (number, ends) = match protocol {
        Protocol::Tcp => (libc::IPPROTO_TCP, [to, from]),
        Protocol::Udp => (libc::IPPROTO_UDP, [from, to]),
    };
    let family = if to.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    // A header, and then an `inet_diag_req_v2` for any state and any cookie.
    let mut request = [0u8; HEADER + 56];
    let length = request.len() as u32;
    let mut put = |at: usize, bytes: &[u8]| request[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, &length.to_ne_bytes());
    put(4, &SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    put(6, &(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    put(HEADER, &[family as u8, number as u8, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    for (index, end) in ends.iter().enumerate() {
        put(HEADER + 8 + 2 * index, &end.port().to_be_bytes());
        match end.ip() {
            IpAddr::V4(ip) => put(HEADER + 12 + 16 * index, &ip.octets()),
            IpAddr::V6(ip) => put(HEADER + 12 + 16 * index, &ip.octets()),
        }
    }
    put(HEADER + 44, &LOOPBACK.to_ne_bytes());
    put(HEADER + 48, &[0xff; 8]);
    socket::send(kernel.as_raw_fd(), &request, MsgFlags::empty())?;

    // The kernel has answered by now. What does not fit is dropped.
    let mut reply = [0u8; COOKIE + 8];
    let length = socket::recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
    let word = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    if reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && length == reply.len() {
        return Ok(Some(u64::from(word(COOKIE)) | u64::from(word(COOKIE + 4)) << 32));
    }
    match Errno::from_raw((word(HEADER) as i32).wrapping_neg()) {
        Errno::ENOENT => Ok(None),
        error => Err(error),
    }
}
