//! What every request can see.

use std::{sync::Arc, time::Instant};

use tokio::sync::Notify;

use super::callers::Connections;
use crate::{
    history::{Retention, SearchIndexer},
    model::SandboxStatus,
    runs::Runs,
    task::Tasks,
};

pub struct ApiState {
    pub runs: Arc<Runs>,
    pub indexer: Arc<SearchIndexer>,
    pub retention: Arc<Retention>,
    pub tasks: Arc<Tasks>,
    pub sandbox: SandboxStatus,
    pub server_id: String,
    pub started: Instant,
    /// Whether runs are other users', as under `serve --system`.
    pub system: bool,
    /// Whether the command line started this daemon, which then leaves when it is idle.
    pub on_demand: bool,
    pub connections: Connections,
    /// The tenants that are being deleted.
    pub leaving: parking_lot::Mutex<std::collections::HashSet<String>>,
    /// Told once a shutdown has ended every run.
    pub shut_down: Notify,
}
