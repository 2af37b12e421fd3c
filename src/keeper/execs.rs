//! The commands that callers start in a live run. Each is in the run's log, from which the daemon reads all about it.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    os::fd::{AsFd, OwnedFd},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{sync::mpsc, task::spawn_local};

use super::{
    file_denials::FileDenialDetector,
    jobs::{InitJobs, JobSlot, RunningJob},
    logger::RunLogger,
    secrets::Secrets,
    streams::{self, Input, Recording},
};
use crate::{
    ipc::{
        control::{ExecPlace, Reply},
        init::{FromJob, Job, StartFailure, ToJob},
    },
    model::{
        EventKind, ExecEnd, ExecRequest, ExecStart, Exit, Idempotency, Outcome, Pipes, ProcessId, Signal,
        Span, State, TerminalSize,
    },
    sandbox::backend::landlock::Served,
    sys::{process::Process, terminal, time::until},
};

/// The keeper remembers each, for when it is asked for again.
const MAX_EXECS: usize = 100_000;
/// Of a command line in the log.
const MAX_RECORDED: usize = 16 << 10;
/// How long a command's output may stay open after its exit. What it left in the background may hold that for ever.
const DRAIN_TIME: Duration = Duration::from_millis(200);
const OUTPUT_GOES_ON: &str = "the command has left a process that holds its output; what that writes from now on is only in the run's events";

pub struct Execs {
    pub jobs: InitJobs,
    pub logger: Rc<RunLogger>,
    pub file_denials: Rc<FileDenialDetector>,
    pub secrets: Secrets,
    pub served: Option<Arc<Served>>,
    pub grace: Span,
    pub table: RefCell<ExecTable>,
    /// When a command or a transfer last began, wrote or ended.
    pub last_active: Cell<Option<Instant>>,
}

#[derive(Default)]
pub struct ExecTable {
    places: Vec<ExecPlace>,
    /// Each command's id and its request's digest, by its key.
    keys: HashMap<String, (u32, String)>,
    running: HashMap<u32, RunningExec>,
}

struct RunningExec {
    orders: mpsc::UnboundedSender<ExecOrder>,
    /// Unless its stdin was closed from the start.
    input: Option<Rc<Input>>,
}

pub enum ExecOrder {
    Signal(Signal),
    Resize(TerminalSize),
    /// The run is ending.
    End,
}

struct StartedExec {
    job: RunningJob,
    recording: Recording,
    terminal: Option<OwnedFd>,
}

/// Why pinfold ends a command.
type Cause = (State, String);

fn run_has_ended() -> Cause {
    (State::Stopped, "the run ended before the command had; `pinfold why` says what ended it".into())
}

impl Execs {
    pub fn find(&self, id: u32) -> Reply {
        let place =
            id.checked_sub(1).and_then(|index| self.table.borrow().places.get(index as usize).copied());
        place.map_or(Reply::NoExec, Reply::Exec)
    }

    /// The answer to a request that has come before.
    pub fn repeated(&self, idempotency: &Idempotency) -> Option<Reply> {
        let (id, request) = self.table.borrow().keys.get(&idempotency.key)?.clone();
        Some(if request == idempotency.request { self.find(id) } else { Reply::KeyReused(id) })
    }

    /// Answers once the command is on record. It starts just after that.
    pub fn start(
        self: &Rc<Self>,
        request: ExecRequest,
        by: String,
        idempotency: Option<Idempotency>,
        client: Option<ProcessId>,
    ) -> Result<Reply, Reply> {
        let mut table = self.table.borrow_mut();
        if table.places.len() == MAX_EXECS {
            return Err(Reply::Cannot(format!("a run takes {MAX_EXECS} commands in all; start another run")));
        }
        let slot = self.jobs.reserve()?;
        let place =
            ExecPlace { id: table.places.len() as u32 + 1, start: self.logger.position(), end_seq: None };
        let mut secrets = self.secrets.clone();
        secrets.add_variables(&request.env);
        self.logger.event(&EventKind::ExecStarted(ExecStart {
            exec_id: place.id,
            command: secrets.cut_within(request.command.clone(), MAX_RECORDED),
            cwd: request.cwd.clone(),
            tty: request.tty,
            by,
            idempotency: idempotency.clone(),
        }));
        // A command that is not on record must not run.
        if self.logger.failure().is_some() {
            return Err(Reply::Ending);
        }
        let (sender, orders) = mpsc::unbounded_channel();
        let input = Rc::new(Input::default());
        let is_open = request.open_stdin || request.tty;
        table.places.push(place);
        table.keys.extend(idempotency.map(|it| (it.key, (place.id, it.request))));
        table.running.insert(place.id, RunningExec { orders: sender, input: is_open.then(|| input.clone()) });
        spawn_local(self.clone().see_through(place.id, request, input, orders, client, slot));
        Ok(Reply::Exec(place))
    }

    pub fn order(&self, id: u32, order: ExecOrder) -> Reply {
        match self.table.borrow().running.get(&id) {
            Some(running) => running.orders.send(order).map_or(Reply::ExecEnded, |()| Reply::Done),
            None => self.not_running(id),
        }
    }

    pub fn input(&self, id: u32) -> Result<Rc<Input>, Reply> {
        match self.table.borrow().running.get(&id) {
            Some(running) => running.input.clone().ok_or(Reply::StdinClosed),
            None => Err(self.not_running(id)),
        }
    }

    pub fn end_all(&self) {
        for running in self.table.borrow().running.values() {
            let _ = running.orders.send(ExecOrder::End);
        }
    }

    pub fn note_activity(&self) {
        self.last_active.set(Some(Instant::now()));
    }

    fn not_running(&self, id: u32) -> Reply {
        if self.find(id) == Reply::NoExec { Reply::NoExec } else { Reply::ExecEnded }
    }

    async fn see_through(
        self: Rc<Self>,
        id: u32,
        request: ExecRequest,
        input: Rc<Input>,
        orders: mpsc::UnboundedReceiver<ExecOrder>,
        client: Option<ProcessId>,
        _slot: JobSlot,
    ) {
        self.note_activity();
        let timeout = request.timeout_ms.and_then(Span::from_millis);
        let end = match self.spawn(id, request, input).await {
            Ok(started) => {
                let (answer, cause) = self.supervise(&started, orders, timeout, client).await;
                let mut end = ending(id, answer, cause);
                if !started.recording.drain_within(DRAIN_TIME).await && started.terminal.is_none() {
                    end.message.get_or_insert(OUTPUT_GOES_ON.into());
                }
                end
            }
            Err(error) => {
                ending(id, Some(FromJob::Failed(format!("cannot start the command: {error}").into())), None)
            }
        };
        self.logger.event(&EventKind::ExecEnded(end));
        self.note_activity();
        let mut table = self.table.borrow_mut();
        table.running.remove(&id);
        table.places[id as usize - 1].end_seq = Some(self.logger.position().seq);
    }

    async fn spawn(
        self: &Rc<Self>,
        id: u32,
        request: ExecRequest,
        input: Rc<Input>,
    ) -> io::Result<StartedExec> {
        let ExecRequest { command, cwd, env, stdin, open_stdin, tty, tty_size, .. } = request;
        // Whoever writes to it waits until it has its pipe.
        let turn = input.first_turn().await;
        let (ends, streams) = if tty {
            let sides = self.jobs.open(&Job::Terminal(tty_size.unwrap_or_default())).await?;
            let [master, slave]: [OwnedFd; 2] =
                sides.try_into().map_err(|_| io::Error::other("init sent no terminal"))?;
            if let Some(served) = &self.served {
                served.add_terminal(slave.as_fd())?;
            }
            streams::terminal(master, &slave, Pipes::default())?
        } else {
            streams::pipes()?
        };
        let job = self.jobs.start(&Job::Command { command, cwd, env }, ends.into()).await?;
        spawn_local(turn.begin(streams.input, stdin.unwrap_or_default(), !open_stdin && !tty));
        let execs = self.clone();
        let recording = streams.output.record(move |stream, bytes| {
            execs.logger.exec_output(id, stream, bytes);
            execs.file_denials.read_output(stream, bytes);
            execs.note_activity();
        });
        Ok(StartedExec { job, recording, terminal: streams.terminal })
    }

    async fn supervise(
        &self,
        started: &StartedExec,
        mut orders: mpsc::UnboundedReceiver<ExecOrder>,
        timeout: Option<Span>,
        client: Option<ProcessId>,
    ) -> (Option<FromJob>, Option<Cause>) {
        let mut due = timeout.map(|limit| Instant::now() + limit.duration());
        let mut client_gone = pin!(Process::gone(client).fuse());
        let mut cause = None;
        loop {
            let new_cause = tokio::select! {
                biased;
                answer = started.job.answer() => return (answer, cause),
                Some(order) = orders.recv() => match (order, &started.terminal) {
                    (ExecOrder::End, _) => run_has_ended(),
                    (ExecOrder::Signal(signal), _) => {
                        started.job.send(&ToJob::Signal(signal));
                        continue;
                    }
                    (ExecOrder::Resize(size), Some(master)) => {
                        let _ = terminal::resize(master.as_fd(), size);
                        continue;
                    }
                    (ExecOrder::Resize(_), None) => continue,
                },
                () = &mut client_gone => (State::Stopped, "the process that started the command has gone".into()),
                () = until(due) => {
                    if cause.is_some() {
                        started.job.send(&ToJob::Kill);
                        due = None;
                        continue;
                    }
                    (State::TimedOut, format!("the command reached its timeout of {}", timeout.unwrap_or_default()))
                }
            };
            if cause.is_none() {
                // A shell on a terminal ignores SIGTERM.
                if started.terminal.is_some() {
                    started.job.send(&ToJob::Signal(Signal::HUP));
                }
                started.job.send(&ToJob::End);
                due = Some(Instant::now() + self.grace.duration());
                cause = Some(new_cause);
            }
        }
    }
}

fn ending(exec_id: u32, answer: Option<FromJob>, cause: Option<Cause>) -> ExecEnd {
    let (exit, cause) = match answer {
        Some(FromJob::Exited(exit)) => (exit, cause),
        Some(FromJob::Failed(StartFailure { message, code })) => {
            return ExecEnd {
                exec_id,
                state: State::Failed,
                exit_code: code,
                signal: None,
                message: Some(message),
            };
        }
        Some(FromJob::Opened) | None => (Exit::Signal(Signal::KILL), cause.or(Some(run_has_ended()))),
    };
    let natural = Outcome::natural(exit);
    let (state, message) = cause.unzip();
    ExecEnd {
        exec_id,
        state: state.unwrap_or(natural.state()),
        exit_code: natural.exit_code,
        signal: natural.signal,
        message,
    }
}
