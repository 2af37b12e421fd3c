//! `pinfold serve`, from its flags to its first answer.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;

use super::{
    StartError, health, housekeeping,
    lifetime::{IDLE_CHECK, Lifetime},
    listen::Place,
    sandbox,
};
use crate::{
    api::{ApiState, callers::Connections, logging, server},
    config::{Config, Options},
    history::{Retention, SearchIndexer, Telemetry},
    ipc::launch::OwnPaths,
    model::{SandboxState, Span, Timestamp},
    runs::{Cgroups, Launcher, RunStore, Runs, RunsConfig, keep_awake},
    store::{Index, Ledger, Pending, RunFiles, SavedHostStore, SearchIndex, StateDir, StoreError, TenantIds},
    sys::{disk, fd, heap, privilege, process},
    task::Tasks,
};

/// A daemon that is on its way out holds the state for a moment after its socket has gone.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Returns when the daemon has been told to end.
pub fn serve(flags: Options) -> Result<(), StartError> {
    let config = Config::load(&flags)?;
    logging::start(config.log_level);
    config.log_warnings();
    umask(Mode::from_bits_truncate(0o022));
    let activated = fd::take_activated()?.pop().map(Into::into);
    fd::seal_inherited()?;
    let descriptors = fd::raise_limit()?;
    if config.fixed.system {
        if !nix::unistd::geteuid().is_root() {
            return Err(StartError::NotRoot);
        }
        privilege::keep_daemon_capabilities()?;
    }
    let state = lock_state(&config, flags.on_demand)?;
    let place = Place::find(&config.fixed, activated)?;
    heap::limit_heaps(2);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let served = runtime.block_on(run(flags, config, state, place, descriptors));
    // Nothing that is still under way needs finishing: the next daemon finds it on disk.
    runtime.shutdown_background();
    served
}

async fn run(
    flags: Options,
    config: Config,
    state: StateDir,
    place: Place,
    descriptors: u64,
) -> Result<(), StartError> {
    let lifetime = Lifetime::begin()?;
    let task_timeout = task_timeout()?;
    let index = Index::open(&state.path().join("index.db"))?;
    let search = Arc::new(SearchIndex::open(&state.path().join("search.db"))?);
    let pending = Pending::beside(&place.path)?;
    let cgroups = config.fixed.cgroup.as_deref().and_then(open_cgroups);
    let own = own_paths(&config, &place.path, &pending);
    let server_id = state.server_id()?;
    let launcher = Launcher::new(state, own, cgroups);
    let (backend, sandbox) = sandbox::choose(&config, &launcher).await;
    let health_listener = health::listen(config.fixed.health_address).await?;

    let system = config.fixed.system;
    let boot_id = process::boot_id()?;
    let began = Timestamp::now();
    let files = RunFiles::open(&launcher.state.path().join(RunFiles::DIRECTORY))?;
    let ledger = Ledger::open(launcher.state.path().join("spending"))?;
    let saved_hosts = SavedHostStore::open(launcher.state.path().join("saved-hosts"))?;
    let tenants = TenantIds::open(launcher.state.path().join("tenants"))?;
    let store = RunStore { files, index, pending, ledger, saved_hosts, tenants, boot_id };
    let runs = Arc::new(Runs::recover(
        store,
        launcher,
        RunsConfig { policies: config.policies(), backend, system },
    )?);
    let indexer = Arc::new(SearchIndexer::new(&runs, search.clone()));
    if let Err(error) = indexer.repair() {
        tracing::error!("cannot bring the search index up to date: {error}");
    }
    let retention = Arc::new(Retention::new(&runs, search.clone()));
    // Every live keeper has been counted by now, so the scheduler may give out slots.
    runs.scheduler.reconfigure(config.settings.clone());
    runs.grants.revise_all();
    let tasks = Tasks::recover(runs.clone(), task_timeout)?;
    let (listener, socket_file) = place.listen()?;
    match sandbox.state {
        SandboxState::On => tracing::info!(target: logging::ALWAYS, "{}", sandbox.note),
        SandboxState::Off => tracing::warn!(target: logging::ALWAYS, "{}", sandbox.note),
        SandboxState::Unavailable => tracing::error!(target: logging::ALWAYS, "{}", sandbox.note),
    }
    sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&sandbox.note)])?;

    let daemon = Arc::new(ApiState {
        leaving: Default::default(),
        runs: runs.clone(),
        indexer: indexer.clone(),
        retention: retention.clone(),
        tasks,
        sandbox,
        server_id,
        started: Instant::now(),
        system,
        on_demand: flags.on_demand,
        connections: Connections::new(descriptors),
        shut_down: Default::default(),
    });
    tokio::spawn(housekeeping::run(runs.clone(), retention, search));
    tokio::spawn(daemon.tasks.clone().sweep());
    tokio::spawn(indexer.keep_searchable());
    tokio::spawn(Arc::new(Telemetry::new(&runs)).export_spans(began));
    tokio::spawn(keep_awake(runs.scheduler.clone()));
    tokio::spawn(runs.approvals.clone().deny_unattended());
    if let Some(listener) = health_listener {
        tokio::spawn(health::serve(listener, daemon.clone()));
    }
    let serving = tokio::spawn(server::serve(listener, daemon.clone()));
    let ending = lifetime.until_the_end(&daemon, &flags, config, socket_file.as_ref()).await;

    sd_notify::notify(&[NotifyState::Stopping])?;
    if !system && let Some(file) = socket_file {
        file.remove();
    }
    serving.abort();
    daemon.connections.close(ending.farewell()).await;
    runs.launcher.spares.dismiss().await;
    Ok(ending.tell_systemd()?)
}

fn open_cgroups(path: &Path) -> Option<Cgroups> {
    match Cgroups::open(path) {
        Ok(cgroups) => Some(cgroups),
        Err(error) => {
            tracing::warn!("runs get no cgroups, so under systemd a restart will end them: {error}");
            None
        }
    }
}

fn task_timeout() -> Result<Option<Span>, StartError> {
    let parse = |set: std::ffi::OsString| {
        let millis = set.to_str().and_then(|text| text.trim().parse().ok()).filter(|millis| *millis > 0);
        millis.and_then(Span::from_millis).ok_or(StartError::AgentTimeout(set))
    };
    std::env::var_os("AGENT_TIMEOUT_MS").filter(|set| !set.is_empty()).map(parse).transpose()
}

fn lock_state(config: &Config, on_demand: bool) -> Result<StateDir, StoreError> {
    // One whose socket was removed by a logout leaves at its next check.
    let (began, wait) = (Instant::now(), LOCK_WAIT + if on_demand { IDLE_CHECK } else { Duration::ZERO });
    loop {
        match StateDir::open(&config.fixed.state_dir, config.fixed.system) {
            Err(StoreError::InUse { .. }) if began.elapsed() < wait => {
                thread::sleep(Duration::from_millis(10))
            }
            opened => return opened,
        }
    }
}

fn own_paths(config: &Config, socket: &Path, pending: &Pending) -> OwnPaths {
    let sealed = [&config.fixed.state_dir, &config.file, &config.policies().0, socket, pending.path()];
    // A directory is masked only if it is pinfold's by convention, and not one such as /tmp.
    let usual = [Some(&*config.layout.config_dir), config.layout.socket.parent()];
    let mut masked = Vec::new();
    for directory in usual.into_iter().flatten() {
        if sealed.iter().any(|path| path.parent() == Some(directory)) {
            // A missing directory could not be covered, and a run could then make it and write the config.
            let _ = disk::make_dirs(directory, if config.fixed.system { 0o755 } else { 0o700 });
            masked.push(real(directory));
        }
    }
    OwnPaths { masked, sealed: sealed.map(real).into() }
}

/// `path` with its links resolved, as far as it exists.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real(parent).join(name),
        _ => path.into(),
    })
}
