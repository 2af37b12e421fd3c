//! One request of the daemon's own, to an address that the admin chose.

use std::io;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body_util::Full;
use hyper::{HeaderMap, Request, client::conn::http1, header, http::response::Parts};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{net::TcpStream, task::spawn_blocking};
use url::{Position, Url};

use super::{Io, tls::connector, upstream};
use crate::model::{Target, Upstream};

/// `authorities` are trusted beside the system's, in DER.
pub async fn post(
    url: &Url,
    mut headers: HeaderMap,
    body: String,
    authorities: &[Vec<u8>],
    upstream: Option<&Upstream>,
) -> io::Result<Parts> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_or_known_default().unwrap_or(80);
    let target = Target { host: url.host_str().unwrap_or_default().parse().map_err(io::Error::other)?, port };
    let is_direct = |upstream: &Upstream| {
        target.host.is_loopback() || upstream.bypass.iter().any(|it| it.matches(&target.host, port))
    };
    let mut path = url[Position::BeforePath..Position::AfterQuery].to_owned();
    let mut stream: Box<dyn Io> = match upstream.filter(|upstream| !is_direct(upstream)) {
        None => Box::new(TcpStream::connect((host, port)).await?),
        Some(proxy) if url.scheme() == "https" => {
            Box::new(upstream::tunnel(proxy, upstream::connect(proxy).await?, &target).await?)
        }
        // Many proxies refuse a tunnel to a port without TLS.
        Some(proxy) => {
            path = format!("http://{target}{path}");
            upstream::authorize(proxy, &mut headers);
            Box::new(upstream::connect(proxy).await?)
        }
    };
    if url.scheme() == "https" {
        let mut roots = spawn_blocking(rustls_native_certs::load_native_certs).await?.certs;
        roots.extend(authorities.iter().cloned().map(CertificateDer::from));
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        stream = Box::new(connector(&roots)?.connect(name, stream).await?);
    }
    let request = Request::post(path).header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
    let mut request = request.body(Full::<Bytes>::from(body)).map_err(io::Error::other)?;
    request.headers_mut().extend(headers);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // Driven here, so that it ends with a caller who gives up.
    let answered = std::pin::pin!(sender.send_request(request));
    let answer = match select(answered, connection).await {
        Either::Left((answer, _)) => answer,
        Either::Right((_, answered)) => answered.await,
    };
    answer.map(|answer| answer.into_parts().0).map_err(io::Error::other)
}
