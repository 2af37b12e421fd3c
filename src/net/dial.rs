//! Connects to a target if the policy allows it. A name is resolved once, and only checked addresses are dialled.

use std::{io, net::IpAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, time};

use super::{splice::Socket, traffic::Counted, upstream};
use crate::{
    model::{Host, NetworkRules, Target, Upstream},
    policy::network::{self, Refusal, Route},
    proxy::Proxy,
    sys::{net::own_addresses, quota::Share},
};

pub const DIAL_TIME: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, a host may have no resolver that answers.
const LOOKUP_TIME: Duration = Duration::from_secs(2);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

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

/// With `plain_http`, a connection to an upstream proxy will do, since many refuse a tunnel to port 80.
pub async fn dial<'a>(proxy: &'a Proxy, target: &Target, plain_http: bool) -> Result<Dialled<'a>, DialError> {
    let attempt = async {
        let (upstream, host) = match way(proxy, target).await? {
            DialPlan::Direct(addresses) => {
                return Ok(Dialled {
                    stream: proxy
                        .traffic
                        .count_direct(target, Socket::new(connect(addresses, target.port).await?)),
                    through: None,
                });
            }
            DialPlan::Through(upstream, host) => (upstream, host),
        };
        let (stream, far) = (upstream::connect(upstream).await?, Target { host, port: target.port });
        Ok(match plain_http {
            true => Dialled { stream: proxy.traffic.count(target, stream), through: Some((upstream, far)) },
            false => Dialled {
                stream: proxy.traffic.count(target, upstream::tunnel(upstream, stream, &far).await?),
                through: None,
            },
        })
    };
    time::timeout(DIAL_TIME, attempt).await.unwrap_or(Err(DialError::Failed(io::ErrorKind::TimedOut.into())))
}

async fn way<'a>(proxy: &'a Proxy, target: &Target) -> Result<DialPlan<'a>, DialError> {
    let (rules, port) = (&proxy.rules, target.port);
    let bypasses =
        |upstream: &Upstream, host: &Host| upstream.bypass.iter().any(|pattern| pattern.matches(host, port));
    let upstream = proxy
        .upstream
        .as_ref()
        .filter(|upstream| !bypasses(upstream, &target.host) && !target.host.is_localhost());
    let (addresses, by_name) = match network::check_target(rules, target).map_err(DialError::Refused)? {
        Route::Fixed(addresses) => (addresses, false),
        Route::Literal(address) => (checked(rules, vec![address], port)?, false),
        Route::Resolve(name) => {
            let lookup = tokio::net::lookup_host((name, port));
            let found = match upstream {
                None => lookup.await?,
                Some(upstream) => match time::timeout(LOOKUP_TIME, lookup).await {
                    Ok(Ok(found)) => found,
                    _ => return Ok(DialPlan::Through(upstream, target.host.clone())),
                },
            };
            (checked(rules, found.map(|address| address.ip()).collect(), port)?, true)
        }
    };
    // Another host's loopback is not what was allowed.
    let is_far = |address: &IpAddr| !address.to_canonical().is_loopback() && !address.is_unspecified();
    Ok(match upstream.zip(addresses.first().copied().filter(is_far)) {
        Some((upstream, address)) if !bypasses(upstream, &Host::Address(address)) => {
            DialPlan::Through(upstream, if by_name { target.host.clone() } else { Host::Address(address) })
        }
        _ => DialPlan::Direct(addresses),
    })
}

/// The addresses that the policy allows, or the reason against one if it allows none.
fn checked(rules: &NetworkRules, mut addresses: Vec<IpAddr>, port: u16) -> Result<Vec<IpAddr>, DialError> {
    let own = own_addresses().map_err(DialError::Failed)?;
    let mut refusal = None;
    addresses.retain(|address| {
        network::check_address(rules, *address, port, &own).map_err(|why| refusal = Some(why)).is_ok()
    });
    refusal.filter(|_| addresses.is_empty()).map_or(Ok(addresses), |refusal| Err(DialError::Refused(refusal)))
}

pub async fn connect(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter().take(MAX_ADDRESSES).peekable();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        // The caller has a share for one socket. Without another, the addresses are tried in turn.
        let share = if attempts.is_empty() { None } else { Share::if_spare(1) };
        if (attempts.is_empty() || share.is_some())
            && let Some(address) = waiting.next()
        {
            attempts.push(async move {
                let _share = share;
                TcpStream::connect((address, port)).await
            });
        }
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = time::sleep(HEAD_START), if waiting.peek().is_some() => {}
        }
    }
}
