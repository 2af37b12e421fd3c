//! Stands in for each name server that the run addresses, and passes its lookups to the proxy.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use nix::errno::Errno;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    address::{Address, localhost},
    own::{OwnSockets, Receiver},
};
use crate::{
    ipc::direct::{Direct, Lookup},
    sys::{caller::errno, quota::Share, receivers::Protocol, sockets},
};

const MAX_SERVERS: usize = 64;
const MAX_QUERY: usize = 4096;

pub struct NameServers {
    own: Arc<OwnSockets>,
    direct: UnboundedSender<Direct>,
    /// Each server that the run has addressed, and the loopback address that answers in its place.
    stand_ins: Mutex<Vec<(SocketAddr, SocketAddr)>>,
}

impl NameServers {
    pub fn new(own: Arc<OwnSockets>, direct: UnboundedSender<Direct>) -> Self {
        Self { own, direct, stand_ins: Mutex::default() }
    }

    pub fn is_unused(&self) -> bool {
        self.stand_ins.lock().is_empty()
    }

    pub fn stand_in_for(&self, server: SocketAddr) -> Result<SocketAddr, Errno> {
        let mut stand_ins = self.stand_ins.lock();
        if let Some((_, stand_in)) = stand_ins.iter().find(|(known, _)| *known == server) {
            return Ok(*stand_in);
        }
        if stand_ins.len() == MAX_SERVERS {
            return Err(Errno::ENOBUFS);
        }
        let share = Share::for_connection(1).ok_or(Errno::EMFILE)?;
        let socket = UdpSocket::bind(localhost(server, 0)).map_err(errno)?;
        let at = socket.local_addr().map_err(errno)?;
        socket.set_nonblocking(true).map_err(errno)?;
        let socket = Arc::new(socket.try_into().map_err(errno)?);
        tokio::spawn(serve(socket, at, self.own.clone(), self.direct.clone(), share));
        stand_ins.push((server, at));
        Ok(at)
    }

    /// The server that a reply from `source` must seem to come from.
    pub fn server_behind(&self, source: SocketAddr) -> Option<SocketAddr> {
        self.stand_ins.lock().iter().find(|(_, stand_in)| *stand_in == source).map(|(server, _)| *server)
    }
}

async fn serve(
    socket: Arc<tokio::net::UdpSocket>,
    at: SocketAddr,
    own: Arc<OwnSockets>,
    direct: UnboundedSender<Direct>,
    _share: Share,
) {
    let mut query = vec![0; MAX_QUERY];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        // Any user of the host can send to this port.
        if !is_the_runs(&own, at, client) {
            continue;
        }
        let (socket, own) = (socket.clone(), own.clone());
        let reply = Box::new(move |answer: Vec<u8>| {
            if is_the_runs(&own, at, client) {
                let _ = sockets::send(&*socket, &Address::Ip(client).bytes(), &answer, &[], 0);
            }
        });
        let lookup = Lookup { message: query[..length].into(), client_port: client.port(), reply };
        if direct.send(Direct::Lookup(lookup)).is_err() {
            return;
        }
    }
}

fn is_the_runs(own: &OwnSockets, stand_in: SocketAddr, client: SocketAddr) -> bool {
    matches!(own.receiver(Protocol::Udp, stand_in, client), Ok(Receiver::Own(_)))
}
