//! A run from its claim to its `ended` event.

use std::{future::pending, io, os::unix::net::UnixListener, rc::Rc, time::Instant};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_local,
};

use super::{
    agent_session::AgentSession,
    control::{Control, ControlCommand},
    deadlines::Deadlines,
    environment::RunDirs,
    file_denials::FileDenialDetector,
    gateway::Gateway,
    logger::RunLogger,
    meter::Meter,
    sandbox_process::SandboxProcess,
    secrets::Secrets,
    start::{Ahead, Started, start},
    stderr::Stderr,
    streams::Input,
    supervisor::{ControlCommands, KILL_TIME, Supervisor},
};
use crate::{
    ipc::{
        init::FromInit,
        launch::Launch,
        log::{RecoveryRecord, Stream},
    },
    model::{EventKind, Outcome, Reason, Resources, Span},
    sys::{
        process::{self, Process},
        tree,
    },
};

pub async fn keep(
    launch: Launch,
    journal: Rc<RunLogger>,
    control: UnixListener,
    stderr: Stderr,
    mut ahead: Ahead,
) -> io::Result<()> {
    let (order, orders) = mpsc::unbounded_channel();
    // The host is shutting down, or the unit that holds the runs is stopping.
    let mut terminate = signal(SignalKind::terminate())?;
    journal.note(&RecoveryRecord::Claimed)?;

    let (input, gateway) = (Rc::new(Input::default()), Gateway::new(&launch, &journal));
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixListener::from_std(control)?;
    spawn_local(
        Control {
            journal: journal.clone(),
            approvals: gateway.approvals.clone(),
            input: input.clone(),
            orders: order.clone(),
        }
        .serve(control),
    );
    let (client, failing) = (launch.spec.attached_to, journal.clone());
    spawn_local(async move {
        let outcome = tokio::select! {
            _ = terminate.recv() => Outcome::shutdown(),
            () = Process::gone(client) => Outcome::client_gone(),
            () = failing.failed.notified() => failing.failure()?,
        };
        order.send(ControlCommand::End(outcome)).ok()
    });

    let (ended, leaving) = run(launch, input, &gateway, orders, &mut ahead)
        .await
        .unwrap_or_else(|never| (EventKind::ended(never), None));
    stderr.record(&journal);
    let finished = journal.finish(&ended);
    // The daemon tells nobody of the end until this process has gone.
    if let Some(family) = leaving.or(ahead.family) {
        family.end().await;
    }
    finished
}

/// Returns the `ended` event once the agent's whole tree is gone, with init and bwrap if they are still on their
/// way out; or else the reason why the agent never started.
async fn run(
    mut launch: Launch,
    input: Rc<Input>,
    gateway: &Gateway,
    mut orders: ControlCommands,
    ahead: &mut Ahead,
) -> Result<(EventKind, Option<SandboxProcess>), Outcome> {
    let around = RunDirs::make(&launch).map_err(|error| Outcome::imposed(Reason::SpawnError, error))?;
    let Started { family, agent_pid, init_pid, report, resolved, mut guard, streams } =
        start(&mut launch, &around, gateway, ahead, order_to_end(&mut orders)).await?;
    let journal = &gateway.journal;
    let (began, limits) = (Instant::now(), launch.spec.rules.limits.clone());
    let meter = Meter::new(&limits, launch.cgroup.clone(), init_pid);
    journal.event(&EventKind::Started {
        pid: agent_pid,
        sandbox: report,
        limits_enforced_by: meter.enforcement(),
        program: resolved.program.map(|program| program.real),
    });
    let warnings = launch.spec.warnings.iter().chain(&resolved.warnings);
    warnings.for_each(|warning| journal.event(&EventKind::warning(warning)));

    let secrets = Secrets::of(&launch.values);
    let clues = FileDenialDetector::new(launch.backend.clone(), resolved.plan, journal, secrets.clone());
    let talk = AgentSession::of(&launch, &around.workspace.path.to_string_lossy(), journal, &clues);
    let opened = match &talk {
        Some(talk) => talk.open(streams.input),
        None => Ok((streams.input, launch.values.stdin.take().unwrap_or_default())),
    };
    match opened {
        Ok((inlet, text)) => drop(spawn_local(input.begin(inlet, text, !launch.spec.open_stdin))),
        Err(error) => journal.event(&EventKind::warning(format!("the run's stdin is closed: {error}"))),
    }
    drop(launch);
    let recording_hosts = spawn_local(gateway.clone().record_hosts());
    let recording = streams.output.record(listener(journal, &clues, &talk));

    let mut watch = Supervisor {
        family: &family,
        init_pid,
        init: process::identify(init_pid).and_then(Process::open),
        talk: talk.as_deref(),
        secrets,
        gateway,
        clock: Deadlines::new(&limits, began),
        meter,
        terminal: streams.terminal,
        grace: limits.grace,
        ending: None,
    };
    let (exit, report) = watch.until_exit(&mut orders, guard.watch(journal)).await;
    let duration_ms = Some(Span::from(began.elapsed()).as_millis());
    drop(orders);
    let Supervisor { mut meter, ending, .. } = watch;
    let reaped = reaped_resources(&family).await;
    // Taking a sandbox down and syncing the log each take the kernel a while, and can overlap.
    let leaving = match reaped {
        Some(_) => Some(family),
        None => {
            let mut message = String::from(
                "the run's init died or did not answer, so the keeper killed what was left of the run",
            );
            let complaint = family.end().await;
            if !complaint.is_empty() {
                message += &format!("; init wrote: {complaint}");
            }
            journal.event(&EventKind::warning(message));
            None
        }
    };
    if !recording.drain().await {
        let message =
            "the run's output was still open after its processes had ended; the rest is not recorded";
        journal.event(&EventKind::warning(message));
    }
    talk.iter().for_each(|talk| talk.finish(report.as_deref()));
    clues.finish().await;
    recording_hosts.abort();
    gateway.close();
    let breach = guard.finish(journal);

    // A limit can be met in the run's last moment, or by the output that it left in a pipe. That also outweighs
    // a success, of which a lingering agent's is the one that pinfold imposes.
    let (lingered, ended) = match ending.map(|ending| ending.outcome) {
        // The agent may have gone back to work since it was found to linger.
        Some(outcome) if outcome.lingered => (talk.as_deref().map(AgentSession::lingering), None),
        other => (None, other),
    };
    let imposed = ended.or(breach).or_else(|| meter.last_check(journal)).or_else(|| journal.failure());
    let outcome = match (imposed.or(lingered).or_else(|| talk.as_ref()?.ending()), &talk) {
        (Some(imposed), _) => imposed.with_exit(exit),
        (None, Some(talk)) => talk.judge(Outcome::natural(exit)),
        (None, None) => Outcome::natural(exit),
    };
    let resources = meter.resources(reaped.or_else(tree::reaped_resources));
    Ok((EventKind::Ended { state: outcome.state(), outcome, duration_ms, resources }, leaving))
}

/// Passes output to the log, and then to whatever reads it.
fn listener(
    journal: &Rc<RunLogger>,
    clues: &Rc<FileDenialDetector>,
    talk: &Option<Rc<AgentSession>>,
) -> impl Fn(Stream, &[u8]) + Clone + use<> {
    let (journal, clues, talk) = (journal.clone(), clues.clone(), talk.clone());
    move |stream, bytes| {
        journal.output(stream, bytes);
        talk.iter().for_each(|talk| talk.hear(stream, bytes));
        if stream == Stream::Stderr {
            clues.read_stderr(bytes);
        }
    }
}

/// The daemon passes on no other order until the run has started.
async fn order_to_end(orders: &mut ControlCommands) -> Outcome {
    loop {
        match orders.recv().await {
            Some(ControlCommand::End(outcome)) => return outcome,
            Some(_) => {}
            None => pending().await,
        }
    }
}

async fn reaped_resources(family: &SandboxProcess) -> Option<Resources> {
    match tokio::time::timeout(KILL_TIME, family.hear()).await {
        Ok(Some((FromInit::Finished(resources), _))) => resources,
        _ => None,
    }
}
