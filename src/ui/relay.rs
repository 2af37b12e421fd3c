//! Passes the page's requests to the daemon: those that the console needs, and no others.

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, StatusCode, body::Incoming, header};

use super::error::ConsoleError;
use crate::{client::Client, model::ProbeRequest};

/// `*` is an id. None of these starts a run, feeds one, or changes the daemon.
const ROUTES: [(Method, &str); 19] = [
    (Method::GET, "/healthz"),
    (Method::GET, "/api/host"),
    (Method::GET, "/api/agents"),
    (Method::GET, "/api/usage"),
    (Method::GET, "/api/search"),
    (Method::GET, "/api/runs"),
    (Method::GET, "/api/runs/*"),
    (Method::GET, "/api/runs/*/events"),
    (Method::GET, "/api/runs/*/why"),
    (Method::GET, "/api/runs/*/changes"),
    (Method::GET, "/api/runs/*/diff"),
    (Method::POST, "/api/runs/*/undo"),
    (Method::GET, "/api/tasks"),
    (Method::GET, "/api/tasks/*"),
    (Method::GET, "/api/tasks/*/diff"),
    (Method::GET, "/api/approvals"),
    (Method::POST, "/api/approvals/*"),
    (Method::POST, "/api/runs/stop"),
    (Method::POST, "/api/runs/*/stop"),
];
const MAX_BODY: usize = 4096;

pub struct Relay {
    client: Client,
    probe: ProbeRequest,
}

impl Relay {
    pub fn new(client: Client, probe: ProbeRequest) -> Self {
        Self { client, probe }
    }

    pub async fn pass(&self, request: Request<Incoming>) -> Result<Response, ConsoleError> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        // The page asks for this when it opens. If its polling started a daemon too, none could be shut down.
        let client = self.client.clone().starting_daemon(self.client.starts_daemon() && path == "/healthz");
        if path == "/api/adapters" && matches!(head.method, Method::GET | Method::POST) {
            // A probe runs what it finds on a `PATH`, so the page has no say in which.
            let probe = ProbeRequest { refresh: head.method == Method::POST, ..self.probe.clone() };
            return Ok(Json(client.adapters(&probe).await?).into_response());
        }
        if !is_allowed(&head.method, path) {
            let sentence = "the console does not pass this request on";
            return Err(ConsoleError::new(StatusCode::FORBIDDEN, "not_for_console", sentence));
        }
        let body = Limited::new(body, MAX_BODY).collect().await;
        let body = body.map_err(|_| {
            let sentence =
                format!("the console takes a whole body of up to {MAX_BODY} bytes; use the daemon's socket");
            ConsoleError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", sentence)
        })?;
        let target = head.uri.path_and_query().map_or(path, |target| target.as_str());
        let (answer, body) = client.pass(head.method.clone(), target, body.to_bytes()).await?.into_parts();
        let kind =
            answer.headers.get(header::CONTENT_TYPE).map(|kind| [(header::CONTENT_TYPE, kind.clone())]);
        Ok((answer.status, kind, Body::new(body)).into_response())
    }
}

fn is_allowed(method: &Method, path: &str) -> bool {
    let is_id = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let fits = |route: &str| match route.split_once('*') {
        Some((start, end)) => path.strip_prefix(start).and_then(|it| it.strip_suffix(end)).is_some_and(is_id),
        None => path == route,
    };
    ROUTES.iter().any(|(allowed, route)| allowed == method && fits(route))
}
