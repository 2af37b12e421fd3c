//! The browser console's server: a process of the user's own, between a page on loopback and the daemon's socket.

#![forbid(unsafe_code)]

mod assets;
mod auth;
mod error;
mod relay;
mod routes;

use std::{convert::Infallible, io, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::response::{IntoResponse, Response};
use hyper::{Method, Request, body::Incoming, header::HeaderValue, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use self::{auth::ConsoleAuth, error::ConsoleError, relay::Relay};
use crate::{client::Client, model::ProbeRequest};

/// How long a connection may take over a request's head.
const HEAD_TIME: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 64 << 10;

/// Trusted Types with no policy make the browser refuse any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub struct Server {
    listener: TcpListener,
    auth: ConsoleAuth,
    relay: Relay,
}

impl Server {
    /// Port 0 is any free one. `probe` says where adapters are looked for.
    pub async fn bind(port: u16, client: Client, probe: ProbeRequest) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let auth = ConsoleAuth::new(listener.local_addr()?.port())?;
        Ok(Self { listener, auth, relay: Relay::new(client, probe) })
    }

    /// With the token, so it is a secret.
    pub fn url(&self) -> String {
        self.auth.url()
    }

    /// The second secret, for requests that start work, widen a grant or change files.
    pub fn action_key(&self) -> &str {
        self.auth.key()
    }

    pub async fn serve(self) -> Infallible {
        let server = Arc::new(self);
        loop {
            match server.listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(server.clone().serve_connection(stream));
                }
                // Out of descriptors, until some connection closes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| async {
            let mut response = self.answer(request).await.into_response();
            for (name, value) in HEADERS {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        });
        let _ = stream.set_nodelay(true);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD);
        // A connection that fails has failed for its own client alone.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, ConsoleError> {
        self.auth.check_site(request.headers())?;
        // A browser sends no fragment, so the page has to load without the token. It holds no data.
        if request.method() == Method::GET
            && let Some(asset) = assets::find(request.uri().path())
        {
            return Ok(asset);
        }
        self.auth.check_token(request.headers())?;
        self.relay.pass(request, &self.auth).await
    }
}
