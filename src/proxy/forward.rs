//! Carries an allowed HTTP request to its server and the answer back. Neither is buffered.

use std::{io, rc::Rc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{
    HeaderMap, Request, Response, StatusCode, Uri,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{task::spawn_local, time::timeout};

use super::{
    abrupt::MayEndAbruptly,
    scrub,
    server::{Client, MAX_HEADERS},
};
use crate::{
    model::Target,
    net::{
        Io,
        dial::{DIAL_TIME, DialError, Dialled, dial},
        tunnel, upstream,
    },
};

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;
pub type Reply = Response<Body>;

/// Headers that describe one connection, and not the message (RFC 9110, section 7.6.1). The proxy has already
/// answered `Expect`.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "upgrade",
    "expect",
];

pub fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

pub const TEXT: &str = "text/plain; charset=utf-8";

pub fn sentence(status: StatusCode, text: impl std::fmt::Display) -> Reply {
    reply(status, TEXT, format!("pinfold: {text}.\n"))
}

pub fn wants_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The way to one server, for one client. It is opened when the first request needs it, and kept.
pub struct ServerConnection {
    pub target: Target,
    /// Whether it is TLS, and the server has to prove who it is. Only then is a real credential sent.
    pub secure: bool,
    open: Option<Open>,
}

struct Open {
    sender: SendRequest<Body>,
    /// For an upstream proxy: the URL up to its path, and the headers for that proxy.
    through: Option<(String, HeaderMap)>,
}

impl ServerConnection {
    pub fn new(target: Target, secure: bool) -> Self {
        Self { target, secure, open: None }
    }

    /// `secrets` are the real credentials that the answer must not show.
    pub async fn exchange(
        &mut self,
        client: &Rc<Client>,
        mut request: Request<Body>,
        mut secrets: Vec<String>,
    ) -> Reply {
        let upgrade = wants_websocket(request.headers()).then(|| hyper::upgrade::on(&mut request));
        strip_hop_by_hop(request.headers_mut(), upgrade.is_some());
        // The server must be asked for the host that was checked, whatever the client's own header says.
        let Target { host, port } = &self.target;
        let host = if *port == if self.secure { 443 } else { 80 } {
            host.to_string()
        } else {
            self.target.to_string()
        };
        request.headers_mut().remove(header::HOST);
        request.headers_mut().extend(HeaderValue::try_from(host).map(|host| (header::HOST, host)));
        let mut response = match self.send(client, request).await {
            Ok(response) => response,
            Err(DialError::Failed(error)) if is_the_clients(&error) => {
                return sentence(
                    StatusCode::BAD_REQUEST,
                    "the request's body is malformed, or ended too soon",
                );
            }
            Err(error) => return client.not_reached(&self.target, error).await,
        };
        // An upstream proxy quotes the request in its answer to TRACE, and may do so on its error pages.
        let through = self.open.iter().filter_map(|open| open.through.as_ref());
        let passwords = through.flat_map(|(_, headers)| headers.values());
        secrets
            .extend(passwords.filter_map(|value| Some(value.to_str().ok()?.strip_prefix("Basic ")?.into())));
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(response.headers_mut(), switches);
        if let Some(near) = upgrade.filter(|_| switches) {
            let (far, client) = (hyper::upgrade::on(&mut response), client.clone());
            spawn_local(async move {
                if let Ok((near, far)) = tokio::try_join!(near, far) {
                    tunnel::join(TokioIo::new(near), TokioIo::new(far)).await;
                }
                drop(client);
            });
        }
        match secrets.is_empty() {
            true => response.map(BodyExt::boxed_unsync),
            false => scrub::response(response, secrets).map(BodyExt::boxed_unsync),
        }
    }

    async fn send(
        &mut self,
        client: &Client,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, DialError> {
        let path = request.uri().path_and_query().map_or("/".into(), ToString::to_string);
        loop {
            let kept = self.open.take();
            let (was_kept, mut open) = match kept {
                Some(open) => (true, open),
                None => (false, self.connect(client).await?),
            };
            let (start, headers) = open.through.clone().unwrap_or_default();
            *request.uri_mut() = Uri::try_from(start + &path).map_err(io::Error::other)?;
            request.headers_mut().extend(headers);
            let _ = open.sender.ready().await;
            match open.sender.try_send_request(request).await {
                Ok(answer)
                    if open.through.is_some()
                        && answer.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED =>
                {
                    return Err(upstream::refusal(answer.status()).into());
                }
                Ok(answer) => {
                    self.open = Some(open);
                    return Ok(answer);
                }
                // A server may close a connection that has been idle. Only a request that it never got is repeated.
                Err(mut error) => match error.take_message().filter(|_| was_kept) {
                    Some(unsent) => request = unsent,
                    None => return Err(io::Error::other(error.into_error()).into()),
                },
            }
        }
    }

    async fn connect(&self, client: &Client) -> Result<Open, DialError> {
        let proxy = &client.proxy;
        let Dialled { stream, through } = dial(proxy, &self.target, !self.secure).await?;
        let stream: Box<dyn Io> = match (self.secure, &proxy.tls) {
            (true, Some(tls)) => {
                let secured = timeout(DIAL_TIME, tls.secure(&self.target.host, stream)).await;
                Box::new(secured.map_err(io::Error::from)?.map_err(unverified)?)
            }
            (true, None) => return Err(io::Error::other("the run has no credential for it").into()),
            (false, _) => Box::new(MayEndAbruptly(stream)),
        };
        let mut client = http1::Builder::new();
        client.preserve_header_case(true).max_headers(MAX_HEADERS);
        // Clients take these, and they are passed on in the regular form.
        client
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true);
        let (sender, connection) = client.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        spawn_local(connection.with_upgrades());
        let through = through.map(|(upstream, far)| {
            let mut headers = HeaderMap::new();
            upstream::authorize(upstream, &mut headers);
            (format!("http://{far}"), headers)
        });
        Ok(Open { sender, through })
    }
}

/// To hyper, the body that it is given to send is its user's.
fn is_the_clients(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(hyper::Error::is_user)
}

fn unverified(error: io::Error) -> io::Error {
    io::Error::other(format!(
        "TLS failed, so it gets no credential: {error}. A private CA belongs in ca_files, in config.toml"
    ))
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap, is_websocket: bool) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}
