//! The keeper's own stderr. It is a file, so a write never waits for a daemon, and a panic's message outlasts both.

use std::{fs::File, io, os::fd::OwnedFd};

use super::logger::RunLogger;
use crate::{ipc::launch::last_words, model::EventKind};

pub struct Stderr(File);

impl Stderr {
    pub fn redirect_to(file: OwnedFd) -> io::Result<Self> {
        nix::unistd::dup2_stderr(&file)?;
        Ok(Self(file.into()))
    }

    /// For a keeper that reaches the end of its run. The daemon does the same for one that does not.
    pub fn record(&self, logger: &RunLogger) {
        let message = match last_words(&self.0) {
            Ok(said) if said.is_empty() => return,
            Ok(said) => format!("the run's keeper wrote to its stderr: {said}"),
            Err(error) => format!("cannot read what the run's keeper wrote to its stderr: {error}"),
        };
        logger.event(&EventKind::warning(message));
    }
}
