//! The daemon: its config, its start-up, and the API that it serves.

mod budget;
mod callers;
pub mod config;
pub mod doctor;
mod egress;
mod health;
mod lifetime;
mod listen;
mod logging;
mod routes;
mod sandbox;
mod server;
mod startup;

use std::{io, path::PathBuf, sync::Arc, time::Instant};

use tokio::sync::Notify;

pub use self::startup::serve;
use self::{callers::Connections, config::ConfigError};
use crate::{
    model::SandboxStatus,
    runs::Runs,
    store::{RunFiles, StoreError},
    task::Tasks,
};

/// How many runs of the daemon that the command line starts still have their keepers.
pub fn left_running() -> usize {
    let config = config::Config::load(&config::Options::default());
    config.map_or(0, |config| RunFiles::count_live(&config.fixed.state_dir.join(RunFiles::DIRECTORY)))
}

/// What every request can see.
struct Daemon {
    runs: Arc<Runs>,
    tasks: Arc<Tasks>,
    sandbox: SandboxStatus,
    server_id: String,
    started: Instant,
    /// Whether the command line started this daemon, which then leaves when it is idle.
    on_demand: bool,
    connections: Connections,
    /// Told once a shutdown has ended every run.
    shut_down: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("`serve --system` must be started as root, since it runs agents as their callers")]
    NotRoot,
    #[error("AGENT_TIMEOUT_MS is {0:?}, and must be a number of milliseconds above 0")]
    AgentTimeout(std::ffi::OsString),
    #[error("another daemon is already listening on {}; stop it first, or give this one another --socket", .0.display())]
    SocketInUse(PathBuf),
    #[error("{} is in the way of the socket, and is not one; remove it, or give another --socket", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot listen on {place}: {cause}")]
    Listen { place: String, cause: io::Error },
    #[error("cannot start the daemon: {0}")]
    Io(#[from] io::Error),
}
