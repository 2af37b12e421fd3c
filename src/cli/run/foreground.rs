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
    cli::{
        CommandResult, Failure,
        console::{self, Console},
        print::{self, output},
    },
    client::Client,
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
    let request = RunRequest { attached: true, open_stdin: request.tty || !stdin_is_null(), ..request };
    // Until there is a run, a signal ends the client as usual, and the run with it.
    let run = client.create(&request).await?;
    if request.open_stdin {
        tokio::spawn(pass_stdin(client.clone(), run.clone()));
    }
    let wanted = FORWARDED.into_iter().filter(|signal| !spawn::is_ignored(signal.number()));
    let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.number()))?));
    let signals = wanted.map(listen).collect::<io::Result<Vec<_>>>()?;
    let console = match request {
        RunRequest { tty: false, .. } => None,
        RunRequest { passthrough: true, pipes, .. } => Some(Console::take_as_needed(client, &run, pipes)),
        _ => Some(Console::take(client, &run)),
    };
    tokio::select! {
        ended = follow(client, run.clone(), console, may_remark) => Ok(End::Run(ended?.into())),
        undelivered = pass_signals(client, &run, signals) => Ok(End::Undelivered(undelivered)),
    }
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

/// Returns a signal that could not be passed on and must then end the client, which ends the run.
async fn pass_signals(client: &Client, run: &Run, mut signals: Vec<(Signal, unix::Signal)>) -> Signal {
    loop {
        let arrived = |context: &mut Context| {
            let arrived = signals
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        };
        let signal = poll_fn(arrived).await;
        let pass = |signal| client.signal(run.id.as_str(), signal);
        if signal == Signal::TSTP {
            // The kernel discards SIGTSTP for a command that leads its session. With no daemon, neither of us stops.
            if pass(Signal::STOP).await.is_ok() {
                let _ = spawn::suspend();
                if pass(Signal::CONT).await.is_err() {
                    return signal;
                }
            }
        } else if pass(signal).await.is_err() && signal.is_for_the_job() {
            return signal;
        }
    }
}

fn stdin_is_null() -> bool {
    let (stdin, null) = (fstat(io::stdin().as_fd()), stat("/dev/null"));
    stdin.is_ok_and(|stdin| {
        stdin.st_mode & libc::S_IFMT == libc::S_IFCHR && null.is_ok_and(|null| null.st_rdev == stdin.st_rdev)
    })
}

/// Ends at the end of the input, or when the run takes no more.
async fn pass_stdin(client: Client, run: Run) {
    let mut chunks = console::read_stdin();
    let mut offset = 0;
    loop {
        let chunk = chunks.recv().await.unwrap_or_default();
        let length = chunk.len() as u64;
        if client.send_stdin(&run, chunk, offset, length == 0).await.is_err() || length == 0 {
            return;
        }
        offset += length;
    }
}
