//! A tunnel to a credential's host. The proxy is its far end, so that each request in it goes through the gate.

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
    credential_filter,
    forward::{ServerConnection, sentence},
    server::{Client, HEAD_TIME, serve_http},
};
use crate::{
    model::{DenialKind, Host, NetworkMode, Target},
    net::{
        Io,
        dial::dial,
        tunnel::{self, HANDSHAKE},
    },
    policy::network::Refusal,
};

pub async fn serve(client: Rc<Client>, stream: impl Io, target: Target) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    match timeout(HEAD_TIME, stream.fill_buf()).await?? {
        [] => {}
        [HANDSHAKE, ..] => {
            let greeted = timeout(HEAD_TIME, LazyConfigAcceptor::new(Acceptor::default(), stream)).await??;
            let name = greeted.client_hello().server_name().map(String::from);
            if !tunnel::is_named_for(&target.host, name.as_deref()) {
                client.misnamed(&target, &name.unwrap_or_default()).await;
                return Ok(());
            }
            let tls = client.proxy.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?;
            let stream = timeout(HEAD_TIME, greeted.into_stream(tls.impersonate(&target.host)?)).await??;
            requests(client, stream, ServerConnection::new(target, true)).await;
        }
        start if start.starts_with(b"SSH-") => ssh(&client, stream, &target).await,
        _ => requests(client, stream, ServerConnection::new(target, false)).await,
    }
    Ok(())
}

/// The gate cannot see into ssh, so naming a host for a credential does not allow that.
async fn ssh(client: &Client, stream: impl Io, target: &Target) {
    let rules = &client.proxy.rules;
    let mut named = rules.allow.iter().chain(&rules.ask);
    if rules.mode != NetworkMode::Open && !named.any(|rule| rule.value.matches(&target.host, target.port)) {
        let refusal = Refusal::for_want_of(target, "a credential's host is allowed only for HTTP".into());
        client.block(client.subject(DenialKind::Network, target, target.to_string()), refusal).await;
        return;
    }
    match dial(&client.proxy, target, false).await {
        Ok(server) => tunnel::join(stream, server.stream).await,
        Err(error) => drop(client.not_reached(target, error).await),
    }
}

async fn requests(client: Rc<Client>, stream: impl Io, line: ServerConnection) {
    let line = Mutex::new(line);
    let answer = async |request: Request<Incoming>| {
        let mut line = line.lock().await;
        match other_name(&request, &line.target) {
            Some(name) => {
                sentence(StatusCode::MISDIRECTED_REQUEST, client.misnamed(&line.target, &name).await.rule)
            }
            None => credential_filter::pass(&client, &mut line, request).await,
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
