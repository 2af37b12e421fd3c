//! Carries an allowed HTTP request to its server and the answer back. Neither is buffered.

use std::{io, rc::Rc};

use http_body_util::BodyExt;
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
    client::ProxyClient,
    http::{MAX_HEADERS, ProxyBody, ProxyReply, sentence},
    scrub,
};
use crate::{
    model::Target,
    net::{
        Io,
        dial::{DIAL_TIME, DialError, Dialled},
        tunnel, upstream,
    },
};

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

/// One client's connection to one server. It is opened when the first request needs it, and kept.
pub struct ServerConnection {
    pub target: Target,
    /// Whether it is TLS, and the server has to prove who it is. Only then is a real credential sent.
    pub secure: bool,
    open: Option<OpenConnection>,
}

struct OpenConnection {
    sender: SendRequest<ProxyBody>,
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
        client: &Rc<ProxyClient>,
        mut request: Request<ProxyBody>,
        mut secrets: Vec<String>,
    ) -> ProxyReply {
        let upgrade =
            if wants_websocket(request.headers()) { Some(hyper::upgrade::on(&mut request)) } else { None };
        strip_hop_by_hop(request.headers_mut(), upgrade.is_some());
        // The server must be asked for the host that was checked, whatever the client's own header says.
        let Target { host, port } = &self.target;
        let default_port = if self.secure { 443 } else { 80 };
        let host = if *port == default_port { host.to_string() } else { self.target.to_string() };
        request.headers_mut().remove(header::HOST);
        if let Ok(host) = HeaderValue::try_from(host) {
            request.headers_mut().insert(header::HOST, host);
        }
        let mut response = match self.send(client, request).await {
            Ok(response) => response,
            Err(DialError::Failed(error)) if is_client_error(&error) => {
                return sentence(
                    StatusCode::BAD_REQUEST,
                    "the request's body is malformed, or ended too soon",
                );
            }
            Err(error) => return client.not_reached(&self.target, error).await,
        };
        // An upstream proxy quotes the request in its answer to TRACE, and may do so on its error pages.
        if let Some(OpenConnection { through: Some((_, headers)), .. }) = &self.open {
            for value in headers.values() {
                if let Ok(value) = value.to_str()
                    && let Some(password) = value.strip_prefix("Basic ")
                {
                    secrets.push(password.into());
                }
            }
        }
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(response.headers_mut(), switches);
        if switches && let Some(near) = upgrade {
            let far = hyper::upgrade::on(&mut response);
            let client = client.clone();
            spawn_local(async move {
                if let Ok((near, far)) = tokio::try_join!(near, far) {
                    tunnel::join(TokioIo::new(near), TokioIo::new(far)).await;
                }
                drop(client);
            });
        }
        if secrets.is_empty() {
            response.map(BodyExt::boxed_unsync)
        } else {
            scrub::response(response, secrets).map(BodyExt::boxed_unsync)
        }
    }

    async fn send(
        &mut self,
        client: &ProxyClient,
        mut request: Request<ProxyBody>,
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
                Err(mut error) => match error.take_message() {
                    Some(unsent) if was_kept => request = unsent,
                    _ => return Err(io::Error::other(error.into_error()).into()),
                },
            }
        }
    }

    async fn connect(&self, client: &ProxyClient) -> Result<OpenConnection, DialError> {
        let proxy = &client.proxy;
        let Dialled { stream, through } = proxy.dialer().dial(&self.target, !self.secure).await?;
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
        Ok(OpenConnection { sender, through })
    }
}

/// To hyper, the body that it is given to send is its user's.
fn is_client_error(error: &io::Error) -> bool {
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
