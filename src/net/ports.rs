//! Carries connections between the host's loopback and that of a run which has its own.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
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
    sys::quota::Share,
};

/// For each port.
const MAX_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 128;
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Shows the host's `port` inside. `inside` are new sockets of the run's network: IPv4, and IPv6 if it has that.
pub fn forward(port: u16, inside: Vec<TcpSocket>, traffic: &Traffic) -> io::Result<()> {
    for (socket, address) in inside.into_iter().zip(LOOPBACK) {
        let listener = match socket.bind((address, port).into()).and_then(|()| socket.listen(BACKLOG)) {
            Err(_) if address.is_ipv6() => continue,
            listener => listener?,
        };
        let (traffic, target) = (traffic.clone(), Target { host: Host::Name("localhost".into()), port });
        spawn_local(relay(listener, async move || {
            Ok(traffic.count(&target, connect_any(LOOPBACK.into(), port).await?))
        }));
    }
    Ok(())
}

/// Shows the run's `port` on the host. `inside` makes such sockets as [`forward`] takes.
pub fn publish(port: u16, inside: impl AsyncFn() -> io::Result<Vec<TcpSocket>> + 'static) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let connect = async move || {
        for (socket, address) in inside().await?.into_iter().zip(LOOPBACK) {
            if let Ok(server) = socket.connect((address, port).into()).await {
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
