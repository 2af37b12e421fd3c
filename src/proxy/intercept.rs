//! A tunnel to a credential's host, or to a model's. The proxy is its far end, so that it sees each request.

use std::{io, rc::Rc, time::Duration};

use hyper::{Request, StatusCode, body::Incoming, header};
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;

use super::{
    client::ProxyClient,
    credential_filter,
    forward::ServerConnection,
    http::{HEAD_TIME, ProxyReply, sentence, serve_http},
    http2::serve_http2,
    notice::Notice,
};
use crate::{
    model::{DenialKind, Host, NetworkMode, Target},
    net::{
        Io,
        tls::{HTTP_1, HTTP_2},
        tunnel::{self, HANDSHAKE},
    },
    policy::network::Refusal,
};

/// A client that checks the certificate after the handshake, as git and wget do, has hung up by then.
const CHECK_TIME: Duration = Duration::from_secs(1);
const HUNG_UP: &str = "hung up on, and so probably refused,";

pub async fn serve(client: Rc<ProxyClient>, stream: impl Io, target: Target) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    match timeout(HEAD_TIME, stream.fill_buf()).await?? {
        [] => {}
        [HANDSHAKE, ..] => {
            let handshake =
                timeout(HEAD_TIME, LazyConfigAcceptor::new(Acceptor::default(), stream)).await??;
            let name = handshake.client_hello().server_name().map(String::from);
            if !tunnel::is_named_for(&target.host, name.as_deref()) {
                client.misnamed(&target, &name.unwrap_or_default()).await;
                return Ok(());
            }
            let tls = client.proxy.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?;
            let offered: Vec<Vec<u8>> =
                handshake.client_hello().alpn().into_iter().flatten().map(Vec::from).collect();
            let offers = |protocol: &[u8]| offered.iter().any(|offered| offered == protocol);
            let mut connection = ServerConnection::new(target, true);
            if offers(HTTP_2) && offers(HTTP_1) {
                connection.negotiate(&client).await;
            } else {
                connection.http2 = offers(HTTP_2);
            }
            let config = tls.impersonate(&connection.target.host, connection.http2)?;
            let target = &connection.target;
            let stream = timeout(HEAD_TIME, handshake.into_stream(config)).await?.inspect_err(|error| {
                match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
                    Some(rustls::Error::AlertReceived(_)) => report_distrust(&client, target, "refused"),
                    Some(_) => {}
                    // node sends no alert.
                    None => report_distrust(&client, target, HUNG_UP),
                }
            })?;
            let mut stream = BufReader::new(stream);
            match timeout(CHECK_TIME, stream.fill_buf()).await {
                Ok(Ok([_, ..])) => tls.note_accepted(&target.host),
                // Clients also close a spare connection that they did not need.
                Ok(_) if !tls.was_accepted(&target.host) => report_distrust(&client, target, HUNG_UP),
                _ => {}
            }
            serve_requests(client, stream, connection).await;
        }
        start if start.starts_with(b"SSH-") => serve_ssh(&client, stream, &target).await,
        start => {
            let mut connection = ServerConnection::new(target, false);
            // HTTP/2 without TLS, from a client that knows the server to speak it.
            connection.http2 = start.starts_with(b"PRI ");
            serve_requests(client, stream, connection).await;
        }
    }
    Ok(())
}

fn report_distrust(client: &ProxyClient, target: &Target, how: &str) {
    let _ = client.proxy.notices.send(Notice::Distrusted(format!(
        "a client {how} the certificate for {target}, which is a credential's host or a model's, and so is signed by the run's own \
         authority; a program with a stripped environment needs SSL_CERT_FILE, NODE_EXTRA_CA_CERTS, \
         REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and GIT_SSL_CAINFO passed on"
    )));
}

/// The credential filter cannot see into ssh, so naming a host for a credential does not allow that.
async fn serve_ssh(client: &ProxyClient, stream: impl Io, target: &Target) {
    let rules = &client.proxy.rules();
    let mut named = rules.allow.iter().chain(&rules.ask);
    if rules.mode != NetworkMode::Open && !named.any(|rule| rule.value.matches(&target.host, target.port)) {
        let refusal =
            Refusal::missing_allow_rule(target, "a credential's host is allowed only for HTTP".into());
        client.block(client.subject(DenialKind::Network, target, target.to_string()), refusal).await;
        return;
    }
    match client.proxy.dial(target, false).await {
        Ok(server) => tunnel::join(stream, server.stream).await,
        Err(error) => {
            // This records a refusal. ssh could not read the HTTP reply.
            client.not_reached(target, error).await;
        }
    }
}

async fn serve_requests(client: Rc<ProxyClient>, stream: impl Io, connection: ServerConnection) {
    if connection.http2 {
        let connection = Rc::new(connection);
        let answer = |request| {
            let (client, connection) = (client.clone(), connection.clone());
            async move { answer(&client, &connection, request).await }
        };
        serve_http2(stream, answer).await;
    } else {
        serve_http(stream, true, async |request| answer(&client, &connection, request).await).await;
    }
}

async fn answer(
    client: &Rc<ProxyClient>,
    connection: &ServerConnection,
    request: Request<Incoming>,
) -> ProxyReply {
    match other_name(&request, &connection.target) {
        Some(name) => {
            sentence(StatusCode::MISDIRECTED_REQUEST, client.misnamed(&connection.target, &name).await.rule)
        }
        None => credential_filter::pass(client, connection, request).await,
    }
}

/// A host that the request names, and that is not the tunnel's.
fn other_name(request: &Request<Incoming>, target: &Target) -> Option<String> {
    let in_headers = request
        .headers()
        .get_all(header::HOST)
        .iter()
        .map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
    let is_own = |name: &String| {
        name.parse().is_ok_and(|host: Host| host == target.host)
            || name.parse().is_ok_and(|named: Target| named == *target)
    };
    in_headers.chain(request.uri().authority().map(ToString::to_string)).find(|name| !is_own(name))
}
