//! Opens a run's way to its proxy, in the manner that its backend needs.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    os::{fd::OwnedFd, unix::net::UnixListener},
    rc::Rc,
};

use tokio::{sync::mpsc, task::spawn_local};

use super::{denials::Recorder, journal::Journal, secrets::Secrets};
use crate::{
    egress::{Listener, Proxy, Token, Traffic},
    model::Plan,
    sandbox::landlock::Broker,
    wire::{init::Cage, launch::Launch},
};

/// What init passed out when it was ready, or what the backend had prepared in its place.
pub struct Offer {
    pub fd: Option<OwnedFd>,
    pub port: Option<u16>,
    pub init_pid: i32,
}

/// Starts the proxy, and returns its URL as the agent must use it. With the sandbox off there is none.
pub fn open(
    launch: &Launch,
    cage: &Cage,
    plan: &Plan,
    offer: Offer,
    journal: &Rc<Journal>,
    traffic: &Traffic,
) -> io::Result<Option<String>> {
    let missing = || io::Error::other("init passed out no way to the proxy");
    let tcp = |listener: TcpListener| {
        listener.set_nonblocking(true).and_then(|()| listener.try_into()).map(Listener::Tcp)
    };
    let (listener, port, token) = match cage {
        Cage::None => return Ok(None),
        Cage::Namespaces { socat, .. } => {
            let (fd, port) = offer.fd.zip(offer.port).ok_or_else(missing)?;
            let relayed = |listener: UnixListener| {
                listener.set_nonblocking(true).and_then(|()| listener.try_into()).map(Listener::Relayed)
            };
            (if socat.is_some() { relayed(fd.into())? } else { tcp(fd.into())? }, port, None)
        }
        // On the host's loopback, where any process could connect.
        Cage::Landlock { .. } => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let address = listener.local_addr()?;
            spawn_local(Broker::new(offer.fd.ok_or_else(missing)?, plan.clone(), address).serve());
            (tcp(listener)?, address.port(), Some(Token::random()?))
        }
        // There too, but bound before init started, since the profile names the port.
        Cage::Seatbelt => {
            let listener = TcpListener::from(offer.fd.ok_or_else(missing)?);
            let port = listener.local_addr()?.port();
            (tcp(listener)?, port, Some(Token::random()?))
        }
    };
    let url = format!(
        "http://{}127.0.0.1:{port}",
        token.as_ref().map(|token| format!("{}@", token.user_info())).unwrap_or_default()
    );
    let mut secrets = Secrets::of(&launch.values);
    token.iter().for_each(|token| secrets.add("TOKEN", token.user_info()));
    let (blocked, to_record) = mpsc::unbounded_channel();
    spawn_local(
        Proxy { rules: launch.spec.rules.network.clone(), traffic: traffic.clone(), token, blocked }
            .serve(listener),
    );
    let side_hosts = launch.spec.assignment.as_ref().map(|it| it.side_hosts.clone()).unwrap_or_default();
    spawn_local(
        Recorder {
            journal: journal.clone(),
            init_pid: offer.init_pid,
            proxy_port: port,
            secrets,
            side_hosts,
        }
        .record(to_record),
    );
    Ok(Some(url))
}
