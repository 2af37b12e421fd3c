//! Connects to a target if the policy allows it. A name is resolved once, and only checked addresses are dialled.

use std::{io, net::IpAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::TcpStream, time};

use crate::{
    model::{NetworkRules, Target},
    policy::network::{self, Refusal, Route},
    sys::net::own_addresses,
};

const DIAL_TIME: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub enum DialError {
    Refused(Refusal),
    Failed(io::Error),
}

pub async fn dial(rules: &NetworkRules, target: &Target) -> Result<TcpStream, DialError> {
    let attempt = async {
        let addresses = match network::check_target(rules, target).map_err(DialError::Refused)? {
            Route::Fixed(addresses) => addresses,
            Route::Literal(address) => checked(rules, vec![address], target.port)?,
            Route::Resolve(name) => {
                let found = tokio::net::lookup_host((name, target.port)).await.map_err(DialError::Failed)?;
                checked(rules, found.map(|address| address.ip()).collect(), target.port)?
            }
        };
        connect(addresses, target.port).await.map_err(DialError::Failed)
    };
    time::timeout(DIAL_TIME, attempt).await.unwrap_or(Err(DialError::Failed(io::ErrorKind::TimedOut.into())))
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

async fn connect(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter().take(MAX_ADDRESSES).peekable();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(waiting.next().map(|address| TcpStream::connect((address, port))));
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
