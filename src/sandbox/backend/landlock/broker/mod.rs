//! Makes a Landlock run's socket calls for it, in the keeper.
//!
//! The run shares the host's network, and a filter cannot read an address. So each call that carries one stops here.
//! The address is copied once and checked, and the keeper makes the call itself, on the run's own socket. Such a call
//! is not let continue, because the run could change the address or the descriptor after the check.

mod address;
mod handshake;
mod message;
mod names;
mod own;
mod peer;
mod send;
mod tcp;
mod udp;
mod unix;
mod wait;

use std::{
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use nix::errno::Errno;
use tokio::{runtime::Handle, sync::mpsc::UnboundedSender};

use self::{
    address::{Address, Kind},
    names::NameServers,
    own::OwnSockets,
    tcp::Tcp,
    udp::Udp,
    unix::Unix,
    wait::{CONTINUE, SUCCEEDED, Step},
};
use super::Served;
use crate::{
    ipc::direct::Direct,
    model::{NetworkRules, Plan},
    sys::{
        caller::Caller,
        notify::{Answer, Listener},
        sockets,
    },
};

pub struct Broker {
    own: Arc<OwnSockets>,
    tcp: Tcp,
    udp: Arc<Udp>,
    unix: Arc<Unix>,
    served: Arc<Served>,
    /// Whether two of the run's processes have ever shared one table of descriptors.
    shares_descriptors: AtomicBool,
}

impl Broker {
    /// Answers the notifications on `calls` from now on, on a thread of its own. Lookups, and connections that do not
    /// stay on loopback, go to `direct`.
    pub fn start(
        calls: OwnedFd,
        served: Arc<Served>,
        plan: Plan,
        proxy: SocketAddr,
        direct: UnboundedSender<Direct>,
    ) -> io::Result<Arc<Self>> {
        let own = Arc::new(OwnSockets::new()?);
        let broker = Arc::new(Self {
            tcp: Tcp::new(own.clone(), proxy, direct.clone()),
            udp: Arc::new(Udp::new(own.clone(), NameServers::new(own.clone(), direct))),
            unix: Arc::new(Unix::new(plan, served.clone())?),
            served,
            own,
            shares_descriptors: AtomicBool::new(false),
        });
        let (serving, runtime) = (broker.clone(), Handle::current());
        thread::Builder::new().spawn(move || {
            let _entered = runtime.enter();
            serving.serve(Arc::new(Listener(calls)));
        })?;
        Ok(broker)
    }

    /// Where the run's own server for `to` listens, if it has one.
    pub fn own_server(&self, to: SocketAddr) -> Option<SocketAddr> {
        self.tcp.own_server(address::destination(to)).ok()?
    }

    pub fn set_ports(&self, rules: &NetworkRules) {
        self.tcp.set_ports(rules);
    }

    /// Nothing here may wait, since the run's other calls would wait too.
    fn serve(&self, listener: Arc<Listener>) {
        listener.hand_over_processor();
        while let Some(call) = listener.wait() {
            let caller = Caller { listener: listener.clone(), call };
            match self.decide(&caller) {
                Ok(Step::Done(answer)) => caller.answer(answer),
                Ok(Step::Wait(waiting)) => drop(tokio::spawn(waiting.finish(caller))),
                Err(error) => {
                    if error == Errno::EPERM {
                        self.served.note_if_undumpable(&caller);
                    }
                    caller.answer(Answer::Result(Err(error)));
                }
            }
        }
    }

    fn decide(&self, caller: &Caller) -> Result<Step, Errno> {
        let [first, second, third, ..] = caller.call.arguments;
        match caller.call.number {
            libc::SYS_socket => udp::create(first as i32, second as i32, third as i32).map(Step::Done),
            libc::SYS_bind => {
                self.bind(caller.descriptor(first)?, Address::read(caller, second, third)?, caller)
            }
            libc::SYS_listen => self.listen(caller.descriptor(first)?, second as i32).map(|()| SUCCEEDED),
            libc::SYS_connect => {
                self.connect(caller.descriptor(first)?, Address::read(caller, second, third)?, caller)
            }
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => self.send(caller),
            libc::SYS_recvfrom | libc::SYS_recvmsg => peer::receive(&self.own, &self.udp, caller),
            libc::SYS_getpeername => peer::name(&self.own, caller),
            libc::SYS_clone => {
                self.shares_descriptors.store(true, Ordering::SeqCst);
                Ok(CONTINUE)
            }
            _ => self.served.answer(caller).map(Step::Done),
        }
    }

    fn bind(&self, socket: OwnedFd, at: Address, caller: &Caller) -> Result<Step, Errno> {
        match (Kind::of(&socket)?, &at) {
            (Kind::Tcp, Address::Ip(at)) => self.tcp.bind(&socket, *at)?,
            (Kind::Udp, Address::Ip(at)) => self.udp.bind(&socket, *at)?,
            (Kind::Tcp | Kind::Udp, _) => return Err(Errno::EAFNOSUPPORT),
            (Kind::Unix(libc::SOCK_DGRAM), Address::Abstract(_) | Address::Unnamed) => {
                sockets::bind(&socket, &at.bytes())?;
                self.unix.note_name(&socket, libc::SOCK_DGRAM)?;
            }
            // Where this continues, Landlock judges where the socket's file is made. Whatever else slips through is only
            // bound. `listen` looks at where, and a UDP socket receives from loopback alone.
            (Kind::Unix(_), Address::Path(path)) => {
                return self.served.bind(caller, &socket, path).map(Step::Done);
            }
            (Kind::Unix(_) | Kind::Netlink, _) => return Ok(CONTINUE),
        }
        Ok(SUCCEEDED)
    }

    fn listen(&self, socket: OwnedFd, backlog: i32) -> Result<(), Errno> {
        match Kind::of(&socket)? {
            Kind::Tcp => self.tcp.listen(&socket, backlog),
            Kind::Unix(kind) => {
                sockets::listen(&socket, backlog)?;
                self.unix.note_name(&socket, kind)
            }
            Kind::Udp | Kind::Netlink => Err(Errno::EOPNOTSUPP),
        }
    }

    fn connect(&self, socket: OwnedFd, to: Address, caller: &Caller) -> Result<Step, Errno> {
        match (Kind::of(&socket)?, to) {
            (Kind::Tcp, Address::Ip(to)) => self.tcp.connect(socket, to, caller),
            (Kind::Udp, Address::Ip(to)) => self.udp.connect(&socket, to).map(|()| SUCCEEDED),
            (Kind::Udp, Address::Nowhere) => self.udp.disconnect(&socket).map(|()| SUCCEEDED),
            (Kind::Unix(_), Address::Nowhere) => sockets::disconnect(&socket).map(|()| SUCCEEDED),
            (Kind::Unix(kind), to) => {
                wait::begin(unix::Connecting { unix: self.unix.clone(), kind, to }, socket, caller, 0)
            }
            (Kind::Tcp | Kind::Udp | Kind::Netlink, _) => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn send(&self, caller: &Caller) -> Result<Step, Errno> {
        // Asked first: if nothing else can change the caller's descriptors, the socket stays the one seen here.
        let is_alone = !self.shares_descriptors.load(Ordering::SeqCst) && caller.is_only_thread();
        let socket = caller.descriptor(caller.call.arguments[0])?;
        let kind = Kind::of(&socket)?;
        if is_alone && !matches!(kind, Kind::Udp | Kind::Unix(libc::SOCK_DGRAM)) {
            return Ok(CONTINUE);
        }
        send::begin(self.udp.clone(), self.unix.clone(), socket, kind, caller)
    }
}
