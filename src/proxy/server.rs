//! Accepts a run's connections, in HTTP or SOCKS, and checks every request on them.

use std::{convert::Infallible, io, net::SocketAddr, rc::Rc, time::Duration};

use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy, sink},
    net::{TcpListener, UnixListener},
    sync::{Mutex, mpsc, oneshot},
    task::spawn_local,
    time::timeout,
};

use super::{
    Asker, Notice, Question, Subject, Tls, Token, Vault, credential_filter,
    forward::{Reply, ServerConnection, sentence},
    intercept, socks,
};
use crate::{
    model::{DenialKind, NetworkRules, Target, Upstream, clip},
    net::{
        Io, Traffic,
        dial::{DialError, dial},
        splice::Socket,
        traffic::Counted,
        tunnel,
    },
    policy::network::{self, Refusal},
    sys::{quota::Share, socket::stop_pacing},
};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 256;
pub const HEAD_TIME: Duration = Duration::from_secs(120);
/// For a connection that is only going to be told that it is one too many, a SOCKS greeting, and the rest of
/// an upload that has been answered.
const BRIEF_TIME: Duration = Duration::from_secs(10);

pub enum Listener {
    Tcp(TcpListener),
    Relayed(UnixListener),
}

pub struct Proxy {
    pub token: Option<Token>,
    /// Whether a connection from this address is known to be the run's, and so needs no token.
    pub is_vouched: Box<dyn Fn(SocketAddr) -> bool>,
    pub rules: NetworkRules,
    pub upstream: Option<Upstream>,
    pub vault: Vault,
    /// For a run that has credentials.
    pub tls: Option<Tls>,
    pub traffic: Traffic,
    pub notices: mpsc::UnboundedSender<Notice>,
}

/// One client connection, or the tunnel that it became. Their number is the count of references to the proxy.
pub struct Client {
    pub proxy: Rc<Proxy>,
    /// Unless a relay is in between.
    socket: Option<Socket>,
    asker: Asker,
    vouched: bool,
    admitted: bool,
    _share: Share,
}

impl Proxy {
    /// Serves for ever, on a `LocalSet`.
    pub async fn serve(self, listener: Listener) {
        let proxy = Rc::new(self);
        if let Listener::Tcp(listener) = &listener {
            let _ = stop_pacing(listener);
        }
        loop {
            let accepted = match &listener {
                Listener::Tcp(listener) => listener.accept().await.map(|(stream, from)| {
                    let _ = stream.set_nodelay(true);
                    let socket = Socket::new(stream);
                    proxy.take(
                        socket.clone(),
                        Some(socket),
                        Asker::Port(from.port()),
                        (proxy.is_vouched)(from),
                    );
                }),
                Listener::Relayed(listener) => listener.accept().await.map(|(stream, _)| {
                    let relay = stream.peer_cred().ok().and_then(|peer| peer.pid());
                    proxy.take(stream, None, Asker::Relay(relay.unwrap_or(0)), false);
                }),
            };
            if accepted.is_err() {
                // Out of descriptors, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    fn take(self: &Rc<Self>, stream: impl Io, socket: Option<Socket>, asker: Asker, vouched: bool) {
        let number = Rc::strong_count(self);
        // One descriptor for the client, and one for its server.
        let share = if number <= MAX_CONNECTIONS { Share::for_connection(2) } else { None };
        let admitted = share.is_some();
        // Beyond this, even telling them costs too much.
        if number <= 2 * MAX_CONNECTIONS
            && let Some(_share) = share.or_else(Share::for_refusal)
        {
            let client = Client { proxy: self.clone(), socket, asker, vouched, admitted, _share };
            spawn_local(Rc::new(client).serve(stream));
        }
    }
}

/// Answers the requests on `stream`, until it ends or becomes a tunnel.
pub async fn serve_http(stream: impl Io, keep_alive: bool, answer: impl AsyncFn(Request<Incoming>) -> Reply) {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD)
        .max_headers(MAX_HEADERS);
    server.half_close(true).preserve_header_case(true).auto_date_header(false).keep_alive(keep_alive);
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
    let mut connection = server.serve_connection(TokioIo::new(stream), service).with_upgrades();
    // hyper has already answered a malformed request, and nobody else needs to know.
    let _ = (&mut connection).await;
    // Closing on an upload that was refused unread would reset the connection, and the client would miss the refusal.
    if let Some(mut stream) = connection.into_parts().map(|parts| parts.io.into_inner()) {
        let drain = async { stream.shutdown().await.and(copy(&mut stream, &mut sink()).await) };
        let _ = timeout(BRIEF_TIME, drain).await;
    }
}

impl Client {
    async fn serve(self: Rc<Self>, stream: impl Io) -> io::Result<()> {
        let mut stream = BufReader::with_capacity(1024, stream);
        if timeout(if self.admitted { HEAD_TIME } else { BRIEF_TIME }, stream.fill_buf()).await??.first()
            == Some(&socks::VERSION)
        {
            return self.serve_socks(stream).await;
        }
        let line = Mutex::new(None);
        let answer = async |request| self.answer(request, &mut *line.lock().await).await;
        serve_http(stream, self.admitted, answer).await;
        Ok(())
    }

    fn token(&self) -> Option<&Token> {
        self.proxy.token.as_ref().filter(|_| !self.vouched)
    }

    async fn serve_socks(self: Rc<Self>, mut stream: impl Io) -> io::Result<()> {
        let Some(target) = timeout(BRIEF_TIME, socks::greet(&mut stream, self.token())).await?? else {
            return Ok(());
        };
        if !self.admitted {
            return socks::reply(&mut stream, socks::Reply::Failed).await;
        }
        match self.open_tunnel(&target).await {
            Ok(server) => {
                socks::reply(&mut stream, socks::Reply::Connected).await?;
                self.carry(stream, server, target).await
            }
            Err(refusal) if refusal.status() == StatusCode::FORBIDDEN => {
                socks::reply(&mut stream, socks::Reply::NotAllowed).await
            }
            Err(_) => socks::reply(&mut stream, socks::Reply::Unreachable).await,
        }
    }

    /// `line` is the way to the server that this connection's last request was for.
    async fn answer(
        self: &Rc<Self>,
        request: Request<Incoming>,
        line: &mut Option<ServerConnection>,
    ) -> Reply {
        if !self.admitted {
            let text = format!(
                "this run has {MAX_CONNECTIONS} connections open, or all that the limit on open files allows; close some"
            );
            return sentence(StatusCode::SERVICE_UNAVAILABLE, text);
        }
        if self.token().is_some_and(|token| !token.is_in(request.headers())) {
            let text = "this proxy takes the name and password that are in $HTTP_PROXY";
            let mut reply = sentence(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
            reply
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"pinfold\""));
            return reply;
        }
        let target = match target_of(&request) {
            Ok(target) => target,
            Err(problem) => return sentence(StatusCode::BAD_REQUEST, problem),
        };
        if request.method() != Method::CONNECT {
            if let Err(refusal) = self.admit(&target).await {
                return *refusal;
            }
            line.take_if(|line| line.target != target);
            return credential_filter::pass(
                self,
                line.get_or_insert_with(|| ServerConnection::new(target, false)),
                request,
            )
            .await;
        }
        match self.open_tunnel(&target).await {
            Err(refusal) => *refusal,
            Ok(server) => {
                let client = self.clone();
                spawn_local(async move {
                    let stream = hyper::upgrade::on(request).await.map_err(io::Error::other)?;
                    client.carry(TokioIo::new(stream), server, target).await
                });
                Reply::default()
            }
        }
    }

    /// Checks `target` by its name, and asks about it if a rule says to.
    async fn admit(&self, target: &Target) -> Result<(), Box<Reply>> {
        let rules = &self.proxy.rules;
        if let Err(refusal) = network::check_target(rules, target) {
            return Err(self.not_reached(target, DialError::Refused(refusal)).await.into());
        }
        let Some(rule) = network::must_ask(rules, target) else { return Ok(()) };
        let subject = self.subject(DenialKind::Network, target, target.to_string());
        self.ask(subject, rule).await.map_err(|refusal| blocked(target, &refusal).into())
    }

    /// The connection to the server; none for a credential's host, which is dialled only for a request that passes.
    async fn open_tunnel(&self, target: &Target) -> Result<Option<Counted>, Box<Reply>> {
        self.admit(target).await?;
        if !self.proxy.vault.for_target(target).is_empty() {
            return Ok(None);
        }
        match dial(&self.proxy, target, false).await {
            Ok(dialled) => Ok(Some(dialled.stream)),
            Err(error) => Err(self.not_reached(target, error).await.into()),
        }
    }

    async fn carry(
        self: Rc<Self>,
        mut stream: impl Io,
        server: Option<Counted>,
        target: Target,
    ) -> io::Result<()> {
        let Some(server) = server else { return intercept::serve(self, stream, target).await };
        // By reference, so that the client is still connected when it is to be named.
        if let Err(name) = tunnel::opaque(&mut stream, self.socket.as_ref(), server, &target.host).await {
            self.misnamed(&target, &name).await;
        }
        Ok(())
    }

    pub async fn not_reached(&self, target: &Target, error: DialError) -> Reply {
        match error {
            DialError::Refused(refusal) => blocked(
                target,
                &self.block(self.subject(DenialKind::Network, target, target.to_string()), refusal).await,
            ),
            DialError::Failed(error) => sentence(
                StatusCode::BAD_GATEWAY,
                format!("{target} is allowed, but cannot be reached: {error}"),
            ),
        }
    }

    pub async fn misnamed(&self, target: &Target, name: &str) -> Refusal {
        let name = clip(name, 300);
        let rule = format!("a tunnel to {target} cannot be used for {name:?}");
        let refusal =
            Refusal { rule, remedy: "connect to that host by its own name".into(), allowed_by: None };
        self.block(self.subject(DenialKind::Network, target, name), refusal).await
    }

    pub fn subject(&self, kind: DenialKind, target: &Target, shown: String) -> Subject {
        Subject { kind, host: target.host.clone(), target: shown, asker: self.asker }
    }

    /// Returns once the refusal is on record.
    pub async fn block(&self, subject: Subject, refusal: Refusal) -> Refusal {
        let (hold, released) = oneshot::channel();
        let _ = self.proxy.notices.send(Notice::Blocked(subject, refusal.clone(), hold));
        let _ = released.await;
        refusal
    }

    /// Returns once an approver has allowed it, or its refusal is on record.
    pub async fn ask(&self, subject: Subject, rule: String) -> Result<(), Refusal> {
        let (reply, replied) = oneshot::channel();
        let _ = self.proxy.notices.send(Notice::Asked(Question {
            subject: subject.clone(),
            rule: rule.clone(),
            reply,
        }));
        let Err(why) = replied.await.unwrap_or(Err("the run is ending".into())) else { return Ok(()) };
        let remedy = "answer it in `pinfold approve`, or allow it in the policy".into();
        Err(self
            .block(subject, Refusal { rule: format!("{rule}, and {why}"), remedy, allowed_by: None })
            .await)
    }
}

fn blocked(target: &Target, Refusal { rule, remedy, .. }: &Refusal) -> Reply {
    let advice = "Retrying will not help: do without it, or ask the user to allow it";
    sentence(StatusCode::FORBIDDEN, format!("the sandbox blocked {target} ({rule}). {advice} ({remedy})"))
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
