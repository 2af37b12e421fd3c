//! Keeps a run's UDP among its own sockets.
//!
//! The keeper makes each socket, tied to loopback, so that the kernel keeps other hosts out. The host's own services
//! are on loopback too, so the keeper also judges each address that a socket sends or connects to.

use std::{
    collections::HashMap,
    net::{Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    sync::{Arc, Weak},
    time::Duration,
};

use nix::errno::Errno;
use parking_lot::Mutex;

use super::{
    address::{self, Address, canonical, localhost, spelled_like},
    names::NameServers,
    own::{OwnSockets, Receiver, Reservation},
};
use crate::{
    ipc::direct::DNS_PORT,
    sys::{notify::Answer, quota::Share, receivers::Protocol, sockets},
};

/// No interface has this index.
const NO_INTERFACE: i32 = i32::MAX;
/// How soon a reserved address is given back after its last user has closed.
const SWEEP_TIME: Duration = Duration::from_secs(1);

pub struct Udp {
    own: Arc<OwnSockets>,
    pub names: NameServers,
    reserved: Arc<Mutex<HashMap<SocketAddr, Weak<Reservation>>>>,
}

/// Answers the run's `socket` call.
pub fn create(family: i32, kind: i32, protocol: i32) -> Result<Answer, Errno> {
    let fd = sockets::new(family, kind, protocol)?;
    sockets::tie_to_loopback(&fd)?;
    // Disconnecting unties a socket for a moment, and so does binding it to a link-local address.
    sockets::receive_only_from_loopback(&fd)?;
    Ok(Answer::Opened { fd, close_on_exec: kind & libc::SOCK_CLOEXEC != 0 })
}

/// A socket at `at` that receives nothing. Being tied to another interface, it does not clash with the run's sockets.
/// It clashes with the host's, which are tied to none, and with another keeper's reservation.
fn occupy(mut at: SocketAddr, is_dual: bool) -> Result<OwnedFd, Errno> {
    let socket = sockets::new(address::family(at), libc::SOCK_DGRAM, 0)?;
    if at.is_ipv6() {
        // For any other IPv6 address, the kernel wants the interface to exist.
        at.set_ip(Ipv6Addr::UNSPECIFIED.into());
        sockets::set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_V6ONLY, (!is_dual).into())?;
    }
    sockets::set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, NO_INTERFACE)?;
    sockets::bind(&socket, &Address::Ip(at).bytes())?;
    Ok(socket)
}

impl Udp {
    pub fn new(own: Arc<OwnSockets>, names: NameServers) -> Self {
        Self { own, names, reserved: Arc::default() }
    }

    pub fn bind(&self, socket: &OwnedFd, asked: SocketAddr) -> Result<(), Errno> {
        let at = canonical(asked);
        if !at.ip().is_loopback() && !at.ip().is_unspecified() {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let is_dual = address::is_dual(socket, at)?;
        if at.port() != 0 {
            self.own.check_free(Protocol::Udp, socket, at)?;
            self.check_unshared(at, is_dual)?;
        }
        sockets::tie_to_loopback(socket)?;
        sockets::bind(socket, &Address::Ip(asked).bytes())?;
        let bound = canonical(address::local(socket)?);
        let is_unshared = at.port() != 0 || self.check_unshared(bound, is_dual).is_ok();
        let mut notes = self.own.notes.lock();
        let facts = notes.on(socket)?;
        (facts.port, facts.is_everywhere) = (is_unshared.then_some(bound.port()), at.ip().is_unspecified());
        Ok(())
    }

    /// Fails if a socket of the host's is bound behind the run's, and would get its datagrams once it closed.
    fn check_unshared(&self, at: SocketAddr, is_dual: bool) -> Result<(), Errno> {
        let reserved = self.reserved.lock();
        let is_ours = || reserved.iter().any(|(it, held)| it.port() == at.port() && held.strong_count() > 0);
        match occupy(at, is_dual) {
            Err(Errno::EADDRINUSE) if is_ours() => Ok(()),
            occupied => occupied.map(drop),
        }
    }

    /// Where a datagram from `socket` to `to` would come from. It binds a socket that has no port yet.
    fn source(&self, socket: &OwnedFd, to: SocketAddr) -> Result<SocketAddr, Errno> {
        let mut own = address::local(socket)?;
        if own.port() == 0 {
            self.bind(socket, own)?;
            own = address::local(socket)?;
        }
        sockets::tie_to_loopback(socket)?;
        let own = canonical(own);
        Ok(if own.ip().is_loopback() && own.is_ipv4() == to.is_ipv4() {
            own
        } else {
            localhost(to, own.port())
        })
    }

    fn name_server(&self, socket: &OwnedFd, to: SocketAddr) -> Result<SocketAddr, Errno> {
        self.own.notes.lock().on(socket)?.asks_names = true;
        self.names.stand_in_for(to)
    }

    /// Where to send a datagram that is addressed to `asked`. `None` if it is lost, as one to a closed port is.
    pub fn route(&self, socket: &OwnedFd, asked: SocketAddr) -> Result<Option<Address>, Errno> {
        let to = address::destination(asked);
        if to.port() == 0 {
            return Err(Errno::EINVAL);
        }
        let real = match self.own.route(Protocol::Udp, self.source(socket, to)?, to)? {
            Some(own) => own,
            None if to.port() == DNS_PORT => self.name_server(socket, to)?,
            None if to.ip().is_loopback() => return Ok(None),
            None => return Err(Errno::ENETUNREACH),
        };
        Ok(Some(spelled_like(asked, real)))
    }

    /// A connected socket sends without the keeper, so it may only be connected to an address that stays the run's.
    pub fn connect(&self, socket: &OwnedFd, asked: SocketAddr) -> Result<(), Errno> {
        let to = address::destination(asked);
        let from = self.source(socket, to)?;
        // What is sent to port 0 is refused. A program may connect only to learn its own address, so that succeeds.
        let nowhere = (localhost(to, 0), None);
        let (real, reservation) = match self.own.route(Protocol::Udp, from, to)? {
            Some(own) => (own, Some(self.reserve(own)?)),
            None if to.port() == DNS_PORT => (self.name_server(socket, to)?, None),
            None if !to.ip().is_loopback() && to.is_ipv6() => return Err(Errno::ENETUNREACH),
            None if !to.ip().is_loopback() || to.port() == 0 => nowhere,
            // The run's server may start later.
            None => match self.own.receiver(Protocol::Udp, from, to)? {
                Receiver::Nobody => self.reserve(to).map_or(nowhere, |reservation| (to, Some(reservation))),
                Receiver::Own(_) | Receiver::Foreign => nowhere,
            },
        };
        let mut notes = self.own.notes.lock();
        let facts = notes.on(socket)?;
        sockets::connect(socket, &spelled_like(asked, real).bytes())?;
        (facts.dialled, facts.reservation) = ((real != to).then_some(to), reservation);
        Ok(())
    }

    pub fn disconnect(&self, socket: &OwnedFd) -> Result<(), Errno> {
        let mut notes = self.own.notes.lock();
        let facts = notes.on(socket)?;
        sockets::disconnect(socket)?;
        (facts.dialled, facts.reservation) = (None, None);
        sockets::tie_to_loopback(socket)
    }

    fn reserve(&self, at: SocketAddr) -> Result<Arc<Reservation>, Errno> {
        let mut reserved = self.reserved.lock();
        if let Some(reservation) = reserved.get(&at).and_then(Weak::upgrade) {
            return Ok(reservation);
        }
        let share = Share::for_connection(1).ok_or(Errno::EMFILE)?;
        let reservation = Arc::new((occupy(at, false)?, share));
        self.own.notes.lock().on(&reservation.0)?.is_reservation = true;
        if reserved.is_empty() {
            tokio::spawn(release_unused(self.own.clone(), self.reserved.clone()));
        }
        reserved.insert(at, Arc::downgrade(&reservation));
        Ok(reservation)
    }
}

/// Returns when nothing is reserved.
async fn release_unused(own: Arc<OwnSockets>, reserved: Arc<Mutex<HashMap<SocketAddr, Weak<Reservation>>>>) {
    loop {
        tokio::time::sleep(SWEEP_TIME).await;
        // If this fails, the addresses stay reserved until the next time.
        let _ = own.notes.lock().sweep();
        let mut reserved = reserved.lock();
        reserved.retain(|_, reservation| reservation.strong_count() > 0);
        if reserved.is_empty() {
            return;
        }
    }
}
