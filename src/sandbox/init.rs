//! The agent's parent: pid 1 inside bwrap, and elsewhere the keeper of its orphans. Small and synchronous.
//!
//! It starts the agent and any later commands, passes signals on (bwrap does not), reports the exact wait status, and ends everything
//! else when the agent ends or the keeper dies.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{Mode, umask},
};

use super::{backend::landlock, isolation, jobs::Jobs, spawner::Spawner, starter::Starter};
use crate::{
    ipc::{
        channel::Channel,
        init::{
            AgentStart, FromInit, InitRunConfig, InitSetup, Isolated, Isolation, PROCESS_NAME, StartFailure,
            ToInit,
        },
    },
    model::{Exit, Signal, TerminalSize},
    sys::heap,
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
    heap::limit_heaps(1);
    spawn::reset_signals()?;
    let (child_ended, notifier) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, notifier)?;

    let keeper = Channel::from_stdin()?;
    let (setup, _) = keeper.receive::<InitSetup>()?;
    if let Isolation::Namespaces { .. } = setup.isolation {
        keeper.send(&FromInit::Network, &[File::open("/proc/self/ns/net")?.as_fd()])?;
    }
    let mut spawner = Spawner::default();
    let isolated = isolation::apply(&setup, &mut spawner);
    let (InitRunConfig { terminal, scratch }, _) = keeper.receive()?;
    let served = match isolated {
        Ok(isolated) => serve(&setup.isolation, &spawner, isolated, terminal, &keeper, child_ended),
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
    Isolated { network_fds, proxy_port, mount_namespaces }: Isolated,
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
    let starter = Starter { is_confined: *isolation != Isolation::None, spawner, start: &start };
    let agent = match start_agent(isolation, &starter, attached.fds, keeper) {
        Ok(agent) => agent,
        Err(failure) => return keeper.send(&FromInit::Failed(failure), &[]),
    };
    if agent.is_none() {
        keeper.send(&FromInit::Forked, &[])?;
    }
    keeper.send(&FromInit::Started(agent.unwrap_or(std::process::id() as i32)), &[])?;
    let exit = wait(agent, Jobs::new(starter, mount_namespaces), keeper, child_ended)?;
    keeper.send(&FromInit::Exited(exit, start.report.as_deref().and_then(read_report)), &[])
}

/// `None` for an idle run.
fn start_agent(
    isolation: &Isolation,
    starter: &Starter,
    mut fds: Vec<OwnedFd>,
    keeper: &Channel,
) -> Result<Option<i32>, StartFailure> {
    let start = starter.start;
    for (path, text) in &start.files {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| format!("cannot write {path:?}: {error}"))?;
    }
    umask(Mode::from_bits_truncate(start.umask as _));
    inherited::take_score(&start.inherited).map_err(|error| error.to_string())?;
    let extra = if fds.len() > 3 { fds.pop() } else { None };
    isolation::enter(isolation, starter.spawner, extra).map_err(|error| error.to_string())?;
    if start.command.is_empty() { Ok(None) } else { starter.agent(fds, keeper).map(Some) }
}

/// Returns when the agent has ended, or the channel to the keeper fails. An idle run acts as if its agent ended on a
/// signal to end, once the jobs have.
fn wait(
    agent: Option<i32>,
    mut jobs: Jobs,
    keeper: &Channel,
    mut child_ended: UnixStream,
) -> io::Result<Exit> {
    let mut leaving = None;
    loop {
        if let Some(signal) = leaving.filter(|_| jobs.is_empty()) {
            return Ok(Exit::Signal(signal));
        }
        let (pids, sockets): (Vec<_>, Vec<_>) = jobs.sockets().unzip();
        let all = [keeper.0.as_fd(), child_ended.as_fd()].into_iter().chain(sockets);
        let mut sources: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        let ready: Vec<_> = sources.into_iter().map(|source| source.any() != Some(false)).collect();
        if ready[1] {
            let _notices = child_ended.read(&mut [0; 256])?;
            while let Reaped::Child(pid, exit) = tree::reap() {
                if Some(pid) == agent {
                    return Ok(exit);
                }
                jobs.ended(pid, exit);
            }
        }
        for (pid, _) in pids.into_iter().zip(&ready[2..]).filter(|(_, is_ready)| **is_ready) {
            jobs.obey(pid);
        }
        if !ready[0] {
            continue;
        }
        let (order, attached) = keeper.receive()?;
        match (order, agent) {
            (ToInit::Job, _) => drop(jobs.begin(attached.fds)),
            // The agent has not been reaped, so its pid, which is also its group's, is still its own.
            (ToInit::Signal(signal), Some(agent)) => {
                process::signal_child(agent, signal, signal.is_for_the_job())
            }
            // What this misses is killed when the agent has ended, or by the keeper.
            (ToInit::Kill, Some(agent)) => {
                if tree::kill_own().is_err() {
                    process::signal_child(agent, Signal::KILL, true);
                }
            }
            (ToInit::Signal(Signal::TERM), None) => leaving = Some(Signal::TERM),
            (ToInit::Signal(signal @ (Signal::INT | Signal::HUP | Signal::QUIT | Signal::KILL)), None) => {
                return Ok(Exit::Signal(signal));
            }
            (ToInit::Signal(_), None) => {}
            (ToInit::Kill, None) => return Ok(Exit::Signal(Signal::KILL)),
        }
    }
}

/// The agent may have left a link or a pipe in its place.
fn read_report(path: &Path) -> Option<String> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    io::read_to_string(file.take(MAX_REPORT)).ok()
}
