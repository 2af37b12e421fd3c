//! The proxy as an HTTP/2 server, with its limits. Each stream is a task of its own, so none waits for another.

use std::convert::Infallible;

use http_body_util::BodyExt;
use hyper::{
    Request, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    rt::Executor,
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::{sync::Semaphore, task::spawn_local};

use super::{
    http::{MAX_HEAD, OwnWords, ProxyReply, sentence},
    respell::{self, Frames, Spelling},
};
use crate::net::Io;

/// On one connection. A client is told this number, and waits when it has reached it.
pub const MAX_STREAMS: u32 = 256;
const MAX_RUN_STREAMS: usize = 1024;
/// How much of a request's body can wait in the proxy. The connection's window holds that of every stream, so a stream
/// that waits for an approver leaves room for the rest.
const UPLOAD_WINDOW: u32 = 64 << 10;
const GRPC: &str = "application/grpc";

/// A keeper has one run.
static STREAMS: Semaphore = Semaphore::const_new(MAX_RUN_STREAMS);

/// Runs hyper's tasks on the proxy's thread.
#[derive(Clone)]
pub struct Local;

impl<F: Future + 'static> Executor<F> for Local {
    fn execute(&self, task: F) {
        spawn_local(task);
    }
}

/// Answers the requests on `stream`, until it ends.
pub async fn serve_http2<F: Future<Output = ProxyReply> + 'static>(
    stream: impl Io,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let mut server = http2::Builder::new(Local);
    server
        .auto_date_header(false)
        .max_header_list_size(MAX_HEAD as u32)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_send_buf_size(UPLOAD_WINDOW as usize)
        .initial_stream_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(2 * MAX_STREAMS * UPLOAD_WINDOW);
    let service = service_fn(|request: Request<Incoming>| {
        let kind = request.headers().get(CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(GRPC.as_bytes()));
        let reply = counted(answer(request));
        async move { Ok::<_, Infallible>(if is_grpc { for_grpc(reply.await) } else { reply.await }) }
    });
    let stream = respell::Incoming::new(stream, Frames::new(Spelling::ToStandIns));
    // The client has been told of its mistake, or has hung up.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

async fn counted(answer: impl Future<Output = ProxyReply>) -> ProxyReply {
    let Ok(permit) = STREAMS.try_acquire() else {
        let text = format!("this run has {MAX_RUN_STREAMS} HTTP/2 requests open; finish some");
        return sentence(StatusCode::SERVICE_UNAVAILABLE, text);
    };
    // The stream counts until its answer's body is dropped.
    let holding = move |error| {
        let _held = &permit;
        error
    };
    answer.await.map(|body| body.map_err(holding).boxed_unsync())
}

/// A gRPC client shows no body, so what the proxy itself says goes in a gRPC status.
fn for_grpc(reply: ProxyReply) -> ProxyReply {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const PERMISSION_DENIED: u16 = 7;
    const INTERNAL: u16 = 13;
    const UNAVAILABLE: u16 = 14;
    let Some(OwnWords(words)) = reply.extensions().get() else { return reply };
    let code = match reply.status() {
        StatusCode::FORBIDDEN | StatusCode::MISDIRECTED_REQUEST => PERMISSION_DENIED,
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => UNAVAILABLE,
        _ => INTERNAL,
    };
    let mut status = ProxyReply::default();
    let headers = status.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    headers.insert("grpc-status", code.into());
    if let Ok(message) = percent_encode(words.trim_ascii(), ESCAPED).to_string().try_into() {
        headers.insert("grpc-message", message);
    }
    status
}
