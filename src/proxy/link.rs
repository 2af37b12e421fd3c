//! One open connection to a server, in HTTP/1.1 or HTTP/2, and the form that a request takes on it.

use std::io;

use hyper::{
    HeaderMap, Request, Response, StatusCode, Uri, Version,
    body::{Body, Incoming},
    client::conn::{TrySendError, http1, http2},
    header::{self, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{task::spawn_local, time::timeout};

use super::{
    abrupt::MayEndAbruptly,
    client::Proxy,
    http::{MAX_HEADERS, ProxyBody},
    http2::{Local, MAX_STREAMS},
    respell::{Frames, Lines, Outgoing, Spelling, Switch},
};
use crate::{
    model::Target,
    net::{
        Io,
        dial::{DIAL_TIME, DialError, Dialled},
        tls::{self, HTTP_1, HTTP_2},
        upstream,
    },
    sys::quota::Share,
};

/// How much of an answer can wait in the proxy for a client that does not read it.
const DOWNLOAD_WINDOW: u32 = 1 << 20;
const MAX_ANSWER_HEAD: u32 = 256 << 10;

/// What a new connection is for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub target: &'a Target,
    pub secure: bool,
    /// Whether the client speaks HTTP/2. The server is offered what the client speaks.
    pub http2: bool,
    /// Whether it must put back the bytes that a URL has stand-ins for.
    pub respells: bool,
}

enum Sender {
    Http1(http1::SendRequest<ProxyBody>),
    Http2(http2::SendRequest<ProxyBody>),
}

pub struct Link {
    sender: Sender,
    /// What comes before the path in a request's URL.
    start: String,
    /// The server's name, as a request gives it.
    host: HeaderValue,
    /// For an upstream proxy, if that is what it leads to.
    pub for_upstream: Option<HeaderMap>,
    pub respells: bool,
    switch: Switch,
}

impl Link {
    /// `share` is held for as long as the connection is open.
    pub async fn open(proxy: &Proxy, wanted: Wanted<'_>, share: Option<Share>) -> Result<Self, DialError> {
        let Wanted { target, secure, http2, respells } = wanted;
        let (mut stream, is_http2, through): (Box<dyn Io>, _, _) = if secure {
            let offered: &[&[u8]] = if http2 { &[HTTP_2, HTTP_1] } else { &[HTTP_1] };
            let secured = match open_tls(proxy, target, offered).await {
                Err(DialError::Failed(error)) if !http2 && tls::is_other_protocol(&error) => {
                    open_tls(proxy, target, &[HTTP_2]).await
                }
                secured => secured,
            };
            let (stream, is_http2) = secured?;
            (stream, is_http2, None)
        } else {
            let Dialled { stream, through } = proxy.dial(target, !http2).await?;
            (Box::new(MayEndAbruptly(stream)), http2, through)
        };
        let switch = Switch::default();
        if respells && is_http2 {
            stream = Box::new(Outgoing::new(stream, Frames::new(Spelling::TO_BYTES)));
        } else if respells {
            stream = Box::new(Outgoing::new(stream, Lines::new(Spelling::TO_BYTES, &switch)));
        }
        let sender = handshake(stream, is_http2, share).await.map_err(io::Error::other)?;

        let (scheme, default_port) = if secure { ("https", 443) } else { ("http", 80) };
        let host = if target.port == default_port { target.host.to_string() } else { target.to_string() };
        let mut start = if is_http2 { format!("{scheme}://{host}") } else { String::new() };
        let mut for_upstream = None;
        if let Some((upstream, far)) = through {
            upstream::authorize(upstream, for_upstream.insert(HeaderMap::new()));
            start = format!("http://{far}");
        }
        let host = host.try_into().map_err(io::Error::other)?;
        Ok(Self { sender, start, host, for_upstream, respells, switch })
    }

    /// Another handle on the same connection, if that can carry many requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self {
            sender: Sender::Http2(sender.clone()),
            start: self.start.clone(),
            host: self.host.clone(),
            for_upstream: None,
            respells: self.respells,
            switch: self.switch.clone(),
        })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// Whether a request would not have to wait for an earlier answer to end.
    pub fn is_free(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(_) => true,
        }
    }

    /// Makes `request` one for `path` on this connection. The server must be asked for the host that was checked,
    /// whatever the client's own header says.
    pub fn address(&self, request: &mut Request<ProxyBody>, path: &str) -> io::Result<()> {
        *request.uri_mut() = Uri::try_from(format!("{}{path}", self.start)).map_err(io::Error::other)?;
        request.headers_mut().remove(header::HOST);
        if self.is_http2() {
            *request.version_mut() = Version::HTTP_2;
            return Ok(());
        }
        request.headers_mut().insert(header::HOST, self.host.clone());
        request.headers_mut().extend(self.for_upstream.clone().unwrap_or_default());
        if request.version() == Version::HTTP_2 {
            *request.version_mut() = Version::HTTP_11;
            let has_body = !request.body().is_end_stream();
            let headers = request.headers_mut();
            if has_body && !headers.contains_key(header::CONTENT_LENGTH) {
                headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            // RFC 9113, section 8.2.3.
            let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if cookies.len() > 1 {
                let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(io::Error::other)?;
                headers.insert(header::COOKIE, joined);
            }
        }
        Ok(())
    }

    pub async fn send(
        &mut self,
        request: Request<ProxyBody>,
    ) -> Result<Response<Incoming>, Box<TrySendError<Request<ProxyBody>>>> {
        let answer = match &mut self.sender {
            Sender::Http1(sender) => {
                let _ = sender.ready().await;
                sender.try_send_request(request).await?
            }
            Sender::Http2(sender) => sender.try_send_request(request).await?,
        };
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.switch.throw();
        }
        Ok(answer)
    }
}

/// Also returns whether the server chose HTTP/2.
async fn open_tls(
    proxy: &Proxy,
    target: &Target,
    offered: &[&[u8]],
) -> Result<(Box<dyn Io>, bool), DialError> {
    let tls = proxy.tls.as_ref().ok_or_else(|| io::Error::other("the run has no credential for it"))?;
    let stream = proxy.dial(target, false).await?.stream;
    let secured = timeout(DIAL_TIME, tls.secure(&target.host, stream, offered)).await;
    let stream = secured.map_err(io::Error::from)?.map_err(tls::explained)?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP_2);
    Ok((Box::new(MayEndAbruptly(stream)), is_http2))
}

async fn handshake(stream: Box<dyn Io>, is_http2: bool, share: Option<Share>) -> hyper::Result<Sender> {
    let stream = TokioIo::new(stream);
    if is_http2 {
        let mut client = http2::Builder::new(Local);
        client
            .max_header_list_size(MAX_ANSWER_HEAD)
            .max_send_buf_size(64 << 10)
            .initial_stream_window_size(DOWNLOAD_WINDOW)
            .initial_connection_window_size(2 * MAX_STREAMS * DOWNLOAD_WINDOW);
        let (sender, connection) = client.handshake(stream).await?;
        spawn_local(async move { (connection.await, share).0 });
        return Ok(Sender::Http2(sender));
    }
    let mut client = http1::Builder::new();
    client.preserve_header_case(true).max_headers(MAX_HEADERS);
    // Clients take these, and they are passed on in the regular form.
    client
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    let (sender, connection) = client.handshake(stream).await?;
    spawn_local(async move { (connection.with_upgrades().await, share).0 });
    Ok(Sender::Http1(sender))
}
