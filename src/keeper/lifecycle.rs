//! A run from its claim to its `ended` event.

use std::{
    cell::OnceCell,
    future::pending,
    io,
    os::unix::net::UnixListener,
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_local,
};

use super::{
    agent_session::AgentSession,
    control::{Control, ControlCommand},
    copies,
    deadlines::Deadlines,
    environment::RunDirs,
    file_denials::FileDenialDetector,
    gateway::Gateway,
    home,
    interactive::SessionFinder,
    logger::RunLogger,
    meter::Meter,
    prompts::PromptRecorder,
    sandbox_process::SandboxProcess,
    secrets::Secrets,
    start::{EarlyWork, Started, start},
    stderr::Stderr,
    streams::Input,
    supervisor::{ControlCommands, KILL_TIME, Supervisor},
    {execs::Execs, jobs::InitJobs, live_paths::LivePaths, live_sandbox::LiveSandbox},
};
use crate::{
    ipc::{
        init::FromInit,
        launch::Launch,
        log::{OutputStream, RecoveryRecord},
    },
    model::{Concern, EventKind, Outcome, Reason, Resources, Span},
    proxy::login,
    sandbox::path_verdict::RunView,
    sys::{
        heap,
        process::{self, Process},
        tree,
    },
    workspace::inferred,
};

/// A run that lasts this long gives back the memory that its launch took.
const SETTLED: Duration = Duration::from_secs(1);

pub async fn keep(
    launch: Launch,
    logger: Rc<RunLogger>,
    control: UnixListener,
    stderr: Stderr,
    mut early: EarlyWork,
) -> io::Result<()> {
    let (command_sender, commands) = mpsc::unbounded_channel();
    // The host is shutting down, or the unit that holds the runs is stopping.
    let mut terminate = signal(SignalKind::terminate())?;
    logger.note(&RecoveryRecord::Claimed)?;

    let input = Rc::new(Input::default());
    let gateway = Gateway::new(&launch, &logger);
    let live = Rc::new(OnceCell::new());
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixListener::from_std(control)?;
    spawn_local(
        Control {
            logger: logger.clone(),
            approvals: gateway.approvals.clone(),
            input: input.clone(),
            budget: gateway.budget.clone(),
            commands: command_sender.clone(),
            network: gateway.network.clone(),
            sandbox: live.clone(),
        }
        .serve(control),
    );
    let client = launch.spec.attached_to;
    let failing = logger.clone();
    spawn_local(async move {
        let outcome = tokio::select! {
            _ = terminate.recv() => Outcome::shutdown(),
            () = Process::gone(client) => Outcome::client_gone(),
            () = failing.failed.notified() => failing.failure()?,
        };
        command_sender.send(ControlCommand::End(outcome)).ok()
    });

    let (ended, exiting_sandbox) = match run(launch, input, &gateway, &live, commands, &mut early).await {
        Ok(ended) => ended,
        Err(never_started) => (EventKind::ended(never_started), None),
    };
    login::finish().await;
    stderr.record(&logger);
    let finished = logger.finish(&ended);
    // The daemon tells nobody of the end until this process has gone.
    if let Some(sandbox_process) = exiting_sandbox.or(early.sandbox_process) {
        sandbox_process.end().await;
    }
    finished
}

/// Returns the `ended` event once the agent's whole tree is gone, with init and bwrap if they are still on their
/// way out; or else the reason why the agent never started.
async fn run(
    mut launch: Launch,
    input: Rc<Input>,
    gateway: &Gateway,
    live: &OnceCell<Rc<LiveSandbox>>,
    mut commands: ControlCommands,
    early: &mut EarlyWork,
) -> Result<(EventKind, Option<SandboxProcess>), Outcome> {
    let dirs = RunDirs::make(&launch).map_err(|error| Outcome::imposed(Reason::SpawnError, error))?;
    let finder = SessionFinder::of(&launch, dirs.provided.history(), &gateway.logger);
    let Started {
        sandbox_process,
        agent_pid,
        init_pid,
        report,
        resolved,
        mut tamper_monitor,
        mut copies,
        streams,
        checkpoints,
        served,
    } = start(&mut launch, &dirs, gateway, early, recv_end_command(&mut commands)).await?;
    let first_turn = input.first_turn().await;
    let logger = &gateway.logger;
    let began = Instant::now();
    let limits = launch.spec.rules.limits.clone();
    let meter = Meter::new(&limits, launch.cgroup.clone(), init_pid);
    logger.event(&EventKind::Started {
        pid: agent_pid,
        sandbox: report,
        limits_enforced_by: meter.enforcement(),
        program: resolved.program.map(|program| program.real),
    });
    for warning in launch.spec.warnings.iter().chain(&resolved.warnings) {
        logger.event(&EventKind::warning(warning));
    }
    copies::record_start(&copies, &launch.spec.id, &dirs.workspace.path, logger);
    for warning in &resolved.login_warnings {
        logger.event(&EventKind::concern(Concern::Login, warning.clone()));
    }
    for warning in &resolved.setup.warnings {
        logger.event(&EventKind::concern(Concern::Settings, warning.clone()));
    }
    for warning in &resolved.git.warnings {
        logger.event(&EventKind::concern(Concern::Git, warning.clone()));
    }

    let (plan, homes, id) = (resolved.plan.clone(), launch.homes.clone(), launch.spec.id.clone());
    let secrets = Secrets::of(&launch.values);
    let view = RunView {
        root: launch.spec.root.clone(),
        backend: launch.backend.clone(),
        plan: resolved.plan,
        command: launch.spec.command.clone(),
        private_home: dirs.provided.home_inside().into(),
        search_paths: RunView::search_paths(&launch.values.env),
    };
    let file_denials = FileDenialDetector::new(id.clone(), view, logger, secrets.clone());
    let session = AgentSession::of(
        &launch,
        &dirs.workspace.cwd.to_string_lossy(),
        gateway,
        &file_denials,
        &checkpoints,
    );
    if launch.spec.assignment.is_some() && (launch.spec.terminal.is_none() || launch.spec.pipes.stdin) {
        input.record_with(PromptRecorder::new(logger, secrets.clone()));
    }
    if let Some(checkpoints) = &checkpoints {
        input.wait_for(checkpoints.clone());
    }
    let opened = match &session {
        Some(session) if !session.only_watches() => session.open(streams.input),
        _ => Ok((streams.input, launch.values.stdin.take().unwrap_or_default())),
    };
    let finding = finder.clone().map(|finder| {
        input.show_to(finder.clone());
        spawn_local(finder.watch())
    });
    match opened {
        Ok((inlet, text)) => {
            spawn_local(first_turn.begin(inlet, text, !launch.spec.open_stdin));
        }
        Err(error) => {
            drop(first_turn);
            logger.event(&EventKind::warning(format!("the run's stdin is closed: {error}")));
        }
    }
    let execs = Rc::new(Execs {
        jobs: InitJobs::new(sandbox_process.sender()),
        logger: logger.clone(),
        file_denials: file_denials.clone(),
        secrets: secrets.clone(),
        served,
        grace: limits.grace,
        table: Default::default(),
        last_active: Default::default(),
    });
    let spec = &launch.spec;
    let is_interactive = spec.assignment.is_some() && spec.terminal.is_some() && !spec.pipes.stdin;
    let sandbox = Rc::new(LiveSandbox {
        execs,
        network: gateway.network.clone(),
        session: session.clone(),
        keyboard: is_interactive.then_some(input),
        is_idle: spec.is_idle(),
        is_ending: Default::default(),
        paths: LivePaths::new(launch, dirs.workspace.clone(), plan.clone()).into(),
    });
    live.get_or_init(|| sandbox.clone());
    spawn_local(async {
        tokio::time::sleep(SETTLED).await;
        heap::trim();
    });
    let recording_hosts = spawn_local(gateway.clone().record_hosts());
    let recording = streams.output.record(output_handler(logger, &file_denials, &session));

    let mut supervisor = Supervisor {
        sandbox_process: &sandbox_process,
        init_pid,
        init: process::identify(init_pid).and_then(Process::open),
        session: session.as_deref(),
        sandbox: &sandbox,
        secrets,
        gateway,
        deadlines: Deadlines::new(&limits, began),
        meter,
        terminal: streams.terminal,
        grace: limits.grace,
        ending: None,
    };
    let (exit, report) =
        supervisor.until_exit(&mut commands, tamper_monitor.watch(&mut copies, logger)).await;
    let duration_ms = Some(Span::from(began.elapsed()).as_millis());
    drop(commands);
    sandbox.end();
    let Supervisor { mut meter, ending, .. } = supervisor;
    let reaped = reaped_resources(&sandbox_process).await;
    // Taking a sandbox down and syncing the log each take the kernel a while, and can overlap.
    let exiting_sandbox = match reaped {
        Some(_) => Some(sandbox_process),
        None => {
            let mut message = String::from(
                "the run's init died or did not answer, so the keeper killed what was left of the run",
            );
            let stderr = sandbox_process.end().await;
            if !stderr.is_empty() {
                message += &format!("; init wrote: {stderr}");
            }
            logger.event(&EventKind::warning(message));
            None
        }
    };
    if !recording.drain().await {
        let message =
            "the run's output was still open after its processes had ended; the rest is not recorded";
        logger.event(&EventKind::warning(message));
    }
    sandbox.execs.jobs.finish().await;
    if let Some(session) = &session {
        session.finish(report.as_deref());
    }
    if let Some((finder, finding)) = finder.zip(finding) {
        finding.abort();
        finder.finish();
    }
    if let Some(run_home) = &dirs.provided.run_home {
        home::warn_of_changed_servers(run_home, logger);
    }
    file_denials.finish().await;
    recording_hosts.abort();
    gateway.close();
    let over_budget = gateway.budget.finish(ending.as_ref().is_some_and(|ending| !ending.outcome.lingered));
    let new_tops = resolved.known_tops.find_new(&plan);
    if let Err(error) = inferred::mark_new(&new_tops, &homes) {
        logger.event(&EventKind::warning(format!("cannot record that the run made a repository: {error}")));
    }
    let breach = tamper_monitor.finish(&copies, logger);
    let mut collected = copies.collect();
    resolved.new_git_files.hold(&homes, &id, &new_tops, &mut collected);
    copies::record_end(collected, logger);
    if let Some(checkpoints) = &checkpoints {
        checkpoints.finish().await;
    }

    // A limit can be met in the run's last moment, or by the output that it left in a pipe. That also outweighs
    // a success, of which a lingering agent's is the one that pinfold imposes.
    let (lingered, ended) = match ending.map(|ending| ending.outcome) {
        // The agent may have gone back to work since it was found to linger.
        Some(outcome) if outcome.lingered => (session.as_deref().map(AgentSession::lingering), None),
        other => (None, other),
    };
    let imposed =
        ended.or(breach).or(over_budget).or_else(|| meter.last_check(logger)).or_else(|| logger.failure());
    let outcome = match (imposed.or(lingered).or_else(|| session.as_ref()?.ending()), &session) {
        (Some(imposed), _) => imposed.with_exit(exit),
        (None, Some(session)) => session.judge(Outcome::natural(exit)),
        (None, None) => Outcome::natural(exit),
    };
    let resources = meter.resources(reaped.or_else(tree::reaped_resources));
    Ok((EventKind::Ended { state: outcome.state(), outcome, duration_ms, resources }, exiting_sandbox))
}

/// Passes output to the log, and then to whatever reads it.
fn output_handler(
    logger: &Rc<RunLogger>,
    file_denials: &Rc<FileDenialDetector>,
    session: &Option<Rc<AgentSession>>,
) -> impl Fn(OutputStream, &[u8]) + Clone + use<> {
    let (logger, file_denials, session) = (logger.clone(), file_denials.clone(), session.clone());
    move |stream, bytes| {
        logger.output(stream, bytes);
        if let Some(session) = &session {
            session.recv(stream, bytes);
        }
        // An agent's stream has its tools' output in events.
        if stream == OutputStream::Stderr || session.is_none() {
            file_denials.read_output(stream, bytes);
        }
    }
}

/// The daemon passes on no other command until the run has started.
async fn recv_end_command(commands: &mut ControlCommands) -> Outcome {
    loop {
        match commands.recv().await {
            Some(ControlCommand::End(outcome)) => return outcome,
            Some(_) => {}
            None => pending().await,
        }
    }
}

async fn reaped_resources(sandbox_process: &SandboxProcess) -> Option<Resources> {
    match tokio::time::timeout(KILL_TIME, sandbox_process.recv()).await {
        Ok(Some((FromInit::Finished(resources), _))) => resources,
        _ => None,
    }
}
