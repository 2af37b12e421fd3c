//! Stands in for every name server in a run's network. The run keeps the host's `resolv.conf`, since a mount over that
//! file would vanish whenever the host replaced it.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
    sync::Arc,
};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt::Ipv4PacketInfo,
};
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{Interest, unix::AsyncFd},
    net::TcpListener,
    sync::mpsc::UnboundedSender,
    task::spawn_local,
};

use super::attempts;
use crate::{
    ipc::direct::{DNS_PORT, Direct, Lookup},
    net::{dns::MAX_QUERY, host_resolver},
    sys::{fd, namespace::NetworkNamespace},
};

/// The host's name servers that need an address in the run. Every IPv4 address already leads to the keeper.
pub fn ipv6_servers() -> Vec<Ipv6Addr> {
    let mut servers = Vec::new();
    for server in host_resolver::config().nameservers {
        if let IpAddr::V6(address) = server.into() {
            servers.push(address);
        }
    }
    servers
}

pub fn listen(
    namespace: &NetworkNamespace,
    ipv6_servers: &[Ipv6Addr],
    proxy: &UnboundedSender<Direct>,
) -> io::Result<()> {
    let every_address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, DNS_PORT));
    let socket = namespace.socket(Domain::IPV4, Type::DGRAM, None)?;
    // A reply must come from the address that was asked.
    socket.set_ip_transparent_v4(true)?;
    setsockopt(&socket, Ipv4PacketInfo, &true)?;
    socket.bind(&every_address.into())?;
    spawn_local(serve(fd::watch_reads(socket)?, proxy.clone()));

    for &server in ipv6_servers {
        // Where this fails, the run cannot send to that server either, and asks the next.
        if let Ok(socket) = namespace.socket(Domain::IPV6, Type::DGRAM, None)
            && socket.bind(&SocketAddr::from((server, DNS_PORT)).into()).is_ok()
        {
            spawn_local(serve(fd::watch_reads(socket)?, proxy.clone()));
        }
    }

    // For a server on loopback. This fails if the policy has a use of its own for the port.
    let socket = namespace.socket(Domain::IPV4, Type::STREAM, None)?;
    if socket.bind(&every_address.into()).is_ok() {
        socket.listen(128)?;
        spawn_local(attempts::accept(TcpListener::from_std(socket.into())?, proxy.clone()));
    }
    Ok(())
}

async fn serve(socket: AsyncFd<Arc<Socket>>, proxy: UnboundedSender<Direct>) {
    loop {
        if let Ok(lookup) = socket.async_io(Interest::READABLE, receive).await {
            let _ = proxy.send(Direct::Lookup(lookup));
        }
    }
}

fn receive(socket: &Arc<Socket>) -> io::Result<Lookup> {
    let (mut message, mut control) = (vec![0; MAX_QUERY], nix::cmsg_space!(libc::in_pktinfo));
    let mut buffers = [IoSliceMut::new(&mut message)];
    let received =
        recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let client = received.address.ok_or(io::ErrorKind::InvalidData)?;
    let client_port =
        client.as_sockaddr_in().map(|v4| v4.port()).or(client.as_sockaddr_in6().map(|v6| v6.port()));
    let source = received.cmsgs()?.find_map(|item| match item {
        ControlMessageOwned::Ipv4PacketInfo(asked) => {
            Some(libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: asked.ipi_addr, ..asked })
        }
        _ => None,
    });
    let length = received.bytes;
    message.truncate(length);

    let socket = socket.clone();
    let reply = move |answer: Vec<u8>| {
        let control = source.as_ref().map(ControlMessage::Ipv4PacketInfo);
        let answer = [IoSlice::new(&answer)];
        // The client asks again if this is lost.
        let _ = sendmsg(socket.as_raw_fd(), &answer, control.as_slice(), MsgFlags::empty(), Some(&client));
    };
    Ok(Lookup { message, client_port: client_port.unwrap_or(0), reply: Box::new(reply) })
}
