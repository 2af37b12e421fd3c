//! The API's routes. docs/api.md describes them for callers.

mod agents;
mod approvals;
mod checkpoints;
mod events;
mod execs;
mod extract;
mod files;
mod grants;
mod handler;
mod history;
mod host;
mod openapi;
mod plain_schemas;
mod route;
mod runs;
mod table;
mod task_table;
mod tasks;
mod tenants;

use std::sync::Arc;

use axum::{Router, extract::DefaultBodyLimit};

use super::{ApiState, error};

pub fn router(daemon: Arc<ApiState>) -> Router {
    // The server has already read each body, within its own limit.
    router_of(table::all(), daemon).layer(DefaultBodyLimit::disable())
}

pub fn health_only(daemon: Arc<ApiState>) -> Router {
    router_of(vec![table::health()], daemon)
}

fn router_of(routes: Vec<route::ApiRoute>, daemon: Arc<ApiState>) -> Router {
    let mut router = Router::new();
    for route in &routes {
        router = router.route(route.path, route.handler());
    }
    router.fallback(error::no_route).method_not_allowed_fallback(error::wrong_method).with_state(daemon)
}
