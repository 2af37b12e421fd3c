//! Starting programs: pinfold's own roles, and the agent.

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::{
    errno::Errno,
    sys::{
        resource::{Resource, setrlimit},
        signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, raise, sigaction},
    },
    unistd::{getpgrp, setsid},
};

pub use super::os::spawn::*;

/// This same binary with `role` as its subcommand, an empty environment, and no hold on a directory.
pub fn own_role(role: &str) -> Command {
    let mut command = Command::new(own_binary());
    command.arg0("pinfold").arg(role).env_clear().current_dir("/");
    command
}

/// Makes `command` start in a session of its own, away from any terminal.
pub fn in_new_session(command: &mut Command) {
    // SAFETY: the closure makes one async-signal-safe call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
}

/// Makes `command`'s process write `message` to `socket` just before it executes. The kernel tells the
/// reader the writer's pid in the reader's own namespace, which nothing inside a sandbox can know.
/// `socket` must stay open until the command has been spawned.
pub fn announce(command: &mut Command, socket: BorrowedFd, message: Vec<u8>) {
    let socket = socket.as_raw_fd();
    // SAFETY: the closure makes one async-signal-safe call, on a buffer that it owns, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            Ok(Errno::result(libc::write(socket, message.as_ptr().cast(), message.len())).map(drop)?)
        })
    };
}

/// Undoes what a shell or `nohup` did to the daemon: an ignored or blocked signal passes through every `exec`,
/// and would make an agent deaf to Ctrl-C.
pub fn reset_signals() -> io::Result<()> {
    restore_default_actions();
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Whether whoever started this process told it to ignore `signal`, as `nohup` does.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid sigaction, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Does what Ctrl-Z would have done without a handler: stops this process until it is continued, unless no shell is
/// there to continue it.
pub fn suspend() -> io::Result<()> {
    stop_by(|| raise(Signal::SIGTSTP))
}

/// The same for every process of this job.
pub fn suspend_job() -> io::Result<()> {
    stop_by(|| killpg(getpgrp(), Signal::SIGTSTP))
}

fn stop_by(send: impl FnOnce() -> nix::Result<()>) -> io::Result<()> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours.
    let handled = unsafe { sigaction(Signal::SIGTSTP, &default) }?;
    let raised = send();
    // SAFETY: this is the action that was in place a moment ago.
    unsafe { sigaction(Signal::SIGTSTP, &handled) }?;
    Ok(raised?)
}

/// Ends this process as `signal` does by default, but with no core file. Returns if the signal ends no process.
pub fn die_of(signal: i32) {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// Makes this thread's reads of the terminal fail while the process is in the background, and not stop it.
pub fn refuse_background_reads() -> io::Result<()> {
    Ok(SigSet::from(Signal::SIGTTIN).thread_block()?)
}
