//! Carries connections between the host's loopback and that of a run which has its own.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::spawn_local,
};

use super::{Io, Traffic, connect::connect_any, tunnel};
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

/// Shows the host's `port` inside.
pub fn forward(port: u16, inside: impl NewSocket, traffic: &Traffic) -> io::Result<()> {
    for listener in listen_inside(inside, port)? {
        let (traffic, target) = (traffic.clone(), Target { host: Host::Name("localhost".into()), port });
        spawn_local(relay(listener, async move || {
            Ok(traffic.count(&target, connect_any(LOOPBACK.into(), port).await?))
        }));
    }
    Ok(())
}

/// Shows the run's `port` on the host.
pub fn publish(port: u16, inside: impl NewSocket + 'static) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let connect = async move || {
        for address in LOOPBACK.map(|address| SocketAddr::new(address, port)) {
            if let Ok(server) = inside(address)?.connect(address).await {
                server.set_nodelay(true)?;
                return Ok(server);
            }
        }
        Err::<TcpStream, _>(io::ErrorKind::ConnectionRefused.into())
    };
    spawn_local(relay(socket.listen(BACKLOG)?, connect));
    Ok(())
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
