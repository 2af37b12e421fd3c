//! Carries connections between the host's loopback and that of a run which has its own.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
    task::spawn_local,
};

use super::{Io, Traffic, connect::connect_any, dial::OwnServers, tunnel};
use crate::{
    model::{Host, Target},
    policy::network::LOOPBACK,
    sys::quota::Share,
};

/// For each port.
const MAX_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 128;

/// For an address, a new socket of the run's network.
pub trait NewSocket: Fn(SocketAddr) -> io::Result<TcpSocket> {}

impl<F: Fn(SocketAddr) -> io::Result<TcpSocket>> NewSocket for F {}

/// Listens on the run's loopback: for IPv4, and for IPv6 if it has that.
pub fn listen_inside(inside: impl NewSocket, port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in LOOPBACK.map(|address| SocketAddr::new(address, port)) {
        let listen = || {
            let socket = inside(address)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        match listen() {
            Err(_) if address.is_ipv6() => {}
            listener => listeners.push(listener?),
        }
    }
    Ok(listeners)
}

/// Listens until it is dropped. The connections that it has accepted go on.
pub struct Listening(pub JoinHandle<()>);

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Shows the host's `port` to the clients of `listener`.
pub fn forward(listener: TcpListener, port: u16, traffic: Traffic) -> Listening {
    let target = Target { host: Host::Name("localhost".into()), port };
    Listening(spawn_local(relay(listener, async move || {
        let server = connect_any(LOOPBACK.into(), port).await?;
        Ok(traffic.count(&target, traffic.track(&target, server, true)))
    })))
}

/// Shows the run's `port` on the host, and returns the port that it has there. A `host_port` of 0 picks a free one.
pub fn publish(port: u16, host_port: u16, own_servers: Rc<OwnServers>) -> io::Result<(u16, Listening)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, host_port).into())?;
    let host_port = socket.local_addr()?.port();
    let connect = async move || {
        for address in LOOPBACK.map(|address| SocketAddr::new(address, port)) {
            if let Some((socket, server)) = own_servers(address)
                && let Ok(server) = socket.connect(server).await
            {
                server.set_nodelay(true)?;
                return Ok(server);
            }
        }
        Err::<TcpStream, _>(io::ErrorKind::ConnectionRefused.into())
    };
    Ok((host_port, Listening(spawn_local(relay(socket.listen(BACKLOG)?, connect)))))
}

/// A client whose server is not there, or that is one too many, sees its connection close.
async fn relay<S: Io>(listener: TcpListener, connect: impl AsyncFn() -> io::Result<S> + 'static) {
    let connect = Rc::new(connect);
    loop {
        match listener.accept().await {
            Ok(_) if Rc::strong_count(&connect) > MAX_CONNECTIONS => {}
            Ok((client, _)) => {
                // One descriptor for the client, and one for each IP version in which its server may listen.
                let Some(share) = Share::for_connection(1 + LOOPBACK.len()) else { continue };
                let connect = connect.clone();
                spawn_local(async move {
                    let _share = share;
                    if let (Ok(server), Ok(())) = (connect().await, client.set_nodelay(true)) {
                        tunnel::join(client, server).await;
                    }
                });
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
