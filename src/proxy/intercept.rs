//! A tunnel to a credential's host. The proxy is its far end, so that the credential filter sees each request.

use std::{io, rc::Rc};

use hyper::{Request, StatusCode, body::Incoming, header};
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::Mutex,
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;

use super::{
    client::ProxyClient,
    credential_filter,
    forward::ServerConnection,
    http::{HEAD_TIME, sentence, serve_http},
};
use crate::{
    model::{DenialKind, Host, NetworkMode, Target},
    net::{
        Io,
        tunnel::{self, HANDSHAKE},
    },
    policy::network::Refusal,
};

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
            let stream = timeout(HEAD_TIME, handshake.into_stream(tls.impersonate(&target.host)?)).await??;
            serve_requests(client, stream, ServerConnection::new(target, true)).await;
        }
        start if start.starts_with(b"SSH-") => serve_ssh(&client, stream, &target).await,
        _ => serve_requests(client, stream, ServerConnection::new(target, false)).await,
    }
    Ok(())
}

/// The credential filter cannot see into ssh, so naming a host for a credential does not allow that.
async fn serve_ssh(client: &ProxyClient, stream: impl Io, target: &Target) {
    let rules = &client.proxy.rules;
    let mut named = rules.allow.iter().chain(&rules.ask);
    if rules.mode != NetworkMode::Open && !named.any(|rule| rule.value.matches(&target.host, target.port)) {
        let refusal =
            Refusal::missing_allow_rule(target, "a credential's host is allowed only for HTTP".into());
        client.block(client.subject(DenialKind::Network, target, target.to_string()), refusal).await;
        return;
    }
    match client.proxy.dialer().dial(target, false).await {
        Ok(server) => tunnel::join(stream, server.stream).await,
        Err(error) => {
            // This records a refusal. ssh could not read the HTTP reply.
            client.not_reached(target, error).await;
        }
    }
}

async fn serve_requests(client: Rc<ProxyClient>, stream: impl Io, connection: ServerConnection) {
    let connection = Mutex::new(connection);
    let answer = async |request: Request<Incoming>| {
        let mut connection = connection.lock().await;
        match other_name(&request, &connection.target) {
            Some(name) => sentence(
                StatusCode::MISDIRECTED_REQUEST,
                client.misnamed(&connection.target, &name).await.rule,
            ),
            None => credential_filter::pass(&client, &mut connection, request).await,
        }
    };
    serve_http(stream, true, answer).await;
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
