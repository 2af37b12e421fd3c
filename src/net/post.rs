//! One request of the daemon's own, to an address that the admin chose.

use std::io;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body_util::Full;
use hyper::{HeaderMap, Request, StatusCode, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{net::TcpStream, task::spawn_blocking};
use url::{Position, Url};

use super::{Io, tls::connector};

/// `authorities` are trusted beside the system's, in DER.
pub async fn post(
    url: &Url,
    headers: HeaderMap,
    body: String,
    authorities: &[Vec<u8>],
) -> io::Result<StatusCode> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let mut stream: Box<dyn Io> =
        Box::new(TcpStream::connect((host, url.port_or_known_default().unwrap_or(80))).await?);
    if url.scheme() == "https" {
        let mut roots = spawn_blocking(rustls_native_certs::load_native_certs).await?.certs;
        roots.extend(authorities.iter().cloned().map(CertificateDer::from));
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        stream = Box::new(connector(&roots)?.connect(name, stream).await?);
    }
    let request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
    let mut request = request.body(Full::<Bytes>::from(body)).map_err(io::Error::other)?;
    request.headers_mut().extend(headers);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // Driven here, so that it ends with a caller who gives up.
    let answered = std::pin::pin!(sender.send_request(request));
    let answer = match select(answered, connection).await {
        Either::Left((answer, _)) => answer,
        Either::Right((_, answered)) => answered.await,
    };
    answer.map(|answer| answer.status()).map_err(io::Error::other)
}
