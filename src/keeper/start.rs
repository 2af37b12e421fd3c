//! Takes a run from its spec to a live agent, or to the reason why there is none.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{task::JoinHandle, time::sleep};

use super::{
    checkpoints::RunCheckpoints,
    copies,
    environment::{self, RunDirs},
    gateway::{DivertedNetwork, Gateway, InitSockets},
    home, jvm,
    logger::RunLogger,
    login,
    sandbox_process::SandboxProcess,
    streams::{self, Streams},
    tamper::TamperMonitor,
};
use crate::{
    adapter::REPORT_FILE,
    ipc::init::StartFailure,
    ipc::{
        init::{AgentStart, FromInit, InitRunConfig, InitSetup, Isolation},
        launch::Launch,
        log::RecoveryRecord,
    },
    model::{Access, Env, EventKind, Exit, Grant, Inherited, Outcome, Reason, SandboxReport},
    sandbox::{self, Prepared, ResolveError, Resolved, backend::landlock::Served},
    sandbox::{CertificateListings, CopiesToMount},
    sys::{
        inherited, mark, process,
        socket::Attached,
        tree::{self, Reaped},
    },
    workspace::checkpoint::Coverage,
    workspace::held::PrivateCopies,
};

/// The user may replace a file that bwrap is to cover while the sandbox is being set up.
const MAX_ATTEMPTS: u32 = 30;
/// What each failed attempt adds to the longest pause. All pauses together stay well inside the keeper's lease.
const PAUSE_STEP: Duration = Duration::from_millis(25);

/// What is under way before a run's paths are resolved.
pub struct EarlyWork {
    /// An init that has had its [`InitSetup`]. It is taken when it is used.
    pub sandbox_process: Option<SandboxProcess>,
    pub certificates: CertificateListings,
    /// Done when the run's spec would outlast a power cut.
    pub synced: JoinHandle<io::Result<()>>,
}

pub struct Started {
    pub sandbox_process: SandboxProcess,
    pub agent_pid: i32,
    pub init_pid: i32,
    pub report: SandboxReport,
    pub resolved: Resolved,
    pub tamper_monitor: TamperMonitor,
    pub copies: PrivateCopies,
    pub streams: Streams,
    pub checkpoints: Option<Rc<RunCheckpoints>>,
    pub served: Option<Arc<Served>>,
}

/// A sandbox that has been started, and that has no agent in it yet.
struct PendingSandbox {
    process: SandboxProcess,
    resolved: Resolved,
    report: SandboxReport,
    tamper_monitor: TamperMonitor,
    copies: PrivateCopies,
    prepared: Prepared,
    /// For a run that may have checkpoints.
    coverage: Option<Coverage>,
}

/// Whether a file was replaced or removed during the set-up, as when a worktree is removed just then.
fn paths_have_changed(resolved: &Resolved, tamper_monitor: &TamperMonitor) -> bool {
    let is_gone = |grant: &Grant| {
        grant.path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    tamper_monitor.is_stale() || resolved.plan.grants.iter().any(is_gone)
}

/// What came with init's `Ready` message.
struct InitReady {
    proxy_port: Option<u16>,
    attached: Attached,
    /// Under bwrap.
    network: Option<DivertedNetwork>,
}

fn spawn_error(message: impl ToString) -> Outcome {
    Outcome::imposed(Reason::SpawnError, message.to_string())
}

fn resolve_failure(error: ResolveError) -> Outcome {
    let exit_code = matches!(error, ResolveError::NoProgram(_)).then_some(127);
    Outcome { exit_code, ..spawn_error(error) }
}

fn io_failure(error: io::Error) -> Outcome {
    spawn_error(format!("cannot start the run: {error}"))
}

fn sandbox_failure(stderr: &str) -> Outcome {
    spawn_error(match stderr {
        "" => "the sandbox ended without starting the command".into(),
        _ => format!("the sandbox did not start: {stderr}"),
    })
}

/// `ended` gives the reason if the run is ended meanwhile. On an error, no process is left.
pub async fn start(
    launch: &mut Launch,
    dirs: &RunDirs,
    gateway: &Gateway,
    early: &mut EarlyWork,
    ended: impl Future<Output = Outcome>,
) -> Result<Started, Outcome> {
    let mut ended = std::pin::pin!(ended);
    for failures in 0..MAX_ATTEMPTS {
        if failures > 0 {
            tokio::select! {
                outcome = &mut ended => return Err(outcome),
                () = sleep(pause(failures)) => {}
            }
        }
        let mut pending = match spawn_sandbox(launch, dirs, early).await {
            Ok(pending) => pending,
            Err(ResolveError::Changed(_)) => continue,
            Err(error) => return Err(resolve_failure(error)),
        };
        let mut network = None;
        let readiness = async {
            record_helper(&gateway.logger, pending.process.pid)?;
            let mut message = pending.process.recv().await;
            if let Some((FromInit::Network, attached)) = &mut message {
                network = attached.fds.pop().map(|namespace| gateway.divert(namespace)).transpose()?;
                message = pending.process.recv().await;
            }
            Ok(message)
        };
        let received = tokio::select! {
            biased;
            outcome = &mut ended => Err(outcome),
            received = readiness => received.map_err(io_failure),
        };
        match received {
            Ok(Some((FromInit::Ready { proxy_port }, attached))) if !pending.tamper_monitor.is_stale() => {
                let ready = InitReady { proxy_port, attached, network };
                let begun = RunCheckpoints::begin(launch, pending.coverage.take(), &gateway.logger, ended);
                let checkpoints = match begun.await {
                    Ok(checkpoints) => checkpoints,
                    Err(outcome) => {
                        pending.process.end().await;
                        return Err(outcome);
                    }
                };
                let started = start_agent(pending, ready, launch, dirs, gateway, &mut early.synced).await;
                if let (Err(_), Some(checkpoints)) = (&started, &checkpoints) {
                    checkpoints.finish().await;
                }
                return Ok(Started { checkpoints, ..started? });
            }
            Ok(_) => {
                let stderr = pending.process.end().await;
                if !paths_have_changed(&pending.resolved, &pending.tamper_monitor) {
                    return Err(sandbox_failure(&stderr));
                }
            }
            Err(outcome) => {
                pending.process.end().await;
                return Err(outcome);
            }
        }
    }
    Err(spawn_error(format!(
        "a protected or denied file was removed or replaced during each of {MAX_ATTEMPTS} tries to set up the sandbox; \
         stop what keeps replacing it, or name its directory in the policy"
    )))
}

/// Random, because launches that all try again at once slow each other down, and so all lose again.
fn pause(failures: u32) -> Duration {
    (PAUSE_STEP * failures).mul_f64(f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX))
}

/// Logs a process of the sandbox, so that the daemon can kill it if the keeper dies.
fn record_helper(logger: &RunLogger, pid: i32) -> io::Result<()> {
    if let Some(helper) = process::identify(pid) {
        logger.note(&RecoveryRecord::Helper(helper))?;
    }
    Ok(())
}

/// Resolves the run's paths, and starts init under the run's backend.
async fn spawn_sandbox(
    launch: &Launch,
    dirs: &RunDirs,
    early: &mut EarlyWork,
) -> Result<PendingSandbox, ResolveError> {
    let certificates = std::mem::take(&mut early.certificates);
    let (mut resolved, report) = sandbox::plan(launch, &dirs.workspace, &dirs.provided, certificates)?;
    let borrowed = login::borrow(launch, &dirs.provided.home, &mut resolved);
    if !resolved.setup.has_credential
        && resolved.login.is_none()
        && let Err(missing) = home::check_credential(launch, &dirs.provided.home)
    {
        borrowed?;
        return Err(missing);
    }
    resolved.login_warnings.extend(borrowed.err().map(|error| error.to_string()));
    home::plant(&dirs.provided.home, &mut resolved);
    let mut copies = PrivateCopies::new(&launch.homes, &launch.spec.id);
    let (process, prepared) = copy_and_spawn(launch, &mut resolved, &mut copies, early).await?;
    process.send(
        &InitRunConfig { terminal: launch.spec.terminal, scratch: dirs.provided.temp_dir.clone() },
        &[],
    );
    let cover = |_| Coverage::new(launch, &dirs.workspace, &resolved.plan, &resolved.protected);
    let coverage = launch.spec.checkpoint.map(cover);
    // This surveys the protected files while the sandbox is being set up.
    let features = launch.backend.features();
    let recovered = if features.binds_in_init { &copies.mounts[..] } else { &[] };
    let tamper_monitor = TamperMonitor::new(&mut resolved, features.uses_mounts, recovered);
    resolved.handles.clear();
    Ok(PendingSandbox { process, resolved, report, tamper_monitor, copies, prepared, coverage })
}

/// Makes the private copies, and starts an init that has had its `InitSetup`.
async fn copy_and_spawn(
    launch: &Launch,
    resolved: &mut Resolved,
    copies: &mut PrivateCopies,
    early: &mut EarlyWork,
) -> io::Result<(SandboxProcess, Prepared)> {
    let paths = copies::choose(launch, resolved);
    // Where init mounts the copies, bwrap needs only their directory, and can start while they are written.
    let expected = if launch.backend.features().binds_in_init { copies.expect(&paths) } else { Vec::new() };
    let mut started = None;
    if !expected.is_empty() {
        let mut prepared = sandbox::prepare(
            launch,
            resolved,
            CopiesToMount { directory: copies.directory(), mounts: &expected },
        )?;
        started = Some((SandboxProcess::spawn(&mut prepared.command)?, prepared));
    }
    copies::make(copies, &paths, launch, resolved);
    if let Some((process, _)) = started.take_if(|_| copies.mounts != expected) {
        process.end().await;
    }
    let (process, mut prepared) = match started {
        Some(started) => started,
        None => {
            let mut prepared = sandbox::prepare(
                launch,
                resolved,
                CopiesToMount { directory: copies.directory(), mounts: &copies.mounts },
            )?;
            // The keeper's only child may have been killed while it waited for a run.
            if let Some(waiting) = early.sandbox_process.take()
                && matches!(tree::reap(), Reaped::NoneReady)
            {
                return Ok((waiting, prepared));
            }
            (SandboxProcess::spawn(&mut prepared.command)?, prepared)
        }
    };
    prepared.inherited.clear();
    process.send(&InitSetup { isolation: prepared.isolation.clone(), nested: launch.spec.rules.nested }, &[]);
    Ok((process, prepared))
}

/// Has init start the agent, and ends the sandbox if that fails.
async fn start_agent(
    mut pending: PendingSandbox,
    mut ready: InitReady,
    launch: &mut Launch,
    dirs: &RunDirs,
    gateway: &Gateway,
    synced: &mut JoinHandle<io::Result<()>>,
) -> Result<Started, Outcome> {
    let sent = send_agent_start(&mut pending, &mut ready, launch, dirs, gateway, synced).await;
    let PendingSandbox { process, resolved, report, tamper_monitor, copies, .. } = pending;
    let (init_pid, streams, served) = match sent {
        Ok(sent) => sent,
        Err(error) => {
            process.end().await;
            return Err(io_failure(error));
        }
    };
    let failure = match recv_agent_pid(&process).await {
        Ok(Some(agent_pid)) => {
            return Ok(Started {
                sandbox_process: process,
                agent_pid,
                init_pid,
                report,
                resolved,
                tamper_monitor,
                copies,
                streams,
                checkpoints: None,
                served,
            });
        }
        Ok(None) => None,
        Err(outcome) => Some(outcome),
    };
    drop(streams);
    let stderr = process.end().await;
    Err(failure.unwrap_or_else(|| sandbox_failure(&stderr)))
}

/// Prepares everything that must be there before the agent is, and then sends init the agent's command. Returns
/// init's pid, the keeper's ends of the agent's streams, and what the keeper serves under Landlock.
async fn send_agent_start(
    pending: &mut PendingSandbox,
    ready: &mut InitReady,
    launch: &mut Launch,
    dirs: &RunDirs,
    gateway: &Gateway,
    synced: &mut JoinHandle<io::Result<()>>,
) -> io::Result<(i32, Streams, Option<Arc<Served>>)> {
    let PendingSandbox { process, resolved, prepared, .. } = pending;
    // Where the kernel does not name senders there is no bwrap either, and init is the keeper's own child.
    let init_pid = ready.attached.sender.unwrap_or(process.pid);
    record_helper(&gateway.logger, init_pid)?;
    if let Some(init) = process::identify(init_pid)
        && mark::is_on(init_pid, init)?
    {
        gateway.logger.note(&RecoveryRecord::Marked(init))?;
    } else if matches!(prepared.isolation, Isolation::Landlock { .. }) {
        resolved.warnings.push(
            "the run's processes cannot be marked, so they would live on if its keeper and its init were both killed; \
             start the daemon with `ulimit -x unlimited` and a /proc without hidepid"
                .into(),
        );
    }
    if let Some(cgroup) = &launch.cgroup {
        cgroup.add(init_pid)?;
    }

    // `FromInit::Ready` says in which order the descriptors come.
    let mut fds = std::mem::take(&mut ready.attached.fds).into_iter();
    let proxy_fd = match &prepared.isolation {
        Isolation::Namespaces { .. } | Isolation::Landlock { .. } => fds.next(),
        Isolation::Seatbelt | Isolation::None => prepared.listener.take().map(OwnedFd::from),
    };
    let served = match (&mut prepared.ruleset, &dirs.provided.temp_dir) {
        (Some(ruleset), Some(temp_dir)) => Some(Served::new(launch, &resolved.plan, temp_dir, ruleset)?),
        _ => None,
    };
    let sockets = InitSockets {
        fd: proxy_fd,
        network: ready.network.take(),
        port: ready.proxy_port,
        init_pid,
        served: served.clone(),
    };
    home::add_credentials(launch, resolved);
    super::trust::adopt_settings(launch, &mut resolved.env);
    let endpoint = gateway.open(launch, &prepared.isolation, resolved, sockets)?;
    if let Some(run_home) = &dirs.provided.run_home {
        let placeholders = endpoint.as_ref().map(|endpoint| endpoint.placeholders.clone());
        home::fill(run_home, resolved, &placeholders.unwrap_or_default())?;
    }
    let authorities = endpoint.as_ref().map_or(&[][..], |endpoint| &endpoint.authorities);
    let is_tmp_served = served.as_ref().is_some_and(|served| served.has_tmp());
    if let Some(served) = served.clone() {
        served.trust(authorities);
        let logger = gateway.logger.clone();
        tokio::task::spawn_local(
            served.warn(move |about, message| logger.event(&EventKind::concern(about, message))),
        );
    }
    let (master, slave) = (fds.next(), fds.next());
    let (agent_ends, streams) = match (master, &slave) {
        (Some(master), Some(slave)) => streams::terminal(master, slave, launch.spec.pipes)?,
        _ => streams::pipes()?,
    };
    let mut passed: Vec<OwnedFd> = agent_ends.into();
    if let Some(mut ruleset) = prepared.ruleset.take() {
        // The agent's terminal can be opened again as /dev/stdout, like a pipe.
        if let Some(slave) = &slave {
            ruleset.allow(slave.as_fd(), Access::Write)?;
        }
        passed.push(ruleset.into_fd()?);
    }
    let (mut env, warnings) =
        environment::complete(launch, dirs, resolved, prepared.temp_dir.as_deref(), endpoint.as_ref());
    resolved.warnings.extend(warnings);
    resolved.warnings.extend(jvm::fill_stores(&mut prepared.trust_stores, authorities, &mut env)?);
    if let Some(endpoint) = endpoint {
        let can_write_tmp = is_tmp_served
            || env.get("TMPDIR") == Some("/tmp")
            || resolved.plan.access("/tmp".as_ref()) == Access::Write;
        jvm::amend(&mut env, &endpoint, &launch.spec.rules.network, can_write_tmp);
        let temp_dir = Path::new(env.get("TMPDIR").unwrap_or_default());
        launch.values.files.0.extend(environment::files(resolved, endpoint, temp_dir));
    }
    if let Some(config) = &resolved.mise_config {
        launch.values.files.set(environment::MISE_CONFIG, config);
    }
    let (inherited, lacking) = launch.values.inherited.within(&inherited::own());
    if !lacking.is_empty() {
        resolved.warnings.push(Inherited::explain(&lacking));
    }
    let message = agent_start_message(launch, resolved, env, inherited);
    synced.await?.map_err(|error| io::Error::other(format!("cannot sync its spec: {error}")))?;
    process.send(&message, &passed.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    Ok((init_pid, streams, served))
}

/// An adapter's arguments and variables may name `$TMPDIR/pinfold-NAME`, which only now has a place.
fn agent_start_message(
    launch: &Launch,
    resolved: &Resolved,
    mut env: Env,
    inherited: Inherited,
) -> AgentStart {
    let spec = &launch.spec;
    let temp_dir = PathBuf::from(env.get("TMPDIR").unwrap_or_default());
    let mut command = spec.command.clone();
    let mut report = None;
    if let Some(program) = &resolved.program {
        command[0] = program.path.to_string_lossy().into();
        // For a shim that the agent starts.
        env.set("PINFOLD_PROGRAM", &command[0]);
        if command.iter().any(|word| word.ends_with(REPORT_FILE)) {
            report = Some(temp_dir.join(REPORT_FILE));
        }
        for word in command.iter_mut().chain(env.0.values_mut()) {
            *word = word.replace("$TMPDIR/pinfold-", &temp_dir.join("pinfold-").to_string_lossy());
        }
    }
    let files =
        launch.values.files.0.iter().map(|(name, text)| (temp_dir.join(name), text.clone())).collect();
    AgentStart { command, env, cwd: resolved.plan.cwd.clone(), umask: spec.umask, inherited, files, report }
}

/// `None` if init went away before it had forked.
async fn recv_agent_pid(process: &SandboxProcess) -> Result<Option<i32>, Outcome> {
    let mut pid = None;
    loop {
        match process.recv().await {
            Some((FromInit::Forked, attached)) => pid = attached.sender,
            Some((FromInit::Started(seen_by_init), _)) => return Ok(pid.or(Some(seen_by_init))),
            Some((FromInit::Failed(StartFailure { message, code }), _)) => {
                let outcome = spawn_error(message);
                return Err(match code {
                    Some(code) => outcome.with_exit(Exit::Code(code)),
                    None => outcome,
                });
            }
            // An init that dies after the fork may have started the agent, so that is no spawn error.
            _ => return Ok(pid),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn launches_that_fail_together_try_again_at_different_times() {
        let pauses: HashSet<_> = (0..100).map(|_| pause(10)).collect();
        assert!(pauses.len() > 90 && pauses.iter().all(|pause| *pause <= PAUSE_STEP * 10), "{pauses:?}");
    }
}
