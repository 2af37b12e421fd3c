//! Accepts a run's connections, and checks every request on them.

use std::{convert::Infallible, rc::Rc, time::Duration};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::{
    dial::{DialError, dial},
    forward,
    token::Token,
    traffic::{Traffic, Upstream},
};
use crate::{
    model::{NetworkRules, Target},
    policy::network::Refusal,
};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD: usize = 64 << 10;
const HEAD_TIME: Duration = Duration::from_secs(120);

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// A request that was refused. Its client gets no answer until this is dropped, so that it is still there to
/// be named.
pub struct Blocked {
    pub target: Target,
    pub refusal: Refusal,
    pub asker: Asker,
    _hold: oneshot::Sender<()>,
}

/// The far end of a connection.
#[derive(Clone, Copy)]
pub enum Asker {
    Port(u16),
    /// The pid of the socat that carries it.
    Relay(i32),
}

pub enum Listener {
    Tcp(TcpListener),
    Relayed(UnixListener),
}

pub struct Proxy {
    pub token: Option<Token>,
    pub rules: NetworkRules,
    pub traffic: Traffic,
    pub blocked: mpsc::UnboundedSender<Blocked>,
}

/// One client connection, or the tunnel that it became. Their number is the count of references to the proxy.
struct Client {
    proxy: Rc<Proxy>,
    asker: Asker,
    admitted: bool,
}

impl Proxy {
    /// Serves for ever, on a `LocalSet`.
    pub async fn serve(self, listener: Listener) {
        let proxy = Rc::new(self);
        loop {
            let accepted = match &listener {
                Listener::Tcp(listener) => listener.accept().await.map(|(stream, from)| {
                    let _ = stream.set_nodelay(true);
                    proxy.take(stream, Asker::Port(from.port()));
                }),
                Listener::Relayed(listener) => listener.accept().await.map(|(stream, _)| {
                    let relay = stream.peer_cred().ok().and_then(|peer| peer.pid());
                    proxy.take(stream, Asker::Relay(relay.unwrap_or(0)));
                }),
            };
            if accepted.is_err() {
                // Out of descriptors, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    fn take(self: &Rc<Self>, stream: impl Stream, asker: Asker) {
        // Beyond this, even telling them costs too much.
        if Rc::strong_count(self) <= 2 * MAX_CONNECTIONS {
            let admitted = Rc::strong_count(self) <= MAX_CONNECTIONS;
            spawn_local(Rc::new(Client { proxy: self.clone(), asker, admitted }).serve(stream));
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

impl Client {
    async fn serve(self: Rc<Self>, stream: impl Stream) {
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD);
        server.half_close(true).preserve_header_case(true).auto_date_header(false).keep_alive(self.admitted);
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        // hyper has already answered a malformed request, and nobody else needs to know.
        let _ = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }

    async fn answer(self: &Rc<Self>, request: Request<Incoming>) -> Reply {
        if !self.admitted {
            return sentence(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("this run has {MAX_CONNECTIONS} connections open; close some"),
            );
        }
        if self.proxy.token.as_ref().is_some_and(|token| !token.is_in(request.headers())) {
            let text = "this proxy takes the name and password that are in $HTTP_PROXY";
            let mut reply = sentence(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text.into());
            reply
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"pinfold\""));
            return reply;
        }
        let target = match target_of(&request) {
            Ok(target) => target,
            Err(problem) => return sentence(StatusCode::BAD_REQUEST, problem),
        };
        let server = match dial(&self.proxy.rules, &target).await {
            Ok(stream) => Upstream { stream, traffic: self.proxy.traffic.clone() },
            Err(DialError::Refused(refusal)) => return self.refuse(target, refusal).await,
            Err(DialError::Failed(error)) => {
                return sentence(
                    StatusCode::BAD_GATEWAY,
                    format!("{target} is allowed, but cannot be reached: {error}"),
                );
            }
        };
        if request.method() == Method::CONNECT {
            let client = self.clone();
            spawn_local(async move {
                forward::tunnel(request, server).await;
                drop(client);
            });
            return Response::new(Either::Right(Full::default()));
        }
        match forward::exchange(request, &target, server).await {
            Ok(response) => response.map(Either::Left),
            Err(error) => {
                sentence(StatusCode::BAD_GATEWAY, format!("{target} gave no valid answer: {error}"))
            }
        }
    }

    async fn refuse(&self, target: Target, refusal: Refusal) -> Reply {
        let Refusal { rule, remedy, .. } = &refusal;
        let text = format!(
            "the sandbox blocked {target} ({rule}). Retrying will not help: do without it, or ask the user to allow it ({remedy})"
        );
        let (hold, released) = oneshot::channel();
        let _ = self.proxy.blocked.send(Blocked { target, refusal, asker: self.asker, _hold: hold });
        let _ = released.await;
        sentence(StatusCode::FORBIDDEN, text)
    }
}

fn target_of(request: &Request<Incoming>) -> Result<Target, String> {
    let uri = request.uri();
    let default_port = match uri.scheme_str() {
        _ if request.method() == Method::CONNECT => None,
        Some("http") => Some(80),
        _ => return Err("this is a proxy: use CONNECT, or a full http:// URL".into()),
    };
    let authority = uri.authority().ok_or("the request names no host")?;
    let port =
        match authority.as_str().rsplit('@').next().and_then(|rest| rest.strip_prefix(authority.host())) {
            Some("" | ":") => default_port,
            _ => authority.port_u16().filter(|port| *port > 0),
        };
    let host = authority.host().parse().map_err(|_| format!("{:?} is not a valid host", authority.host()))?;
    Ok(Target { host, port: port.ok_or("the request needs a port from 1 to 65535")? })
}

fn sentence(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("pinfold: {text}.\n"))));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}
