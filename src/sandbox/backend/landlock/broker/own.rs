//! Tells the run's sockets from the host's, with which they share a network.

use std::{
    collections::{HashMap, HashSet},
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
};

use nix::{
    errno::Errno,
    ifaddrs::getifaddrs,
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
};
use parking_lot::Mutex;

use super::address::{destination, ip_of, is_dual, localhost};
use crate::sys::{
    caller::errno,
    quota::Share,
    receivers::{self, Protocol},
};

const FIRST_SWEEP: usize = 256;

/// Notes on sockets, which do not keep the sockets open.
pub struct Notes<T> {
    /// Nothing waits on this. The kernel takes a socket out of it when the run closes that socket's last descriptor.
    open: Epoll,
    by_id: HashMap<u64, T>,
    sweep_at: usize,
}

impl<T: Default> Notes<T> {
    pub fn new() -> Result<Self, Errno> {
        let open = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { open, by_id: HashMap::new(), sweep_at: FIRST_SWEEP })
    }

    /// The note on `socket`, which is blank at first.
    pub fn on(&mut self, socket: &OwnedFd) -> Result<&mut T, Errno> {
        let id = receivers::id(socket)?;
        if !self.by_id.contains_key(&id) {
            if self.by_id.len() >= self.sweep_at {
                self.sweep()?;
            }
            self.open.add(socket, EpollEvent::new(EpollFlags::empty(), id))?;
        }
        Ok(self.by_id.entry(id).or_default())
    }

    pub fn get(&mut self, id: u64) -> Option<&mut T> {
        self.by_id.get_mut(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.by_id.values()
    }

    /// Forgets the sockets that have been closed.
    pub fn sweep(&mut self) -> Result<(), Errno> {
        let listed =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", self.open.0.as_raw_fd())).map_err(errno)?;
        let id_in = |line: &str| {
            let data = line.split_once("data:")?.1.split_ascii_whitespace().next()?;
            u64::from_str_radix(data, 16).ok()
        };
        let open: HashSet<_> = listed.lines().filter_map(id_in).collect();
        self.by_id.retain(|id, _| open.contains(id));
        self.sweep_at = FIRST_SWEEP.max(2 * open.len());
        Ok(())
    }
}

/// A socket that only occupies an address.
pub type Reservation = (OwnedFd, Share);

/// What is known of one of the run's TCP or UDP sockets.
#[derive(Clone, Default)]
pub struct Facts {
    /// The port at which the run may reach it.
    pub port: Option<u16>,
    /// The run asked to bind it to every address.
    pub is_everywhere: bool,
    /// What the run takes it to be connected to, where it is connected to something else.
    pub dialled: Option<SocketAddr>,
    /// It has been used to look up a name.
    pub asks_names: bool,
    /// Keeps the host's programs from the address that it is connected to.
    pub reservation: Option<Arc<Reservation>>,
    /// It is such a reservation, and receives nothing.
    pub is_reservation: bool,
}

pub enum Receiver {
    Own(Facts),
    Foreign,
    Nobody,
}

pub struct OwnSockets {
    pub notes: Mutex<Notes<Facts>>,
}

impl OwnSockets {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self { notes: Mutex::new(Notes::new()?) })
    }

    pub fn facts(&self, socket: &OwnedFd) -> Result<Facts, Errno> {
        let id = receivers::id(socket)?;
        Ok(self.notes.lock().get(id).cloned().unwrap_or_default())
    }

    /// Notes that `socket` has just been connected to `real`, when the run asked for `dialled`.
    pub fn note_peer(&self, socket: &OwnedFd, dialled: SocketAddr, real: SocketAddr) -> Result<(), Errno> {
        let mut notes = self.notes.lock();
        if dialled != real {
            notes.on(socket)?.dialled = Some(dialled);
        } else if let Some(facts) = notes.get(receivers::id(socket)?) {
            facts.dialled = None;
        }
        Ok(())
    }

    /// Whose socket would get a packet now.
    pub fn receiver(&self, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Receiver, Errno> {
        let mut receiver = Receiver::Nobody;
        for id in receivers::find(protocol, from, to)? {
            match self.notes.lock().get(id) {
                Some(facts) if facts.is_reservation => {}
                Some(facts) if facts.port == Some(to.port()) => receiver = Receiver::Own(facts.clone()),
                _ => return Ok(Receiver::Foreign),
            }
        }
        Ok(receiver)
    }

    /// Fails if a socket of the host's gets what `socket` would get at `at`. With `SO_REUSEPORT` the kernel would let
    /// the two share that port, and each would get traffic that was meant for the other.
    pub fn check_free(&self, protocol: Protocol, socket: &OwnedFd, at: SocketAddr) -> Result<(), Errno> {
        let mut addresses = vec![destination(at)];
        if is_dual(socket, at)? {
            addresses.push((Ipv4Addr::LOCALHOST, at.port()).into());
        }
        for to in addresses {
            if let Receiver::Foreign = self.receiver(protocol, localhost(to, 0), to)? {
                return Err(Errno::EADDRINUSE);
            }
        }
        Ok(())
    }

    /// The loopback address of the run's own socket that `to` would reach outside. Once that socket has closed, its
    /// address could be anybody's, so the kernel is asked each time.
    pub fn route(
        &self,
        protocol: Protocol,
        from: SocketAddr,
        to: SocketAddr,
    ) -> Result<Option<SocketAddr>, Errno> {
        let is_loopback = to.ip().is_loopback();
        if is_loopback && let Receiver::Own(_) = self.receiver(protocol, from, to)? {
            return Ok(Some(to));
        }
        let usual = localhost(to, to.port());
        if usual != to
            && let Receiver::Own(Facts { is_everywhere: true, .. }) = self.receiver(protocol, from, usual)?
            && (is_loopback || is_this_host(to)?)
        {
            return Ok(Some(usual));
        }
        Ok(None)
    }
}

fn is_this_host(at: SocketAddr) -> Result<bool, Errno> {
    Ok(getifaddrs()?.filter_map(|interface| ip_of(&interface.address?)).any(|own| own.ip() == at.ip()))
}
