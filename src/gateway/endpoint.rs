//! Sends one HTTP request to a server behind the gateway, on a connection of its own.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, Response,
    body::Incoming,
    header::{self, HeaderValue},
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use crate::{
    model::{TENANT_HEADER, TENANT_ROUTES},
    sys::socket,
    sys::stream::{Io, watch_peer},
};

/// Every node's certificate has this name, so that no certificate depends on an address.
const NODE_NAME: &str = "node.pinfold";
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// The largest answer that the gateway reads whole.
const MAX_ANSWER: usize = 64 << 20;

#[derive(Clone)]
pub enum Endpoint {
    Socket(PathBuf),
    Loopback(SocketAddr),
    /// The gateway of a cluster's node.
    Node(SocketAddr, TlsConnector),
}

impl Endpoint {
    /// Returns once the answer's head has come. Both bodies are streamed.
    pub(super) async fn send(&self, mut request: Request<Body>) -> io::Result<Response<Incoming>> {
        let stream = TokioIo::new(timeout(CONNECT_TIME, self.connect()).await??);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("localhost"));
        if matches!(self, Self::Socket(_)) && request.headers().contains_key(TENANT_HEADER) {
            let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
            *request.uri_mut() = format!("{TENANT_ROUTES}{target}").parse().map_err(io::Error::other)?;
        }
        sender.send_request(request).await.map_err(io::Error::other)
    }

    /// Reads the whole answer, within `patience`.
    pub(super) async fn fetch(
        &self,
        request: Request<Body>,
        patience: Duration,
    ) -> io::Result<Response<Bytes>> {
        timeout(patience, async {
            let (head, body) = self.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(io::Error::other)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        })
        .await?
    }

    async fn connect(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Socket(path) => Box::new(socket::connect(path).await?),
            Self::Loopback(address) => Box::new(connect_tcp(*address).await?),
            Self::Node(address, tls) => {
                let name = NODE_NAME.try_into().map_err(io::Error::other)?;
                Box::new(tls.connect(name, connect_tcp(*address).await?).await?)
            }
        })
    }
}

async fn connect_tcp(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    watch_peer(&stream)?;
    Ok(stream)
}
