//! Accepts connections, finds out whose each request is, and passes it on.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method, Request, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{
    cluster::Cluster,
    endpoint::Endpoint,
    error::GatewayError,
    limits::{Slot, Slots, TenantLimits},
    request,
    revocation::Revocations,
    tenant::TenantName,
    token::{Proof, TokenRecord},
    token_store::TokenStore,
};
use crate::sys::{fd, stream::watch_peer};

const MAX_CONNECTIONS: u64 = 8192;
/// How many connections of one address may be open before they have shown a valid token.
const MAX_ANONYMOUS: u32 = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 64 << 10;

/// Where requests go.
pub enum Backend {
    Daemon(Endpoint),
    Cluster(Cluster),
}

pub struct Server {
    pub tls: Option<TlsAcceptor>,
    pub tokens: TokenStore,
    pub limits: TenantLimits,
    /// How long a connection may go without a whole request's head.
    pub idle_time: Duration,
    pub backend: Backend,
}

struct Connection {
    server: Arc<Server>,
    revocations: Arc<Revocations>,
    peer: SocketAddr,
    certificate: Option<Vec<u8>>,
    anonymous: Mutex<Option<Slot<IpAddr>>>,
    revoked: Arc<Notify>,
}

impl Server {
    pub async fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        if self.tls.is_none() && !address.ip().is_loopback() {
            return Err(io::Error::other(format!(
                "cannot serve plain HTTP on {address}, where tokens could be overheard: pass --cert and --key, or listen on loopback"
            )));
        }
        let listener = TcpListener::bind(address).await;
        listener.map_err(|cause| {
            io::Error::other(format!("cannot listen on {address}: {cause}; try another --listen"))
        })
    }

    pub async fn serve(self, listener: TcpListener) -> io::Result<Infallible> {
        // A request takes a second descriptor, and the rest are for the gateway's own calls.
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(fd::raise_limit()? / 3) as usize));
        let anonymous = Slots::new(MAX_ANONYMOUS);
        let revocations = Arc::new(Revocations::watch(self.tokens.clone()));
        let server = Arc::new(self);
        loop {
            let permit = room.clone().acquire_owned().await.map_err(io::Error::other)?;
            let Ok((stream, peer)) = listener.accept().await else {
                // Out of descriptors, until some connection closes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(slot) = anonymous.take(&network_of(peer.ip())) else { continue };
            let connection = Connection {
                server: server.clone(),
                revocations: revocations.clone(),
                peer,
                certificate: None,
                anonymous: Mutex::new(Some(slot)),
                revoked: Arc::default(),
            };
            tokio::spawn(async move {
                // A connection that fails has failed for its own client alone.
                let _ = connection.open(stream).await;
                drop(permit);
            });
        }
    }
}

/// One host can have a whole /64 of IPv6 addresses.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Connection {
    async fn open(mut self, stream: TcpStream) -> io::Result<()> {
        watch_peer(&stream)?;
        let Some(tls) = &self.server.tls else { return self.serve(stream).await };
        let stream = timeout(HANDSHAKE_TIME, tls.accept(stream)).await??;
        self.certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
        self.serve(stream).await
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.server.idle_time).max_buf_size(MAX_HEAD);
        tokio::select! {
            served = http.serve_connection(TokioIo::new(stream), service) => served.map_err(io::Error::other),
            () = self.revoked.notified() => Ok(()),
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (peer, method) = (self.peer, request.method().clone());
        // The query is left out, since it holds the tenant's own words.
        let path: String = request.uri().path().chars().take(200).collect();
        let token = match self.authenticate(request.headers()).await {
            Ok(token) => token,
            Err(error) => {
                tracing::info!(%peer, %method, path, status = error.status.as_u16());
                return error.into_response();
            }
        };
        self.anonymous.lock().take();
        let tenant = request::tenant_of(token.tenant.as_ref(), request.headers());
        let name = tenant.as_ref().map_or("-", TenantName::as_str).to_owned();
        let response = async { self.pass(&token, tenant?, request).await }.await.into_response();
        tracing::info!(%peer, token = %token.id, tenant = %name, %method, path, status = response.status().as_u16());
        response
    }

    async fn authenticate(&self, headers: &HeaderMap) -> Result<TokenRecord, GatewayError> {
        let refuse = |sentence| GatewayError::new(StatusCode::UNAUTHORIZED, "unauthorized", sentence);
        let proof = match (headers.get(header::AUTHORIZATION), &self.certificate) {
            (Some(value), _) => match value.as_bytes().split_at_checked("bearer ".len()) {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => Proof::Bearer(token),
                _ => return Err(refuse("the Authorization header must be `Bearer TOKEN`")),
            },
            (None, Some(certificate)) => Proof::Certificate(certificate),
            (None, None) => {
                return Err(refuse(
                    "the gateway needs a token: set PINFOLD_TOKEN, or send `Authorization: Bearer TOKEN`",
                ));
            }
        };
        let found = self.server.tokens.find(proof).await;
        let found =
            found.map_err(|cause| GatewayError::unreachable("daemon_unreachable", "its tokens", cause))?;
        found.ok_or_else(|| {
            refuse("this token or certificate is unknown, revoked or expired; ask the gateway's admin for a new token")
        })
    }

    async fn pass(
        &self,
        token: &TokenRecord,
        tenant: TenantName,
        request: Request<Incoming>,
    ) -> Result<Response, GatewayError> {
        // A tenant can always stop its runs. A caller that speaks for many tenants has limits of its own.
        let is_stop = request.method() == Method::POST && request.uri().path().ends_with("/stop");
        let is_limited = token.tenant.is_some() && !is_stop;
        let slot = if is_limited { Some(self.server.limits.admit(&tenant, Instant::now())?) } else { None };
        let request = request::rebuild(&tenant, request)?;

        let (invalid, revoked) = (self.revocations.until_invalid(token.clone()), self.revoked.clone());
        let mut watcher = JoinSet::new();
        watcher.spawn(async move {
            invalid.await;
            revoked.notify_one();
        });
        let response = match &self.server.backend {
            Backend::Cluster(cluster) => cluster.answer(tenant, request).await?,
            Backend::Daemon(daemon) => request::relayed(
                daemon
                    .send(request)
                    .await
                    .map_err(|cause| GatewayError::unreachable("daemon_unreachable", "the daemon", cause))?,
            ),
        };
        // The request is open until its body has been sent, so the body owns these.
        let held = (slot, watcher);
        Ok(response.map(|body| {
            Body::new(body.map_err(move |error| {
                let _ = &held;
                error
            }))
        }))
    }
}
