//! Serves the programs that do without the proxy. A direct connection is a tunnel whose target is known from the address
//! that was dialled, so it gets the same decision, approval, credentials and record.

use std::{io, net::SocketAddr, rc::Rc};

use tokio::{net::TcpStream, sync::mpsc::UnboundedReceiver, task::spawn_local, time::timeout};

use super::{
    Asker,
    client::{Proxy, ProxyClient},
    http::BRIEF_TIME,
    server::MAX_CONNECTIONS,
};
use crate::{
    ipc::direct::{Attempt, DNS_PORT, Direct, Handshake, Lookup},
    model::{Host, Target},
    net::{dial::DialError, splice::Socket},
    policy::network,
    sys::{hosts, quota::Share, socket::stop_pacing},
};

/// Those that wait for their denial to be recorded. A client repeats a lookup that was dropped.
const MAX_LOOKUPS: usize = 256;

impl Proxy {
    pub(super) async fn serve_direct(self: Rc<Self>, mut wanted: UnboundedReceiver<Direct>) {
        // References to this outer `Rc` count the lookups, as those to the inner one count the connections.
        let proxy = Rc::new(self);
        while let Some(next) = wanted.recv().await {
            match next {
                Direct::Lookup(_) if Rc::strong_count(&proxy) > MAX_LOOKUPS => {}
                Direct::Lookup(Lookup { message, client_port, reply }) => {
                    let proxy = proxy.clone();
                    spawn_local(async move {
                        if let Some(answer) = proxy.answer_query(&message, Asker::Socket(client_port)).await {
                            reply(answer);
                        }
                    });
                }
                Direct::Connect(attempt) => proxy.spawn_direct_client(attempt),
            }
        }
    }

    fn spawn_direct_client(self: &Rc<Self>, Attempt { dialled, client_port, handshake }: Attempt) {
        if self.connections() >= MAX_CONNECTIONS {
            self.warn(format!("the run had {MAX_CONNECTIONS} connections open, and more were refused"));
            return;
        }
        // One descriptor for the client, and one for its server.
        let Some(_share) = Share::for_connection(2) else { return };
        let asker = Asker::Socket(client_port);
        let client =
            ProxyClient { proxy: self.clone(), socket: None, asker, vouched: true, admitted: true, _share };
        spawn_local(client.serve_direct(dialled, handshake));
    }

    /// The host that a program means by `dialled`.
    fn meant_by(&self, dialled: SocketAddr) -> Target {
        let (address, port) = (dialled.ip().to_canonical(), dialled.port());
        let target = self.names.reveal(Target { host: Host::Address(address), port });
        if matches!(target.host, Host::Name(_)) || network::check_target(&self.rules(), &target).is_ok() {
            return target;
        }
        let mut names = hosts::names_of(address);
        if address.is_loopback() {
            names.insert(0, Host::Name("localhost".into()));
        }
        let mut named = names.into_iter().map(|host| Target { host, port });
        // The address must not be what the policy denies.
        let is_denied = network::check_denies(&self.rules(), &target.host, port).is_err();
        named
            .find(|named| !is_denied && network::check_target(&self.rules(), named).is_ok())
            .unwrap_or(target)
    }
}

impl ProxyClient {
    /// The client waits until its server has answered, so that it is refused whenever it would be outside.
    async fn serve_direct(mut self, dialled: SocketAddr, handshake: Box<dyn Handshake>) -> io::Result<()> {
        let target = self.proxy.meant_by(dialled);
        if target.port == DNS_PORT
            && !network::has_literal_rule(&self.proxy.rules(), &target.host, target.port)
        {
            return self.proxy.answer_queries(complete(handshake).await?, self.asker).await;
        }
        if self.admit(&target).await.is_err() {
            return Ok(());
        }
        let server = match self.dial_unless_intercepted(&target).await {
            Ok(server) => server,
            // The client is told just that.
            Err(DialError::Failed(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                return Ok(());
            }
            Err(error) => {
                self.not_reached(&target, error).await;
                return Ok(());
            }
        };
        let socket = Socket::new(complete(handshake).await?);
        self.socket = Some(socket.clone());
        Rc::new(self).run_tunnel(socket, server, target).await
    }
}

async fn complete(handshake: Box<dyn Handshake>) -> io::Result<TcpStream> {
    let stream = TcpStream::from_std(handshake.complete()?)?;
    let _ = stop_pacing(&stream);
    stream.set_nodelay(true)?;
    timeout(BRIEF_TIME, stream.writable()).await??;
    match stream.take_error()? {
        // The client has given up.
        Some(error) => Err(error),
        None => Ok(stream),
    }
}
