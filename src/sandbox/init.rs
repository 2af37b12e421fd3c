//! The agent's parent: pid 1 inside bwrap, and elsewhere the keeper of its orphans. Small and synchronous.
//!
//! It starts the agent, passes signals on (bwrap does not), reports the exact wait status, and ends everything
//! else when the agent ends or the keeper dies.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
    process::Command,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{Mode, umask},
};

use super::{backend::landlock, isolation, spawner::Spawner, unstarted::explain};
use crate::{
    ipc::{
        channel::{self, Channel},
        init::{AgentStart, FromInit, InitRunConfig, InitSetup, Isolation, PROCESS_NAME, ToInit},
    },
    model::{Exit, Signal, TerminalSize},
    sys::{
        disk, fd, inherited, privilege, process, spawn, terminal,
        tree::{self, Reaped},
    },
};

const MAX_REPORT: u64 = 64 << 10;

pub fn main() -> io::Result<()> {
    // The agent is the same user, and must not get at the keeper's socket through /proc/1.
    privilege::set_non_dumpable()?;
    // Any directory that bwrap was handed would be a way out, by `..`.
    fd::seal_inherited()?;
    tree::set_name(PROCESS_NAME)?;
    tree::adopt_orphans()?;
    spawn::reset_signals()?;
    let (child_ended, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;

    let keeper = Channel::from_stdin()?;
    let (setup, _) = keeper.receive::<InitSetup>()?;
    let mut spawner = Spawner::default();
    let isolated = isolation::apply(&setup, &mut spawner);
    let (InitRunConfig { terminal, scratch }, _) = keeper.receive()?;
    let served = match isolated {
        Ok((network_fds, proxy_port)) => {
            serve(&setup.isolation, &spawner, network_fds, proxy_port, terminal, &keeper, child_ended)
        }
        Err(error) => Err(error),
    };
    tree::end_own();
    if served.is_err()
        && let Some(scratch) = &scratch
    {
        let _ = landlock::clear(scratch);
        let _ = disk::remove_tree(scratch);
    }
    served?;
    keeper.send(&FromInit::Finished(tree::reaped_resources()), &[])
}

/// Tells the keeper that the sandbox is ready, starts the agent that the keeper sends, and waits for it.
fn serve(
    isolation: &Isolation,
    spawner: &Spawner,
    network_fds: Vec<OwnedFd>,
    proxy_port: Option<u16>,
    size: Option<TerminalSize>,
    keeper: &Channel,
    child_ended: UnixStream,
) -> io::Result<()> {
    // The terminal is opened here, so that it has a name among the sandbox's own devices.
    let mut passed = network_fds;
    if let Some(size) = size {
        passed.extend(terminal::open(size)?);
    }
    keeper.send(&FromInit::Ready { proxy_port }, &passed.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(passed);

    let (start, attached) = keeper.receive::<AgentStart>()?;
    match spawn_agent(isolation, spawner, &start, attached.fds, keeper) {
        Ok(agent) => wait_for_agent(agent, keeper, child_ended, start.report.as_deref()),
        Err(failed) => keeper.send(&failed, &[]),
    }
}

fn spawn_agent(
    isolation: &Isolation,
    spawner: &Spawner,
    start: &AgentStart,
    fds: Vec<OwnedFd>,
    keeper: &Channel,
) -> Result<i32, FromInit> {
    let failed = |message, code| FromInit::Failed { message, code };
    let Some((program, arguments)) = start.command.split_first() else {
        return Err(failed("the command is empty".into(), None));
    };
    std::env::set_current_dir(&start.cwd)
        .map_err(|error| failed(format!("cannot enter {:?}: {error}", start.cwd), None))?;
    for (path, text) in &start.files {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| failed(format!("cannot write {path:?}: {error}"), None))?;
    }
    umask(Mode::from_bits_truncate(start.umask as _));
    let mut fds = fds.into_iter();
    let (Some(stdin), Some(stdout), Some(stderr)) = (fds.next(), fds.next(), fds.next()) else {
        return Err(failed("the keeper sent no standard streams".into(), None));
    };
    // With only stderr on the terminal nobody types, so a question on /dev/tty must fail and not wait.
    let controlling = [&stdin, &stdout].iter().position(|stream| stream.is_terminal());
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&start.env.0).stdin(stdin).stdout(stdout).stderr(stderr);
    spawn::in_new_session(&mut command);
    if let Some(stream) = controlling {
        terminal::control(&mut command, stream as _);
    }
    inherited::give(&mut command, &start.inherited);
    isolation::enter(isolation, &mut command, fds.next()).map_err(|error| failed(error.to_string(), None))?;
    spawn_announced(command, spawner, keeper).map_err(|error| {
        let search_path = start.env.get("PATH").unwrap_or_default();
        let (message, code) = explain(program, search_path, &error, *isolation != Isolation::None);
        failed(message, Some(code))
    })
}

/// The new process sends `Forked` itself just before `exec`, so that the kernel tells the keeper its pid.
fn spawn_announced(mut command: Command, spawner: &Spawner, keeper: &Channel) -> io::Result<i32> {
    let forked = channel::encode(&FromInit::Forked)?;
    spawn::announce(&mut command, keeper.0.as_fd(), forked);
    spawner.run(move || Ok(command.spawn()?.id() as i32))
}

/// Returns when the agent has ended, or the channel to the keeper fails.
fn wait_for_agent(
    agent: i32,
    keeper: &Channel,
    mut child_ended: UnixStream,
    report: Option<&Path>,
) -> io::Result<()> {
    keeper.send(&FromInit::Started(agent), &[])?;
    loop {
        let mut sources =
            [keeper.0.as_fd(), child_ended.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        let [has_message, ended] = sources.map(|source| source.any() != Some(false));
        if ended {
            let _notices = child_ended.read(&mut [0; 256])?;
            if let Some(exit) = reap_until(agent) {
                return keeper.send(&FromInit::Exited(exit, report.and_then(read_report)), &[]);
            }
        }
        if has_message {
            match keeper.receive()?.0 {
                // The agent has not been reaped, so its pid, which is also its group's, is still its own.
                ToInit::Signal(signal) => process::signal_child(agent, signal, signal.is_for_the_job()),
                // What this misses is killed when the agent has ended, or by the keeper.
                ToInit::Kill => {
                    if tree::kill_own().is_err() {
                        process::signal_child(agent, Signal::KILL, true);
                    }
                }
            }
        }
    }
}

/// The agent may have left a link or a pipe in its place.
fn read_report(path: &Path) -> Option<String> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    io::read_to_string(file.take(MAX_REPORT)).ok()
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
