//! Why a daemon cannot start.

use std::{io, path::PathBuf};

use crate::{config::ConfigError, store::StoreError};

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
    #[error("{} is in the way of the socket, and is not a socket itself; remove it, or give another --socket", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot listen on {place}: {cause}")]
    Listen { place: String, cause: io::Error },
    #[error("cannot start the daemon: {0}")]
    Io(#[from] io::Error),
}
