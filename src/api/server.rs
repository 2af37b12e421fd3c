//! Accepts connections, and lets through to the routes only what their caller may send.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use hyper::{
    Method, Request,
    body::Incoming,
    header::HeaderValue,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::{
    ApiState,
    auth::{self, AuthError},
    callers::ConnectionPermit,
    error::ApiError,
    memory_quota::SMALL,
    routes, tenants,
};
use crate::{
    model::{MAX_REQUEST_BYTES, ON_DEMAND_HEADER},
    model::{TENANT_HEADER, TENANT_ROUTES},
    runs::Caller,
    sys::socket::{self, Peer},
};

/// How long a client has for a request's head, which is also how long a connection may lie idle; and for its body.
const PATIENCE: Duration = Duration::from_secs(30);
const OVERFLOW_PATIENCE: Duration = Duration::from_secs(1);
const MAX_HEAD: usize = 64 << 10;
/// Only a connection that is sending a large body comes to read this much at once.
const MAX_READ: usize = 256 << 10;

pub async fn serve(listener: UnixListener, daemon: Arc<ApiState>) {
    let router = routes::router(daemon.clone());
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((socket::peer(&stream)?, stream))) {
            Ok((peer, stream)) => {
                if let Some(permit) = daemon.connections.admit(peer.uid) {
                    tokio::spawn(serve_connection(stream, peer, permit, router.clone(), daemon.clone()));
                }
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// HTTP/1.1 that gives a silent client `patience`, and no more.
pub fn http(patience: Duration) -> http1::Builder {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_READ);
    http
}

async fn serve_connection(
    stream: UnixStream,
    peer: Peer,
    permit: ConnectionPermit,
    router: Router,
    daemon: Arc<ApiState>,
) {
    let system = daemon.system;
    let Ok(caller) = tokio::task::spawn_blocking(move || auth::identify(peer, system)).await else {
        return;
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| async {
        let mut response =
            answer(request, &caller, &permit, &router, &daemon).await.unwrap_or_else(ApiError::into_response);
        if daemon.on_demand {
            response.headers_mut().insert(ON_DEMAND_HEADER, HeaderValue::from_static("true"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut http = http(if permit.overflow { OVERFLOW_PATIENCE } else { PATIENCE });
    let mut connection = pin!(
        http.keep_alive(!permit.overflow && caller.is_ok()).serve_connection(TokioIo::new(stream), service)
    );
    let mut closing = permit.closing.clone();
    // A connection that fails has failed for its own client alone.
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = closing.wait_for(|closing| *closing) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}

async fn answer(
    request: Request<Incoming>,
    caller: &Result<Caller, AuthError>,
    permit: &ConnectionPermit,
    router: &TowerToHyperService<Router>,
    daemon: &ApiState,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    if head.headers.contains_key(TENANT_HEADER)
        && let Some(rest) = head.uri.path_and_query().and_then(|it| it.as_str().strip_prefix(TENANT_ROUTES))
    {
        head.uri = rest.parse().map_err(ApiError::invalid)?;
    }
    let caller = tenants::acting(daemon, caller.clone()?, &head.headers).await?;
    tracing::debug!(caller = caller.account.name, "{} {}", head.method, head.uri.path());
    let is_stop = head.method == Method::POST && head.uri.path().ends_with("/stop");
    if permit.overflow && !is_stop {
        return Err(ApiError::too_many_connections(permit.limit));
    }
    // An upload's route takes it a piece at a time.
    let body = if head.method == Method::PUT && head.uri.path().ends_with("/files") {
        Body::new(body)
    } else {
        let read = permit.quota.read(body, if is_stop { SMALL } else { MAX_REQUEST_BYTES });
        timeout(PATIENCE, read).await.map_err(|_| ApiError::slow_body(PATIENCE))??.into()
    };
    let reads_only = head.method == Method::GET || head.uri.path().ends_with("/wait");
    head.extensions.insert(caller);
    let response = router.call(Request::from_parts(head, body)).await.unwrap_or_else(|never| match never {});
    // What was done must be reported as done.
    if reads_only { permit.quota.send(response).await } else { Ok(response) }
}
