//! Starts a keeper and hands it a run. The canary goes through here like any other.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    time::Duration,
};

use tokio::process::Child;

use super::{
    Cgroups,
    keeper_pool::{IdleKeeper, KeeperPool, with_last_words},
    log_follower::LogFollower,
};
use crate::{
    config::Settings,
    ipc::{
        launch::{Inspect, KeeperConfig, Launch, OwnPaths},
        log::RecoveryRecord,
    },
    model::{Backend, Enforcement, Inspection, SensitiveInputs, Spec},
    sandbox::{self, HostSecrets},
    store::{RunFiles, StateDir},
    sys::{cgroup::Cgroup, socket},
};

/// How long a keeper has to get its run started.
pub const LEASE: Duration = Duration::from_secs(30);

pub struct Launcher {
    pub state: StateDir,
    pub own: OwnPaths,
    pub cgroups: Option<Cgroups>,
    secrets: HostSecrets,
    pub spares: KeeperPool,
}

/// A keeper that this daemon started. Dropping this leaves it running.
pub struct Keeper {
    pub process: Child,
    /// Has a byte whenever the log grows, and ends when the keeper does.
    pub watch: tokio::net::UnixStream,
}

pub struct LaunchParams<'a> {
    pub spec: &'a Spec,
    pub values: SensitiveInputs,
    pub backend: &'a Backend,
    pub own: &'a OwnPaths,
    pub settings: &'a Settings,
}

impl Launcher {
    pub fn new(state: StateDir, own: OwnPaths, cgroups: Option<Cgroups>) -> Self {
        Self { state, own, cgroups, secrets: HostSecrets::default(), spares: KeeperPool::default() }
    }

    pub fn prelude(&self, spec: &Spec, backend: &Backend) -> KeeperConfig {
        // An init that was started before its keeper was moved would be left in the daemon's cgroup.
        let init = sandbox::setup_ahead(backend, &spec.rules).filter(|_| self.cgroups.is_none());
        KeeperConfig { user: spec.user.clone(), init, clear: None }
    }

    /// `log` is locked and unclaimed, and `tail` has read all of it. The lock passes to the keeper. Blocks.
    pub fn launch(
        &self,
        order: LaunchParams,
        files: &RunFiles,
        log: File,
        tail: &LogFollower,
    ) -> io::Result<Keeper> {
        let spec = order.spec;
        let IdleKeeper { mut process, id: keeper, channel } =
            self.spares.take(spec.caller_uid, &self.prelude(spec, order.backend))?;
        // From here on, an error closes the channel, and the keeper leaves without having claimed the run.
        tail.writer(files, &log)?.note(&RecoveryRecord::Keeper(keeper))?;
        let cgroup =
            self.cgroups.as_ref().map(|cgroups| cgroups.place(spec, keeper.pid)).transpose()?.flatten();
        let control = socket::listen(&files.control_socket(&spec.id))?;
        let launch = self.message(order, cgroup, None)?;
        let unsynced = files.to_sync(&spec.id)?;
        let stderr = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(files.keeper_stderr(&spec.id))?;
        // An earlier keeper's words must not pass for this one's.
        if stderr.metadata()?.len() > 0 {
            stderr.set_len(0)?;
        }
        let fds: Vec<_> = [log.as_fd(), control.as_fd(), stderr.as_fd()]
            .into_iter()
            .chain(unsynced.iter().map(AsFd::as_fd))
            .collect();
        channel.send(&launch, &fds).map_err(|error| with_last_words(error, &mut process))?;
        channel.0.set_nonblocking(true)?;
        Ok(Keeper { process, watch: tokio::net::UnixStream::from_std(channel.0)? })
    }

    /// Has a keeper resolve the run's paths, and start nothing. The inner error is the keeper's own. Blocks.
    pub fn inspect(&self, order: LaunchParams, inspect: Inspect) -> io::Result<Result<Inspection, String>> {
        let IdleKeeper { mut process, channel, .. } =
            IdleKeeper::start(&KeeperConfig { user: order.spec.user.clone(), init: None, clear: None })?;
        let limiting = self.cgroups.as_ref().filter(|cgroups| cgroups.enforcement() == Enforcement::Cgroup);
        channel
            .send(&self.message(order, limiting.map(|_| Cgroup::at("/".as_ref())), Some(inspect))?, &[])?;
        channel.0.set_read_timeout(Some(LEASE))?;
        match channel.receive() {
            Ok((answer, _)) => Ok(answer),
            Err(error) => {
                let _ = process.start_kill();
                Err(with_last_words(error, &mut process))
            }
        }
    }

    fn message(
        &self,
        order: LaunchParams,
        cgroup: Option<Cgroup>,
        inspect: Option<Inspect>,
    ) -> io::Result<Launch> {
        let LaunchParams { spec, values, backend, own, settings } = order;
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
