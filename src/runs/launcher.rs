//! Starts a keeper and hands it a run. The canary goes through here like any other.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Stdio,
    time::Duration,
};

use tokio::process::{Child, Command};

use super::{Cgroups, tail::Tail};
use crate::{
    model::{Backend, Spec, Values},
    store::{RunFiles, StateDir},
    sys::{process, socket, spawn},
    wire::{
        channel::Channel,
        launch::{self, Launch, OwnPaths},
        log::Note,
    },
};

/// How long a keeper has to get its run started.
pub const LEASE: Duration = Duration::from_secs(30);

pub struct Launcher {
    pub state: StateDir,
    pub own: OwnPaths,
    pub cgroups: Option<Cgroups>,
}

/// A keeper that this daemon started. Dropping this leaves it running.
pub struct Keeper {
    pub process: Child,
    /// Has a byte whenever the log grows, and ends when the keeper does.
    pub watch: tokio::net::UnixStream,
}

pub struct Order<'a> {
    pub spec: &'a Spec,
    pub values: Values,
    pub backend: &'a Backend,
    pub own: &'a OwnPaths,
}

impl Launcher {
    /// `log` is locked and unclaimed, and `tail` has read all of it. The lock passes to the keeper. Blocks.
    pub fn launch(&self, order: Order, files: &RunFiles, log: File, tail: &Tail) -> io::Result<Keeper> {
        let Order { spec, values, backend, own } = order;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::from(spawn::own_role(launch::ROLE));
        // The id is there for people who read the process table.
        command
            .arg(spec.id.as_str())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = command.spawn()?;
        drop(command);

        // From here on, an error closes the channel, and the keeper leaves without having claimed the run.
        let keeper = process.id().and_then(|pid| process::identify(pid as i32));
        let keeper = keeper.ok_or_else(|| io::Error::other("the keeper was gone at once"))?;
        tail.writer(files, &log)?.note(&Note::Keeper(keeper))?;
        let cgroup =
            self.cgroups.as_ref().map(|cgroups| cgroups.place(spec, keeper.pid)).transpose()?.flatten();
        let control = socket::listen(&files.control_socket(&spec.id))?;
        let homes = self.state.homes_of(&spec.user).map_err(io::Error::other)?;
        ours.set_write_timeout(Some(LEASE))?;
        let channel = Channel(ours);
        channel.send(&spec.user, &[])?;
        let launch =
            Launch { spec: spec.clone(), values, backend: backend.clone(), own: own.clone(), homes, cgroup };
        channel.send(&launch, &[log.as_fd(), control.as_fd()])?;
        channel.0.set_nonblocking(true)?;
        Ok(Keeper { process, watch: tokio::net::UnixStream::from_std(channel.0)? })
    }
}
