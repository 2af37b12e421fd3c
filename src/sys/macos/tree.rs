//! Trees of processes on macOS, where an orphan goes to launchd, and so has to be remembered.

use std::{ffi::CStr, io, thread, time::Duration};

use parking_lot::{Mutex, MutexGuard};

use super::{process::send, table};
use crate::{
    model::{ProcessId, Signal},
    sys::{
        records::{Member, TreeUsage},
        tracker::TreeTracker,
        wait::{Reaped, reap_child},
    },
};

/// The bytes in one unit of `ru_maxrss`.
pub const RSS_UNIT: u64 = 1;
const READING_INTERVAL: Duration = Duration::from_millis(250);

/// This process's own tree, after [`adopt_orphans`].
static OWN: Mutex<Option<TreeTracker>> = Mutex::new(None);

fn own() -> MutexGuard<'static, Option<TreeTracker>> {
    OWN.lock()
}

fn own_descendants() -> Option<Vec<ProcessId>> {
    own().as_mut().map(|tracker| tracker.update(std::process::id() as i32, &table::rows()))
}

/// Starts to keep track of what is below this process, which is the nearest thing to adopting it.
pub fn adopt_orphans() -> io::Result<()> {
    *own() = Some(TreeTracker::default());
    let follow = || loop {
        thread::sleep(READING_INTERVAL);
        own_descendants();
    };
    thread::Builder::new().spawn::<_, ()>(follow).map(drop)
}

/// A process cannot rename itself here. [`member`] gets the same name from its command line.
pub fn set_name(_: &CStr) -> io::Result<()> {
    Ok(())
}

/// On macOS a process's arguments are left as they are.
pub struct LastArgument;

impl LastArgument {
    pub fn find() -> Self {
        Self
    }

    pub fn set(self, _: &str) {}
}

/// A process in one of pinfold's roles, such as `__init`, is named as it would name itself: `pinfold-init`.
pub fn member(pid: i32) -> Option<Member> {
    let found = table::basics(pid).ok()?;
    let line = table::command_line(pid).unwrap_or_default();
    let role = line.get(1).and_then(|word| word.strip_prefix("__")).map(|role| format!("pinfold-{role}"));
    let name = role.or(line.into_iter().next()).unwrap_or_default();
    Some(Member { id: table::id(&found), parent: found.pbi_ppid as i32, name })
}

/// A keeper asks only about its init, and its own record of that tree also has the orphans.
pub(super) fn descendants(root: i32) -> Vec<ProcessId> {
    let mut found = own_descendants().unwrap_or_else(|| TreeTracker::default().update(root, &table::rows()));
    found.retain(|id| id.pid != root);
    found
}

/// Sends SIGKILL to all that is below `root` now, and returns whether any of it was still alive.
pub fn kill_below(root: i32) -> io::Result<bool> {
    let found = descendants(root);
    for id in &found {
        send(*id, Signal::KILL);
    }
    Ok(!found.is_empty())
}

/// Sends SIGKILL to all of this process's descendants.
pub fn kill_own() -> io::Result<()> {
    kill_below(std::process::id() as i32).map(drop)
}

/// Whether any process below `root` has not exited.
pub fn has_live_below(root: i32) -> io::Result<bool> {
    Ok(!descendants(root).is_empty())
}

/// Collects one child that has ended, without waiting. An orphan that is still alive counts as one that has not.
pub fn reap() -> Reaped {
    // Read first: until a child is reaped, its pid still leads to the session that it started.
    let any_alive = own_descendants().is_some_and(|tree| !tree.is_empty());
    match reap_child(0) {
        Reaped::NoneLeft if any_alive => Reaped::NoneReady,
        reaped => reaped,
    }
}

pub fn census(root: i32) -> io::Result<TreeUsage> {
    let mut usage = TreeUsage { tasks: 0, memory: 0 };
    for id in descendants(root) {
        usage.tasks += table::task(id.pid).map_or(1, |task| task.pti_threadnum.max(1) as u64);
        match table::footprint(id.pid) {
            Some(bytes) => usage.memory += bytes,
            None if table::task(id.pid).is_some() => {
                return Err(io::Error::other(format!("cannot read the memory of process {}", id.pid)));
            }
            None => {}
        }
    }
    Ok(usage)
}

/// The far port of the connection that `pid` has accepted on `port`.
pub fn client_port_of(pid: i32, port: u16) -> Option<u16> {
    table::tcp_ports(pid).into_iter().find(|(near, far)| *near == port && *far != 0).map(|(_, far)| far)
}

/// No program does without the proxy on macOS.
pub fn command_on_port(_: i32, _: u16) -> Option<Vec<String>> {
    None
}

/// The command line of the process below `root` that has the TCP connection between these loopback ports.
pub fn command_behind(root: i32, from_port: u16, to_port: u16) -> Option<Vec<String>> {
    // From the youngest up, since a shell shares its sockets with the command that uses them.
    let owner =
        descendants(root).into_iter().rfind(|id| table::tcp_ports(id.pid).contains(&(from_port, to_port)))?;
    table::command_line(owner.pid)
}
