//! Stands in for the command: passes on its stdin, its output, the signals meant for it, and its exit code.

use std::{
    future::poll_fn,
    io,
    os::fd::AsFd,
    task::{Context, Poll},
};

use nix::sys::stat::{fstat, stat};
use tokio::{
    signal::unix::{self, SignalKind},
    task::spawn_blocking,
};

use super::ending::report_end;
use crate::{
    cli::question,
    cli::{
        CommandResult, Failure,
        console::{self, Console},
        print::{self, output},
    },
    client::{Client, MAX_OUTAGE},
    model::{Concern, EventKind, Run, RunRequest, Signal},
    sys::spawn,
};

const FORWARDED: [Signal; 7] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::TSTP];

pub enum End {
    Run(Box<Run>),
    /// A signal that could not be passed on, and must end the client.
    Undelivered(Signal),
}

pub async fn run(client: &Client, request: RunRequest) -> CommandResult {
    match attend(client, request, true).await? {
        End::Run(run) => Ok(report_end(&run)?.process_exit_code()),
        End::Undelivered(signal) => Ok(signal.exit_code()),
    }
}

/// Starts the run, and stands in for it to its end. `may_remark` lets pinfold's notices onto stderr.
pub async fn attend(client: &Client, request: RunRequest, may_remark: bool) -> Result<End, Failure> {
    let request = RunRequest { open_stdin: request.tty || !stdin_is_null(), ..request };
    // Until there is a run, a signal ends the client as usual, and the run with it.
    let run = create_attached(client, &request).await?;
    if request.open_stdin {
        tokio::spawn(pass_stdin(client.clone(), run.clone()));
    }
    let signals = Signals::listen()?;
    let console = match request {
        RunRequest { tty: false, .. } => None,
        RunRequest { passthrough: true, pipes, .. } => Some(Console::take_as_needed(client, &run, pipes)),
        _ => Some(Console::take(client, &run)),
    };
    tokio::select! {
        ended = follow(client, run.clone(), console, may_remark) => Ok(End::Run(stop_if_unread(client, &run, ended).await?.into())),
        undelivered = signals.pass(async |signal: Signal| client.signal(run.id.as_str(), signal).await.is_ok()) => Ok(End::Undelivered(undelivered)),
    }
}

/// Starts a run that ends with this process, whose user answers its questions.
pub async fn create_attached(client: &Client, request: &RunRequest) -> Result<Run, Failure> {
    let attached = !client.is_remote();
    // Another machine's daemon cannot watch this process, only its connection.
    let abandon_after_ms = (!attached).then_some(MAX_OUTAGE.as_millis() as u64);
    let answers_approvals = question::can_be_put(request);
    let run = client
        .create(&RunRequest { attached, abandon_after_ms, answers_approvals, ..request.clone() })
        .await?;
    super::caution::unmetered_budget(client, request, &run).await;
    if answers_approvals {
        tokio::spawn(question::put_all(client.clone(), run.clone()));
    }
    Ok(run)
}

/// Ends a remote run whose output has nowhere to go, as with `| head`. Its daemon would wait a while for this process to come
/// back.
pub async fn stop_if_unread<T>(client: &Client, run: &Run, shown: Result<T, Failure>) -> Result<T, Failure> {
    if matches!(shown, Err(Failure::Io(_))) && client.is_remote() {
        let _ = client.stop(run.id.as_str()).await;
    }
    shown
}

pub async fn pass_output(client: &Client, run: Run) -> CommandResult {
    let console = if run.tty { Some(Console::take(client, &run)) } else { None };
    Ok(report_end(&follow(client, run, console, true).await?)?.process_exit_code())
}

/// Writes the run's output, and returns the run as it ended.
async fn follow(
    client: &Client,
    run: Run,
    mut console: Option<Console>,
    may_remark: bool,
) -> Result<Run, Failure> {
    let mut follower = client.follow(&run, 0);
    let mut run = Run { denials: Vec::new(), held: Vec::new(), tampered: Vec::new(), ..run };
    let (mut notices, mut has_started) = (Vec::new(), false);
    while let Some(events) = follower.next().await? {
        for event in &events {
            match &event.kind {
                EventKind::Stdout(_) | EventKind::Stderr(_) => {}
                EventKind::Started { .. } if !has_started => {
                    has_started = true;
                    run.apply(event.time, event.kind.clone());
                }
                EventKind::Published { ports } if !has_started && may_remark => {
                    for port in ports.iter().filter(|it| it.port != it.host_port) {
                        print::say_raw(print::words::port(port));
                    }
                }
                // The user must know what cannot be undone before the agent starts, even on a terminal.
                EventKind::Warning { message, about: Some(Concern::Checkpoint) }
                    if !has_started && may_remark =>
                {
                    print::say_raw(message)
                }
                EventKind::Warning {
                    message,
                    about:
                        Some(
                            Concern::Held
                            | Concern::Git
                            | Concern::Login
                            | Concern::Tmp
                            | Concern::Settings
                            | Concern::Dumpable
                            | Concern::Checkpoint
                            | Concern::Budget,
                        ),
                } => notices.push(message.clone()),
                other => run.apply(event.time, other.clone()),
            }
        }
        if events.iter().any(crate::cli::events::is_damage_warning) {
            print::say(crate::cli::events::INCOMPLETE);
        }
        // A terminal belongs to the run until its end.
        if console.is_none() && may_remark {
            for notice in notices.drain(..) {
                print::say(notice);
            }
        }
        if let Some(console) = &mut console {
            console.track_modes(&events);
        }
        // On another thread, so that signals still pass while nobody reads the output.
        if events.iter().any(|event| matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_))) {
            spawn_blocking(move || output::write(&events, [false; 2])).await.map_err(io::Error::from)??;
        }
        // A plain command may be a shell, with jobs of its own.
        if let Some(console) = &console
            && run.adapter.is_some()
        {
            // The run may have ended meanwhile, which its events then say.
            let _ = console.suspend_if_asked(client, &run).await;
        }
    }
    if let Some(console) = console {
        console.restore(Some(&run));
    }
    if may_remark || run.exit_code != Some(0) {
        for notice in notices {
            print::say(notice);
        }
    }
    Ok(run)
}

/// The signals that are meant for the command.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let wanted = FORWARDED.into_iter().filter(|signal| !spawn::is_ignored(signal.number()));
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.number()))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Returns a signal that could not be passed on and must then end the client, which ends the command.
    pub async fn pass(mut self, deliver: impl AsyncFn(Signal) -> bool) -> Signal {
        loop {
            let arrived = |context: &mut Context| {
                let arrived = self
                    .0
                    .iter_mut()
                    .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
                arrived.map_or(Poll::Pending, Poll::Ready)
            };
            let signal = poll_fn(arrived).await;
            if signal == Signal::TSTP {
                // The kernel discards SIGTSTP for a command that leads its session. With no daemon, neither of us stops.
                if deliver(Signal::STOP).await {
                    let _ = spawn::suspend();
                    if !deliver(Signal::CONT).await {
                        return signal;
                    }
                }
            } else if !deliver(signal).await && signal.is_for_the_job() {
                return signal;
            }
        }
    }
}

pub fn stdin_is_null() -> bool {
    let (stdin, null) = (fstat(io::stdin().as_fd()), stat("/dev/null"));
    stdin.is_ok_and(|stdin| {
        stdin.st_mode & libc::S_IFMT == libc::S_IFCHR && null.is_ok_and(|null| null.st_rdev == stdin.st_rdev)
    })
}

/// Ends at the end of the input, or when the run takes no more.
async fn pass_stdin(client: Client, run: Run) {
    let mut input = console::Stdin::read();
    while let Some((chunk, offset)) = input.next().await {
        let close = chunk.is_empty();
        if client.send_stdin(&run, chunk, offset, close).await.is_err() {
            return;
        }
    }
}
