//! Carries an allowed request to its server: as a tunnel, or as one plain HTTP exchange. Neither is buffered.

use hyper::{
    HeaderMap, Request, Response, Uri,
    body::Incoming,
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{io::copy_bidirectional_with_sizes, task::spawn_local};

use super::traffic::Upstream;
use crate::model::Target;

const TUNNEL_BUFFER: usize = 64 << 10;

/// Headers that describe one connection, and not the message (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "upgrade",
];

/// Copies both ways once the client has its 200, and passes on each side's half-close.
pub async fn tunnel(request: Request<Incoming>, mut server: Upstream) {
    if let Ok(client) = hyper::upgrade::on(request).await {
        // Either side may hang up at any time, and the other then sees its connection close.
        let _ = copy_bidirectional_with_sizes(
            &mut TokioIo::new(client),
            &mut server,
            TUNNEL_BUFFER,
            TUNNEL_BUFFER,
        )
        .await;
    }
}

pub async fn exchange(
    mut request: Request<Incoming>,
    target: &Target,
    server: Upstream,
) -> hyper::Result<Response<Incoming>> {
    strip_hop_by_hop(request.headers_mut());
    // The server must be asked for the host that was checked, whatever the client's own header says.
    let host = if target.port == 80 { target.host.to_string() } else { target.to_string() };
    request.headers_mut().remove(header::HOST);
    request.headers_mut().extend(HeaderValue::try_from(host).map(|host| (header::HOST, host)));
    *request.uri_mut() = request.uri().path_and_query().cloned().map_or(Uri::from_static("/"), Uri::from);

    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(server))
        .await?;
    spawn_local(connection);
    let mut response = sender.send_request(request).await?;
    strip_hop_by_hop(response.headers_mut());
    Ok(response)
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
