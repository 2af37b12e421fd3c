//! The API's routes. docs/api.md describes them for callers.

mod agents;
mod approvals;
mod error;
mod events;
mod extract;
mod host;
mod runs;
mod tasks;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    routing::{get, post, put},
};

pub use self::error::ApiError;
use super::Daemon;

type Shared = axum::extract::State<Arc<Daemon>>;
type Answer<T> = Result<axum::Json<T>, ApiError>;

pub fn router(daemon: Arc<Daemon>) -> Router {
    let routes = Router::new()
        .route("/api/host", get(host::describe))
        .route("/api/drain", post(host::drain).delete(host::undrain))
        .route("/api/shutdown", post(host::shutdown))
        .route("/api/gc", post(host::collect))
        .route("/api/log-level", put(host::set_log_level))
        .route("/api/adapters", get(agents::adapters).post(agents::adapters_for))
        .route("/api/agents", get(agents::list))
        .route("/api/approvals", get(approvals::list))
        .route("/api/approvals/{approval}", post(approvals::decide))
        .route("/api/tasks", post(tasks::create).get(tasks::list))
        .route("/api/tasks/{task}", get(tasks::get).patch(tasks::update).delete(tasks::delete))
        .route("/api/tasks/{task}/status", get(tasks::get))
        .route("/api/tasks/{task}/events", get(tasks::events))
        .route("/api/tasks/{task}/diff", get(tasks::diff))
        .route("/api/tasks/{task}/run", post(tasks::run))
        .route("/api/tasks/{task}/stop", post(tasks::stop))
        .route("/api/tasks/{task}/follow-up", post(tasks::follow_up))
        .route("/api/tasks/{task}/request-changes", post(tasks::request_changes))
        .route("/api/tasks/{task}/cleanup-worktree", post(tasks::clean_up))
        .route("/api/usage", get(agents::usage))
        .route("/api/events", get(events::of_all))
        .route("/api/runs", post(runs::create).get(runs::list))
        .route("/api/runs/stop", post(runs::stop_all))
        .route("/api/runs/{run}", get(runs::get))
        .route("/api/runs/{run}/events", get(events::of_run))
        .route("/api/runs/{run}/why", get(runs::why))
        .route("/api/policy", post(runs::inspect))
        .route("/api/runs/{run}/attach", get(events::attach))
        .route("/api/runs/{run}/resize", post(runs::resize))
        .route("/api/runs/{run}/wait", post(runs::wait))
        .route("/api/runs/{run}/stop", post(runs::stop))
        .route("/api/runs/{run}/stdin", post(runs::stdin))
        .route("/api/runs/{run}/signal", post(runs::signal))
        .route("/api/runs/{run}/extend", post(runs::extend));
    // The server has already read each body, within its own limit.
    complete(routes.layer(DefaultBodyLimit::disable()), daemon)
}

pub fn health_only(daemon: Arc<Daemon>) -> Router {
    complete(Router::new(), daemon)
}

fn complete(routes: Router<Arc<Daemon>>, daemon: Arc<Daemon>) -> Router {
    let routes = routes.route("/healthz", get(host::health));
    routes.fallback(error::no_route).method_not_allowed_fallback(error::wrong_method).with_state(daemon)
}
