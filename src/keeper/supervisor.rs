//! A run while its main process lives: its deadlines, the daemon's commands, and the steps by which it is ended.

use std::{
    future::pending,
    os::fd::{AsFd, OwnedFd},
    pin::pin,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};

use super::{
    agent_session::AgentSession,
    control::ControlCommand,
    deadlines::{Activity, AgentPhase, DeadlineCheck, Deadlines},
    gateway::Gateway,
    live_sandbox::LiveSandbox,
    meter::Meter,
    sandbox_process::SandboxProcess,
    secrets::Secrets,
};
use crate::{
    ipc::{
        control::Reply,
        init::{FromInit, ToInit},
    },
    model::{Concern, EventKind, Exit, Outcome, ProcessState, Signal, Span, clip},
    sys::{process::Process, states, terminal, time::until},
};

/// How long init has to report after it was told to kill, before it is killed with the rest.
pub const KILL_TIME: Duration = Duration::from_secs(2);
/// Reading about a process can block for as long as that process does.
const SNAPSHOT_TIME: Duration = Duration::from_secs(1);
const MAX_SNAPSHOT: usize = 100;
/// A look at the limits that comes this much too late is recorded.
const LAPSE: Duration = Duration::from_secs(2);

pub type ControlCommands = mpsc::UnboundedReceiver<ControlCommand>;

pub struct Supervisor<'a> {
    pub sandbox_process: &'a SandboxProcess,
    pub init_pid: i32,
    pub init: Option<Process>,
    pub session: Option<&'a AgentSession>,
    pub sandbox: &'a LiveSandbox,
    pub secrets: Secrets,
    pub gateway: &'a Gateway,
    pub deadlines: Deadlines,
    pub meter: Meter,
    pub terminal: Option<OwnedFd>,
    pub grace: Span,
    pub ending: Option<Termination>,
}

pub struct Termination {
    /// The first reason stands.
    pub outcome: Outcome,
    killed: bool,
    escalate_at: Instant,
}

impl Supervisor<'_> {
    /// Returns how the main process went, and the report that it left.
    pub async fn until_exit(
        &mut self,
        commands: &mut ControlCommands,
        breach: impl Future<Output = Outcome>,
    ) -> (Exit, Option<String>) {
        let mut session_changed = self.session.map(|session| session.changed.subscribe());
        let mut breach = pin!(breach.fuse());
        let gateway = self.gateway;
        let mut over_budget = pin!(gateway.budget.watch().fuse());
        let mut next_check = self.meter.interval().map(|interval| Instant::now() + interval);
        loop {
            let now = Instant::now();
            if next_check.is_some_and(|due| now >= due) {
                // A run over these limits is harming the host, and gets no grace.
                if let Some(outcome) = self.meter.check(&self.gateway.logger) {
                    self.end(outcome, false);
                }
                next_check = self.meter.interval().map(|interval| Instant::now() + interval);
            }
            if let Some(outcome) = self.session.and_then(AgentSession::ending) {
                self.end(outcome, true);
            }
            let session_changed = async {
                match &mut session_changed {
                    Some(changed) => {
                        let _ = changed.changed().await;
                    }
                    None => pending().await,
                }
            };
            let due = match &self.ending {
                None => self.check_deadlines(now).await,
                Some(ending) if now < ending.escalate_at => Some(ending.escalate_at),
                Some(Termination { killed: true, .. }) => return (Exit::Signal(Signal::KILL), None),
                Some(ending) => {
                    self.end(ending.outcome.clone(), false);
                    Some(now)
                }
            };
            let wake_at = due.into_iter().chain(next_check).min();
            tokio::select! {
                // An agent that has ended by itself is not then said to have been stopped.
                biased;
                received = self.sandbox_process.recv() => match received {
                    Some((FromInit::Exited(exit, report), _)) => {
                        self.warn_if_late(wake_at);
                        return (exit, report);
                    }
                    Some(_) => {}
                    // Init was killed, and the agent goes with it.
                    None => return (Exit::Signal(Signal::KILL), None),
                },
                outcome = &mut breach => self.end(outcome, false),
                outcome = &mut over_budget => self.end(outcome, true),
                Some(command) = commands.recv() => self.handle_command(command),
                () = session_changed => {}
                () = self.gateway.approvals.changed.notified() => {}
                () = until(wake_at) => {}
            }
            self.warn_if_late(wake_at);
        }
    }

    /// Records that the keeper woke long after a look was due, as when it had been stopped.
    fn warn_if_late(&self, due: Option<Instant>) {
        if let Some(late) = due.map(|due| due.elapsed()).filter(|late| *late >= LAPSE) {
            let late = Span::from(Duration::from_secs(late.as_secs()));
            self.warn(format!(
                "the run's keeper was stopped or stalled, and checked the run's limits {late} late"
            ));
        }
    }

    fn warn(&self, message: String) {
        self.gateway.logger.event(&EventKind::warning(message));
    }

    /// A stopped init passes on no signal, and does not report the agent's end.
    fn continue_init(&self) {
        if let Some(init) = &self.init {
            init.signal(Signal::CONT);
        }
    }

    /// Returns when to look again.
    async fn check_deadlines(&mut self, now: Instant) -> Option<Instant> {
        // A caller who looks in on an agent that hangs must not keep it alive.
        let progress = if self.sandbox.is_idle {
            self.sandbox.execs.last_active.get()
        } else {
            self.gateway.logger.last_output()
        };
        let plain = Activity { progress, traffic: self.gateway.traffic.last(), ..Activity::default() };
        let mut activity = self.session.map_or(plain, |session| session.activity(plain));
        let approvals = &self.gateway.approvals;
        activity.progress = activity.progress.max(approvals.last_answer.get());
        if approvals.is_waiting() && activity.phase != AgentPhase::Done {
            activity.phase = AgentPhase::Resting;
        }
        match self.deadlines.check(now, activity) {
            DeadlineCheck::WaitUntil(due) => return due,
            DeadlineCheck::Warn(message) => {
                self.continue_init();
                self.gateway.logger.event(&EventKind::concern(Concern::Quiet, message))
            }
            DeadlineCheck::Lingers => {
                if let Some(session) = self.session {
                    self.end(session.lingering(), true);
                }
            }
            DeadlineCheck::End(outcome) => {
                self.snapshot().await;
                self.end(outcome, true);
            }
        }
        Some(now)
    }

    async fn snapshot(&self) {
        let init = self.init_pid;
        let found =
            timeout(SNAPSHOT_TIME, spawn_blocking(move || states::below(init, MAX_SNAPSHOT + 1))).await;
        let mut found = match found {
            Ok(Ok(Ok(found))) => found,
            Ok(Ok(Err(error))) => return self.warn(format!("cannot list the run's processes: {error}")),
            _ => return self.warn("the run's processes could not be listed in time".into()),
        };
        if found.len() > MAX_SNAPSHOT {
            found.truncate(MAX_SNAPSHOT);
            self.warn(format!("the snapshot has only the first {MAX_SNAPSHOT} of the run's processes"));
        }
        let fit = |process: ProcessState| ProcessState {
            command: self.secrets.cut_from(process.command),
            blocked_on: process.blocked_on.map(|what| clip(&self.secrets.cut(what), 300)),
            ..process
        };
        let processes = found.into_iter().map(fit).collect();
        self.gateway.logger.event(&EventKind::Snapshot { processes });
    }

    fn handle_command(&mut self, command: ControlCommand) {
        match command {
            ControlCommand::End(outcome) => self.end(outcome, true),
            ControlCommand::Signal(signal) => {
                if self.sandbox.is_idle && signal == Signal::TERM {
                    self.sandbox.end();
                }
                self.sandbox_process.send(&ToInit::Signal(signal), &[]);
            }
            ControlCommand::Resize(size) => {
                if let Some(master) = &self.terminal {
                    let _ = terminal::resize(master.as_fd(), size);
                }
            }
            ControlCommand::Extend(_, reply) if self.ending.is_some() => {
                let _ = reply.send(Reply::Ending);
            }
            ControlCommand::Extend(by, reply) => {
                self.gateway.logger.event(&self.deadlines.extend(by));
                let _ = reply.send(Reply::Done);
            }
        }
    }

    fn end(&mut self, outcome: Outcome, gracefully: bool) {
        if self.ending.as_ref().is_some_and(|ending| gracefully || ending.killed) {
            return;
        }
        self.continue_init();
        self.sandbox.end();
        if gracefully {
            // A stopped process cannot act on SIGTERM until it is continued.
            for signal in [Signal::TERM, Signal::CONT] {
                self.sandbox_process.send(&ToInit::Signal(signal), &[]);
            }
        } else {
            self.sandbox_process.send(&ToInit::Kill, &[]);
        }
        let outcome = self.ending.take().map_or(outcome, |first| first.outcome);
        let escalate_at = Instant::now() + if gracefully { self.grace.duration() } else { KILL_TIME };
        self.ending = Some(Termination { outcome, killed: !gracefully, escalate_at });
    }
}
