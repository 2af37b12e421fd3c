//! Goes out through the host's own proxy.

use std::io;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::{HeaderMap, Request, StatusCode, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Io, connect::connect_any};
use crate::model::{Target, Upstream};

/// The admin chose its address, so no rule applies to that.
pub async fn connect(upstream: &Upstream) -> io::Result<TcpStream> {
    let attempt = async {
        let found = tokio::net::lookup_host((&*upstream.host, upstream.port)).await?;
        connect_any(found.map(|address| address.ip()).collect(), upstream.port).await
    };
    attempt.await.map_err(|error| {
        io::Error::other(format!("the upstream proxy {upstream:?} does not answer: {error}"))
    })
}

pub fn authorize(upstream: &Upstream, headers: &mut HeaderMap) {
    if let Some(value) = &upstream.authorization
        && let Ok(value) = value.parse()
    {
        headers.insert(header::PROXY_AUTHORIZATION, value);
    }
}

pub fn refusal(status: StatusCode) -> io::Error {
    let advice = if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        "; check the password in upstream_proxy"
    } else {
        ""
    };
    io::Error::other(format!("the upstream proxy answered {status}{advice}"))
}

pub async fn tunnel<S: Io + Send>(
    upstream: &Upstream,
    stream: S,
    target: &Target,
) -> io::Result<impl Io + use<S>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    let request = Request::connect(target.to_string()).header(header::HOST, target.to_string());
    let mut request = request.body(Empty::<bytes::Bytes>::new()).map_err(io::Error::other)?;
    authorize(upstream, request.headers_mut());
    tokio::spawn(connection.with_upgrades());
    let answer = sender.send_request(request).await.map_err(io::Error::other)?;
    let status = answer.status();
    if status.is_success() {
        return hyper::upgrade::on(answer).await.map(TokioIo::new).map_err(io::Error::other);
    }
    // The helper inside a run comes this way too, and its proxy's own sentence is the best explanation.
    if let Ok(body) = Limited::new(answer.into_body(), 2000).collect().await
        && let Ok(text) = str::from_utf8(&body.to_bytes())
        && let Some(reason) = text.strip_prefix("pinfold: ")
    {
        return Err(io::Error::other(reason.trim()));
    }
    Err(refusal(status))
}
