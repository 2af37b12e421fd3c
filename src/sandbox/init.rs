//! The agent's parent: pid 1 inside bwrap, and a subreaper without it. Small and synchronous.
//!
//! It starts the agent, passes signals on (bwrap does not), reports the exact wait status, and ends everything
//! else when the agent ends or the keeper dies.

use std::{
    io::{self, Read},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::Command,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{Mode, umask},
};

use super::seccomp;
use crate::{
    model::Exit,
    sys::{
        fd, privilege, process, spawn,
        tree::{self, Reaped},
    },
    wire::{
        channel::{self, Channel},
        init::{FromInit, PROCESS_NAME, Start, ToInit},
    },
};

/// The argument which tells init that it is inside a sandbox.
pub const CONFINED: &str = "confined";

pub fn main(confined: bool) -> io::Result<()> {
    // The agent is the same user, and must not get at the keeper's socket through /proc/1.
    privilege::become_opaque()?;
    // Any directory that bwrap was handed would be a way out, by `..`.
    fd::seal_inherited()?;
    tree::set_name(PROCESS_NAME)?;
    tree::adopt_orphans()?;
    spawn::reset_signals()?;
    let (child_ended, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;

    let keeper = Channel::from_stdin()?;
    // The listener lives in the sandbox's network, and the keeper accepts on it from the host's.
    let listener = confined.then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).transpose()?;
    keeper.send(&FromInit::Ready, listener.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(listener);

    let (start, attached) = keeper.receive::<Start>()?;
    let streams =
        attached.fds.try_into().map_err(|_| io::Error::other("the keeper sent no standard streams"))?;
    if confined {
        seccomp::apply(start.nested)
            .map_err(|error| io::Error::other(format!("cannot apply the seccomp filter: {error}")))?;
    }
    if nix::unistd::geteuid().is_root() {
        privilege::drop_capabilities()?;
    }
    let agent = match start_agent(&start, streams, &keeper, confined) {
        Ok(agent) => agent,
        Err(failed) => return keeper.send(&failed, &[]),
    };
    drop(start);
    let watched = watch(agent, &keeper, child_ended);
    tree::end_own();
    watched?;
    keeper.send(&FromInit::Finished(tree::reaped_resources()), &[])
}

fn start_agent(
    start: &Start,
    streams: [OwnedFd; 3],
    keeper: &Channel,
    confined: bool,
) -> Result<i32, FromInit> {
    let failed = |message, code| FromInit::Failed { message, code };
    let Some((program, arguments)) = start.command.split_first() else {
        return Err(failed("the command is empty".into(), None));
    };
    std::env::set_current_dir(&start.cwd)
        .map_err(|error| failed(format!("cannot enter {:?}: {error}", start.cwd), None))?;
    umask(Mode::from_bits_truncate(start.umask));
    let [stdin, stdout, stderr] = streams;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&start.env.0).stdin(stdin).stdout(stdout).stderr(stderr);
    spawn::in_new_session(&mut command);
    let spawned = channel::encode(&FromInit::Forked).and_then(|forked| {
        spawn::announce(&mut command, keeper.0.as_fd(), forked);
        command.spawn()
    });
    spawned.map(|agent| agent.id() as i32).map_err(|error| {
        let (message, code) = explain(program, start.env.get("PATH").unwrap_or_default(), &error, confined);
        failed(message, Some(code))
    })
}

/// Why `program` did not start, and the exit code that a shell would give.
fn explain(program: &str, search: &str, error: &io::Error, confined: bool) -> (String, u8) {
    let exists = match program.contains('/') {
        true => Path::new(program).exists(),
        false => search.split(':').any(|directory| Path::new(directory).join(program).is_file()),
    };
    let remedy =
        if confined { ". If it is there outside the sandbox, grant its directory with --read" } else { "" };
    match error.kind() {
        _ if !exists => (format!("{program:?}: command not found{remedy}"), 127),
        io::ErrorKind::NotFound => {
            (format!("cannot run {program:?}: its interpreter was not found{remedy}"), 127)
        }
        _ => (format!("cannot run {program:?}: {error}"), 126),
    }
}

/// Returns when the agent has ended, or the keeper cannot be heard.
fn watch(agent: i32, keeper: &Channel, mut child_ended: UnixStream) -> io::Result<()> {
    keeper.send(&FromInit::Started, &[])?;
    loop {
        let mut sources =
            [keeper.0.as_fd(), child_ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        let [ordered, ended] = sources.map(|source| source.any() != Some(false));
        if ended {
            let _notices = child_ended.read(&mut [0; 256])?;
            if let Some(exit) = reap_until(agent) {
                return keeper.send(&FromInit::Exited(exit), &[]);
            }
        }
        if ordered {
            match keeper.receive()?.0 {
                // The agent has not been reaped, so its pid, which is also its group's, is still its own.
                ToInit::Signal(signal) => process::signal_child(agent, signal, signal.is_for_the_job()),
                ToInit::Kill => tree::kill_own(),
            }
        }
    }
}

/// Reaps the orphans that have ended, and returns the agent's status if it is among them.
fn reap_until(agent: i32) -> Option<Exit> {
    loop {
        match tree::reap() {
            Reaped::Child(pid, exit) if pid == agent => return Some(exit),
            Reaped::Child(..) => {}
            Reaped::NoneReady | Reaped::NoneLeft => return None,
        }
    }
}
