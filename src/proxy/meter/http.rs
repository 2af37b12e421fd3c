//! Meters one HTTP request and its answer.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::{
    HeaderMap, Method, Request,
    body::{Body, Frame},
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, SEC_WEBSOCKET_EXTENSIONS},
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_local,
};

use super::{
    framing::{BodyReader, CODINGS},
    tally::{Call, Meter},
    wire::{self, Asked, Endpoint},
};
use crate::proxy::http::{OwnWords, ProxyBody, ProxyReply};

/// The most that the makers' own APIs take.
pub const MAX_REQUEST: usize = 32 << 20;
/// Bounds the requests that are being read at once, in bytes. A keeper has one run.
static READING: Semaphore = Semaphore::const_new(2 * MAX_REQUEST);

/// Returns the request to send, and its call if it may be one to a model.
pub async fn prepare(meter: &Rc<Meter>, request: Request<ProxyBody>) -> (Request<ProxyBody>, Option<Call>) {
    let (mut head, body) = request.into_parts();
    head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    if matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS | Method::DELETE) {
        return (Request::from_parts(head, body), None);
    }
    accept_only_readable(&mut head.headers);
    let (path, endpoint) = (head.uri.path(), wire::endpoint(head.uri.path()));
    if endpoint == Endpoint::Uncountable {
        meter.cannot_count(&format!("the answer to {} {path:.200} has no usage", head.method));
    }
    let length = body.size_hint().upper();
    let (asked, body) = match endpoint {
        Endpoint::Call => read_request(path, body).await,
        _ => (Asked { bytes: length.unwrap_or(0), ..Asked::default() }, body),
    };
    // Compressed JSON is about a quarter of its size.
    let factor = if head.headers.contains_key(CONTENT_ENCODING) { 4 } else { 1 };
    let asked = Asked { bytes: asked.bytes.saturating_mul(factor).min(1 << 40), ..asked };
    let call = meter.admit(asked, endpoint == Endpoint::Call).await;
    (Request::from_parts(head, body), Some(call))
}

fn accept_only_readable(headers: &mut HeaderMap) {
    let Some(offered) = headers.get(ACCEPT_ENCODING) else { return };
    let is_readable = |coding: &&str| CODINGS.iter().any(|known| coding.starts_with(known));
    let readable: Vec<_> =
        offered.to_str().unwrap_or_default().split(',').map(str::trim).filter(is_readable).collect();
    let value = HeaderValue::try_from(readable.join(", ")).ok().filter(|it| !it.is_empty());
    headers.insert(ACCEPT_ENCODING, value.unwrap_or(HeaderValue::from_static("identity")));
}

/// Returns the body as it was, whatever has been read of it.
async fn read_request(path: &str, mut body: ProxyBody) -> (Asked, ProxyBody) {
    let length = body.size_hint().upper().map_or(MAX_REQUEST, |length| (length as usize).min(MAX_REQUEST));
    let _room = READING.acquire_many(length as u32).await;
    let (mut bytes, mut last) = (Vec::new(), None);
    while bytes.len() <= MAX_REQUEST && last.is_none() {
        match body.frame().await {
            Some(Ok(frame)) if frame.is_data() => bytes.extend(frame.into_data().unwrap_or_default()),
            Some(other) => last = Some(other),
            None => break,
        }
    }
    let asked = Asked::read(path, &bytes);
    let read = stream::iter([Ok(Frame::data(bytes.into()))].into_iter().chain(last));
    (asked, BodyExt::boxed_unsync(StreamBody::new(read.chain(BodyStream::new(body)))))
}

/// Has `call` count the answer while it passes.
pub fn count_answer(call: Call, reply: ProxyReply) -> ProxyReply {
    if !reply.status().is_success() || reply.extensions().get::<OwnWords>().is_some() {
        call.cancel();
        return reply;
    }
    let coding = reply.headers().get(CONTENT_ENCODING).map_or("", |it| it.to_str().unwrap_or("unknown"));
    let Some(reader) = BodyReader::new(coding) else {
        call.meter().cannot_count(&format!("an answer has the coding {coding:.50}"));
        return reply;
    };
    let (head, body) = reply.into_parts();
    // A body must be able to go to another thread, and a call cannot. So a task of this thread counts and passes it on.
    let (sender, mut frames) = mpsc::channel(1);
    spawn_local(count(call, reader, body, sender));
    let body = StreamBody::new(stream::poll_fn(move |context| frames.poll_recv(context)));
    ProxyReply::from_parts(head, BodyExt::boxed_unsync(body))
}

async fn count(
    call: Call,
    mut reader: BodyReader,
    mut body: ProxyBody,
    client: mpsc::Sender<hyper::Result<Frame<Bytes>>>,
) {
    let mut is_readable = true;
    let is_whole = loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            () = client.closed() => break false,
        };
        let Some(frame) = frame else { break is_readable };
        if let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref).filter(|_| is_readable) {
            if let Err(error) = reader.feed(data) {
                call.meter().cannot_count(&format!("an answer cannot be read: {error}"));
                is_readable = false;
            }
            // The client may send its next request as soon as it has this.
            if body.is_end_stream() {
                reader.events().finish();
            }
            call.update(&reader.events().answer);
        }
        let is_error = frame.is_err();
        if client.send(frame).await.is_err() || is_error {
            break !is_error && is_readable && body.is_end_stream();
        }
    };
    reader.events().finish();
    call.update(&reader.events().answer);
    if is_whole {
        call.finish();
    }
}
