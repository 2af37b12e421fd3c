//! The way to a gateway on another machine.

use std::{io, path::Path, time::Duration};

use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use crate::{
    net::tls,
    sys::disk,
    sys::stream::{Io, watch_peer},
};

const CONNECT_TIME: Duration = Duration::from_secs(30);
const MAX_CA_FILE: usize = 4 << 20;

pub struct Remote {
    /// As in a `Host` header.
    pub authority: String,
    pub token: String,
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
}

impl Remote {
    pub fn new(address: &str, token: &str, ca_file: Option<&Path>) -> io::Result<Self> {
        let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidInput, problem);
        let malformed = || invalid("a gateway's address is such as https://gateway.example.com:8443");
        let url = Url::parse(address).ok().filter(|url| url.path() == "/" && url.username().is_empty());
        let url = url.ok_or_else(malformed)?;
        let (host, is_loopback) = match url.host().ok_or_else(malformed)? {
            Host::Domain(name) => (name.to_owned(), name == "localhost"),
            Host::Ipv4(ip) => (ip.to_string(), ip.is_loopback()),
            Host::Ipv6(ip) => (ip.to_string(), ip.is_loopback()),
        };
        let tls = match url.scheme() {
            "https" => Some(tls::connector(&roots(ca_file)?)?),
            "http" if is_loopback => None,
            "http" => return Err(invalid("plain HTTP would show the token to the network; use https://")),
            _ => return Err(malformed()),
        };
        let token = token.trim();
        if !(1..=1024).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid(
                "a gateway needs the token that `pinfold gateway token create` printed, in PINFOLD_TOKEN",
            ));
        }
        let port = url.port_or_known_default().ok_or_else(malformed)?;
        Ok(Self { authority: url.authority().into(), token: token.into(), host, port, tls })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Io>> {
        tokio::time::timeout(CONNECT_TIME, self.open()).await.map_err(io::Error::other)?
    }

    async fn open(&self) -> io::Result<Box<dyn Io>> {
        let stream = TcpStream::connect((&*self.host, self.port)).await?;
        watch_peer(&stream)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

fn roots(ca_file: Option<&Path>) -> io::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let unusable =
        |why: String| io::Error::other(format!("cannot use {path:?} as the gateway's authority: {why}"));
    let bytes = disk::read_limited(path, MAX_CA_FILE).map_err(|error| unusable(error.to_string()))?;
    let mut blocks = pem::parse_many(bytes).map_err(|error| unusable(error.to_string()))?;
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    if blocks.is_empty() {
        return Err(unusable("it has no certificate in PEM".into()));
    }
    Ok(blocks.into_iter().map(|block| block.into_contents().into()).collect())
}
