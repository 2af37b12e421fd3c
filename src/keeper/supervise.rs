//! A run from its claim to its `ended` event.

use std::{
    future::pending,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::spawn_local,
};

use super::{
    clock::{Activity, Clock, Verdict},
    control::{Control, Order},
    environment::Surroundings,
    family::Family,
    journal::Journal,
    meter::Meter,
    start::{Started, start},
    streams::Input,
};
use crate::{
    egress::Traffic,
    model::{EventKind, Exit, Outcome, Reason, Resources, Signal, Span},
    sys::{process::Process, terminal, time::until, tree},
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

pub async fn keep(launch: Launch, journal: Rc<Journal>, control: UnixListener) -> io::Result<()> {
    let (order, orders) = mpsc::unbounded_channel();
    // The host is shutting down, or the unit that holds the runs is stopping.
    let mut terminate = signal(SignalKind::terminate())?;
    journal.note(&Note::Claimed)?;

    let input = Rc::new(Input::default());
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixListener::from_std(control)?;
    spawn_local(
        Control { journal: journal.clone(), input: input.clone(), orders: order.clone() }.serve(control),
    );
    let (client, failing) = (launch.spec.attached_to, journal.clone());
    spawn_local(async move {
        let outcome = tokio::select! {
            _ = terminate.recv() => Outcome::shutdown(),
            () = Process::gone(client) => Outcome::client_gone(),
            () = failing.failed.notified() => failing.failure()?,
        };
        order.send(Order::End(outcome)).ok()
    });

    let ended = run(launch, input, &journal, orders).await;
    journal.finish(&ended.unwrap_or_else(EventKind::ended))
}

/// Returns the `ended` event once the whole tree is gone, or the reason why the agent never started.
async fn run(
    mut launch: Launch,
    input: Rc<Input>,
    journal: &Rc<Journal>,
    mut orders: Orders,
) -> Result<EventKind, Outcome> {
    let around = Surroundings::make(&launch).map_err(|error| Outcome::imposed(Reason::SpawnError, error))?;
    let Started { family, agent_pid, init_pid, report, warnings, mut guard, traffic, streams } =
        start(&launch, &around, journal, order_to_end(&mut orders)).await?;
    let (began, limits) = (Instant::now(), launch.spec.rules.limits.clone());
    let meter = Meter::new(&limits, launch.cgroup.clone(), init_pid);
    spawn_local(input.begin(
        streams.input,
        launch.values.stdin.take().unwrap_or_default(),
        !launch.spec.open_stdin,
    ));
    drop(launch);
    journal.event(&EventKind::Started {
        pid: agent_pid,
        sandbox: report,
        limits_enforced_by: meter.enforcement(),
    });
    warnings.iter().for_each(|warning| journal.event(&EventKind::warning(warning)));
    let recording = streams.output.record(journal);

    let (clock, terminal) = (Clock::new(&limits, began), streams.terminal);
    let mut watch = Watch {
        family: &family,
        journal,
        traffic,
        clock,
        meter,
        terminal,
        grace: limits.grace,
        ending: None,
    };
    let exit = watch.until_exit(&mut orders, guard.watch(journal)).await;
    let duration_ms = Some(Span::from(began.elapsed()).as_millis());
    drop(orders);
    let Watch { meter, ending, .. } = watch;
    let reaped = reaped_resources(&family).await;
    family.end().await;
    recording.drain().await;
    let breach = guard.finish(journal);

    // A limit can be met in the run's last moment, or by the output that it left in a pipe.
    let imposed = ending
        .map(|ending| ending.outcome)
        .or(breach)
        .or_else(|| meter.breach_in_cgroup())
        .or_else(|| journal.failure());
    let outcome = imposed.map_or(Outcome::natural(exit), |outcome| outcome.with_exit(exit));
    let resources = meter.resources(reaped.or_else(tree::reaped_resources));
    Ok(EventKind::Ended { state: outcome.state(), outcome, duration_ms, resources })
}

/// The daemon passes on no other order until the run has started.
async fn order_to_end(orders: &mut Orders) -> Outcome {
    loop {
        match orders.recv().await {
            Some(Order::End(outcome)) => return outcome,
            Some(_) => {}
            None => pending().await,
        }
    }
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
    terminal: Option<OwnedFd>,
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
    async fn until_exit(&mut self, orders: &mut Orders, breach: impl Future<Output = Outcome>) -> Exit {
        let mut breach = pin!(breach.fuse());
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
                outcome = &mut breach => self.end(outcome, false),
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
            Order::Resize(size) => {
                drop(self.terminal.as_ref().map(|master| terminal::resize(master.as_fd(), size)))
            }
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
