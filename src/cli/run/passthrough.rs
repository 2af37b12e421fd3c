//! Stands in for an adapter's CLI, so that whoever started this process sees what the bare CLI would show.

use std::{
    io::{self, IsTerminal},
    os::fd::{AsFd, BorrowedFd},
};

use nix::sys::stat::fstat;

use super::{ending::report_blocked_and_held, foreground};
use crate::{
    cli::{CommandResult, Failure, console, print},
    client::Client,
    model::{Exit, Outcome, Pipes, Reason, RunRequest},
    sys::spawn,
};

/// Runs `request`, whose `args` are the CLI's whole command line, on this process's streams. If the CLI dies of a
/// signal, this process does too.
pub async fn run(client: &Client, request: RunRequest) -> CommandResult {
    Ok(exit_as(attend(client, request).await?))
}

pub fn exit_as(exit: Exit) -> u8 {
    match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => {
            spawn::die_of(signal.number());
            signal.exit_code()
        }
    }
}

/// The same as [`run`], and returns how this process is to end.
pub async fn attend(client: &Client, request: RunRequest) -> Result<Exit, Failure> {
    let mut request = RunRequest { passthrough: true, ..request };
    let pipes = Pipes {
        stdin: !io::stdin().is_terminal(),
        stdout: !io::stdout().is_terminal(),
        stderr: !io::stderr().is_terminal(),
    };
    if !request.tty && !pipes.are_all() {
        request.tty = true;
        request.tty_size = console::size();
        request.pipes = pipes;
    }
    let run = match foreground::attend(client, request, may_remark()).await? {
        foreground::End::Run(run) => run,
        foreground::End::Undelivered(signal) => return Ok(Exit::Signal(signal)),
    };
    let outcome = super::ending::outcome_of(&run)?;
    if may_remark() || outcome.exit_code != Some(0) {
        report_blocked_and_held(&run);
        super::ending::report_changes(&run);
    }
    match outcome {
        Outcome { reason: Reason::Signaled, signal: Some(signal), .. } => Ok(Exit::Signal(signal)),
        // The record may call the run a failure, and the caller has read the same output.
        Outcome {
            reason: Reason::Exited | Reason::AgentError | Reason::NoResult,
            exit_code: Some(code),
            ..
        } => Ok(Exit::Code(code)),
        imposed => {
            if let Some(message) = &imposed.message {
                print::say(message);
            }
            Ok(Exit::Code(imposed.process_exit_code()))
        }
    }
}

pub fn remark(text: Option<String>) {
    if let Some(text) = text
        && may_remark()
    {
        print::say(text);
    }
}

/// Whether pinfold's words on stderr stay out of the output that a program may be parsing, which after `2>&1` they
/// would not.
pub fn may_remark() -> bool {
    let identity = |fd: BorrowedFd| fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
    io::stderr().is_terminal() || identity(io::stdout().as_fd()) != identity(io::stderr().as_fd())
}
