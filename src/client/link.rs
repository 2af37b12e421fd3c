//! Gets a request to the daemon and its answer back, and tries again while a daemon restarts.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Method, Request, Response, body::Incoming, header};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::UnixStream;

use super::{
    error::{Error, is_absent},
    pulse::while_alive,
    remote::Remote,
    start,
};
use crate::{
    model::TENANT_HEADER,
    model::TENANT_ROUTES,
    model::{ErrorBody, ON_DEMAND_HEADER, ProcessId, RunId},
    sys::{layout::Layout, process, socket},
};
use axum::body::Body;

/// How long a daemon is waited for, once there is no live run to wait on behalf of.
pub const MAX_OUTAGE: Duration = Duration::from_secs(60);
/// How long whoever started a daemon by hand has to start it again, before a client starts its own.
const HEAD_START: Duration = Duration::from_secs(15);
const SOCKET_RESTART: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Client {
    /// For a gateway, its address.
    socket: PathBuf,
    remote: Option<Arc<Remote>>,
    tenant: Option<String>,
    /// Whether to start the daemon when there is none.
    starts_daemon: bool,
    /// What is known of the daemon that last answered.
    history: Arc<DaemonHistory>,
}

#[derive(Default)]
struct DaemonHistory {
    /// Whether a daemon has ever taken a connection.
    connected: AtomicBool,
    /// Whether a daemon has ever answered.
    answered: AtomicBool,
    started_by_hand: AtomicBool,
    unreachable_nodes: parking_lot::Mutex<std::collections::BTreeSet<String>>,
}

#[derive(serde::Deserialize)]
struct ClusterAnswer {
    unreachable: Vec<String>,
}

#[derive(Clone)]
pub struct ApiCall {
    pub method: Method,
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl ApiCall {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::POST, path)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self, Error> {
        Ok(Self {
            body: serde_json::to_vec(body).map_err(|error| Error::Protocol(error.to_string()))?.into(),
            ..self
        })
    }
}

/// One spell without a daemon.
pub struct Outage {
    began: Instant,
    give_up_at: Instant,
    /// While this process lives, its run does, and that is worth any wait.
    agent: Option<ProcessId>,
}

impl Outage {
    pub fn begin(agent_pid: Option<i32>) -> Self {
        Self {
            began: Instant::now(),
            give_up_at: Instant::now() + MAX_OUTAGE,
            agent: agent_pid.and_then(process::identify),
        }
    }

    /// Pauses before the next try, or gives `error` back if there is no point in one.
    pub async fn pause_or_give_up(&mut self, error: Error) -> Result<(), Error> {
        let is_temporary = matches!(error, Error::Lost(_) | Error::Unreachable { .. })
            || error.has_code("rate_limited")
            || ["too_many_connections", "daemon_unreachable", "node_unreachable"]
                .iter()
                .any(|code| error.has_code(code));
        if self.agent.and_then(process::Process::open).is_some() {
            self.give_up_at = Instant::now() + MAX_OUTAGE;
        }
        if !is_temporary || Instant::now() > self.give_up_at {
            return Err(error);
        }
        tokio::time::sleep(
            (self.began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(500)),
        )
        .await;
        Ok(())
    }
}

impl Client {
    /// A client of the daemon that listens on `socket`.
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self {
            socket: socket.into(),
            remote: None,
            tenant: None,
            starts_daemon: false,
            history: Arc::default(),
        }
    }

    /// A client of the gateway at `address`, a URL. Without a `ca_file`, it trusts the system's authorities.
    pub fn remote(address: &str, token: &str, ca_file: Option<&Path>) -> io::Result<Self> {
        Ok(Self { remote: Some(Arc::new(Remote::new(address, token, ca_file)?)), ..Self::new(address) })
    }

    /// Makes every call this tenant's.
    pub fn for_tenant(self, name: impl Into<String>) -> Self {
        Self { tenant: Some(name.into()), ..self }
    }

    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// The nodes of a cluster whose part was missing from any list or total that this client has been given.
    pub fn unreachable_nodes(&self) -> Vec<String> {
        self.history.unreachable_nodes.lock().iter().cloned().collect()
    }

    pub(crate) fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// A pid of another machine's means nothing here.
    pub(super) fn local_pid(&self, pid: Option<i32>) -> Option<i32> {
        pid.filter(|_| !self.is_remote())
    }

    /// Makes this client start the daemon, which only the pinfold binary can do.
    pub(crate) fn starting_daemon(self, starts_daemon: bool) -> Self {
        Self { starts_daemon, ..self }
    }

    pub(crate) fn starts_daemon(&self) -> bool {
        self.starts_daemon
    }

    /// Whether this client may replace the daemon that last answered it.
    pub(super) fn may_replace_daemon(&self) -> bool {
        self.starts_daemon && !self.history.started_by_hand.load(Relaxed)
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub(super) async fn peer_pid(&self) -> Option<i32> {
        socket::connect(&self.socket).await.ok()?.peer_cred().ok()?.pid()
    }

    pub(super) async fn once<T: DeserializeOwned>(&self, call: ApiCall) -> Result<T, Error> {
        match self.send(&call, None).await {
            // An idle daemon can leave just as a request comes in. Reading again does no harm.
            Err(Error::Lost(_)) if call.method == Method::GET => {
                self.parse(self.send(&call, None).await?).await
            }
            sent => self.parse(sent?).await,
        }
    }

    /// Like [`Self::once`] for any answer, even "too many connections", but waits for a daemon that went away.
    pub(super) async fn until_answered<T: DeserializeOwned>(&self, call: ApiCall) -> Result<T, Error> {
        match self.once(call.clone()).await {
            Err(error) if self.was_frozen_all_along(&error) => Err(error),
            Err(Error::Lost(_) | Error::Unreachable { .. }) if self.history.connected.load(Relaxed) => {
                self.send_with_retries(call, None).await
            }
            answered => answered,
        }
    }

    /// Whether a daemon has ever taken a connection of this client's.
    pub(super) fn has_connected(&self) -> bool {
        self.history.connected.load(Relaxed)
    }

    /// Repeats `call`, with one key, until a daemon has answered it.
    pub(super) async fn exactly_once<T: DeserializeOwned>(&self, call: ApiCall) -> Result<T, Error> {
        let key = RunId::random().map_err(|error| Error::Protocol(error.to_string()))?;
        self.send_with_retries(call.with("idempotency-key", key.as_str()), None).await
    }

    /// For a call that is safe to repeat. A daemon that was never there is an error at once.
    pub(super) async fn send_with_retries<T: DeserializeOwned>(
        &self,
        call: ApiCall,
        agent_pid: Option<i32>,
    ) -> Result<T, Error> {
        let mut outage: Option<Outage> = None;
        loop {
            let began = Instant::now();
            let sent = self.send(&call, outage.as_ref()).await;
            let error = match async { self.parse(sent?).await }.await {
                Err(error @ Error::Unreachable { .. })
                    if outage.is_none() && !self.history.connected.load(Relaxed) =>
                {
                    return Err(error);
                }
                Err(error) if outage.is_none() && self.was_frozen_all_along(&error) => return Err(error),
                Err(error) => error,
                done => return done,
            };
            // A call that was held for a while by a daemon that was well has met a new outage.
            if began.elapsed() >= Duration::from_secs(1) && !error.is_frozen() {
                outage = None;
            }
            outage
                .get_or_insert_with(|| Outage::begin(self.local_pid(agent_pid)))
                .pause_or_give_up(error)
                .await?;
        }
    }

    /// Nothing of this client's is under way in such a daemon, so there is nothing to wait for.
    fn was_frozen_all_along(&self, error: &Error) -> bool {
        error.is_frozen() && !self.history.answered.load(Relaxed)
    }

    /// Sends a request once, as it is, and leaves the body of a success unread.
    pub(crate) async fn pass(
        &self,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>, Error> {
        self.send(&ApiCall { body, ..ApiCall::new(method, target) }, None).await
    }

    /// The response, if it is a success.
    pub(super) async fn send(
        &self,
        call: &ApiCall,
        outage: Option<&Outage>,
    ) -> Result<Response<Incoming>, Error> {
        self.send_body(call, Body::from(call.body.clone()), outage).await
    }

    /// The same, with `body` in place of the call's own.
    pub(super) async fn send_body(
        &self,
        call: &ApiCall,
        body: Body,
        outage: Option<&Outage>,
    ) -> Result<Response<Incoming>, Error> {
        let lost = |error: hyper::Error| {
            if error.is_parse() && self.socket.starts_with("http:") {
                return Error::Protocol(
                    "the answer is not HTTP; if the gateway has TLS, use https://".into(),
                );
            }
            Error::Lost(error.to_string())
        };
        let stream = TokioIo::new(match &self.remote {
            Some(remote) => remote
                .connect()
                .await
                .map_err(|cause| Error::Unreachable { socket: self.socket.clone(), cause })?,
            None => Box::new(self.connect(outage).await?),
        });
        // A daemon that dies before its first answer was there all the same.
        self.history.connected.store(true, Relaxed);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(lost)?;
        tokio::spawn(connection);
        let start = if self.tenant.is_some() && !self.is_remote() { TENANT_ROUTES } else { "" };
        let mut request = Request::builder().method(&call.method).uri(format!("{start}{}", call.path));
        request = match self.remote.as_deref() {
            Some(Remote { authority, token, .. }) => request
                .header(header::HOST, authority)
                .header(header::AUTHORIZATION, format!("Bearer {token}")),
            None => request.header(header::HOST, "pinfold"),
        };
        if let Some(tenant) = &self.tenant {
            request = request.header(TENANT_HEADER, tenant);
        }
        for (name, value) in &call.headers {
            request = request.header(*name, value);
        }
        let request = request.body(body).map_err(|error| Error::Protocol(error.to_string()))?;
        let response =
            while_alive(&self.socket, async { sender.send_request(request).await.map_err(lost) }).await?;
        self.history.answered.store(true, Relaxed);
        self.history.started_by_hand.store(!response.headers().contains_key(ON_DEMAND_HEADER), Relaxed);
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status().as_u16();
        let ErrorBody { error, code } = self.parse(response).await?;
        Err(Error::Refused { status, code, message: error })
    }

    pub(super) async fn parse<T: DeserializeOwned>(&self, response: Response<Incoming>) -> Result<T, Error> {
        let read =
            async { response.into_body().collect().await.map_err(|error| Error::Lost(error.to_string())) };
        let body = while_alive(&self.socket, read).await?;
        let body = body.to_bytes();
        if self.is_remote()
            && let Ok(ClusterAnswer { unreachable }) = serde_json::from_slice(&body)
        {
            self.history.unreachable_nodes.lock().extend(unreachable);
        }
        serde_json::from_slice(&body).map_err(|error| Error::Protocol(error.to_string()))
    }

    async fn connect(&self, outage: Option<&Outage>) -> Result<UnixStream, Error> {
        // One that was started by hand had flags of its own, and is likely to be back with them.
        let may_be_back = self.history.started_by_hand.load(Relaxed)
            && outage.is_none_or(|outage| outage.began.elapsed() < HEAD_START);
        let began = Instant::now();
        let mut connected = socket::connect(&self.socket).await;
        // systemd closes the system's socket for a moment when it restarts the daemon.
        let is_closed = |error: &io::Error| is_absent(error) && self.socket == Layout::system().socket;
        while connected.as_ref().is_err_and(is_closed) && began.elapsed() < SOCKET_RESTART {
            tokio::time::sleep(Duration::from_millis(20)).await;
            connected = socket::connect(&self.socket).await;
        }
        match connected {
            Err(error) if self.starts_daemon && !may_be_back && is_absent(&error) => {
                start::daemon(&self.socket).await
            }
            connected => connected.map_err(|cause| Error::Unreachable { socket: self.socket.clone(), cause }),
        }
    }
}
