//! Connects to a target if the policy allows it. A name is resolved once, and only checked addresses are dialled.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use tokio::{net::TcpSocket, time};

use super::{
    connect::connect_any,
    host_resolver,
    splice::Socket,
    traffic::{Counted, Traffic},
    upstream,
};
use crate::{
    model::{Host, NetworkRules, Target, Upstream},
    policy::network::{self, LOOPBACK, Refusal, TargetRoute},
    sys::{hosts, net::own_addresses},
};

pub const DIAL_TIME: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, a host may have no resolver that answers.
const LOOKUP_TIME: Duration = Duration::from_secs(2);

pub enum DialError {
    Refused(Refusal),
    Failed(io::Error),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Dialled<'a> {
    pub stream: Counted,
    /// The proxy that it leads to, and the host to ask that for, if it does not lead to the server.
    pub through: Option<(&'a Upstream, Target)>,
}

enum DialPlan<'a> {
    Direct(Vec<IpAddr>),
    Through(&'a Upstream, Host),
}

/// For an address on a run's own loopback, gives a socket and the address at which that socket finds the run's server.
pub type OwnServers = dyn Fn(SocketAddr) -> Option<(TcpSocket, SocketAddr)>;

/// Opens one run's connections.
pub struct Dialer<'a> {
    pub rules: Rc<NetworkRules>,
    /// The host's own proxy.
    pub upstream: Option<&'a Upstream>,
    pub traffic: &'a Traffic,
    pub own_servers: &'a OwnServers,
}

impl<'a> Dialer<'a> {
    /// With `plain_http`, a connection to an upstream proxy will do, since many refuse a tunnel to port 80.
    pub async fn dial(&self, target: &Target, plain_http: bool) -> Result<Dialled<'a>, DialError> {
        match time::timeout(DIAL_TIME, self.connect(target, plain_http)).await {
            Ok(dialled) => dialled,
            Err(_) => Err(DialError::Failed(io::ErrorKind::TimedOut.into())),
        }
    }

    pub fn is_runs_own(&self, target: &Target) -> bool {
        let is_refused = || network::check_target(&self.rules, target).is_err();
        let is_alias = |name: &Host| {
            hosts::is_loopback_name(name) || is_refused() && host_resolver::own_name().as_ref() == Some(name)
        };
        network::is_runs_own(&self.rules, target, is_alias)
    }

    async fn connect(&self, target: &Target, plain_http: bool) -> Result<Dialled<'a>, DialError> {
        if self.is_runs_own(target) {
            return Ok(Dialled { stream: self.connect_inside(target).await?, through: None });
        }
        match self.plan(target).await? {
            DialPlan::Direct(addresses) => {
                let socket = self.traffic.track(target, connect_any(addresses, target.port).await?, true);
                Ok(Dialled { stream: self.traffic.count_direct(target, socket), through: None })
            }
            DialPlan::Through(upstream, host) => {
                let stream = self.traffic.track(target, upstream::connect(upstream).await?, false);
                let server = Target { host, port: target.port };
                if plain_http {
                    let stream = self.traffic.count(target, stream);
                    return Ok(Dialled { stream, through: Some((upstream, server)) });
                }
                let tunnel = upstream::tunnel(upstream, stream, &server).await?;
                Ok(Dialled { stream: self.traffic.count(target, tunnel), through: None })
            }
        }
    }

    /// With no server there, the client must have meant the host's loopback.
    async fn connect_inside(&self, target: &Target) -> Result<Counted, DialError> {
        let addresses = match target.host {
            Host::Address(address) => vec![address],
            Host::Name(_) => LOOPBACK.into(),
        };
        for &address in &addresses {
            if let Some((socket, server)) = (self.own_servers)((address, target.port).into())
                && let Ok(stream) = socket.connect(server).await
            {
                stream.set_nodelay(true)?;
                // These bytes reach no host.
                return Ok(Traffic::default().count_direct(target, Socket::new(stream)));
            }
        }
        network::check_target(&self.rules, target).map_err(DialError::Refused)?;
        allowed_addresses(&self.rules, addresses, target.port)?;
        Err(DialError::Failed(io::ErrorKind::ConnectionRefused.into()))
    }

    async fn plan(&self, target: &Target) -> Result<DialPlan<'a>, DialError> {
        let port = target.port;
        let upstream = match self.upstream {
            Some(upstream) if !bypasses(upstream, &target.host, port) && !target.host.is_localhost() => {
                Some(upstream)
            }
            _ => None,
        };
        let route = network::check_target(&self.rules, target).map_err(DialError::Refused)?;
        let by_name = matches!(route, TargetRoute::Resolve(_));
        let addresses = match route {
            TargetRoute::Fixed(addresses) => addresses,
            TargetRoute::Literal(address) => allowed_addresses(&self.rules, vec![address], port)?,
            TargetRoute::Resolve(name) => {
                let lookup = tokio::net::lookup_host((name, port));
                let found = match upstream {
                    None => lookup.await?,
                    Some(upstream) => match time::timeout(LOOKUP_TIME, lookup).await {
                        Ok(Ok(found)) => found,
                        _ => return Ok(DialPlan::Through(upstream, target.host.clone())),
                    },
                };
                allowed_addresses(&self.rules, found.map(|address| address.ip()).collect(), port)?
            }
        };
        // The upstream proxy's loopback is not the one that was allowed.
        if let Some(upstream) = upstream
            && let Some(&address) = addresses.first()
            && !address.to_canonical().is_loopback()
            && !address.is_unspecified()
            && !bypasses(upstream, &Host::Address(address), port)
        {
            let host = if by_name { target.host.clone() } else { Host::Address(address) };
            return Ok(DialPlan::Through(upstream, host));
        }
        Ok(DialPlan::Direct(addresses))
    }
}

fn bypasses(upstream: &Upstream, host: &Host, port: u16) -> bool {
    upstream.bypass.iter().any(|pattern| pattern.matches(host, port))
}

/// The addresses that the policy allows. If it allows none, the error is the reason against the last.
fn allowed_addresses(
    rules: &NetworkRules,
    addresses: Vec<IpAddr>,
    port: u16,
) -> Result<Vec<IpAddr>, DialError> {
    let own = own_addresses()?;
    let mut allowed = Vec::new();
    let mut last_refusal = None;
    for address in addresses {
        match network::check_address(rules, address, port, &own) {
            Ok(()) => allowed.push(address),
            Err(refusal) => last_refusal = Some(refusal),
        }
    }
    match last_refusal {
        Some(refusal) if allowed.is_empty() => Err(DialError::Refused(refusal)),
        _ => Ok(allowed),
    }
}
