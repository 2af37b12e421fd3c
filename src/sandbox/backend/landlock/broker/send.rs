//! Makes the sends that can carry an address: `sendto`, `sendmsg` and `sendmmsg`.

use std::{os::fd::OwnedFd, sync::Arc};

use nix::errno::Errno;

use super::{
    address::{Address, Kind},
    message::{Control, HEADER_SIZE, Message, int},
    udp::Udp,
    unix::Unix,
    wait::{self, Operation, Step},
};
use crate::sys::{caller::Caller, notify::Answer, sockets};

/// How much of a stream is copied at a time.
const CHUNK: usize = 128 << 10;
/// A socket's send buffer is usually the lower limit.
const MAX_DATAGRAM: usize = 16 << 20;
/// An `mmsghdr` is a `msghdr`, and then the number of bytes sent.
const BATCH_ENTRY_SIZE: u64 = HEADER_SIZE + 8;

pub struct Sending {
    udp: Arc<Udp>,
    unix: Arc<Unix>,
    kind: Kind,
    flags: i32,
    is_batch: bool,
    messages_sent: u64,
    /// Of the current message.
    bytes_sent: usize,
}

pub fn begin(
    udp: Arc<Udp>,
    unix: Arc<Unix>,
    socket: OwnedFd,
    kind: Kind,
    caller: &Caller,
) -> Result<Step, Errno> {
    let number = caller.call.number;
    let flags = caller.call.arguments[if number == libc::SYS_sendmsg { 2 } else { 3 }] as i32;
    let is_batch = number == libc::SYS_sendmmsg;
    let sending = Sending { udp, unix, kind, flags, is_batch, messages_sent: 0, bytes_sent: 0 };
    wait::begin(sending, socket, caller, flags)
}

impl Operation for Sending {
    fn advance(&mut self, socket: &OwnedFd, caller: &Caller) -> Result<Answer, Errno> {
        let [_, at, size, _, name, name_length] = caller.call.arguments;
        if !self.is_batch {
            let message = match caller.call.number {
                libc::SYS_sendto => Message::plain(at, size, name, name_length),
                _ => Message::read(caller, at)?,
            };
            self.send(socket, caller, &message)?;
            return Ok(Answer::Value(self.bytes_sent as i64));
        }
        while self.messages_sent < u64::from((size as u32).min(libc::UIO_MAXIOV as u32)) {
            let entry = at.wrapping_add(self.messages_sent * BATCH_ENTRY_SIZE);
            let sent = self.send(socket, caller, &Message::read(caller, entry)?);
            if sent.is_ok() || self.bytes_sent > 0 {
                caller
                    .write(&[(entry.wrapping_add(HEADER_SIZE), &(self.bytes_sent as u32).to_ne_bytes())])?;
            }
            sent?;
            (self.messages_sent, self.bytes_sent) = (self.messages_sent + 1, 0);
        }
        Ok(Answer::Value(self.messages_sent as i64))
    }

    fn done_so_far(&self) -> Option<i64> {
        let done = if self.is_batch {
            self.messages_sent as i64 + i64::from(self.bytes_sent > 0)
        } else {
            self.bytes_sent as i64
        };
        (done > 0).then_some(done)
    }
}

impl Sending {
    fn send(&mut self, socket: &OwnedFd, caller: &Caller, message: &Message) -> Result<(), Errno> {
        let sent = match self.kind {
            Kind::Tcp | Kind::Unix(libc::SOCK_STREAM) => self.send_stream(socket, caller, message),
            Kind::Udp | Kind::Unix(_) | Kind::Netlink => return self.send_datagram(socket, caller, message),
        };
        if sent == Err(Errno::EPIPE) && self.bytes_sent == 0 && self.flags & libc::MSG_NOSIGNAL == 0 {
            caller.raise_broken_pipe()?;
        }
        sent
    }

    fn send_stream(&mut self, socket: &OwnedFd, caller: &Caller, message: &Message) -> Result<(), Errno> {
        let length = message.length();
        loop {
            let control = if self.bytes_sent == 0 {
                Control::read(caller, message.control)?
            } else {
                Control::default()
            };
            let left = length.saturating_sub(self.bytes_sent);
            let data = caller.gather(&message.slice(self.bytes_sent, left.min(CHUNK)))?;
            // These two mark the last byte.
            let flags = if left > CHUNK { self.flags & !(libc::MSG_OOB | libc::MSG_EOR) } else { self.flags };
            let sent = sockets::send(socket, &[], &data, &control.bytes, flags)?;
            self.bytes_sent += sent;
            if self.bytes_sent >= length {
                return Ok(());
            }
            if sent < data.len() {
                return Err(Errno::EAGAIN);
            }
        }
    }

    fn send_datagram(&mut self, socket: &OwnedFd, caller: &Caller, message: &Message) -> Result<(), Errno> {
        let length = message.length();
        if length > MAX_DATAGRAM {
            return Err(Errno::EMSGSIZE);
        }
        let (data, control) =
            (caller.gather(&message.slice(0, length))?, Control::read(caller, message.control)?);
        let send = |to: &[u8]| sockets::send(socket, to, &data, &control.bytes, self.flags);
        let address = || Address::read(caller, message.name, message.name_length);
        self.bytes_sent = match self.kind {
            _ if message.name == 0 || message.name_length == 0 => send(&[])?,
            Kind::Udp => match self.route_udp(socket, address()?)? {
                Some(to) => send(&to.bytes())?,
                None => length,
            },
            Kind::Unix(libc::SOCK_DGRAM) => {
                let to = self.unix.route(libc::SOCK_DGRAM, &address()?, caller)?;
                send(&to.address.bytes())?
            }
            // With no address it goes to the kernel, which then checks the capabilities of whoever made the socket.
            // With an address, the kernel would check only the keeper's.
            Kind::Netlink => {
                let to = caller.read(message.name, size_of::<libc::sockaddr_nl>())?;
                if (int(&to, 4), int(&to, 8)) != (0, 0) {
                    return Err(Errno::EPERM);
                }
                send(&[])?
            }
            Kind::Unix(_) | Kind::Tcp => send(&[])?,
        };
        Ok(())
    }

    fn route_udp(&self, socket: &OwnedFd, to: Address) -> Result<Option<Address>, Errno> {
        match to {
            // The datagram would leave later, when its address may be somebody else's.
            _ if self.flags & libc::MSG_MORE != 0 => Err(Errno::EOPNOTSUPP),
            Address::Ip(asked) => self.udp.route(socket, asked),
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }
}
