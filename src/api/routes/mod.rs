//! The API's routes. docs/api.md describes them for callers.

mod agents;
mod approvals;
mod error;
mod events;
mod extract;
mod history;
mod host;
mod openapi;
mod route;
mod runs;
mod table;
mod tasks;

use std::sync::Arc;

use axum::{Router, extract::DefaultBodyLimit};

pub use self::error::ApiError;
use super::ApiState;

type Shared = axum::extract::State<Arc<ApiState>>;
type Answer<T> = Result<axum::Json<T>, ApiError>;

pub fn router(daemon: Arc<ApiState>) -> Router {
    // The server has already read each body, within its own limit.
    with(table::all(), daemon).layer(DefaultBodyLimit::disable())
}

pub fn health_only(daemon: Arc<ApiState>) -> Router {
    with(vec![table::health()], daemon)
}

fn with(routes: Vec<route::Route>, daemon: Arc<ApiState>) -> Router {
    let router = routes.iter().fold(Router::new(), |router, route| router.route(route.path, route.handler()));
    router.fallback(error::no_route).method_not_allowed_fallback(error::wrong_method).with_state(daemon)
}
