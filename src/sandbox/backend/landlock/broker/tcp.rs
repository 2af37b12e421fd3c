//! Where a run's TCP sockets may listen, and what each of their connections leads to.

use std::{
    collections::BTreeSet,
    collections::HashMap,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nix::errno::Errno;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    address::{self, canonical, localhost, spelled_like},
    handshake::{DeafListener, PendingConnection},
    own::OwnSockets,
    wait::{self, Operation, SUCCEEDED, Step, Waiting},
};
use crate::{
    ipc::direct::{Attempt, DNS_PORT, Direct},
    model::NetworkRules,
    policy::network::granted_loopback_ports,
    sys::{
        caller::Caller,
        hosts,
        notify::Answer,
        receivers::{self, Protocol},
        sockets,
    },
};
use parking_lot::Mutex;

const MAX_PENDING: usize = 1024;
/// How long a non-blocking `connect` waits for the proxy's verdict. The client learns of a later refusal only when
/// it repeats its SYN, a second after the first.
const QUICK_VERDICT: Duration = Duration::from_millis(4);
/// Nothing can listen here, so the kernel refuses a connection in its usual way.
const CLOSED_PORT: u16 = 0;

pub struct Tcp {
    own: Arc<OwnSockets>,
    proxy: SocketAddr,
    ports: Mutex<Ports>,
    direct: UnboundedSender<Direct>,
    pending: Arc<()>,
}

#[derive(Default)]
struct Ports {
    /// The host's own loopback ports that the run may reach.
    forwarded: BTreeSet<u16>,
    /// Those that a rule names. The proxy decides on each connection to them.
    granted: BTreeSet<u16>,
    /// The ports that are published under another number. If the host has taken one, the run's server gets a free
    /// port in its place, which is noted here.
    movable: HashMap<u16, Option<u16>>,
}

impl Tcp {
    pub fn new(own: Arc<OwnSockets>, proxy: SocketAddr, direct: UnboundedSender<Direct>) -> Self {
        Self { own, proxy, ports: Mutex::default(), direct, pending: Arc::default() }
    }

    pub fn set_ports(&self, rules: &NetworkRules) {
        let mut ports = self.ports.lock();
        ports.forwarded = rules.forward.clone();
        ports.granted = granted_loopback_ports(rules, hosts::is_loopback_name);
        for port in rules.host_ports.keys() {
            ports.movable.entry(*port).or_default();
        }
    }

    /// Where the run's own server for `to` listens, if it has one.
    pub fn own_server(&self, to: SocketAddr) -> Result<Option<SocketAddr>, Errno> {
        let moved = self.ports.lock().movable.get(&to.port()).copied().flatten();
        for port in [to.port()].into_iter().chain(moved) {
            if let Some(real) =
                self.own.route(Protocol::Tcp, localhost(to, 0), SocketAddr::new(to.ip(), port))?
            {
                return Ok(Some(real));
            }
        }
        Ok(None)
    }

    /// Binds where the run asked if that is loopback, and to loopback if it asked for every address.
    pub fn bind(&self, socket: &OwnedFd, asked: SocketAddr) -> Result<(), Errno> {
        let mut at = canonical(asked);
        let is_everywhere = at.ip().is_unspecified();
        if !is_everywhere && !at.ip().is_loopback() {
            return Err(Errno::EADDRNOTAVAIL);
        }
        if is_everywhere && at.is_ipv4() {
            at = localhost(at, at.port());
        } else if is_everywhere {
            // No single address has both 127.0.0.1 and ::1.
            sockets::tie_to_loopback(socket)?;
        }
        let is_free = |at| self.own.check_free(Protocol::Tcp, socket, at).is_ok();
        match self.ports.lock().movable.get_mut(&at.port()) {
            Some(moved) if !is_free(at) => {
                at.set_port(moved.filter(|port| is_free(SocketAddr::new(at.ip(), *port))).unwrap_or(0));
                sockets::bind(socket, &spelled_like(asked, at).bytes())?;
                *moved = Some(address::local(socket)?.port());
            }
            _ => sockets::bind(socket, &spelled_like(asked, at).bytes())?,
        }
        if is_everywhere {
            self.own.notes.lock().on(socket)?.is_everywhere = true;
        }
        Ok(())
    }

    pub fn listen(&self, socket: &OwnedFd, backlog: i32) -> Result<(), Errno> {
        let at = address::local(socket)?;
        if at.port() == 0 {
            self.bind(socket, at)?;
        }
        // The run may have bound it elsewhere, by changing an address after the keeper had let `bind` continue.
        sockets::tie_to_loopback(socket)?;
        let at = canonical(address::local(socket)?);
        if !at.ip().is_loopback() && !at.ip().is_unspecified() {
            return Err(Errno::EADDRNOTAVAIL);
        }
        self.own.check_free(Protocol::Tcp, socket, at)?;
        sockets::listen(socket, backlog)?;
        if let Err(error) = sockets::tie_to_loopback(socket) {
            sockets::disconnect(socket)?;
            return Err(error);
        }
        self.own.notes.lock().on(socket)?.port = Some(address::local(socket)?.port());
        Ok(())
    }

    pub fn connect(&self, socket: OwnedFd, asked: SocketAddr, caller: &Caller) -> Result<Step, Errno> {
        let to = address::destination(asked);
        let Some(real) = self.route(to)? else {
            return self.connect_directly(socket, asked, caller);
        };
        let started = wait::connect_now(&socket, &spelled_like(asked, real));
        if started == Err(Errno::EINPROGRESS) && real.port() != CLOSED_PORT {
            self.own.note_peer(&socket, to, real)?;
        }
        Connecting { asked, refused: None }.follow(started, socket, caller)
    }

    /// Where on loopback a connection to `to` goes. `None` if that is for the proxy to decide.
    fn route(&self, to: SocketAddr) -> Result<Option<SocketAddr>, Errno> {
        if to.is_ipv4() && to.ip().is_loopback() && to.port() == self.proxy.port() {
            return Ok(Some(self.proxy));
        }
        if self.ports.lock().forwarded.contains(&to.port()) && to == localhost(to, to.port()) {
            return Ok(Some(to));
        }
        let is_for_proxy =
            !to.ip().is_loopback() || to.port() == DNS_PORT || self.ports.lock().granted.contains(&to.port());
        Ok(match self.own_server(to)? {
            None if !is_for_proxy => Some(localhost(to, CLOSED_PORT)),
            own => own,
        })
    }

    fn connect_directly(&self, socket: OwnedFd, asked: SocketAddr, caller: &Caller) -> Result<Step, Errno> {
        if Arc::strong_count(&self.pending) > MAX_PENDING {
            return Err(Errno::ENOBUFS);
        }
        let dialled = address::destination(asked);
        let listener = DeafListener::new(&socket, dialled)?;
        let started = wait::connect_now(&socket, &spelled_like(asked, listener.at));
        // Anything else comes from a socket that was connecting already, or that cannot.
        if started != Err(Errno::EINPROGRESS) {
            return Connecting { asked, refused: None }.follow(started, socket, caller);
        }
        self.own.note_peer(&socket, dialled, listener.at)?;
        let (client, refused) = (canonical(address::local(&socket)?), Arc::<AtomicBool>::default());
        let handshake = Box::new(PendingConnection {
            listener,
            client,
            client_id: receivers::id(&socket)?,
            refused: Some(refused.clone()),
            _counted: self.pending.clone(),
        });
        // With no proxy left, the attempt is dropped, and so refused.
        let _ = self.direct.send(Direct::Connect(Attempt { dialled, client_port: client.port(), handshake }));
        let is_blocking = wait::is_blocking(&socket)?;
        let mut waiting = Waiting::new(Connecting { asked, refused: Some(refused) }, socket)?;
        waiting.timed_out = Errno::EINPROGRESS;
        if !is_blocking {
            waiting.limit = Some(QUICK_VERDICT);
        }
        Ok(Step::Wait(waiting))
    }
}

/// A connection that has been started.
struct Connecting {
    asked: SocketAddr,
    refused: Option<Arc<AtomicBool>>,
}

impl Connecting {
    fn follow(mut self, started: Result<(), Errno>, socket: OwnedFd, caller: &Caller) -> Result<Step, Errno> {
        match started {
            Err(unfinished @ (Errno::EINPROGRESS | Errno::EALREADY)) if wait::is_blocking(&socket)? => {
                match self.advance(&socket, caller) {
                    Err(Errno::EAGAIN) => {
                        let mut waiting = Waiting::new(self, socket)?;
                        waiting.timed_out = unfinished;
                        Ok(Step::Wait(waiting))
                    }
                    finished => finished.map(Step::Done),
                }
            }
            started => started.map(|()| SUCCEEDED),
        }
    }
}

impl Operation for Connecting {
    fn advance(&mut self, socket: &OwnedFd, _: &Caller) -> Result<Answer, Errno> {
        if self.refused.as_ref().is_some_and(|refused| refused.load(Ordering::SeqCst)) {
            sockets::disconnect(socket)?;
            // Reading the error clears the one that disconnecting has left.
            sockets::option(socket, libc::SOL_SOCKET, libc::SO_ERROR)?;
            return Err(Errno::ECONNREFUSED);
        }
        // The kernel ignores this address, unless the run has meanwhile shut the socket down.
        match wait::connect_now(socket, &spelled_like(self.asked, localhost(self.asked, CLOSED_PORT))) {
            Err(Errno::EALREADY | Errno::EINPROGRESS) => Err(Errno::EAGAIN),
            Ok(()) | Err(Errno::EISCONN) => Ok(Answer::Result(Ok(()))),
            Err(error) => Err(error),
        }
    }
}
