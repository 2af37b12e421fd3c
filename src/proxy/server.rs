//! Accepts a run's connections, in HTTP or SOCKS, and checks every request on them.

use std::{io, rc::Rc, time::Duration};

use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{self, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, UnixListener},
    sync::{Mutex, mpsc::UnboundedReceiver},
    task::spawn_local,
    time::timeout,
};

use super::{
    Asker, GitService, Token,
    client::{Proxy, ProxyClient},
    credential_filter,
    forward::ServerConnection,
    http::{BRIEF_TIME, HEAD_TIME, ProxyReply, sentence, serve_http},
    intercept, socks,
};
use crate::{
    ipc::direct::Direct,
    model::Target,
    net::{Io, dial::DialError, splice::Socket, traffic::Counted, tunnel},
    sys::{quota::Share, socket::stop_pacing},
};

pub(super) const MAX_CONNECTIONS: usize = 512;

pub enum ProxyListener {
    Tcp(TcpListener),
    Relayed(UnixListener),
}

impl Proxy {
    /// Serves for ever, on a `LocalSet`.
    pub async fn serve(self: Rc<Self>, listener: ProxyListener, direct: UnboundedReceiver<Direct>) {
        spawn_local(self.clone().serve_direct(direct));
        if let ProxyListener::Tcp(listener) = &listener {
            let _ = stop_pacing(listener);
        }
        loop {
            if self.accept(&listener).await.is_err() {
                // Out of descriptors, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn accept(self: &Rc<Self>, listener: &ProxyListener) -> io::Result<()> {
        match listener {
            ProxyListener::Tcp(listener) => {
                let (stream, from) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                let socket = Socket::new(stream);
                self.spawn_client(socket.clone(), Some(socket), Asker::Port(from.port()));
            }
            ProxyListener::Relayed(listener) => {
                let (stream, _) = listener.accept().await?;
                let relay = stream.peer_cred().ok().and_then(|peer| peer.pid());
                self.spawn_client(stream, None, Asker::Relay(relay.unwrap_or(0)));
            }
        }
        Ok(())
    }

    fn spawn_client(self: &Rc<Self>, stream: impl Io, socket: Option<Socket>, asker: Asker) {
        let number = self.connections() + 1;
        // One descriptor for the client, and one for its server.
        let share = if number <= MAX_CONNECTIONS { Share::for_connection(2) } else { None };
        let admitted = share.is_some();
        // Beyond this, even telling them costs too much.
        if number <= 2 * MAX_CONNECTIONS
            && let Some(_share) = share.or_else(Share::for_refusal)
        {
            let client = ProxyClient { proxy: self.clone(), socket, asker, vouched: false, admitted, _share };
            spawn_local(Rc::new(client).serve(stream));
        }
    }
}

impl ProxyClient {
    async fn serve(self: Rc<Self>, stream: impl Io) -> io::Result<()> {
        let mut stream = BufReader::with_capacity(1024, stream);
        let time_limit = if self.admitted { HEAD_TIME } else { BRIEF_TIME };
        let start = timeout(time_limit, stream.fill_buf()).await??;
        if start.first() == Some(&socks::VERSION) {
            return self.serve_socks(stream).await;
        }
        let connection = Mutex::new(None);
        let answer = async |request| self.answer(request, &mut *connection.lock().await).await;
        serve_http(stream, self.admitted, answer).await;
        Ok(())
    }

    fn required_token(&self) -> Option<&Token> {
        if self.vouched { None } else { self.proxy.token.as_ref() }
    }

    async fn serve_socks(self: Rc<Self>, mut stream: impl Io) -> io::Result<()> {
        let Some(target) = timeout(BRIEF_TIME, socks::greet(&mut stream, self.required_token())).await??
        else {
            return Ok(());
        };
        let target = self.proxy.names.reveal(target);
        if !self.admitted {
            return socks::reply(&mut stream, socks::SocksReply::Failed).await;
        }
        match self.open_tunnel(&target).await {
            Ok(server) => {
                socks::reply(&mut stream, socks::SocksReply::Connected).await?;
                self.run_tunnel(stream, server, target).await
            }
            Err(refusal) if refusal.status() == StatusCode::FORBIDDEN => {
                socks::reply(&mut stream, socks::SocksReply::NotAllowed).await
            }
            Err(_) => socks::reply(&mut stream, socks::SocksReply::Unreachable).await,
        }
    }

    /// `connection` leads to the server that this connection's last request was for.
    async fn answer(
        self: &Rc<Self>,
        request: Request<Incoming>,
        connection: &mut Option<ServerConnection>,
    ) -> ProxyReply {
        if !self.admitted {
            let text = format!(
                "this run has {MAX_CONNECTIONS} connections open, or all that the limit on open files allows; close some"
            );
            return sentence(StatusCode::SERVICE_UNAVAILABLE, text);
        }
        if self.required_token().is_some_and(|token| !token.is_in(request.headers())) {
            let text = "this proxy takes the name and password that are in $HTTP_PROXY";
            let mut reply = sentence(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
            reply
                .headers_mut()
                .insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"pinfold\""));
            return reply;
        }
        if GitService::is_for_it(&request) {
            return self.proxy.git.answer(request).await;
        }
        let target = match target_of(&request) {
            Ok(target) => self.proxy.names.reveal(target),
            Err(problem) => return sentence(StatusCode::BAD_REQUEST, problem),
        };
        if request.method() != Method::CONNECT {
            if let Err(refusal) = self.admit(&target).await {
                let record =
                    self.proxy.requests.begin(request.method().as_str(), &target, request.uri().path());
                record.answered(refusal.status());
                return *refusal;
            }
            if connection.as_ref().is_some_and(|connection| connection.target != target) {
                *connection = None;
            }
            let connection = connection.get_or_insert_with(|| ServerConnection::new(target, false));
            return credential_filter::pass(self, connection, request).await;
        }
        match self.open_tunnel(&target).await {
            Err(refusal) => *refusal,
            Ok(server) => {
                let client = self.clone();
                spawn_local(async move {
                    let stream = hyper::upgrade::on(request).await.map_err(io::Error::other)?;
                    client.run_tunnel(TokioIo::new(stream), server, target).await
                });
                ProxyReply::default()
            }
        }
    }

    async fn open_tunnel(&self, target: &Target) -> Result<Option<Counted>, Box<ProxyReply>> {
        self.admit(target).await?;
        match self.dial_unless_intercepted(target).await {
            Ok(server) => Ok(server),
            Err(error) => Err(self.not_reached(target, error).await.into()),
        }
    }

    /// A credential's host, or a model's, is dialled only for a request that passes.
    pub(super) async fn dial_unless_intercepted(
        &self,
        target: &Target,
    ) -> Result<Option<Counted>, DialError> {
        let vault = self.proxy.vault();
        if !vault.for_target(target).is_empty()
            || vault.login_for(target).is_some()
            || self.proxy.rules().is_metered(target)
        {
            return Ok(None);
        }
        Ok(Some(self.proxy.dial(target, false).await?.stream))
    }

    pub(super) async fn run_tunnel(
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
