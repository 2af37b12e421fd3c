//! Families of processes on Linux, where orphans can be adopted and /proc shows the rest.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::Path,
};

use nix::{
    sys::{
        prctl,
        signal::{SIGKILL, kill},
    },
    unistd::Pid,
};
use procfs::process::{FDTarget, Process as Entry, Stat};

use super::process::Process;
use crate::{
    model::{ProcessId, Signal},
    sys::tree::{Census, Member, Reaped, reap_child},
};

/// The bytes in one unit of `ru_maxrss`.
pub const RSS_UNIT: u64 = 1024;

/// Makes orphans below this process its children, so that none can leave its tree.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// Sets the name by which `ancestors` shows this process. Only a process itself can change it.
pub fn set_name(name: &std::ffi::CStr) -> io::Result<()> {
    Ok(prctl::set_name(name)?)
}

/// The memory in which this process has its last argument, and from which `ps` reads it.
pub struct LastArgument(Option<(usize, usize)>);

impl LastArgument {
    pub fn find() -> Self {
        let end = stat(std::process::id() as i32).and_then(|stat| stat.arg_end).filter(|end| *end > 0);
        Self(
            end.zip(std::env::args_os().next_back())
                .map(|(end, word)| (end as usize - 1 - word.len(), word.len())),
        )
    }

    /// Does nothing unless `text` is just as long. No other thread may be reading the arguments.
    pub fn set(self, text: &str) {
        if let Some((start, length)) = self.0.filter(|(_, length)| *length == text.len()) {
            // SAFETY: the kernel put the argument in these bytes of the stack, and Rust keeps no reference to them.
            unsafe { text.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(start), length) };
        }
    }
}

fn stat(pid: i32) -> Option<Stat> {
    Entry::new(pid).and_then(|entry| entry.stat()).ok()
}

fn id(stat: &Stat) -> ProcessId {
    ProcessId { pid: stat.pid, start: stat.starttime }
}

pub fn member(pid: i32) -> Option<Member> {
    stat(pid).map(|stat| Member { id: id(&stat), parent: stat.ppid, name: stat.comm })
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    reap_child(libc::__WALL)
}

/// By the kernel's lists of children, so that the cost does not grow with the host's other processes. A list may
/// miss a process while its siblings are exiting.
pub(super) fn descendants(root: i32) -> Vec<Stat> {
    if !Path::new("/proc/thread-self/children").exists() {
        return descendants_by_scan(root);
    }
    below(root, |parent| {
        let tasks = Entry::new(parent).and_then(|entry| entry.tasks()).into_iter().flatten().flatten();
        let children = tasks.flat_map(|task| task.children().unwrap_or_default());
        // By now the pid may be another's.
        children.filter_map(|pid| stat(pid as i32)).filter(|child| child.ppid == parent).collect()
    })
}

fn descendants_by_scan(root: i32) -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for process in procfs::process::all_processes().into_iter().flatten().flatten() {
        if let Ok(stat) = process.stat() {
            children.entry(stat.ppid).or_default().push(stat);
        }
    }
    below(root, |parent| children.remove(&parent).unwrap_or_default())
}

/// Parents before their children.
fn below(root: i32, mut children_of: impl FnMut(i32) -> Vec<Stat>) -> Vec<Stat> {
    let (mut found, mut next) = (children_of(root), 0);
    let mut seen: HashSet<_> = found.iter().map(|stat| stat.pid).collect();
    while let Some(parent) = found.get(next) {
        found.extend(children_of(parent.pid).into_iter().filter(|child| seen.insert(child.pid)));
        next += 1;
    }
    found
}

/// Returns whether any was still alive.
fn kill_all(processes: Vec<Stat>) -> bool {
    let found = processes.into_iter().filter_map(|stat| Process::open(id(&stat)));
    found.filter(|process| !process.has_exited()).map(|process| process.signal(Signal::KILL)).count() > 0
}

/// Sends SIGKILL to all that is below `root` now, and returns whether any of it was still alive.
pub fn kill_below(root: i32) -> bool {
    kill_all(descendants_by_scan(root))
}

/// Sends SIGKILL to this process's descendants. It may miss one, so the caller repeats it until none is left to reap.
pub fn kill_own() {
    match std::process::id() {
        // In a pid namespace, one call reaches everything else in it, and no fork can outrun that.
        1 => drop(kill(Pid::from_raw(-1), SIGKILL)),
        own => drop(kill_all(descendants(own as i32))),
    }
}

pub fn census(root: i32) -> Census {
    let processes = descendants(root);
    let share = |stat: &Stat| {
        let rollup = Entry::new(stat.pid).and_then(|entry| entry.smaps_rollup()).ok()?;
        let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
        Some(sizes.get("Pss")? + sizes.get("SwapPss").unwrap_or(&0))
    };
    Census {
        tasks: processes.iter().map(|stat| stat.num_threads.max(1) as u64).sum(),
        // A process can hide its maps, but not its resident size.
        memory: processes.iter().map(|stat| share(stat).unwrap_or(stat.rss * procfs::page_size())).sum(),
    }
}

fn connections(process: &Entry) -> impl Iterator<Item = procfs::net::TcpNetEntry> {
    [Entry::tcp, Entry::tcp6].into_iter().flat_map(|table| table(process).unwrap_or_default())
}

fn holds(process: &Entry, inode: u64) -> bool {
    process
        .fd()
        .is_ok_and(|fds| fds.flatten().any(|fd| matches!(fd.target, FDTarget::Socket(held) if held == inode)))
}

/// The far port of the connection that `pid` has accepted on `port`.
pub fn client_port_of(pid: i32, port: u16) -> Option<u16> {
    let server = Entry::new(pid).ok()?;
    let mut accepted = connections(&server)
        .filter(|socket| socket.local_address.port() == port && socket.remote_address.port() != 0);
    accepted.find(|socket| holds(&server, socket.inode)).map(|socket| socket.remote_address.port())
}

/// The command line of the process below `root` that has the TCP connection between these loopback ports.
pub fn command_behind(root: i32, from_port: u16, to_port: u16) -> Option<Vec<String>> {
    let inode = connections(&Entry::new(root).ok()?)
        .find(|s| s.local_address.port() == from_port && s.remote_address.port() == to_port)?
        .inode;
    // From the youngest generation up, since a shell shares its sockets with the command that uses them.
    let owner = descendants(root)
        .iter()
        .rev()
        .filter_map(|stat| Entry::new(stat.pid).ok())
        .find(|entry| holds(entry, inode))?;
    command_line(owner.pid)
}

pub(super) fn command_line(pid: i32) -> Option<Vec<String>> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&line).trim_end_matches('\0').split('\0').map(String::from).collect())
}
