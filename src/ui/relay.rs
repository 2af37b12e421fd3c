//! Passes the page's requests to the daemon: those that the console needs, and no others.

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, StatusCode, body::Incoming, header};
use serde_json::{Map, Value, json};

use super::{
    auth::ConsoleAuth,
    error::ConsoleError,
    routes::{ALLOW_DENIAL, Needs, Route},
};
use crate::{
    client::Client,
    model::{Denial, ProbeRequest},
};

pub struct Relay {
    client: Client,
    probe: ProbeRequest,
}

impl Relay {
    pub fn new(client: Client, probe: ProbeRequest) -> Self {
        Self { client, probe }
    }

    pub async fn pass(
        &self,
        request: Request<Incoming>,
        auth: &ConsoleAuth,
    ) -> Result<Response, ConsoleError> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        // The page asks for this when it opens. If its polling started a daemon too, none could be shut down.
        let client = self.client.clone().starting_daemon(self.client.starts_daemon() && path == "/healthz");
        if path == "/api/adapters" && matches!(head.method, Method::GET | Method::POST) {
            // A probe runs what it finds on a `PATH`, so the page has no say in which.
            let probe = ProbeRequest { refresh: head.method == Method::POST, ..self.probe.clone() };
            return Ok(Json(client.adapters(&probe).await?).into_response());
        }
        let route = Route::find(&head.method, path).ok_or_else(not_for_console)?;
        let fields = read_fields(body, route.max_body()).await?;
        match route.needs(&fields).ok_or_else(not_for_console)? {
            Needs::Token => {}
            Needs::Key => auth.check_key(&head.headers)?,
        }
        if route.is(ALLOW_DENIAL) {
            let run = path.split('/').nth(3).unwrap_or_default();
            return allow_denial(&client, run, fields.get("target").and_then(Value::as_str)).await;
        }
        let target = head.uri.path_and_query().map_or(path, |target| target.as_str());
        // Written again, so that the daemon reads exactly what was checked.
        let body =
            if head.method == Method::POST { Value::Object(fields).to_string() } else { String::new() };
        forward(&client, head.method.clone(), target, body.into()).await
    }
}

fn not_for_console() -> ConsoleError {
    ConsoleError::new(StatusCode::FORBIDDEN, "not_for_console", "the console does not pass this request on")
}

async fn read_fields(body: Incoming, most: usize) -> Result<Map<String, Value>, ConsoleError> {
    let body = Limited::new(body, most).collect().await.map_err(|_| {
        let sentence =
            format!("the console takes a whole body of up to {most} bytes; use the daemon's socket");
        ConsoleError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", sentence)
    })?;
    match body.to_bytes().trim_ascii() {
        [] => Ok(Map::new()),
        text => serde_json::from_slice(text).map_err(|error| {
            let sentence = format!("the body is not a JSON object: {error}");
            ConsoleError::new(StatusCode::BAD_REQUEST, "invalid_request", sentence)
        }),
    }
}

async fn forward(
    client: &Client,
    method: Method,
    target: &str,
    body: Bytes,
) -> Result<Response, ConsoleError> {
    let (answer, body) = client.pass(method, target, body).await?.into_parts();
    let kind = answer.headers.get(header::CONTENT_TYPE).map(|kind| [(header::CONTENT_TYPE, kind.clone())]);
    Ok((answer.status, kind, Body::new(body)).into_response())
}

/// The page names a denial, and not a grant, so it can allow only what the run has tried.
async fn allow_denial(client: &Client, run: &str, target: Option<&str>) -> Result<Response, ConsoleError> {
    let run = client.get(run).await?;
    let denial = run.denials.iter().map(|it| &it.denial).find(|it| Some(it.target.as_str()) == target);
    let grants = denial.and_then(grants_for).ok_or_else(|| {
        let sentence = "the run has no such denial that a live grant would lift; see `pinfold why`";
        ConsoleError::new(StatusCode::NOT_FOUND, "denial_not_found", sentence)
    })?;
    forward(client, Method::POST, &format!("/api/runs/{}/grants", run.id), grants.to_string().into()).await
}

/// What the denial's `pinfold allow` command would send.
fn grants_for(denial: &Denial) -> Option<Value> {
    let line = denial.allowed_by.as_ref().filter(|_| denial.live_remedy.is_some())?;
    match line.key.as_str() {
        "network.allow" => Some(json!({"network": {"allow": [line.value]}})),
        "files.read" => Some(json!({"files": {"read": [globset::escape(&line.value)]}})),
        "files.write" => Some(json!({"files": {"write": [globset::escape(&line.value)]}})),
        _ => None,
    }
}
