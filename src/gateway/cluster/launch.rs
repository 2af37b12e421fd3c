//! Starts a run or a task once in the whole cluster.
//!
//! A launch is named by its tenant and its idempotency key. Before the request goes to any node, a check-and-set in
//! Nomad's store binds the launch to that node. Every repeat goes there too, and that node's daemon knows the key.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use http_body_util::{BodyExt, LengthLimitError};
use hyper::{
    Method, Request, StatusCode,
    header::{self, HeaderValue},
    http::request::Parts,
};
use serde_json::{Value, json};

use super::{
    budget::Budgets,
    locate::{Kind, Locator},
    nodes::{Node, Nodes, nomad_failed},
    reservation::{self, Awaited, Placement, Reservation, Resources},
};
use crate::{
    gateway::{error::GatewayError, nomad::Nomad, tenant::TenantName},
    model::{MAX_REQUEST_BYTES, RunId, Timestamp, hex_digest},
};

/// The label by which a reservation finds its runs. A task passes it on to all of its runs.
pub const LABEL: &str = "pinfold.launch";
const KEY: &str = "idempotency-key";
const VARIABLES: &str = "pinfold/launches/";
const BODY_TIME: Duration = Duration::from_secs(30);

/// 32 hexadecimal digits.
#[derive(Clone)]
pub struct LaunchId(String);

impl LaunchId {
    fn of(tenant: &TenantName, kind: Kind, key: &[u8]) -> Self {
        Self(hex_digest(&[format!("{tenant}/{}/", kind.plural()).as_bytes(), key])[..32].into())
    }
}

impl FromStr for LaunchId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_valid { Ok(Self(text.into())) } else { Err("a launch's id is 32 hexadecimal digits") }
    }
}

impl fmt::Display for LaunchId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct LaunchSettings {
    /// What is reserved for a run whose request sets no limits.
    pub resources: Resources,
    /// How long a launch waits for room.
    pub patience: Duration,
    /// How long a key stays bound to its node.
    pub key_lifetime: Duration,
}

pub struct Launcher {
    pub nomad: Nomad,
    pub nodes: Arc<Nodes>,
    pub locator: Arc<Locator>,
    pub budgets: Budgets,
    pub settings: LaunchSettings,
}

/// A request that has been read whole.
pub struct JsonRequest {
    head: Parts,
    /// Always an object.
    body: Value,
}

impl JsonRequest {
    pub async fn read(request: Request<Body>) -> Result<Self, GatewayError> {
        let (head, body) = request.into_parts();
        let bytes = match tokio::time::timeout(BODY_TIME, body.collect()).await {
            Ok(Ok(collected)) => collected.to_bytes(),
            Ok(Err(error))
                if std::error::Error::source(&error).is_some_and(|it| it.is::<LengthLimitError>()) =>
            {
                return Err(GatewayError::too_large(MAX_REQUEST_BYTES as u64));
            }
            Ok(Err(cause)) => return Err(GatewayError::invalid(format!("cannot read the body: {cause}"))),
            Err(_) => {
                let sentence = format!("the body must arrive within {} seconds", BODY_TIME.as_secs());
                return Err(GatewayError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", sentence));
            }
        };
        let fields = if bytes.is_empty() { Ok(Default::default()) } else { serde_json::from_slice(&bytes) };
        let fields = fields
            .map_err(|cause| GatewayError::invalid(format!("the body is not a JSON object: {cause}")))?;
        Ok(Self { head, body: Value::Object(fields) })
    }

    fn set_label(&mut self, launch: &LaunchId) -> Result<(), GatewayError> {
        if !self.body["labels"].is_object() && !self.body["labels"].is_null() {
            return Err(GatewayError::invalid("`labels` must be an object of names and values"));
        }
        self.body["labels"][LABEL] = json!(launch.0);
        Ok(())
    }

    fn into_request(mut self) -> Request<Body> {
        self.head.headers.remove(header::CONTENT_LENGTH);
        Request::from_parts(self.head, self.body.to_string().into())
    }
}

impl Launcher {
    /// `POST /api/runs` or `POST /api/tasks`.
    pub async fn create(
        &self,
        tenant: &TenantName,
        kind: Kind,
        mut request: JsonRequest,
    ) -> Result<Response, GatewayError> {
        if !request.head.headers.contains_key(KEY) {
            let key = RunId::random().map_err(GatewayError::invalid)?;
            request
                .head
                .headers
                .insert(KEY, HeaderValue::from_str(key.as_str()).map_err(GatewayError::invalid)?);
        }
        let launch = LaunchId::of(tenant, kind, request.head.headers[KEY].as_bytes());
        request.set_label(&launch)?;
        let variable = format!("{VARIABLES}{launch}");
        let awaited = match kind {
            Kind::Task => Awaited::Task,
            Kind::Run if request.body["source"]["git"].is_string() => Awaited::CloneAndRun,
            Kind::Run => Awaited::Run,
        };

        let mut required = self.nomad.variable(&variable).await.map_err(nomad_failed)?;
        if let Some(bound) = &required {
            let node = self.nodes.by_id(bound).await?;
            if self.has(&node, tenant, awaited, &format!("label={LABEL}={launch}")).await? {
                return self.nodes.forward(&node, request.into_request()).await;
            }
        } else if let Some(run) = request.body["source"]["run"].as_str().or(request.body["resume"].as_str()) {
            required = Some(self.locator.find(&self.nodes, tenant, Kind::Run, run).await?.id);
        }
        self.budgets.check(&self.nodes, tenant).await?;

        let resources = self.settings.resources.asked_by(&request.body);
        let wanted = Reservation {
            tenant,
            launch: &launch.0,
            resources,
            node: required.as_deref(),
            awaited,
            may_share: true,
        };
        let (mut job, mut node) = self.reserve(wanted).await?;
        if !self.nomad.create_variable(&variable, &node.id).await.map_err(nomad_failed)? {
            let bound = self.nomad.variable(&variable).await.map_err(nomad_failed)?;
            let bound = bound
                .ok_or_else(|| nomad_failed(std::io::Error::other(format!("{variable} has vanished"))))?;
            if bound != node.id {
                (job, node) = self.reserve(Reservation { node: Some(&bound), ..wanted }).await?;
            }
        }
        self.send(tenant, &launch, &job, &node, request).await
    }

    /// The task's node, the task, and its launch. If `request` replaces the task's labels, the launch's label stays.
    async fn find_task(
        &self,
        tenant: &TenantName,
        task: &str,
        request: &mut JsonRequest,
    ) -> Result<(Node, Value, LaunchId), GatewayError> {
        let node = self.locator.find(&self.nodes, tenant, Kind::Task, task).await?;
        let task = self.nodes.ask(&node, tenant, Method::GET, &format!("/api/tasks/{task}")).await?;
        let Some(launch) = task["labels"][LABEL].as_str().and_then(|label| label.parse().ok()) else {
            return Err(GatewayError::invalid(format!(
                "this task has no label {LABEL}, so the cluster cannot reserve room for it; make a new task"
            )));
        };
        if request.body.get("labels").is_some() {
            request.set_label(&launch)?;
        }
        Ok((node, task, launch))
    }

    pub async fn update_task(
        &self,
        tenant: &TenantName,
        task: &str,
        mut request: JsonRequest,
    ) -> Result<Response, GatewayError> {
        let (node, _, _) = self.find_task(tenant, task, &mut request).await?;
        self.nodes.forward(&node, request.into_request()).await
    }

    /// A request that starts another run of a task. The task's own daemon knows the request's key.
    pub async fn continue_task(
        &self,
        tenant: &TenantName,
        task: &str,
        mut request: JsonRequest,
    ) -> Result<Response, GatewayError> {
        let (node, task, launch) = self.find_task(tenant, task, &mut request).await?;
        self.budgets.check(&self.nodes, tenant).await?;
        let wanted = Reservation {
            tenant,
            launch: &launch.0,
            resources: self.settings.resources.asked_by(&request.body),
            node: Some(&node.id),
            awaited: Awaited::NextRun,
            may_share: task["isRunning"] == true,
        };
        let (job, node) = self.reserve(wanted).await?;
        self.send(tenant, &launch, &job, &node, request).await
    }

    async fn reserve(&self, wanted: Reservation<'_>) -> Result<(String, Node), GatewayError> {
        match wanted.place(&self.nomad, self.settings.patience).await.map_err(nomad_failed)? {
            Placement::Held { job, node } => Ok((job, self.nodes.by_id(&node).await?)),
            Placement::NoRoom => {
                let Resources { memory, cpu } = wanted.resources;
                let place = if wanted.node.is_some() {
                    "the only node that can take this run has no"
                } else {
                    "no node has"
                };
                let sentence =
                    format!("{place} room for {memory} and {cpu} CPUs; try again, or ask for less");
                Err(GatewayError::too_many("queue_full", sentence))
            }
        }
    }

    async fn send(
        &self,
        tenant: &TenantName,
        launch: &LaunchId,
        job: &str,
        node: &Node,
        request: JsonRequest,
    ) -> Result<Response, GatewayError> {
        let answer = self.nodes.forward(node, request.into_request()).await?;
        if answer.status().is_client_error() {
            // A reservation that is not released here gives up by itself, a little later.
            let live = format!("label={LABEL}={launch}&state=queued,running");
            if matches!(self.has(node, tenant, Awaited::Run, &live).await, Ok(false)) {
                let _ = reservation::release(&self.nomad, job).await;
            }
        }
        Ok(answer)
    }

    async fn has(
        &self,
        node: &Node,
        tenant: &TenantName,
        awaited: Awaited,
        filter: &str,
    ) -> Result<bool, GatewayError> {
        let (list, count) = awaited.evidence();
        let page =
            self.nodes.ask(node, tenant, Method::GET, &format!("/api/{list}?limit={count}&{filter}")).await?;
        Ok(page[list][count - 1].is_object())
    }

    /// Removes the bindings that are older than their lifetime. Several gateways may do so at once.
    pub async fn forget_old_keys(&self) -> std::io::Result<()> {
        for variable in self.nomad.variables(VARIABLES).await? {
            let created = Timestamp::from_millis(variable.create_time / 1_000_000);
            if Timestamp::now().since(created) > self.settings.key_lifetime {
                self.nomad.delete_variable(&variable.path).await?;
            }
        }
        Ok(())
    }
}
