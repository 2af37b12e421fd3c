//! The keeper: one process for each run, which owns its streams, deadlines, proxy and log. It needs nothing
//! from the daemon once it has the run, and so outlives it.

mod approvals;
mod clients;
mod clock;
mod clues;
mod control;
mod denials;
mod environment;
mod family;
mod gateway;
mod guard;
mod home;
mod inspect;
mod journal;
mod meter;
mod secrets;
mod start;
mod streams;
mod supervise;
mod talk;
mod watch;

use std::{io, os::fd::OwnedFd};

use tokio::task::LocalSet;

use self::journal::Journal;
use crate::{
    model::Account,
    sys::{privilege, tree},
    wire::{
        channel::Channel,
        launch::{Inspect, Launch, PROCESS_NAME},
        log::Writer,
    },
};

/// An error here comes before the run was claimed, or means that its log cannot be written. Either way the
/// daemon finds the lock free, and settles the run.
pub fn main() -> io::Result<()> {
    // A signal to the daemon's terminal or process group is not for its runs.
    nix::unistd::setsid()?;
    tree::set_name(PROCESS_NAME)?;
    tree::adopt_orphans()?;
    let daemon = Channel::from_stdin()?;
    let (account, _) = daemon.receive::<Account>()?;
    privilege::become_user(&account)?;
    // After the change of user, which resets it, and before any secret is in memory.
    privilege::become_opaque()?;
    // The daemon is still putting the run on disk.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
    let (launch, attached) = daemon.receive::<Launch>()?;
    if let Some(Inspect { path }) = &launch.inspect {
        return daemon
            .send(&inspect::inspect(&launch, path.as_deref()).map_err(|error| error.to_string()), &[]);
    }
    let [log, control]: [OwnedFd; 2] =
        attached.fds.try_into().map_err(|_| io::Error::other("the daemon sent no log"))?;

    let journal = Journal::new(Writer::resume(log.into())?, launch.spec.rules.limits.output);
    journal.add_watcher(daemon.0)?;
    let tasks = LocalSet::new();
    let kept = tasks.block_on(&runtime, supervise::keep(launch, journal, control.into()));
    // A name look-up may still be waiting for an answer that nobody needs.
    drop(tasks);
    runtime.shutdown_background();
    kept
}
