//! The proxy as an HTTP server: its limits, and the replies that it makes itself.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Frame, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    task::yield_now,
    time::timeout,
};

use super::respell::{self, Lines, Spelling, Switch};
use crate::net::Io;

pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;
pub const HEAD_TIME: Duration = Duration::from_secs(120);
/// For a connection that is only going to be told that it is one too many, a SOCKS greeting, and the rest of
/// an upload that has been answered.
pub const BRIEF_TIME: Duration = Duration::from_secs(10);

pub type ProxyBody = UnsyncBoxBody<Bytes, hyper::Error>;
pub type ProxyReply = Response<ProxyBody>;

/// Marks a reply as the proxy's own, and has its body.
#[derive(Clone)]
pub struct OwnWords(pub Bytes);

pub fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> ProxyReply {
    let body: Bytes = body.into();
    let mut reply = Response::new(Full::new(body.clone()).map_err(|never| match never {}).boxed_unsync());
    reply.extensions_mut().insert(OwnWords(body));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub const TEXT: &str = "text/plain; charset=utf-8";

pub fn sentence(status: StatusCode, text: impl std::fmt::Display) -> ProxyReply {
    reply(status, TEXT, format!("pinfold: {text}.\n"))
}

/// Ends the connection one byte before the end of a reply of the proxy's own. The client can show the reply, and still
/// fails, as it would without a proxy. curl exits with 0 after a whole reply, whatever its status.
pub fn cut_short(mut reply: ProxyReply) -> ProxyReply {
    let OwnWords(words) = reply.extensions().get().cloned().unwrap_or(OwnWords(Bytes::new()));
    reply.headers_mut().insert(header::CONTENT_LENGTH, (words.len() + 1).into());
    // hyper sends what it has while it waits for more.
    let pause = stream::once(yield_now()).filter_map(async |()| None);
    reply.map(|_| StreamBody::new(stream::iter([Ok(Frame::data(words))]).chain(pause)).boxed_unsync())
}

/// Answers the requests on `stream`, until it ends or becomes a tunnel.
pub async fn serve_http(
    stream: impl Io,
    keep_alive: bool,
    answer: impl AsyncFn(Request<Incoming>) -> ProxyReply,
) {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD)
        .max_headers(MAX_HEADERS);
    server.half_close(true).preserve_header_case(true).auto_date_header(false).keep_alive(keep_alive);
    let switch = Switch::default();
    let stream = respell::Incoming::new(stream, Lines::new(Spelling::ToStandIns, &switch));
    let service = service_fn(|request: Request<Incoming>| async {
        let is_connect = request.method() == Method::CONNECT;
        let reply = answer(request).await;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS || is_connect && reply.status().is_success() {
            switch.throw();
        }
        Ok::<_, Infallible>(reply)
    });
    let mut connection = server.serve_connection(TokioIo::new(stream), service).with_upgrades();
    // hyper has already answered a malformed request, and nobody else needs to know.
    let _ = (&mut connection).await;
    // Closing on an upload that was refused unread would reset the connection, and the client would miss the refusal.
    if let Some(mut stream) = connection.into_parts().map(|parts| parts.io.into_inner().into_inner()) {
        let drain = async {
            let _ = stream.shutdown().await;
            let _ = copy(&mut stream, &mut sink()).await;
        };
        let _ = timeout(BRIEF_TIME, drain).await;
    }
}
