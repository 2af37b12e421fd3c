//! The daemon's API as an outside caller uses it. It shares no code with pinfold's client, which is under test.

use std::{
    cell::RefCell,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    net::UnixStream,
    time::{sleep, timeout},
};

/// The longest wait for any one thing. Past it, that thing is stuck.
pub const PATIENCE: Duration = Duration::from_secs(50);
const RETRY: Duration = Duration::from_millis(10);

pub struct Api {
    socket: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub state: String,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
    pub labels: Labels,
}

#[derive(Deserialize)]
pub struct Labels {
    pub job: String,
}

#[derive(Deserialize)]
pub struct Event {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub text: Option<String>,
    pub state: Option<String>,
}

/// An entry of `/api/events`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub cursor: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub run_id: String,
    pub state: String,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "runs", alias = "events")]
    items: Vec<T>,
    next: Option<u64>,
}

impl Api {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    pub async fn is_up(&self) -> bool {
        UnixStream::connect(&self.socket).await.is_ok()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.persist(Method::GET, path, None).await
    }

    pub async fn create(&self, key: &str, request: &Value) -> Result<Run> {
        self.persist(Method::POST, "/api/runs", Some((key, request))).await
    }

    pub async fn wait(&self, id: &str) -> Result<Run> {
        self.persist(Method::POST, &format!("/api/runs/{id}/wait"), None).await
    }

    /// Every page of a list of runs or of events.
    pub async fn all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let query = after.map(|after| format!("?after={after}")).unwrap_or_default();
            let page: Page<T> = self.get(&format!("{path}{query}")).await?;
            let last = page.items.is_empty() || page.next.is_none() || page.next == after;
            items.extend(page.items);
            if last {
                return Ok(items);
            }
            after = page.next;
        }
    }

    /// Follows `/api/events` into `seen`, and resumes after each break. Returns only what it cannot get past.
    pub async fn follow_lifecycle(&self, seen: &RefCell<Vec<Lifecycle>>) -> anyhow::Error {
        loop {
            let after = seen.borrow().last().map_or(0, |event| event.cursor);
            let path = format!("/api/events?follow=true&after={after}");
            if let Ok(mut response) = self.send(Method::GET, &path, None).await {
                let mut unread = Vec::new();
                while let Some(Ok(frame)) = response.frame().await {
                    unread.extend(frame.into_data().unwrap_or_default());
                    while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                        match serde_json::from_slice(unread.drain(..=end).as_slice()) {
                            Ok(event) => seen.borrow_mut().push(event),
                            Err(error) => return error.into(),
                        }
                    }
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Repeats a request until a daemon has answered all of it. A refusal is an error.
    async fn persist<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        keyed: Option<(&str, &Value)>,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            if let Ok(answer) = self.once(method.clone(), path, keyed).await {
                return Ok(serde_json::from_slice(&success(&method, path, answer)?)?);
            }
            ensure!(began.elapsed() < PATIENCE, "{method} {path} got no answer in {PATIENCE:?}");
            sleep(RETRY).await;
        }
    }

    /// The body of the answer to one try. A refusal is an error.
    pub async fn accepted(&self, method: Method, path: &str, keyed: Option<(&str, &Value)>) -> Result<Bytes> {
        success(&method, path, self.once(method.clone(), path, keyed).await?)
    }

    pub async fn once(
        &self,
        method: Method,
        path: &str,
        keyed: Option<(&str, &Value)>,
    ) -> Result<(StatusCode, Bytes)> {
        let exchange = async {
            let response = self.send(method, path, keyed).await?;
            Ok((response.status(), response.collect().await?.to_bytes()))
        };
        timeout(PATIENCE, exchange).await?
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        keyed: Option<(&str, &Value)>,
    ) -> Result<Response<Incoming>> {
        let stream = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(path).header("host", "pinfold");
        let request = match keyed {
            Some((key, body)) => request.header("idempotency-key", key).body(Full::from(body.to_string())),
            None => request.body(Full::new(Bytes::new())),
        };
        Ok(sender.send_request(request?).await?)
    }
}

fn success(method: &Method, path: &str, (status, body): (StatusCode, Bytes)) -> Result<Bytes> {
    ensure!(status.is_success(), "{method} {path}: {status}: {}", String::from_utf8_lossy(&body));
    Ok(body)
}
