//! Starts a keeper and hands it a run. The canary goes through here like any other.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
};

use tokio::process::Child;

use super::{
    Cgroups,
    keeper_pool::{IdleKeeper, KeeperPool, LEASE, with_last_words},
    log_follower::LogFollower,
};
use crate::{
    config::Settings,
    ipc::{
        launch::{Inspect, KeeperConfig, Launch, OwnPaths},
        log::RecoveryRecord,
    },
    model::{Backend, DailyBudgets, Enforcement, Inspection, Revision, SensitiveInputs, Spec},
    sandbox::{self, HostSecrets},
    store::{RunFiles, StateDir},
    sys::{cgroup::Cgroup, disk, socket},
};

/// The backend that runs use. The error is the startup line that says why there is none.
pub type ChosenBackend = Result<Backend, String>;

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
    pub daily: DailyBudgets,
    pub revision: Option<Revision>,
}

impl Launcher {
    pub fn new(state: StateDir, own: OwnPaths, cgroups: Option<Cgroups>) -> Self {
        Self { state, own, cgroups, secrets: HostSecrets::default(), spares: KeeperPool::default() }
    }

    pub fn keeper_config(&self, spec: &Spec, backend: &Backend) -> KeeperConfig {
        // An init that was started before its keeper was moved would be left in the daemon's cgroup.
        let init = if self.cgroups.is_none() { sandbox::setup_ahead(backend, &spec.rules) } else { None };
        KeeperConfig { user: spec.user.clone(), init, chore: None }
    }

    /// `log` is locked and unclaimed, and `follower` has read all of it. The lock passes to the keeper. Blocks.
    pub fn launch(
        &self,
        params: LaunchParams,
        files: &RunFiles,
        log: File,
        follower: &LogFollower,
    ) -> io::Result<Keeper> {
        let spec = params.spec;
        let IdleKeeper { mut process, id: keeper, channel } =
            self.spares.take(spec.caller_uid, &self.keeper_config(spec, params.backend))?;
        // From here on, an error closes the channel, and the keeper leaves without having claimed the run.
        follower.writer(files, &log)?.note(&RecoveryRecord::Keeper(keeper))?;
        let cgroup = match &self.cgroups {
            Some(cgroups) => cgroups.place(spec, keeper.pid)?,
            None => None,
        };
        let control = socket::listen(&files.control_socket(&spec.id))?;
        let launch = self.message(params, cgroup, None)?;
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
    pub fn inspect(&self, params: LaunchParams, inspect: Inspect) -> io::Result<Result<Inspection, String>> {
        let keeper =
            IdleKeeper::start(&KeeperConfig { user: params.spec.user.clone(), init: None, chore: None })?;
        let can_limit =
            self.cgroups.as_ref().is_some_and(|cgroups| cgroups.enforcement() == Enforcement::Cgroup);
        // The keeper only needs to know whether a run would have a cgroup.
        let cgroup = if can_limit { Some(Cgroup::at("/".as_ref())) } else { None };
        keeper.channel.send(&self.message(params, cgroup, Some(inspect))?, &[])?;
        keeper.answer(LEASE)
    }

    /// The most bytes that a checkpoint may copy, so that it neither fills the disk nor outgrows retention. Blocks.
    pub fn checkpoint_room(&self, settings: &Settings) -> io::Result<u64> {
        let space = disk::space(self.state.path())?;
        let limits = settings.user_quota.into_iter().chain(settings.retention_size).map(|size| size.0);
        Ok(limits.fold(space.free.saturating_sub(settings.free_space_floor(space.total).0), u64::min))
    }

    fn message(
        &self,
        params: LaunchParams,
        cgroup: Option<Cgroup>,
        inspect: Option<Inspect>,
    ) -> io::Result<Launch> {
        let LaunchParams { spec, values, backend, own, settings, daily, revision } = params;
        let mut own = own.clone();
        own.sealed.extend(settings.secrets.values().map(|secret| secret.file.clone()));
        let homes = self.state.homes_of(&spec.user).map_err(io::Error::other)?;
        let secrets = self.secrets.list();
        let mut checkpoint_room = 0;
        if spec.checkpoint.is_some() && inspect.is_none() {
            // On a full disk this fails, and so will the checkpoint. The keeper then says so.
            if self.state.add_checkpoint_user(&spec.user).is_ok() {
                checkpoint_room = self.checkpoint_room(settings)?;
            }
        }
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
            checkpoint_room,
            prices: settings.prices.clone(),
            daily,
            revision,
            inspect,
        })
    }
}
