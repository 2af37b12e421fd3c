//! Finds the node that has a run or a task, by asking the nodes.

use std::collections::HashMap;

use futures_util::StreamExt;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    merge,
    nodes::{Answers, Node, Nodes},
};
use crate::{
    gateway::{error::GatewayError, tenant::TenantName},
    model::RunId,
};

const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Run,
    Task,
}

impl Kind {
    /// Its part of a path, which is also the key of its list.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Run => "runs",
            Self::Task => "tasks",
        }
    }

    fn not_found(self, name: &str) -> GatewayError {
        let (code, noun) = match self {
            Self::Run => ("run_not_found", "run"),
            Self::Task => ("task_not_found", "task"),
        };
        let name: String = name.chars().take(64).collect();
        GatewayError::new(StatusCode::NOT_FOUND, code, format!("no node has a {noun} {name:?}"))
    }
}

/// Neither a run nor a task ever moves, so what is remembered here stays true.
#[derive(Default)]
pub struct Locator(Mutex<HashMap<(TenantName, Kind, RunId), String>>);

impl Locator {
    /// `name` is an id, a prefix of an id, `last`, or a task's name.
    pub async fn find(
        &self,
        nodes: &Nodes,
        tenant: &TenantName,
        kind: Kind,
        name: &str,
    ) -> Result<Node, GatewayError> {
        if name.is_empty() || kind == Kind::Run && name != "last" && !RunId::could_start_with(name) {
            return Err(kind.not_found(name));
        }
        let key = name.parse().ok().map(|id| (tenant.clone(), kind, id));
        let known = key.as_ref().and_then(|key| self.0.lock().get(key).cloned());
        if let Some(node) = known {
            return nodes.by_id(&node).await;
        }
        let target = format!("/api/{}/{name}", kind.plural());
        let mut results = nodes.ask_each(tenant, Method::GET, |_| target.clone()).await?;
        let mut answers = Answers::default();
        while let Some((node, result)) = results.next().await {
            match (result, &key) {
                (Ok(_), Some(key)) => {
                    self.remember(key.clone(), &node);
                    return Ok(node);
                }
                (Ok(value), None) => answers.values.push((node, value)),
                (Err(error), _) if error.status == StatusCode::NOT_FOUND => {}
                (Err(error), _) if error.status.is_server_error() => answers.unreachable.push(node.name),
                (Err(error), _) => return Err(error),
            }
        }
        // A node that did not answer may have it, or may have a better match.
        choose(answers.complete()?, kind, name)
    }

    fn remember(&self, key: (TenantName, Kind, RunId), node: &Node) {
        let mut known = self.0.lock();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(key, node.id.clone());
    }
}

fn choose(matches: Vec<(Node, Value)>, kind: Kind, name: &str) -> Result<Node, GatewayError> {
    if matches.len() > 1 && name != "last" {
        let sentence = format!("several nodes have a match for {name}; give the whole id");
        return Err(GatewayError::new(StatusCode::BAD_REQUEST, "ambiguous_run", sentence));
    }
    let newest = matches.into_iter().max_by_key(|(_, found)| merge::created_at(found));
    newest.map(|(node, _)| node).ok_or_else(|| kind.not_found(name))
}
