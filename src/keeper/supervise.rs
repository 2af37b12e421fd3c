//! A run from its claim to its `ended` event.

use std::{
    future::pending,
    io,
    os::{fd::OwnedFd, unix::net::UnixListener},
    rc::Rc,
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_local,
};

use super::{
    clock::{Activity, Clock, Verdict},
    control::{Control, Order},
    family::Family,
    journal::Journal,
    meter::Meter,
    start::{NotStarted, Started, Starting},
    streams::{self, Output},
};
use crate::{
    egress::Traffic,
    model::{EventKind, Exit, Outcome, Reason, Resources, Signal, Span},
    sys::{process::Process, time::until, tree},
    wire::{
        control::Reply,
        init::{FromInit, ToInit},
        launch::Launch,
        log::Note,
    },
};

/// How long init has to report after it was told to kill, before it is killed with the rest.
const KILL_TIME: Duration = Duration::from_secs(2);

type Orders = mpsc::UnboundedReceiver<Order>;

pub async fn keep(mut launch: Launch, journal: Rc<Journal>, control: UnixListener) -> io::Result<()> {
    let (order, orders) = mpsc::unbounded_channel();
    // The host is shutting down, or the unit that holds the runs is stopping.
    let mut terminate = signal(SignalKind::terminate())?;
    journal.note(&Note::Claimed)?;

    let (agent_streams, input, output) = streams::open()?;
    spawn_local(input.clone().begin(launch.values.stdin.take().unwrap_or_default(), !launch.spec.open_stdin));
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixListener::from_std(control)?;
    spawn_local(Control { journal: journal.clone(), input, orders: order.clone() }.serve(control));
    let (client, failing) = (launch.spec.attached_to, journal.clone());
    spawn_local(async move {
        let outcome = tokio::select! {
            _ = terminate.recv() => Outcome::shutdown(),
            () = Process::gone(client) => Outcome::client_gone(),
            () = failing.failed.notified() => failing.failure()?,
        };
        order.send(Order::End(outcome)).ok()
    });

    let ended = match Starting::begin(&launch) {
        Ok(starting) => run(launch, starting, agent_streams, output, &journal, orders).await,
        Err(error) => EventKind::ended(Outcome::imposed(Reason::SpawnError, error)),
    };
    journal.finish(&ended)
}

/// Returns the `ended` event, once the whole tree is gone.
async fn run(
    launch: Launch,
    mut starting: Starting,
    agent_streams: [OwnedFd; 3],
    output: Output,
    journal: &Rc<Journal>,
    mut orders: Orders,
) -> EventKind {
    let Started { agent_pid, init_pid, traffic } =
        match start(&launch, &mut starting, agent_streams, journal, &mut orders).await {
            Ok(started) => started,
            Err(not_started) => {
                let complaint = starting.family.end().await;
                return EventKind::ended(match not_started {
                    NotStarted::Because(outcome) => outcome,
                    NotStarted::InitGone if complaint.is_empty() => {
                        Outcome::imposed(Reason::SpawnError, "the sandbox ended without starting the command")
                    }
                    NotStarted::InitGone => Outcome::imposed(
                        Reason::SpawnError,
                        format!("the sandbox did not start: {complaint}"),
                    ),
                });
            }
        };
    let Starting { family, report, warnings, host_temp_dir, .. } = starting;
    let (began, limits) = (Instant::now(), launch.spec.rules.limits.clone());
    let meter = Meter::new(&limits, launch.cgroup.clone(), init_pid);
    drop(launch);
    journal.event(&EventKind::Started {
        pid: agent_pid,
        sandbox: report,
        limits_enforced_by: meter.enforcement(),
    });
    warnings.iter().for_each(|warning| journal.event(&EventKind::warning(warning)));
    let recording = output.record(journal);

    let clock = Clock::new(&limits, began);
    let mut watch =
        Watch { family: &family, journal, traffic, clock, meter, grace: limits.grace, ending: None };
    let exit = watch.until_exit(&mut orders).await;
    let duration_ms = Some(Span::from(began.elapsed()).as_millis());
    drop(orders);
    let Watch { meter, ending, .. } = watch;
    let reaped = reaped_resources(&family).await;
    family.end().await;
    recording.drain().await;
    drop(host_temp_dir);

    // A limit can be met in the run's last moment, or by the output that it left in a pipe.
    let imposed = ending
        .map(|ending| ending.outcome)
        .or_else(|| meter.breach_in_cgroup())
        .or_else(|| journal.failure());
    let outcome = imposed.map_or(Outcome::natural(exit), |outcome| outcome.with_exit(exit));
    let resources = meter.resources(reaped.or_else(tree::reaped_resources));
    EventKind::Ended { state: outcome.state(), outcome, duration_ms, resources }
}

/// Starts the agent, unless the run is ended while its sandbox is being set up.
async fn start(
    launch: &Launch,
    starting: &mut Starting,
    streams: [OwnedFd; 3],
    journal: &Rc<Journal>,
    orders: &mut Orders,
) -> Result<Started, NotStarted> {
    let ended = async {
        loop {
            match orders.recv().await {
                Some(Order::End(outcome)) => return outcome,
                // The daemon passes on no other order until the run has started.
                Some(_) => {}
                None => pending().await,
            }
        }
    };
    let (start, init_pid, traffic) = tokio::select! {
        biased;
        outcome = ended => return Err(NotStarted::Because(outcome)),
        prepared = starting.prepare(launch, journal) => prepared?,
    };
    Ok(Started { agent_pid: starting.start(&start, streams).await?, init_pid, traffic })
}

async fn reaped_resources(family: &Family) -> Option<Resources> {
    match tokio::time::timeout(KILL_TIME, family.hear()).await {
        Ok(Some((FromInit::Finished(resources), _))) => resources,
        _ => None,
    }
}

/// A run that has started and whose main process has not ended.
struct Watch<'a> {
    family: &'a Family,
    journal: &'a Journal,
    traffic: Traffic,
    clock: Clock,
    meter: Meter,
    grace: Span,
    ending: Option<Ending>,
}

struct Ending {
    /// The first reason stands.
    outcome: Outcome,
    killed: bool,
    escalate_at: Instant,
}

impl Watch<'_> {
    async fn until_exit(&mut self, orders: &mut Orders) -> Exit {
        let mut next_look = self.meter.interval().map(|interval| Instant::now() + interval);
        loop {
            let now = Instant::now();
            if next_look.is_some_and(|due| now >= due) {
                // A run over these limits is harming the host, and gets no grace.
                self.meter.check().into_iter().for_each(|outcome| self.end(outcome, false));
                next_look = self.meter.interval().map(|interval| Instant::now() + interval);
            }
            let due = match &self.ending {
                None => self.check_clock(now),
                Some(ending) if now < ending.escalate_at => Some(ending.escalate_at),
                Some(Ending { killed: true, .. }) => return Exit::Signal(Signal::KILL),
                Some(ending) => {
                    self.end(ending.outcome.clone(), false);
                    Some(now)
                }
            };
            tokio::select! {
                // An agent that has ended by itself is not then said to have been stopped.
                biased;
                heard = self.family.hear() => match heard {
                    Some((FromInit::Exited(exit), _)) => return exit,
                    Some(_) => {}
                    // Init was killed, and the agent goes with it.
                    None => return Exit::Signal(Signal::KILL),
                },
                Some(order) = orders.recv() => self.obey(order),
                () = until(due.into_iter().chain(next_look).min()) => {}
            }
        }
    }

    /// Returns when to look again.
    fn check_clock(&mut self, now: Instant) -> Option<Instant> {
        match self
            .clock
            .check(now, Activity { output: self.journal.last_output(), traffic: self.traffic.last() })
        {
            Verdict::WaitUntil(due) => return due,
            Verdict::Warn(message) => self.journal.event(&EventKind::warning(message)),
            Verdict::End(outcome) => self.end(outcome, true),
        }
        Some(now)
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::End(outcome) => self.end(outcome, true),
            Order::Signal(signal) => self.family.tell(&ToInit::Signal(signal), &[]),
            Order::Extend(_, reply) if self.ending.is_some() => drop(reply.send(Reply::Ending)),
            Order::Extend(by, reply) => {
                self.journal.event(&self.clock.extend(by));
                drop(reply.send(Reply::Done));
            }
        }
    }

    fn end(&mut self, outcome: Outcome, gracefully: bool) {
        if self.ending.as_ref().is_some_and(|ending| gracefully || ending.killed) {
            return;
        }
        if gracefully {
            // A stopped process cannot act on SIGTERM until it is continued.
            [Signal::TERM, Signal::CONT]
                .into_iter()
                .for_each(|signal| self.family.tell(&ToInit::Signal(signal), &[]));
        } else {
            self.family.tell(&ToInit::Kill, &[]);
        }
        let outcome = self.ending.take().map_or(outcome, |first| first.outcome);
        let escalate_at = Instant::now() + if gracefully { self.grace.duration() } else { KILL_TIME };
        self.ending = Some(Ending { outcome, killed: !gracefully, escalate_at });
    }
}
