//! Takes a run from its spec to a live agent, or to the reason why there is none.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{task::JoinHandle, time::sleep};

use super::{
    clients,
    environment::{self, RunDirs},
    gateway::{Gateway, InitSockets},
    home,
    logger::RunLogger,
    sandbox_process::SandboxProcess,
    streams::{self, Streams},
    tamper::TamperMonitor,
};
use crate::{
    adapter::REPORT_FILE,
    ipc::{
        init::{AgentStart, FromInit, InitRunConfig, InitSetup, Isolation},
        launch::Launch,
        log::RecoveryRecord,
    },
    model::{Access, Env, Exit, Grant, Outcome, Reason, SandboxReport},
    sandbox::{self, Prepared, ResolveError, Resolved},
    sys::{
        mark, process,
        socket::Attached,
        tree::{self, Reaped},
    },
};

/// The user's own git replaces `.git/config` whenever it likes, and may do so while a sandbox is being set up.
const MAX_ATTEMPTS: u32 = 30;
/// What each failed attempt adds to the longest pause. All pauses together stay well inside the keeper's lease.
const PAUSE_STEP: Duration = Duration::from_millis(25);

/// What is under way before a run's paths are resolved.
pub struct Ahead {
    /// An init that has had its [`InitSetup`]. It is taken when it is used.
    pub family: Option<SandboxProcess>,
    /// Done when the run's spec would outlast a power cut.
    pub synced: JoinHandle<io::Result<()>>,
}

pub struct Started {
    pub family: SandboxProcess,
    pub agent_pid: i32,
    pub init_pid: i32,
    pub report: SandboxReport,
    pub resolved: Resolved,
    pub guard: TamperMonitor,
    pub streams: Streams,
}

/// A sandbox whose init is waiting for the agent.
struct Ready {
    family: SandboxProcess,
    resolved: Resolved,
    report: SandboxReport,
    guard: TamperMonitor,
    prepared: Prepared,
    proxy_port: Option<u16>,
    attached: Attached,
}

fn spawn_error(message: impl ToString) -> Outcome {
    Outcome::imposed(Reason::SpawnError, message.to_string())
}

fn unprepared(error: ResolveError) -> Outcome {
    let exit_code = matches!(error, ResolveError::NoProgram(_)).then_some(127);
    Outcome { exit_code, ..spawn_error(error) }
}

fn cannot(error: io::Error) -> Outcome {
    spawn_error(format!("cannot start the run: {error}"))
}

/// `ended` gives the reason if the run is ended meanwhile. On an error, no process is left.
pub async fn start(
    launch: &mut Launch,
    around: &RunDirs,
    gateway: &Gateway,
    ahead: &mut Ahead,
    ended: impl Future<Output = Outcome>,
) -> Result<Started, Outcome> {
    let mut ended = std::pin::pin!(ended);
    for failed in 0..MAX_ATTEMPTS {
        if failed > 0 {
            tokio::select! {
                outcome = &mut ended => return Err(outcome),
                () = sleep(pause(failed)) => {}
            }
        }
        let (family, resolved, report, guard, prepared) = match begin(launch, around, ahead) {
            Err(ResolveError::Changed(_)) => continue,
            begun => begun.map_err(unprepared)?,
        };
        let heard = tokio::select! {
            biased;
            outcome = &mut ended => Err(outcome),
            heard = async { note(&gateway.journal, family.pid)?; Ok(family.hear().await) } => heard.map_err(cannot),
        };
        match heard {
            Ok(Some((FromInit::Ready { proxy_port }, attached))) if !guard.is_stale() => {
                return release(
                    Ready { family, resolved, report, guard, prepared, proxy_port, attached },
                    launch,
                    around,
                    gateway,
                    &mut ahead.synced,
                )
                .await;
            }
            heard => {
                let complaint = family.end().await;
                // As when a worktree is removed just then.
                let is_gone = |grant: &Grant| {
                    grant.path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
                };
                if !heard.map(|_| guard.is_stale() || resolved.plan.grants.iter().any(is_gone))? {
                    return Err(explain(&complaint));
                }
            }
        }
    }
    Err(spawn_error(format!(
        "a protected or denied file was removed or replaced during each of {MAX_ATTEMPTS} tries to set up the sandbox; \
         stop what keeps replacing it, or name its directory in the policy"
    )))
}

/// Random, because launches that all try again at once slow each other down, and so all lose again.
fn pause(failed: u32) -> Duration {
    (PAUSE_STEP * failed).mul_f64(f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX))
}

fn explain(complaint: &str) -> Outcome {
    spawn_error(match complaint {
        "" => "the sandbox ended without starting the command".into(),
        _ => format!("the sandbox did not start: {complaint}"),
    })
}

fn note(journal: &RunLogger, pid: i32) -> io::Result<()> {
    process::identify(pid).map_or(Ok(()), |helper| journal.note(&RecoveryRecord::Helper(helper)))
}

fn begin(
    launch: &Launch,
    around: &RunDirs,
    ahead: &mut Ahead,
) -> Result<(SandboxProcess, Resolved, SandboxReport, TamperMonitor, Prepared), ResolveError> {
    let (mut resolved, report) = sandbox::plan(launch, &around.workspace, &around.provided)?;
    home::check_credential(launch, &around.provided.home)?;
    let mut prepared = sandbox::prepare(launch, &resolved)?;
    let setup = InitSetup { cage: prepared.cage.clone(), nested: launch.spec.rules.nested };
    // The keeper's only child may have been killed while it waited for a run.
    let waiting = ahead.family.take().filter(|_| matches!(tree::reap(), Reaped::NoneReady));
    let family = waiting.map_or_else(|| SandboxProcess::spawn(&mut prepared.command, &setup), Ok)?;
    prepared.inherited.clear();
    family.tell(
        &InitRunConfig { terminal: launch.spec.terminal, scratch: around.provided.temp_dir.clone() },
        &[],
    );
    // While the sandbox is being set up.
    let guard = TamperMonitor::new(&mut resolved, launch.backend.features().uses_mounts);
    resolved.handles.clear();
    Ok((family, resolved, report, guard, prepared))
}

/// Gets everything ready that must be there before the agent is, and then starts it.
async fn release(
    mut ready: Ready,
    launch: &mut Launch,
    around: &RunDirs,
    gateway: &Gateway,
    synced: &mut JoinHandle<io::Result<()>>,
) -> Result<Started, Outcome> {
    let told = tell_to_start(&mut ready, launch, around, gateway, synced).await.map_err(cannot);
    let Ready { family, resolved, report, guard, .. } = ready;
    let started = match told {
        Ok(told) => agent_pid(&family).await.map(|pid| pid.map(|pid| (pid, told))),
        Err(outcome) => Err(outcome),
    };
    match started {
        Ok(Some((agent_pid, (init_pid, streams)))) => {
            Ok(Started { family, agent_pid, init_pid, report, resolved, guard, streams })
        }
        failed => {
            let complaint = family.end().await;
            Err(failed.err().unwrap_or_else(|| explain(&complaint)))
        }
    }
}

/// Returns init's pid, and the keeper's ends of the agent's streams.
async fn tell_to_start(
    ready: &mut Ready,
    launch: &mut Launch,
    around: &RunDirs,
    gateway: &Gateway,
    synced: &mut JoinHandle<io::Result<()>>,
) -> io::Result<(i32, Streams)> {
    let Ready { family, resolved, prepared, attached, .. } = ready;
    // Where the kernel does not name senders there is no bwrap either, and init is the keeper's own child.
    let init_pid = attached.sender.unwrap_or(family.pid);
    note(&gateway.journal, init_pid)?;
    if let Some(init) = process::identify(init_pid)
        && mark::is_on(init_pid, init)?
    {
        gateway.journal.note(&RecoveryRecord::Marked(init))?;
    } else if matches!(prepared.cage, Isolation::Landlock { .. }) {
        resolved.warnings.push(
            "the run's processes cannot be marked, so they would live on if its keeper and its init were both killed; \
             start the daemon with `ulimit -x unlimited` and a /proc without hidepid"
                .into(),
        );
    }
    launch.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.add(init_pid))?;

    let mut fds = std::mem::take(&mut attached.fds).into_iter();
    let passes_one = matches!(prepared.cage, Isolation::Namespaces { .. } | Isolation::Landlock { .. });
    let has_ports = matches!(&prepared.cage, Isolation::Namespaces { ports, .. } if !ports.is_empty());
    let offer = InitSockets {
        fd: fds.by_ref().take(usize::from(passes_one)).next().or(prepared.listener.take().map(OwnedFd::from)),
        socket_maker: fds.by_ref().take(usize::from(has_ports)).next(),
        port: ready.proxy_port,
        init_pid,
    };
    let way = gateway.open(launch, &prepared.cage, &resolved.plan, offer)?;
    let (agent_ends, streams) = fds
        .next()
        .zip(fds.next())
        .map_or_else(streams::pipes, |(master, own)| streams::terminal(master, own))?;
    let mut passed: Vec<OwnedFd> = agent_ends.into();
    if let Some(mut ruleset) = prepared.ruleset.take() {
        // Its terminal can be opened again as /dev/stdout, like a pipe.
        launch.spec.terminal.map(|_| ruleset.allow(passed[0].as_fd(), Access::Write)).transpose()?;
        passed.push(ruleset.into_fd()?);
    }
    let (env, warnings) =
        environment::complete(launch, around, resolved, prepared.temp_dir.as_deref(), way.as_ref());
    resolved.warnings.extend(warnings);
    let temp_dir = Path::new(env.get("TMPDIR").unwrap_or_default());
    launch.values.files.0.extend(way.into_iter().flat_map(|way| clients::files(way, temp_dir)));
    let start = orders_for_init(launch, resolved, env);
    synced.await?.map_err(|error| io::Error::other(format!("cannot sync its spec: {error}")))?;
    family.tell(&start, &passed.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    Ok((init_pid, streams))
}

/// An adapter's arguments and variables may name `$TMPDIR/pinfold-NAME`, which only now has a place.
fn orders_for_init(launch: &Launch, resolved: &Resolved, mut env: Env) -> AgentStart {
    let (spec, temp_dir) = (&launch.spec, PathBuf::from(env.get("TMPDIR").unwrap_or_default()));
    let (mut command, mut report) = (spec.command.clone(), None);
    if let Some(program) = &resolved.program {
        command[0] = program.path.to_string_lossy().into();
        report = command.iter().any(|word| word.ends_with(REPORT_FILE)).then(|| temp_dir.join(REPORT_FILE));
        for word in command.iter_mut().chain(env.0.values_mut()) {
            *word = word.replace("$TMPDIR/pinfold-", &temp_dir.join("pinfold-").to_string_lossy());
        }
    }
    let files =
        launch.values.files.0.iter().map(|(name, text)| (temp_dir.join(name), text.clone())).collect();
    AgentStart { command, env, cwd: resolved.plan.workspace.clone(), umask: spec.umask, files, report }
}

/// `None` if init went away before it had forked.
async fn agent_pid(family: &SandboxProcess) -> Result<Option<i32>, Outcome> {
    let mut pid = None;
    loop {
        match family.hear().await {
            Some((FromInit::Forked, attached)) => pid = attached.sender,
            Some((FromInit::Started(seen_by_init), _)) => return Ok(pid.or(Some(seen_by_init))),
            Some((FromInit::Failed { message, code }, _)) => {
                return Err(code.into_iter().map(Exit::Code).fold(spawn_error(message), Outcome::with_exit));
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
