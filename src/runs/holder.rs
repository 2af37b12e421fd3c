//! The main process of the systemd unit that holds the runs.
//!
//! Runs live in that unit's cgroup and not the daemon's, so a restart or crash of the daemon leaves them alone.
//! systemd stops the unit once the daemon is stopped for good, and this process then has each keeper end its run.

use std::{io, thread, time::Duration};

use signal_hook::{consts::SIGTERM, iterator::Signals};

use super::cgroups::KEEPER;
use crate::{
    ipc::launch::PROCESS_NAME,
    model::{RunId, Signal},
    sys::{cgroup::Cgroup, process::Process, tree},
};

pub const ROLE: &str = "__hold";

pub fn main() -> io::Result<()> {
    let mut stop = Signals::new([SIGTERM])?;
    let root = match enter_child_cgroup() {
        Ok(root) => Some(root),
        Err(error) => {
            eprintln!("pinfold: cannot hold runs: {error}");
            None
        }
    };
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;
    stop.forever().next();

    // systemd kills whatever is left when its own time is up.
    loop {
        let runs = root.iter().flat_map(Cgroup::children).filter(|(name, _)| name.parse::<RunId>().is_ok());
        let live: Vec<_> = runs.map(|(_, run)| run).filter(Cgroup::is_populated).collect();
        if live.is_empty() {
            return Ok(());
        }
        for pid in live.iter().flat_map(|run| run.child(KEEPER).pids()) {
            if let Some(keeper) = keeper(pid) {
                keeper.signal(Signal::TERM);
            }
        }
        thread::sleep(Duration::from_millis(200));
    }
}

/// Moves this process down, and returns the unit's cgroup. A cgroup that hands controllers to its children can have
/// no process of its own.
fn enter_child_cgroup() -> io::Result<Cgroup> {
    let root = Cgroup::own()?;
    let holder = root.child("holder");
    holder.create()?;
    holder.add(std::process::id() as i32)?;
    Ok(root)
}

/// bwrap shares the keeper's cgroup, and must be left for the keeper to end.
fn keeper(pid: i32) -> Option<Process> {
    let (id, name) = tree::ancestors(pid)?.into_iter().next()?;
    if name.as_bytes() == PROCESS_NAME.to_bytes() { Process::open(id) } else { None }
}
