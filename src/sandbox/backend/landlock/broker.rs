//! Makes a Landlock run's connections for it, in the keeper.
//!
//! The run shares the host's network, and a filter cannot read an address. So its `connect` and `listen` stop
//! here. The address is copied once and checked, and the keeper makes the call itself, on the run's own socket.
//! Those two are never let continue: the run could change the address after the check.

use std::{
    collections::{BTreeSet, VecDeque},
    ffi::OsStr,
    fs::{self, File},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::Path,
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::socket::{self, AddressFamily, SockaddrLike, SockaddrStorage, UnixAddr, sockopt},
};
use parking_lot::{Mutex, MutexGuard};

use super::VOUCHED;
use crate::{
    model::{Access, Plan},
    sys::{
        notify::{self, Answer, Call, Listener},
        quota::Share,
    },
};

/// Servers that a run has had. The oldest are forgotten, and can then no longer be reached.
const MAX_SERVERS: usize = 1024;
const MAX_VOUCHED: usize = 128;

#[derive(Clone, Debug, PartialEq)]
enum SocketTarget {
    Ip(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
    Other,
}

impl SocketTarget {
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
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(name.into()),
            (libc::AF_UNIX, [_, ..]) => {
                Self::Path(rest.iter().copied().take_while(|byte| *byte != 0).collect())
            }
            _ => Self::Other,
        }
    }

    fn of(socket: &OwnedFd) -> Result<Self, Errno> {
        let own: SockaddrStorage = socket::getsockname(socket.as_raw_fd())?;
        let ip = own.as_sockaddr_in().map(|v4| (*v4).into()).or(own.as_sockaddr_in6().map(|v6| (*v6).into()));
        let name = own.as_unix_addr().and_then(UnixAddr::as_abstract).map(|name| Self::Abstract(name.into()));
        Ok(ip.map(Self::Ip).or(name).unwrap_or(if own.family() == Some(AddressFamily::Unix) {
            Self::Path(Vec::new())
        } else {
            Self::Other
        }))
    }
}

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn is_localhost(ip: IpAddr) -> bool {
    ip.to_canonical() == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

pub struct Broker {
    calls: Listener,
    plan: Plan,
    proxy: SocketAddr,
    /// The host's own loopback ports that the run may reach.
    forwarded: BTreeSet<u16>,
    /// Sockets on their way to the proxy by [`VOUCHED`]. While one is held here, its address is nobody else's.
    vouched: Mutex<VecDeque<(OwnedFd, Share)>>,
    /// Where the run has listened, and the inode of each socket.
    servers: Mutex<Vec<(SocketTarget, u64)>>,
}

impl Broker {
    pub fn new(calls: OwnedFd, plan: Plan, proxy: SocketAddr, forwarded: BTreeSet<u16>) -> Arc<Self> {
        Arc::new(Self {
            calls: Listener(calls),
            plan,
            proxy,
            forwarded,
            vouched: Mutex::default(),
            servers: Mutex::default(),
        })
    }

    /// Whether the proxy's connection from this address is one that was made here, by [`VOUCHED`].
    pub fn vouches_for(&self, from: SocketAddr) -> bool {
        let is_it = |(socket, _): &(OwnedFd, Share)| matches!(SocketTarget::of(socket), Ok(SocketTarget::Ip(own)) if (own.ip().to_canonical(), own.port()) == (from.ip(), from.port()));
        let mut vouched = self.vouched.lock();
        vouched.iter().position(is_it).and_then(|at| vouched.remove(at)).is_some()
    }

    pub async fn serve(self: Arc<Self>) {
        while let Some(call) = self.calls.next().await {
            let broker = self.clone();
            // A blocking socket's `connect` may wait.
            tokio::task::spawn_blocking(move || {
                let answer = broker.decide(&call).unwrap_or_else(|errno| Answer::Result(Err(errno)));
                broker.calls.answer(&call, answer);
            });
        }
    }

    fn servers(&self) -> MutexGuard<'_, Vec<(SocketTarget, u64)>> {
        self.servers.lock()
    }

    fn decide(&self, call: &Call) -> Result<Answer, Errno> {
        let [fd, address, length, ..] = call.arguments;
        let length = if call.number == libc::SYS_listen { 0 } else { length as u32 as usize };
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        let fetched = self.calls.fetch(call, fd, address, length);
        let (socket, bytes) =
            fetched.map_err(|error| error.raw_os_error().map_or(Errno::EACCES, Errno::from_raw))?;
        Ok(match (call.number, SocketTarget::parse(&bytes)) {
            (libc::SYS_connect, to) => Answer::Result(self.connect(&socket, to, call.thread)),
            (libc::SYS_listen, _) => Answer::Result(self.listen(&socket, address as i32)),
            (_, SocketTarget::Ip(at)) => Answer::Result(bind_loopback(&socket, at)),
            // Landlock must judge where a socket's file is made. Whatever else slips through here can only be
            // bound, and `listen` looks at where.
            _ => Answer::Continue,
        })
    }

    fn connect(&self, socket: &OwnedFd, to: SocketTarget, thread: i32) -> Result<(), Errno> {
        let dial = |address: &dyn SockaddrLike| socket::connect(socket.as_raw_fd(), address);
        match to {
            SocketTarget::Ip(asked)
                if asked.ip().to_canonical() == VOUCHED && asked.port() == self.proxy.port() =>
            {
                let mut vouched = self.vouched.lock();
                vouched.truncate(MAX_VOUCHED - 1);
                let share = Share::for_connection(1).ok_or(Errno::EMFILE)?;
                vouched.push_front((socket.try_clone().map_err(|_| Errno::EMFILE)?, share));
                drop(vouched);
                let own = if asked.is_ipv4() {
                    self.proxy.ip()
                } else {
                    Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
                };
                dial(&SockaddrStorage::from(SocketAddr::new(own, asked.port())))
            }
            SocketTarget::Ip(asked) if self.forwarded.contains(&asked.port()) && is_localhost(asked.ip()) => {
                dial(&SockaddrStorage::from(asked))
            }
            SocketTarget::Ip(asked) if is_loopback(asked.ip()) || asked.ip().is_unspecified() => {
                let own = || {
                    self.own_server(
                        |address| matches!(address, SocketTarget::Ip(at) if at.port() == asked.port()),
                    )
                };
                let at = if asked.port() == self.proxy.port() {
                    Some(SocketTarget::Ip(self.proxy))
                } else {
                    own()
                };
                let Some(SocketTarget::Ip(at)) = at else { return Err(Errno::ECONNREFUSED) };
                // The server's own address, in the family of the client's socket.
                let ip = match (at.ip().to_canonical(), asked) {
                    (IpAddr::V4(ip), SocketAddr::V6(_)) => ip.to_ipv6_mapped().into(),
                    (IpAddr::V6(_), SocketAddr::V4(_)) => return Err(Errno::ECONNREFUSED),
                    (ip, _) => ip,
                };
                dial(&SockaddrStorage::from(SocketAddr::new(ip, at.port())))
            }
            SocketTarget::Ip(_) => Err(Errno::ENETUNREACH),
            SocketTarget::Abstract(ref name) => match self.own_server(|address| *address == to) {
                Some(_) => dial(&UnixAddr::new_abstract(name)?),
                None => Err(Errno::ECONNREFUSED),
            },
            SocketTarget::Path(path) if super::nscd::is_asked(&path, &self.plan) => {
                super::nscd::connect(socket, &self.plan)
            }
            SocketTarget::Path(path) => {
                let path = Path::new(&format!("/proc/{thread}/cwd")).join(OsStr::from_bytes(&path));
                let file = File::options().read(true).custom_flags(libc::O_PATH).open(path);
                let file =
                    file.map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EACCES)))?;
                // The file that was opened is the one judged and the one dialled, whatever its name leads to by then.
                let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
                let within_reach = fs::read_link(&opened).is_ok_and(|real| {
                    self.plan.access(&real) == Access::Write || self.plan.sockets.contains(&real)
                });
                if within_reach { dial(&UnixAddr::new(opened.as_str())?) } else { Err(Errno::EACCES) }
            }
            SocketTarget::Other => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn listen(&self, socket: &OwnedFd, backlog: i32) -> Result<(), Errno> {
        let exposed = || {
            SocketTarget::of(socket).map(|own| matches!(own, SocketTarget::Ip(at) if !is_loopback(at.ip())))
        };
        // Left unbound, it would listen on every address.
        if let SocketTarget::Ip(at) = SocketTarget::of(socket)?
            && at.port() == 0
        {
            bind_loopback(socket, at)?;
        }
        if exposed()? {
            return Err(Errno::EADDRNOTAVAIL);
        }
        notify::listen(socket.as_fd(), backlog)?;
        let (address, inode) = (SocketTarget::of(socket)?, nix::sys::stat::fstat(socket)?.st_ino);
        let mut servers = self.servers();
        servers.truncate(MAX_SERVERS - 1);
        servers.insert(0, (address, inode));
        Ok(())
    }

    /// A server of the run that is still open. Once it has closed, its address could be anybody's.
    fn own_server(&self, wanted: impl Fn(&SocketTarget) -> bool) -> Option<SocketTarget> {
        use procfs::net::{self, TcpState};
        let listening = |(address, inode): &(SocketTarget, u64)| match address {
            SocketTarget::Ip(at) => {
                let table = if at.is_ipv4() { net::tcp() } else { net::tcp6() };
                table.unwrap_or_default().iter().any(|entry| {
                    (entry.inode, &entry.state, entry.local_address.port())
                        == (*inode, &TcpState::Listen, at.port())
                })
            }
            _ => net::unix().unwrap_or_default().iter().any(|entry| entry.inode == *inode),
        };
        let candidates: Vec<_> =
            self.servers().iter().filter(|(address, _)| wanted(address)).cloned().collect();
        candidates.into_iter().find(listening).map(|(address, _)| address)
    }
}

/// Binds where the run asked if that is loopback, and to loopback if it asked for every address.
fn bind_loopback(socket: &OwnedFd, mut at: SocketAddr) -> Result<(), Errno> {
    match at.ip() {
        ip if is_loopback(ip) => {}
        IpAddr::V4(ip) if ip.is_unspecified() => at.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => {
            if socket::getsockopt(socket, sockopt::Ipv6V6Only)? {
                at.set_ip(Ipv6Addr::LOCALHOST.into());
            } else {
                // Clients of both families can be led to this one.
                at.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
            }
        }
        _ => return Err(Errno::EADDRNOTAVAIL),
    }
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_addresses_and_nothing_shorter() {
        let with =
            |family: i32, rest: &[u8]| SocketTarget::parse(&[&(family as u16).to_ne_bytes(), rest].concat());
        assert_eq!(
            with(libc::AF_INET, &[0, 80, 192, 0, 2, 1]),
            SocketTarget::Ip("192.0.2.1:80".parse().unwrap())
        );
        assert_eq!(
            with(libc::AF_INET6, &[&[1, 0][..], &[0; 19], &[1]].concat()),
            SocketTarget::Ip("[::1]:256".parse().unwrap())
        );
        assert_eq!(with(libc::AF_UNIX, b"a\0junk"), SocketTarget::Path(b"a".into()));
        assert_eq!(with(libc::AF_UNIX, b"\0a\0"), SocketTarget::Abstract(b"a\0".into()));
        assert_eq!(
            [with(libc::AF_INET, &[0, 80, 1]), with(libc::AF_UNIX, b""), SocketTarget::parse(&[2])],
            [const { SocketTarget::Other }; 3]
        );
    }
}
