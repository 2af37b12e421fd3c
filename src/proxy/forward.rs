//! Carries an allowed HTTP request to its server and the answer back. Neither is buffered.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
};

use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, Response, StatusCode, Version,
    body::Incoming,
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    client::ProxyClient,
    http::{ProxyBody, ProxyReply, cut_short, sentence},
    link::{Link, Wanted},
    meter, scrub,
};
use crate::{
    model::Target,
    net::{dial::DialError, tunnel, upstream},
    sys::quota::Share,
};

/// Of the connections that one HTTP/2 client has to a server with only HTTP/1.1, how many are kept while unused.
const MAX_IDLE: usize = 8;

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

pub fn wants_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// One client's way to one server. It is opened when the first request needs it, and kept.
pub struct ServerConnection {
    pub target: Target,
    /// Whether it is TLS, and the server has to prove who it is. Only then is a real credential sent.
    pub secure: bool,
    /// Whether the client speaks HTTP/2, and so can have many requests open.
    pub http2: bool,
    /// There are several only where an HTTP/2 client talks to a server with only HTTP/1.1.
    links: RefCell<Vec<Link>>,
    /// Held while a connection is opened that all requests may be able to share.
    opening: Mutex<()>,
    has_only_http1: Cell<bool>,
    /// Why [`Self::negotiate`] failed, for the first request.
    failure: Cell<Option<DialError>>,
}

impl ServerConnection {
    pub fn new(target: Target, secure: bool) -> Self {
        Self {
            target,
            secure,
            http2: false,
            links: RefCell::default(),
            opening: Mutex::default(),
            has_only_http1: Cell::new(false),
            failure: Cell::new(None),
        }
    }

    /// For a client that speaks both versions: lets the server choose, as it would without the proxy.
    pub async fn negotiate(&mut self, client: &ProxyClient) {
        let wanted = Wanted { target: &self.target, secure: self.secure, http2: true, respells: false };
        match Link::open(&client.proxy, wanted, None).await {
            Ok(link) => {
                self.http2 = link.is_http2();
                self.links.get_mut().push(link);
            }
            Err(error) => self.failure.set(Some(error)),
        }
    }

    /// `secrets` are the real credentials that the answer must not show.
    pub async fn exchange(
        &self,
        client: &Rc<ProxyClient>,
        request: Request<ProxyBody>,
        secrets: Vec<String>,
    ) -> ProxyReply {
        if !client.proxy.rules().is_metered(&self.target) {
            return self.relay(client, request, secrets).await;
        }
        let (request, call) = meter::prepare(&client.proxy.meter, request).await;
        let reply = self.relay(client, request, secrets).await;
        match call {
            Some(call) => meter::count_answer(call, reply),
            None => reply,
        }
    }

    async fn relay(
        &self,
        client: &Rc<ProxyClient>,
        mut request: Request<ProxyBody>,
        mut secrets: Vec<String>,
    ) -> ProxyReply {
        let upgrade =
            if wants_websocket(request.headers()) { Some(hyper::upgrade::on(&mut request)) } else { None };
        strip_hop_by_hop(request.headers_mut(), upgrade.is_some());
        let mut response = match self.send(client, request, &mut secrets).await {
            Ok(response) => response,
            Err(DialError::Failed(error)) if is_client_error(&error) => {
                return sentence(
                    StatusCode::BAD_REQUEST,
                    "the request's body is malformed, or ended too soon",
                );
            }
            Err(error @ DialError::Failed(_)) if !self.http2 => {
                return cut_short(client.not_reached(&self.target, error).await);
            }
            Err(error) => return client.not_reached(&self.target, error).await,
        };
        if response.version() == Version::HTTP_2 && !self.http2 {
            *response.version_mut() = Version::HTTP_11;
        }
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(response.headers_mut(), switches);
        if switches && let Some(near) = upgrade {
            let far = hyper::upgrade::on(&mut response);
            let (client, is_metered) = (client.clone(), client.proxy.rules().is_metered(&self.target));
            spawn_local(async move {
                let Ok((near, far)) = tokio::try_join!(near, far) else { return };
                let (near, far) = (TokioIo::new(near), TokioIo::new(far));
                if is_metered {
                    meter::join_websocket(&client.proxy.meter, near, far).await;
                } else {
                    tunnel::join(near, far).await;
                }
            });
        }
        if secrets.is_empty() {
            response.map(BodyExt::boxed_unsync)
        } else {
            scrub::response(response, secrets).map(BodyExt::boxed_unsync)
        }
    }

    /// Adds to `secrets` what an upstream proxy is told.
    async fn send(
        &self,
        client: &ProxyClient,
        mut request: Request<ProxyBody>,
        secrets: &mut Vec<String>,
    ) -> Result<Response<Incoming>, DialError> {
        let path = request.uri().path_and_query().map_or("/".into(), ToString::to_string);
        loop {
            let (mut link, was_kept) = self.link(client, !path.is_ascii()).await?;
            link.address(&mut request, &path)?;
            let answer = match link.send(request).await {
                Ok(answer) => answer,
                // A server may close a connection that has been idle. Only a request that it never got is repeated.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_kept => {
                        request = unsent;
                        continue;
                    }
                    _ => return Err(failure(error.into_error()).into()),
                },
            };
            if let Some(headers) = &link.for_upstream {
                if answer.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
                    return Err(upstream::refusal(answer.status()).into());
                }
                // An upstream proxy quotes the request in its answer to TRACE, and may do so on its error pages.
                let passwords =
                    headers.values().filter_map(|value| value.to_str().ok()?.strip_prefix("Basic "));
                secrets.extend(passwords.map(String::from));
            }
            if !link.is_http2() {
                self.links.borrow_mut().push(link);
            }
            return Ok(answer);
        }
    }

    /// A connection for one request, and whether it was open already.
    async fn link(&self, client: &ProxyClient, respells: bool) -> Result<(Link, bool), DialError> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        let mut opening = Some(self.opening.lock().await);
        if let Some(kept) = self.kept(respells) {
            return Ok((kept, true));
        }
        // The client's own share covers one connection.
        let mut share = None;
        if self.http2 && self.has_only_http1.get() {
            opening.take();
            let exhausted =
                || io::Error::other("this run has all the connections that its limit on open files allows");
            share = Some(Share::for_connection(1).ok_or_else(exhausted)?);
        }
        let wanted = Wanted { target: &self.target, secure: self.secure, http2: self.http2, respells };
        let link = Link::open(&client.proxy, wanted, share).await?;
        self.has_only_http1.set(!link.is_http2());
        if let Some(shared) = link.share() {
            self.links.replace(vec![shared]);
        }
        Ok((link, false))
    }

    fn kept(&self, respells: bool) -> Option<Link> {
        let mut links = self.links.borrow_mut();
        let mut idle = 0;
        links.retain(|link| {
            idle += usize::from(link.is_free());
            // One that is dropped still carries its open requests to their end.
            !link.is_closed() && (link.respells || !respells) && (idle <= MAX_IDLE || !link.is_free())
        });
        // An HTTP/1 client has read its last answer, so its connection is about to be free.
        let place = links.iter().position(|link| link.is_free() || !self.http2)?;
        Some(links[place].share().unwrap_or_else(|| links.remove(place)))
    }
}

/// hyper's own words, such as "http2 error", leave the cause out.
fn failure(error: hyper::Error) -> io::Error {
    match std::error::Error::source(&error) {
        Some(cause) if !error.is_user() => io::Error::other(format!("{error}: {cause}")),
        _ => io::Error::other(error),
    }
}

/// To hyper, the body that it is given to send is its user's.
fn is_client_error(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(hyper::Error::is_user)
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap, is_websocket: bool) {
    // The proxy passes trailers on, and a gRPC server insists on hearing so.
    let takes_trailers = headers.get(header::TE).is_some_and(|codings| codings == "trailers");
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}
