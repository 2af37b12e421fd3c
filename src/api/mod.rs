//! The HTTP API on the daemon's socket: who calls, what each caller may hold, and the routes.

pub mod callers;
pub mod logging;
mod memory_quota;
pub mod routes;
pub mod server;

use std::{sync::Arc, time::Instant};

use tokio::sync::Notify;

use self::callers::Connections;
use crate::{model::SandboxStatus, runs::Runs, task::Tasks};

/// What every request can see.
pub struct ApiState {
    pub runs: Arc<Runs>,
    pub tasks: Arc<Tasks>,
    pub sandbox: SandboxStatus,
    pub server_id: String,
    pub started: Instant,
    /// Whether the command line started this daemon, which then leaves when it is idle.
    pub on_demand: bool,
    pub connections: Connections,
    /// Told once a shutdown has ended every run.
    pub shut_down: Notify,
}
