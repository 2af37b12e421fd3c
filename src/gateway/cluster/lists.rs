//! The routes whose answer comes from all nodes.

use std::{io, num::NonZeroUsize, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{Stream, stream::try_unfold};
use hyper::{HeaderMap, Method, StatusCode, header};
use serde_json::{Value, json};

use super::{
    locate::Kind,
    merge,
    nodes::{Answers, Nodes},
    query::Target,
};
use crate::{
    gateway::{error::GatewayError, tenant::TenantName},
    model::Timestamp,
};

/// How often a stream asks the nodes for news.
pub const POLL: Duration = Duration::from_secs(1);
const DEFAULT_PAGE: usize = 100;
/// Each node is asked for this many more items than a page has, for those that share the last one's millisecond.
const SPARE: usize = 16;
const MAX_PAGE: usize = 1000 - SPARE;

/// One caller's question to all nodes.
pub struct Question {
    pub nodes: Arc<Nodes>,
    pub tenant: TenantName,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StreamFormat {
    Lines,
    Sse,
}

impl StreamFormat {
    /// `None` is a single answer.
    pub fn of(target: &mut Target, headers: &HeaderMap) -> Result<Option<Self>, GatewayError> {
        let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("");
        Ok(match target.take("follow")? {
            Some(true) | None if accept.contains("text/event-stream") => Some(Self::Sse),
            Some(true) => Some(Self::Lines),
            _ => None,
        })
    }

    pub fn encode(self, id: &str, item: &Value) -> String {
        match self {
            Self::Lines => format!("{item}\n"),
            Self::Sse => format!("id: {id}\ndata: {item}\n\n"),
        }
    }

    /// What to send when there is no news. A comment keeps proxies from closing the stream.
    pub fn idle(self) -> String {
        if self == Self::Sse { ":\n\n".into() } else { String::new() }
    }

    pub fn respond(self, pieces: impl Stream<Item = io::Result<String>> + Send + 'static) -> Response {
        let kind = if self == Self::Sse { "text/event-stream" } else { "application/x-ndjson" };
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")];
        (headers, Body::from_stream(pieces)).into_response()
    }
}

/// Adds the names of the nodes that `answer` lacks.
pub fn naming(mut answer: Value, unreachable: Vec<String>) -> Value {
    if !unreachable.is_empty() {
        answer["unreachable"] = unreachable.into();
    }
    answer
}

fn values(answers: Answers) -> (Vec<Value>, Vec<String>) {
    (answers.values.into_iter().map(|(_, value)| value).collect(), answers.unreachable)
}

impl Question {
    async fn ask(&self, method: Method) -> Result<Answers, GatewayError> {
        let target = self.target.text();
        let answers = self.nodes.ask_all(&self.tenant, method, |_| target.clone()).await?;
        if answers.values.is_empty() && !answers.unreachable.is_empty() {
            return answers.complete().map(|_| Answers::default());
        }
        Ok(answers)
    }

    pub async fn page(mut self, kind: Kind) -> Result<Value, GatewayError> {
        let limit =
            self.target.take::<NonZeroUsize>("limit")?.map_or(DEFAULT_PAGE, usize::from).min(MAX_PAGE);
        self.target = self.target.with("limit", limit + SPARE);
        // A node's own cursor for runs is a serial number. Its cursor for tasks is a time already.
        if kind == Kind::Run
            && let Some(after) = self.target.take("after")?
        {
            // The first page has applied the caller's own `until`, and the cursor is earlier.
            self.target = self.target.with("until", Timestamp::from_millis(after));
        }
        let mut answers = self.ask(Method::GET).await?;
        for (node, page) in &mut answers.values {
            let items = page.get_mut(kind.plural()).and_then(Value::as_array_mut).into_iter().flatten();
            for item in items.filter_map(Value::as_object_mut) {
                item.insert("node".into(), node.name.as_str().into());
            }
        }
        let (pages, unreachable) = values(answers);
        Ok(naming(merge::page(pages, kind.plural(), limit), unreachable))
    }

    pub async fn search(self) -> Result<Value, GatewayError> {
        let limit = self.target.clone().take("limit")?.unwrap_or(20).min(100);
        let (results, unreachable) = values(self.ask(Method::GET).await?);
        Ok(naming(merge::search(results, limit), unreachable))
    }

    pub async fn usage(self) -> Result<Value, GatewayError> {
        let (reports, unreachable) = values(self.ask(Method::GET).await?);
        let report = merge::usage(reports).map_err(|cause| {
            let sentence = format!("cannot read a node's usage: {cause}; run one version on all hosts");
            GatewayError::new(StatusCode::BAD_GATEWAY, "bad_answer", sentence)
        })?;
        Ok(naming(json!(report), unreachable))
    }

    pub async fn collect(self) -> Result<Value, GatewayError> {
        let (answers, unreachable) = values(self.ask(Method::POST).await?);
        Ok(naming(merge::collected(answers), unreachable))
    }

    /// Stops the runs of every node that answers. If any node does not, the call fails all the same.
    pub async fn stop_runs(self) -> Result<Value, GatewayError> {
        let answers = self.ask(Method::POST).await?.complete()?;
        let mut pages: Vec<_> = answers.into_iter().map(|(_, page)| page).collect();
        Ok(json!({"runs": merge::joined(&mut pages, "runs"), "next": null}))
    }

    async fn pending_approvals(&self) -> Result<Value, GatewayError> {
        let (mut lists, unreachable) = values(self.ask(Method::GET).await?);
        Ok(naming(json!({"approvals": merge::joined(&mut lists, "approvals")}), unreachable))
    }

    /// A daemon counts whoever asks every few seconds as a connected approver, so polling is enough for a stream.
    pub async fn approvals(mut self, headers: &HeaderMap) -> Result<Response, GatewayError> {
        let format = StreamFormat::of(&mut self.target, headers)?;
        let first = self.pending_approvals().await?;
        let Some(format) = format else { return Ok(Json(first).into_response()) };
        Ok(format.respond(try_unfold((self, Value::Null), move |(question, sent)| async move {
            if !sent.is_null() {
                tokio::time::sleep(POLL).await;
            }
            let list =
                question.pending_approvals().await.map_err(|error| io::Error::other(error.body.error))?;
            let piece = if list == sent { format.idle() } else { format.encode("0", &list) };
            Ok(Some((piece, (question, list))))
        })))
    }
}
