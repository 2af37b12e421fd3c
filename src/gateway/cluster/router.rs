//! Decides, for each route, which nodes answer it.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use hyper::{Method, Request, StatusCode};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use super::{
    launch::{JsonRequest, LaunchSettings, Launcher},
    lists::Question,
    locate::{Kind, Locator},
    nodes::{Node, Nodes},
    query::Target,
    stages,
};
use crate::gateway::{error::GatewayError, limits::Slots, nomad::Nomad, request, tenant::TenantName};

/// How many launches of one tenant may be under way. Each holds its body in memory, and a job in Nomad's queue.
const MAX_LAUNCHES: u32 = 64;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Cluster {
    nodes: Arc<Nodes>,
    locator: Arc<Locator>,
    launcher: Arc<Launcher>,
    launches: Slots<TenantName>,
}

enum Launch {
    New(Kind),
    OfTask(String),
    /// It starts nothing, but decides what the task's later launches carry.
    TaskUpdate(String),
}

impl Cluster {
    /// `tls` and `port` are those of the nodes' gateways.
    pub fn start(nomad: Nomad, tls: TlsConnector, port: u16, settings: LaunchSettings) -> Self {
        let (nodes, locator) = (Arc::new(Nodes::new(nomad.clone(), tls, port)), Arc::<Locator>::default());
        let budgets = Default::default();
        let launcher =
            Arc::new(Launcher { nomad, nodes: nodes.clone(), locator: locator.clone(), budgets, settings });
        let sweeper = launcher.clone();
        tokio::spawn(async move {
            loop {
                if let Err(cause) = sweeper.forget_old_keys().await {
                    tracing::warn!("cannot remove old idempotency keys from Nomad: {cause}");
                }
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
        Self { nodes, locator, launcher, launches: Slots::new(MAX_LAUNCHES) }
    }

    pub(in crate::gateway) async fn answer(
        &self,
        tenant: TenantName,
        mut request: Request<Body>,
    ) -> Result<Response, GatewayError> {
        let (uri, headers) = (request.uri().clone(), request.headers().clone());
        let question =
            Question { nodes: self.nodes.clone(), tenant: tenant.clone(), target: Target::of(&uri) };
        let json = |answer: Result<Value, GatewayError>| Ok(Json(answer?).into_response());
        let find = |kind, name| self.locator.find(&self.nodes, &tenant, kind, name);
        let method = request.method().clone();
        let node = match (method.as_str(), &request::segments(uri.path())[..]) {
            ("POST", ["api", "runs"]) => return self.launch(tenant, Launch::New(Kind::Run), request).await,
            ("POST", ["api", "tasks"]) => return self.launch(tenant, Launch::New(Kind::Task), request).await,
            ("POST", ["api", "tasks", task, "run" | "follow-up" | "request-changes" | "exec"]) => {
                return self.launch(tenant, Launch::OfTask(task.to_string()), request).await;
            }
            ("PATCH", ["api", "tasks", task]) => {
                return self.launch(tenant, Launch::TaskUpdate(task.to_string()), request).await;
            }
            ("GET", ["api", "runs"]) => return json(question.page(Kind::Run).await),
            ("GET", ["api", "tasks"]) => return json(question.page(Kind::Task).await),
            ("GET", ["api", "search"]) => return json(question.search().await),
            ("GET", ["api", "usage"]) => return json(question.usage().await),
            ("POST", ["api", "gc"]) => return json(question.collect().await),
            ("POST", ["api", "runs", "stop"]) => return json(question.stop_runs().await),
            ("GET", ["api", "approvals"]) => return question.approvals(&headers).await,
            ("GET", ["api", "events"]) => return stages::answer(question, &headers).await,
            ("GET", ["api", "nodes"]) => return json(self.describe_nodes().await),
            (_, ["api", "runs", run, ..]) => find(Kind::Run, run).await?,
            (_, ["api", "tasks", task, ..]) => find(Kind::Task, task).await?,
            (_, ["api", "approvals", id]) => find(Kind::Run, id.split('-').next().unwrap_or(id)).await?,
            (_, segments) => {
                let mut target = question.target;
                let name: Option<String> = target.take("node")?;
                *request.uri_mut() = target.text().parse().map_err(GatewayError::invalid)?;
                match (name, segments) {
                    (Some(name), _) => self.named(&name).await?,
                    (
                        None,
                        ["healthz"] | ["api", "host" | "openapi.json" | "policy" | "agents" | "adapters", ..],
                    ) => self.any_node(&tenant).await?,
                    (None, _) => {
                        let sentence = "each node answers this for itself; add `node=NAME`, from /api/nodes";
                        return Err(GatewayError::invalid(sentence));
                    }
                }
            }
        };
        self.nodes.forward(&node, request).await
    }

    async fn launch(
        &self,
        tenant: TenantName,
        launch: Launch,
        request: Request<Body>,
    ) -> Result<Response, GatewayError> {
        let slot = self.launches.take(&tenant).ok_or_else(|| {
            let sentence = format!("a tenant may have {MAX_LAUNCHES} launches under way; try again later");
            GatewayError::too_many("rate_limited", sentence)
        })?;
        let (request, launcher) = (JsonRequest::read(request).await?, self.launcher.clone());
        // A caller that hangs up must not leave a job in Nomad's queue.
        let launched = tokio::spawn(async move {
            let _slot = slot;
            match launch {
                Launch::New(kind) => launcher.create(&tenant, kind, request).await,
                Launch::TaskUpdate(task) => launcher.update_task(&tenant, &task, request).await,
                Launch::OfTask(task) => launcher.continue_task(&tenant, &task, request).await,
            }
        });
        launched
            .await
            .map_err(|cause| GatewayError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause))?
    }

    async fn describe_nodes(&self) -> Result<Value, GatewayError> {
        let describe =
            |node: &Node| json!({"name": node.name, "status": node.status, "draining": node.drain});
        Ok(json!({"nodes": self.nodes.all().await?.iter().map(describe).collect::<Vec<_>>()}))
    }

    async fn named(&self, name: &str) -> Result<Node, GatewayError> {
        let node = self
            .nodes
            .all()
            .await?
            .iter()
            .filter(|node| node.name == name)
            .max_by_key(|node| node.is_ready())
            .cloned();
        node.ok_or_else(|| GatewayError::invalid("there is no such node; /api/nodes lists the nodes"))
    }

    /// The first to answer, of a few nodes that Nomad calls ready.
    async fn any_node(&self, tenant: &TenantName) -> Result<Node, GatewayError> {
        let mut checks = futures_util::stream::FuturesUnordered::new();
        for node in self.nodes.all().await?.iter().filter(|node| node.is_ready()).take(3).cloned() {
            checks.push(
                async move { self.nodes.ask(&node, tenant, Method::GET, "/healthz").await.map(|_| node) },
            );
        }
        let sentence = "no node is ready; see `nomad node status`";
        let mut failure = GatewayError::new(StatusCode::SERVICE_UNAVAILABLE, "node_unreachable", sentence);
        while let Some(checked) = checks.next().await {
            match checked {
                Ok(node) => return Ok(node),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
