//! Keeps a run's forwarded and published ports as its rules have them.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
};

use tokio::{net::TcpSocket, sync::mpsc::UnboundedSender};

use crate::{
    ipc::direct::Direct,
    model::{NetworkRules, PublishedPort},
    net::{
        Traffic,
        dial::OwnServers,
        namespace::RunNetwork,
        ports::{self, Listening},
    },
    policy::network::granted_loopback_ports,
    sandbox::backend::landlock::Broker,
    sys::hosts,
};

/// Whose loopback a run has.
#[derive(Clone)]
pub enum Loopback {
    Own(RunNetwork),
    /// The host's, on which the broker tells the run's sockets from the others.
    Brokered(Arc<Broker>),
    Hosts,
}

impl Loopback {
    /// Finds the run's servers, where they can be told from the host's.
    pub fn own_servers(&self) -> Rc<OwnServers> {
        let loopback = self.clone();
        Rc::new(move |server| match &loopback {
            Self::Own(network) => Some((network.socket_for(server).ok()?, server)),
            Self::Brokered(broker) => on_host(broker.own_server(server)?),
            Self::Hosts => None,
        })
    }
}

fn on_host(server: SocketAddr) -> Option<(TcpSocket, SocketAddr)> {
    let socket = if server.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    Some((socket.ok()?, server))
}

pub struct RunPorts {
    loopback: Loopback,
    traffic: Traffic,
    direct: UnboundedSender<Direct>,
    /// On the run's own loopback, for the ports that lead to the host's.
    inside: HashMap<u16, Vec<Listening>>,
    /// For each port of the run, its port on the host. A run on the host's loopback may need no listener.
    published: BTreeMap<u16, (u16, Option<Listening>)>,
}

impl RunPorts {
    pub fn new(loopback: Loopback, traffic: Traffic, direct: UnboundedSender<Direct>) -> Self {
        Self { loopback, traffic, direct, inside: HashMap::new(), published: BTreeMap::new() }
    }

    pub fn can_open_more(&self) -> bool {
        !matches!(self.loopback, Loopback::Hosts)
    }

    pub fn published(&self) -> Vec<PublishedPort> {
        self.published
            .iter()
            .map(|(port, (host_port, _))| PublishedPort { port: *port, host_port: *host_port })
            .collect()
    }

    /// Closes what `rules` do not have, and then opens what they do.
    pub fn update(&mut self, rules: &NetworkRules) -> io::Result<()> {
        self.published.retain(|port, _| rules.publish.contains(port));
        match self.loopback.clone() {
            Loopback::Own(network) => self.update_inside(&network, rules)?,
            Loopback::Brokered(broker) => broker.set_ports(rules),
            Loopback::Hosts => {}
        }
        for &port in &rules.publish {
            let wanted = rules.host_port(port);
            if self.published.get(&port).is_some_and(|(host_port, _)| wanted == 0 || wanted == *host_port) {
                continue;
            }
            let published = self.publish(port, wanted).map_err(|error| {
                let advice = if error.kind() == io::ErrorKind::AddrInUse {
                    format!("; the host's port {wanted} is taken, and --publish 0:{port} picks a free one")
                } else {
                    String::new()
                };
                io::Error::other(format!("cannot publish port {port}: {error}{advice}"))
            })?;
            self.published.insert(port, published);
        }
        Ok(())
    }

    fn publish(&self, port: u16, host_port: u16) -> io::Result<(u16, Option<Listening>)> {
        let servers = match self.loopback {
            Loopback::Brokered(_) | Loopback::Hosts if host_port == port => return Ok((port, None)),
            Loopback::Hosts => Rc::new(on_host),
            Loopback::Own(_) | Loopback::Brokered(_) => self.loopback.own_servers(),
        };
        let (host_port, listening) = ports::publish(port, host_port, servers)?;
        Ok((host_port, Some(listening)))
    }

    fn update_inside(&mut self, network: &RunNetwork, rules: &NetworkRules) -> io::Result<()> {
        let wanted = &granted_loopback_ports(rules, hosts::is_loopback_name) | &rules.forward;
        self.inside.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if self.inside.contains_key(&port) {
                continue;
            }
            let listening = if rules.forward.contains(&port) {
                let forward = |listener| ports::forward(listener, port, self.traffic.clone());
                ports::listen_inside(|address| network.socket_for(address), port)
                    .map(|all| all.into_iter().map(forward).collect())
            } else {
                network.divert_port(port, &self.direct)
            };
            self.inside.insert(
                port,
                listening
                    .map_err(|error| io::Error::other(format!("cannot forward port {port}: {error}")))?,
            );
        }
        Ok(())
    }
}
