//! Carries the requests of git's helpers to the keeper. They come by way of the proxy, which every sandbox can reach.

use std::{env, io, rc::Rc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{HeaderMap, Request, StatusCode, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{
    http::{BRIEF_TIME, ProxyReply, reply, sentence, serve_http},
    token::Token,
};
use crate::{
    ipc::git::{ADDRESS_VARIABLE, GitReply, GitRequest, MAX_OBJECT},
    model::Upstream,
    net::upstream,
};

/// No name under `.invalid` is ever a real host's.
const HOST: &str = "git.pinfold.invalid";
const MAX_BODY: usize = 2 * MAX_OBJECT;
/// Without a proxy.
const MAX_CONNECTIONS: usize = 32;

pub type GitCall = (GitRequest, oneshot::Sender<GitReply>);

/// The lock lets one request in at a time, which bounds the memory that they take.
pub struct GitService(Mutex<mpsc::Sender<GitCall>>);

impl GitService {
    pub fn new() -> (Self, mpsc::Receiver<GitCall>) {
        let (sender, calls) = mpsc::channel(1);
        (Self(Mutex::new(sender)), calls)
    }

    pub(super) fn is_for_it(request: &Request<Incoming>) -> bool {
        request.uri().host() == Some(HOST)
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> ProxyReply {
        let keeper = self.0.lock().await;
        let Ok(Ok(body)) = timeout(BRIEF_TIME, Limited::new(request.into_body(), MAX_BODY).collect()).await
        else {
            return sentence(StatusCode::BAD_REQUEST, "the request is too long, or took too long");
        };
        let Ok(request) = serde_json::from_slice(&body.to_bytes()) else {
            return sentence(StatusCode::BAD_REQUEST, "this address is only for pinfold's own helpers");
        };
        let (sender, answer) = oneshot::channel();
        let _ = keeper.send((request, sender)).await;
        match answer.await.ok().and_then(|answer| serde_json::to_vec(&answer).ok()) {
            Some(json) => reply(StatusCode::OK, "application/json", json),
            None => sentence(StatusCode::SERVICE_UNAVAILABLE, "the run is ending"),
        }
    }

    /// For a run that has no proxy. Serves for ever, on a `LocalSet`.
    pub async fn serve(self, listener: TcpListener, token: Token) {
        let shared = Rc::new((self, token));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(BRIEF_TIME / 100).await;
                continue;
            };
            if Rc::strong_count(&shared) > MAX_CONNECTIONS {
                continue;
            }
            let shared = shared.clone();
            spawn_local(async move {
                let (service, token) = &*shared;
                let answer = async |request: Request<Incoming>| {
                    if token.is_in(request.headers()) {
                        service.answer(request).await
                    } else {
                        sentence(StatusCode::FORBIDDEN, "this address is only for one run")
                    }
                };
                serve_http(stream, false, answer).await;
            });
        }
    }
}

/// From inside a run.
pub fn call(request: &GitRequest) -> io::Result<GitReply> {
    let address = env::var(ADDRESS_VARIABLE).or_else(|_| env::var("HTTP_PROXY")).unwrap_or_default();
    let keeper = Upstream::parse(&address, Vec::new());
    let keeper = keeper.map_err(|_| io::Error::other("HTTP_PROXY is not the one that the run was given"))?;
    let mut headers = HeaderMap::new();
    upstream::authorize(&keeper, &mut headers);
    let post = Request::post(format!("http://{HOST}/")).header(header::HOST, HOST);
    let mut post = post.body(Full::<Bytes>::from(serde_json::to_vec(request)?)).map_err(io::Error::other)?;
    post.headers_mut().extend(headers);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let stream = TokioIo::new(upstream::connect(&keeper).await?);
        let (mut sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let answer = sender.send_request(post).await.map_err(io::Error::other)?;
        let status = answer.status();
        let body = Limited::new(answer.into_body(), MAX_BODY).collect().await.map_err(io::Error::other)?;
        serde_json::from_slice(&body.to_bytes())
            .map_err(|_| io::Error::other(format!("the run's proxy answered {status}")))
    })
}
