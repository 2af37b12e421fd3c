//! Sees a run's attempts to connect, and completes or refuses each one once the proxy has decided.
//!
//! Nothing listens where the client dials, so its SYN goes unanswered, and a raw socket gets a copy. To complete the
//! connection, the keeper dials the client from that very address, which TCP calls a simultaneous open. To refuse it,
//! the keeper sends a reset. Either way the client sees what it would see outside, and no system call is trapped.

use std::{
    collections::VecDeque,
    io::{self, Read},
    net::{SocketAddr, SocketAddrV4, TcpStream},
    sync::Arc,
    time::Duration,
};

use etherparse::{Ipv4Slice, PacketBuilder, TcpSlice};
use nix::sys::socket::{setsockopt, sockopt::TcpRepair};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tokio::{io::Interest, net::TcpListener, sync::mpsc::UnboundedSender, task::spawn_local};

use crate::{
    ipc::direct::{Attempt, Direct, Handshake},
    sys::{fd, namespace::NetworkNamespace},
};

/// A client repeats its SYN while it waits. This is more than can be waiting at once.
const REMEMBERED: usize = 4096;
const BUFFER: usize = 4 << 20;

/// Passes a SYN without ACK, unless it is for 127.0.0.0/8.
const ONLY_ATTEMPTS: [SockFilter; 8] = {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    };
    const fn step(code: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> SockFilter {
        SockFilter::new(code as u16, skip_if_true, skip_if_false, value)
    }
    [
        step(BPF_LD | BPF_B | BPF_ABS, 16, 0, 0), // the destination's first byte
        step(BPF_JMP | BPF_JEQ, 127, 5, 0),
        step(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0), // the length of the IP header
        step(BPF_LD | BPF_B | BPF_IND, 13, 0, 0), // TCP's flags
        step(BPF_ALU | BPF_AND, 0x12, 0, 0),      // SYN and ACK
        step(BPF_JMP | BPF_JEQ, 0x02, 0, 1),
        step(BPF_RET, u32::MAX, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ]
};

#[derive(Clone, Copy, PartialEq)]
struct Syn {
    client: SocketAddrV4,
    dialled: SocketAddrV4,
    sequence: u32,
}

impl Syn {
    /// This checks again what the filter does, since a raw socket gets every packet until its filter is attached.
    fn parse(packet: &[u8]) -> Option<Self> {
        let ip = Ipv4Slice::from_slice(packet).ok()?;
        let tcp = TcpSlice::from_slice(ip.payload().payload).ok()?;
        if !tcp.syn() || tcp.ack() || ip.header().destination_addr().is_loopback() {
            return None;
        }
        Some(Self {
            client: SocketAddrV4::new(ip.header().source_addr(), tcp.source_port()),
            dialled: SocketAddrV4::new(ip.header().destination_addr(), tcp.destination_port()),
            sequence: tcp.sequence_number(),
        })
    }

    fn reset(&self) -> io::Result<Vec<u8>> {
        let Self { client, dialled, sequence } = self;
        let reset = PacketBuilder::ipv4(dialled.ip().octets(), client.ip().octets(), 64)
            .tcp(dialled.port(), client.port(), 0, 0)
            .rst()
            .ack(sequence.wrapping_add(1));
        let mut packet = Vec::new();
        reset.write(&mut packet, &[]).map_err(io::Error::other)?;
        Ok(packet)
    }
}

struct Waiting {
    syn: Syn,
    namespace: Arc<NetworkNamespace>,
    raw: Arc<Socket>,
    is_completed: bool,
}

impl Handshake for Waiting {
    fn complete(mut self: Box<Self>) -> io::Result<TcpStream> {
        let socket = self.namespace.socket(Domain::IPV4, Type::STREAM, None)?;
        socket.set_ip_transparent_v4(true)?;
        // In repair mode a socket binds even where a server of the run listens on that port of every address.
        setsockopt(&socket, TcpRepair, &1)?;
        socket.bind(&self.syn.dialled.into())?;
        setsockopt(&socket, TcpRepair, &0)?;
        // So that such a server can still start.
        socket.set_reuse_address(true)?;
        match socket.connect(&self.syn.client.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => self.is_completed = true,
        }
        Ok(socket.into())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if !self.is_completed
            && let Ok(reset) = self.syn.reset()
        {
            let _ = self.raw.send_to(&reset, &self.syn.client.into());
        }
    }
}

pub fn watch(namespace: &Arc<NetworkNamespace>, proxy: UnboundedSender<Direct>) -> io::Result<()> {
    let raw = namespace.socket(Domain::IPV4, Type::RAW, Some(Protocol::TCP))?;
    raw.attach_filter(&ONLY_ATTEMPTS)?;
    raw.set_header_included_v4(true)?;
    raw.set_recv_buffer_size(BUFFER)?;
    let raw = fd::watch_reads(raw)?;
    let namespace = namespace.clone();
    spawn_local(async move {
        let (mut seen, mut packet) = (VecDeque::new(), [0; 128]);
        loop {
            let read = raw.async_io(Interest::READABLE, |raw| raw.as_ref().read(&mut packet)).await;
            let Some(syn) = read.ok().and_then(|length| Syn::parse(&packet[..length])) else { continue };
            if seen.contains(&syn) {
                continue;
            }
            seen.truncate(REMEMBERED - 1);
            seen.push_front(syn);
            let waiting = Waiting {
                syn,
                namespace: namespace.clone(),
                raw: raw.get_ref().clone(),
                is_completed: false,
            };
            let _ = proxy.send(Direct::Connect(Attempt {
                dialled: syn.dialled.into(),
                client_port: syn.client.port(),
                handshake: Box::new(waiting),
            }));
        }
    });
    Ok(())
}

/// A connection on loopback, which the kernel has completed by itself.
struct Accepted(TcpStream);

impl Handshake for Accepted {
    fn complete(self: Box<Self>) -> io::Result<TcpStream> {
        Ok(self.0)
    }
}

pub async fn accept(listener: TcpListener, proxy: UnboundedSender<Direct>) {
    let next = async || -> io::Result<(SocketAddr, u16, TcpStream)> {
        let (stream, client) = listener.accept().await?;
        Ok((stream.local_addr()?, client.port(), stream.into_std()?))
    };
    loop {
        match next().await {
            Ok((dialled, client_port, stream)) => {
                let handshake = Box::new(Accepted(stream));
                let _ = proxy.send(Direct::Connect(Attempt { dialled, client_port, handshake }));
            }
            // Out of descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_syn_for_another_host_is_an_attempt() {
        let is_attempt = |to: [u8; 4], syn: bool, ack: bool| {
            let mut tcp = etherparse::TcpHeader::new(40000, 80, 7, 1024);
            (tcp.syn, tcp.ack) = (syn, ack);
            let mut packet = Vec::new();
            PacketBuilder::ipv4([127, 0, 0, 2], to, 64).tcp_header(tcp).write(&mut packet, &[]).unwrap();
            Syn::parse(&packet).is_some()
        };
        assert!(is_attempt([198, 18, 0, 1], true, false));
        assert!(!is_attempt([198, 18, 0, 1], true, true));
        assert!(!is_attempt([198, 18, 0, 1], false, true));
        assert!(!is_attempt([127, 0, 0, 1], true, false));
    }
}
