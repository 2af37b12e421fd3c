//! Shows the run the address that it used, where the keeper has led its socket to another.
//!
//! Resolvers drop a reply that does not come from the server that they asked. Nothing here guards the host, so
//! every other call continues in the kernel.

use std::{
    io::IoSliceMut,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::socket::{self, MsgFlags, SockaddrStorage},
};
use tokio::io::Interest;

use super::{
    address::{self, Kind, canonical, spelled_like},
    message::{CONTROL_LENGTH_AT, FLAGS_AT, Message, NAME_LENGTH_AT, int},
    own::OwnSockets,
    udp::Udp,
    wait::{self, CONTINUE, Operation, SUCCEEDED, Step},
};
use crate::sys::{caller::Caller, notify::Answer};

const MAX_REPLY: usize = 64 << 10;

/// Answers `getpeername`.
pub fn name(own: &OwnSockets, caller: &Caller) -> Result<Step, Errno> {
    let [fd, at, length_at, ..] = caller.call.arguments;
    let Ok(socket) = caller.descriptor(fd) else { return Ok(CONTINUE) };
    let Some(dialled) = own.facts(&socket).ok().and_then(|facts| facts.dialled) else { return Ok(CONTINUE) };
    if Kind::of(&socket)? == Kind::Tcp {
        // It may not be connected yet, or any more.
        socket::getpeername::<SockaddrStorage>(socket.as_raw_fd())?;
    }
    write_address(caller, &socket, dialled, at, length_at)?;
    Ok(SUCCEEDED)
}

fn write_address(
    caller: &Caller,
    socket: &OwnedFd,
    peer: SocketAddr,
    at: u64,
    length_at: u64,
) -> Result<(), Errno> {
    let room =
        usize::try_from(int(&caller.read(length_at, size_of::<i32>())?, 0)).map_err(|_| Errno::EINVAL)?;
    let bytes = spelled_like(address::local(socket)?, peer).bytes();
    caller.write(&[(at, &bytes[..room.min(bytes.len())]), (length_at, &(bytes.len() as u32).to_ne_bytes())])
}

/// Answers `recvfrom` and `recvmsg`.
pub fn receive(own: &OwnSockets, udp: &Arc<Udp>, caller: &Caller) -> Result<Step, Errno> {
    let flags = if caller.call.number == libc::SYS_recvfrom { caller.call.arguments[3] as i32 } else { 0 };
    if udp.names.is_unused() || flags & libc::MSG_ERRQUEUE != 0 {
        return Ok(CONTINUE);
    }
    match caller.descriptor(caller.call.arguments[0]) {
        Ok(socket) if own.facts(&socket).is_ok_and(|facts| facts.asks_names) => {
            wait::begin(Receiving { udp: udp.clone(), flags }, socket, caller, flags)
        }
        _ => Ok(CONTINUE),
    }
}

struct Receiving {
    udp: Arc<Udp>,
    flags: i32,
}

/// The next datagram's whole length, and its source.
fn next(socket: &OwnedFd, buffer: &mut [u8], flags: MsgFlags) -> Result<(usize, SocketAddr), Errno> {
    let (mut parts, flags) =
        ([IoSliceMut::new(buffer)], flags | MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC);
    let received = socket::recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut parts, None, flags)?;
    let source = received.address.as_ref().and_then(address::ip_of).ok_or(Errno::EAGAIN)?;
    Ok((received.bytes, canonical(source)))
}

impl Operation for Receiving {
    const INTEREST: Interest = Interest::READABLE;

    fn advance(&mut self, socket: &OwnedFd, caller: &Caller) -> Result<Answer, Errno> {
        if self.udp.names.server_behind(next(socket, &mut [], MsgFlags::MSG_PEEK)?.1).is_none() {
            return Ok(Answer::Continue);
        }
        let [_, at, size, _, name, name_length_at] = caller.call.arguments;
        let has_header = caller.call.number == libc::SYS_recvmsg;
        let (message, name_length_at) = if has_header {
            (Message::read(caller, at)?, at.wrapping_add(NAME_LENGTH_AT))
        } else {
            (Message::plain(at, size, name, 0), name_length_at)
        };
        let mut data = vec![0; message.length().min(MAX_REPLY)];
        let (length, source) = next(socket, &mut data, MsgFlags::from_bits_truncate(self.flags))?;
        data.truncate(length);

        let (mut writes, mut rest) = (Vec::new(), &data[..]);
        for part in message.slice(0, data.len()) {
            writes.push((part.base as u64, rest.split_off(..part.len).unwrap_or_default()));
        }
        let flags = if length > data.len() { libc::MSG_TRUNC } else { 0 }.to_ne_bytes();
        if has_header {
            writes.push((at.wrapping_add(CONTROL_LENGTH_AT), &[0; 8]));
            writes.push((at.wrapping_add(FLAGS_AT), &flags));
        }
        caller.write(&writes)?;
        if message.name != 0 {
            let server = self.udp.names.server_behind(source).unwrap_or(source);
            write_address(caller, socket, server, message.name, name_length_at)?;
        }
        Ok(Answer::Value(if self.flags & libc::MSG_TRUNC == 0 { data.len() } else { length } as i64))
    }
}
