//! Makes sockets in a sandbox's network from outside it.
//!
//! A socket belongs to the network in which it was made. Whoever made a user namespace has every capability over it,
//! but only a process with one thread can enter it. So a child that shares the keeper's memory and descriptors enters,
//! makes the socket, and exits.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    sys::wait::{WaitPidFlag, waitpid},
    unistd::Pid,
};
use socket2::{Domain, Protocol, Socket, Type};

const STACK_SIZE: usize = 32 << 10;

pub struct NetworkNamespace {
    network: OwnedFd,
    /// The user namespace that owns it.
    owner: OwnedFd,
}

struct Order {
    namespaces: [RawFd; 2],
    socket: [libc::c_int; 3],
    made: Result<RawFd, Errno>,
}

impl NetworkNamespace {
    /// `network` is an open `/proc/PID/ns/net`.
    pub fn new(network: OwnedFd) -> io::Result<Self> {
        Ok(Self { owner: owner_of(&network)?, network })
    }

    /// A socket that does not block.
    pub fn socket(&self, domain: Domain, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
        let mut order = Order {
            namespaces: [self.owner.as_raw_fd(), self.network.as_raw_fd()],
            socket: [domain.into(), kind.nonblocking().cloexec().into(), protocol.map_or(0, Into::into)],
            made: Err(Errno::EINTR),
        };
        let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // With no signal at its exit, only a wait for "clone" children reaps it.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
        // SAFETY: this thread is suspended until the child has exited, so the stack and the order outlive the child,
        // and nothing else uses them. The child only makes system calls.
        let child = Errno::result(unsafe { libc::clone(make, top.cast(), flags, (&raw mut order).cast()) })?;
        while waitpid(Pid::from_raw(child), Some(WaitPidFlag::__WCLONE)) == Err(Errno::EINTR) {}
        // SAFETY: the child made this descriptor in the table that it shared, and nothing else owns it.
        Ok(unsafe { Socket::from_raw_fd(order.made?) })
    }
}

extern "C" fn make(order: *mut libc::c_void) -> libc::c_int {
    // SAFETY: this is the order of the suspended parent.
    let order = unsafe { &mut *order.cast::<Order>() };
    for namespace in order.namespaces {
        // SAFETY: the call takes plain integers.
        if let Err(errno) = Errno::result(unsafe { libc::setns(namespace, 0) }) {
            order.made = Err(errno);
            return 0;
        }
    }
    let [domain, kind, protocol] = order.socket;
    // SAFETY: the call takes plain integers.
    order.made = Errno::result(unsafe { libc::socket(domain, kind, protocol) });
    0
}

/// The user namespace that owns `namespace`.
pub fn owner_of(namespace: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: the request takes no argument.
    let owner = Errno::result(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: the request has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(owner) })
}

/// The process must have one thread.
pub fn enter(namespace: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes plain integers.
    Errno::result(unsafe { libc::setns(namespace.as_raw_fd(), 0) })?;
    Ok(())
}
