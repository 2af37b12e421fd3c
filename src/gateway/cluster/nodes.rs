//! The nodes that Nomad knows, and calls to their gateways.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{body::Body, response::Response};
use futures_util::{Stream, StreamExt, stream};
use hyper::{Method, Request, StatusCode, header::HeaderValue};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio_rustls::TlsConnector;

use crate::gateway::{
    endpoint::Endpoint,
    error::GatewayError,
    nomad::{self, Nomad},
    request,
    tenant::TenantName,
};

const POOL: &str = "pinfold";
const LIST_AGE: Duration = Duration::from_secs(1);
/// How many nodes one request asks at a time.
const FAN_OUT: usize = 64;

/// As Nomad lists it.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    address: String,
    node_pool: String,
    pub status: String,
    pub drain: bool,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status == "ready"
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> GatewayError {
        GatewayError::unreachable("node_unreachable", &format!("the node {}", self.name), cause)
    }
}

/// What all the nodes said to one question.
#[derive(Default)]
pub struct Answers {
    pub values: Vec<(Node, Value)>,
    /// The names of the nodes that did not answer.
    pub unreachable: Vec<String>,
}

impl Answers {
    pub fn complete(self) -> Result<Vec<(Node, Value)>, GatewayError> {
        if self.unreachable.is_empty() {
            return Ok(self.values);
        }
        let names = self.unreachable.join(", ");
        let sentence =
            format!("the answer depends on nodes that the gateway cannot reach: {names}; try again");
        Err(GatewayError::new(StatusCode::SERVICE_UNAVAILABLE, "node_unreachable", sentence))
    }
}

pub struct Nodes {
    nomad: Nomad,
    tls: TlsConnector,
    port: u16,
    listed: Mutex<Option<(Instant, Arc<[Node]>)>>,
}

pub fn nomad_failed(cause: io::Error) -> GatewayError {
    GatewayError::unreachable("node_unreachable", "Nomad", cause)
}

impl Nodes {
    pub fn new(nomad: Nomad, tls: TlsConnector, port: u16) -> Self {
        Self { nomad, tls, port, listed: Mutex::default() }
    }

    /// Dead nodes too, until Nomad forgets them.
    pub async fn all(&self) -> Result<Arc<[Node]>, GatewayError> {
        let listed = self.listed.lock().clone();
        match listed {
            Some((at, nodes)) if at.elapsed() < LIST_AGE => Ok(nodes),
            _ => self.list().await,
        }
    }

    async fn list(&self) -> Result<Arc<[Node]>, GatewayError> {
        let answer = self.nomad.call(Method::GET, "nodes", None).await;
        let mut nodes: Vec<Node> = answer.and_then(|answer| nomad::parse(&answer)).map_err(nomad_failed)?;
        nodes.retain(|node| node.node_pool == POOL);
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let nodes: Arc<[Node]> = nodes.into();
        *self.listed.lock() = Some((Instant::now(), nodes.clone()));
        Ok(nodes)
    }

    pub async fn by_id(&self, id: &str) -> Result<Node, GatewayError> {
        let among = |nodes: Arc<[Node]>| nodes.iter().find(|node| node.id == id).cloned();
        if let Some(node) = among(self.all().await?) {
            return Ok(node);
        }
        among(self.list().await?).ok_or_else(|| {
            let sentence = format!("the node {id} has left the cluster, and what it held is lost");
            GatewayError::new(StatusCode::GONE, "node_lost", sentence)
        })
    }

    fn endpoint(&self, node: &Node) -> Result<Endpoint, GatewayError> {
        let address: IpAddr = node.address.parse().map_err(|cause| node.unreachable(cause))?;
        Ok(Endpoint::Node(SocketAddr::new(address, self.port), self.tls.clone()))
    }

    /// Passes a caller's request on, and streams the answer back.
    pub async fn forward(&self, node: &Node, request: Request<Body>) -> Result<Response, GatewayError> {
        let answer = self.endpoint(node)?.send(request).await.map_err(|cause| node.unreachable(cause))?;
        check_trust(node, answer.status())?;
        let mut answer = request::relayed(answer);
        if let Ok(name) = HeaderValue::from_str(&node.name) {
            answer.headers_mut().insert("pinfold-node", name);
        }
        Ok(answer)
    }

    /// A call with no body, whose answer is JSON.
    pub async fn ask(
        &self,
        node: &Node,
        tenant: &TenantName,
        method: Method,
        target: &str,
    ) -> Result<Value, GatewayError> {
        // A node that Nomad has given up on may still answer, but must not slow every list down.
        let seconds = match (node.is_ready(), method == Method::GET) {
            (false, _) => 1,
            (true, true) => 15,
            (true, false) => 120,
        };
        let request = request::for_tenant(tenant, method, target)?;
        let answer = self.endpoint(node)?.fetch(request, Duration::from_secs(seconds)).await;
        let answer = answer.map_err(|cause| node.unreachable(cause))?;
        check_trust(node, answer.status())?;
        if answer.status().is_success() {
            return serde_json::from_slice(answer.body()).map_err(|cause| node.unreachable(cause));
        }
        let body = serde_json::from_slice(answer.body()).map_err(|cause| node.unreachable(cause))?;
        Err(GatewayError { status: answer.status(), body })
    }

    /// Each node's answer, as it comes.
    pub async fn ask_each<'a>(
        &'a self,
        tenant: &'a TenantName,
        method: Method,
        target: impl Fn(&Node) -> String + Send + 'a,
    ) -> Result<impl Stream<Item = (Node, Result<Value, GatewayError>)> + Send + Unpin + 'a, GatewayError>
    {
        let mut calls = Vec::new();
        for node in self.all().await?.iter().cloned() {
            let (method, target) = (method.clone(), target(&node));
            calls.push(async move {
                let answer = self.ask(&node, tenant, method, &target).await;
                (node, answer)
            });
        }
        Ok(stream::iter(calls).buffer_unordered(FAN_OUT).boxed())
    }

    /// A node that refuses the question fails the whole call, once the other nodes have answered.
    pub async fn ask_all(
        &self,
        tenant: &TenantName,
        method: Method,
        target: impl Fn(&Node) -> String + Send,
    ) -> Result<Answers, GatewayError> {
        let mut results: Vec<_> = self.ask_each(tenant, method, target).await?.collect().await;
        results.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        let mut answers = Answers::default();
        for (node, result) in results {
            match result {
                Ok(value) => answers.values.push((node, value)),
                Err(error) if error.status.is_server_error() => answers.unreachable.push(node.name),
                Err(error) => return Err(error),
            }
        }
        Ok(answers)
    }
}

/// The caller must not take the node's 401 for a verdict on its own token.
fn check_trust(node: &Node, status: StatusCode) -> Result<(), GatewayError> {
    if status == StatusCode::UNAUTHORIZED {
        let remedy = "run `pinfold gateway token create --any-tenant --certificate FILE` there";
        return Err(node.unreachable(format!("it does not accept --node-cert; {remedy}")));
    }
    Ok(())
}
