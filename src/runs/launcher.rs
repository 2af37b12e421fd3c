//! Starts a keeper and hands it a run. The canary goes through here like any other.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Stdio,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::process::{Child, Command};

use super::{Cgroups, Settings, tail::Tail};
use crate::{
    model::{Backend, Enforcement, Inspection, RunId, Spec, Values},
    sandbox::HostSecrets,
    store::{RunFiles, StateDir},
    sys::{cgroup::Cgroup, process, socket, spawn},
    wire::{
        channel::Channel,
        launch::{self, Inspect, Launch, OwnPaths},
        log::Note,
    },
};

/// How long a keeper has to get its run started.
pub const LEASE: Duration = Duration::from_secs(30);

pub struct Launcher {
    pub state: StateDir,
    pub own: OwnPaths,
    pub cgroups: Option<Cgroups>,
    secrets: HostSecrets,
    /// Keepers that are getting ready while their runs are being put on disk.
    early: Mutex<HashMap<RunId, (Child, Channel)>>,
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
    pub settings: &'a Settings,
}

impl Launcher {
    pub fn new(state: StateDir, own: OwnPaths, cgroups: Option<Cgroups>) -> Self {
        Self { state, own, cgroups, secrets: HostSecrets::default(), early: Mutex::default() }
    }

    /// Starts the keeper of a run that is about to be launched. It does nothing for the run until it is.
    pub fn start_early(&self, spec: &Spec) {
        // If this fails, the launch tries again and reports it.
        let started = start(spec).map(|keeper| (spec.id.clone(), keeper));
        self.early.lock().unwrap_or_else(PoisonError::into_inner).extend(started);
    }

    /// Dropping what this returns sends the keeper away.
    pub fn take_early(&self, id: &RunId) -> Option<(Child, Channel)> {
        self.early.lock().unwrap_or_else(PoisonError::into_inner).remove(id)
    }

    /// `log` is locked and unclaimed, and `tail` has read all of it. The lock passes to the keeper. Blocks.
    pub fn launch(&self, order: Order, files: &RunFiles, log: File, tail: &Tail) -> io::Result<Keeper> {
        let spec = order.spec;
        let (process, channel) = self.take_early(&spec.id).map_or_else(|| start(spec), Ok)?;
        // From here on, an error closes the channel, and the keeper leaves without having claimed the run.
        let keeper = process.id().and_then(|pid| process::identify(pid as i32));
        let keeper = keeper.ok_or_else(|| io::Error::other("the keeper was gone at once"))?;
        tail.writer(files, &log)?.note(&Note::Keeper(keeper))?;
        let cgroup =
            self.cgroups.as_ref().map(|cgroups| cgroups.place(spec, keeper.pid)).transpose()?.flatten();
        let control = socket::listen(&files.control_socket(&spec.id))?;
        let launch = self.message(order, cgroup, None)?;
        channel.send(&launch, &[log.as_fd(), control.as_fd()])?;
        channel.0.set_nonblocking(true)?;
        Ok(Keeper { process, watch: tokio::net::UnixStream::from_std(channel.0)? })
    }

    /// Has a keeper resolve the run's paths, and start nothing. The inner error is the keeper's own. Blocks.
    pub fn inspect(&self, order: Order, inspect: Inspect) -> io::Result<Result<Inspection, String>> {
        let (mut process, channel) = start(order.spec)?;
        let limiting = self.cgroups.as_ref().filter(|cgroups| cgroups.enforcement() == Enforcement::Cgroup);
        channel
            .send(&self.message(order, limiting.map(|_| Cgroup::at("/".as_ref())), Some(inspect))?, &[])?;
        channel.0.set_read_timeout(Some(LEASE))?;
        channel.receive().map(|(answer, _)| answer).inspect_err(|_| drop(process.start_kill()))
    }

    fn message(&self, order: Order, cgroup: Option<Cgroup>, inspect: Option<Inspect>) -> io::Result<Launch> {
        let Order { spec, values, backend, own, settings } = order;
        let mut own = own.clone();
        own.sealed.extend(settings.secrets.values().map(|secret| secret.file.clone()));
        let (homes, secrets) =
            (self.state.homes_of(&spec.user).map_err(io::Error::other)?, self.secrets.list());
        Ok(Launch {
            spec: spec.clone(),
            values,
            backend: backend.clone(),
            own,
            upstream: settings.upstream.clone(),
            authorities: settings.authorities.clone(),
            secrets,
            homes,
            cgroup,
            inspect,
        })
    }
}

fn start(spec: &Spec) -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_write_timeout(Some(LEASE))?;
    let mut command = Command::from(spawn::own_role(launch::ROLE));
    // The id is there for people who read the process table.
    command.arg(spec.id.as_str()).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    let (process, channel) = (command.spawn()?, Channel(ours));
    drop(command);
    channel.send(&spec.user, &[]).map(|()| (process, channel))
}
