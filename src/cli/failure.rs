//! How a command ends: with an exit code, or with an error to print.

use std::io;

use crate::{client, daemon, policy::parse::ParseError, sys::layout::NoHome};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Start(#[from] daemon::StartError),
    #[error(transparent)]
    Config(#[from] crate::config::ConfigError),
    #[error(transparent)]
    Policy(#[from] ParseError),
    #[error(transparent)]
    NoHome(#[from] NoHome),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// `Ok` holds the exit code.
pub type CommandResult = Result<u8, Failure>;
