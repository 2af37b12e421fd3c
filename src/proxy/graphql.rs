//! Takes a GraphQL request's operations from its URL or its body, and keeps the body for the server.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::{
    Method,
    body::{Body, Frame, Incoming},
    header,
    http::request::Parts,
};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

use super::{forward::wants_websocket, http::ProxyBody, respell::Spelling};
use crate::policy::graphql::{MAX_BODY, Operations, in_json, in_url, unknown};

const BODY_TIME: Duration = Duration::from_secs(30);

/// A large document takes time and memory. So it is parsed off the keeper's thread, and one at a time.
async fn parse(body: Bytes) -> Operations {
    static PARSER: Mutex<()> = Mutex::const_new(());
    let turn = PARSER.lock().await;
    let parsed = spawn_blocking(move || {
        let _turn = turn;
        in_json(&body)
    });
    parsed.await.unwrap_or_else(|_| unknown("the run is ending"))
}

/// There are no operations in a plain `GET`, as of an explorer's page or of a package that is named graphql.
pub async fn read(head: &Parts, mut body: Incoming) -> Result<(Option<Operations>, ProxyBody), &'static str> {
    if matches!(head.method, Method::GET | Method::HEAD)
        && body.is_end_stream()
        && !wants_websocket(&head.headers)
    {
        let query = Spelling::TO_BYTES.apply(head.uri.query().unwrap_or_default().as_bytes());
        return Ok((in_url(&query), body.boxed_unsync()));
    }
    if let Some(why) = unreadable(head) {
        return Ok((Some(unknown(why)), body.boxed_unsync()));
    }
    let mut bytes = Vec::new();
    let collect = async {
        while bytes.len() <= MAX_BODY
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|_| "the request's body is malformed, or ended too soon")?;
            // Trailers are dropped, since a server may merge them with the headers that were checked.
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok(())
    };
    timeout(BODY_TIME, collect).await.unwrap_or(Err("the GraphQL request's body did not come in time"))?;
    if bytes.len() <= MAX_BODY {
        let bytes = Bytes::from(bytes);
        let operations = parse(bytes.clone()).await;
        let body = http_body_util::Full::from(bytes).map_err(|never| match never {});
        return Ok((Some(operations), body.boxed_unsync()));
    }
    let whole = stream::iter([Ok(Frame::data(bytes.into()))]).chain(BodyStream::new(body));
    Ok((Some(unknown("its body is over 1 MiB")), BodyExt::boxed_unsync(StreamBody::new(whole))))
}

/// Why a server might not take the body for the JSON that it seems to be.
fn unreadable(head: &Parts) -> Option<&'static str> {
    let types: Vec<_> = head.headers.get_all(header::CONTENT_TYPE).iter().collect();
    let is_json = match types[..] {
        [kind] => {
            let kind = String::from_utf8_lossy(kind.as_bytes()).to_lowercase().replace([' ', '"'], "");
            matches!(&*kind, "application/json" | "application/json;charset=utf-8")
        }
        _ => false,
    };
    if head.method != Method::POST {
        Some("it is neither a POST nor a GET without a body")
    } else if head.uri.query().is_some() {
        Some("it has both a body and a query in its URL")
    } else if head.headers.contains_key(header::CONTENT_ENCODING) {
        Some("its body is compressed")
    } else if !is_json {
        Some("its Content-Type is not application/json")
    } else {
        None
    }
}
