//! Trees of processes on Linux, where orphans can be adopted and /proc shows the rest.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::Path,
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{SIGKILL, kill},
    },
    unistd::Pid,
};
use procfs::process::{FDTarget, Process as Entry, Stat};

use super::{
    proc::{all_pids, read_proc, threads, try_stat},
    process::Process,
};
use crate::{
    model::{ProcessId, Signal},
    sys::{
        records::{Member, TreeUsage},
        wait::{Reaped, reap_child},
    },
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
    try_stat(pid).ok().flatten()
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

/// What a walk of a tree found. It goes on past an error, so that all that can be found is killed.
#[derive(Default)]
struct TreeWalk {
    /// Parents before their children.
    found: Vec<Stat>,
    failure: Option<io::Error>,
}

impl TreeWalk {
    fn value_or_record_failure<T: Default>(&mut self, read: io::Result<T>) -> T {
        match read {
            Ok(value) => value,
            Err(error) => {
                self.failure = Some(error);
                T::default()
            }
        }
    }

    fn descend(mut self, root: i32, mut children_of: impl FnMut(&mut Self, i32) -> Vec<Stat>) -> Self {
        let mut seen = HashSet::new();
        let mut parent = root;
        for next in 0.. {
            let children = children_of(&mut self, parent);
            for child in children {
                if seen.insert(child.pid) {
                    self.found.push(child);
                }
            }
            match self.found.get(next) {
                Some(stat) => parent = stat.pid,
                None => break,
            }
        }
        self
    }

    /// By the kernel's lists of children, so that the cost does not grow with the host's other processes. A list may
    /// miss a process while its siblings are exiting.
    fn by_children(root: i32) -> Self {
        if !Path::new("/proc/thread-self/children").exists() {
            return Self::by_scan(root);
        }
        Self::default().descend(root, |walk, parent| {
            let mut children = Vec::new();
            for thread in walk.value_or_record_failure(threads(parent)) {
                let list =
                    walk.value_or_record_failure(read_proc(parent, &format!("task/{thread}/children")));
                for pid in list.unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()) {
                    // By now the pid may be another's.
                    if let Some(child) = walk.value_or_record_failure(try_stat(pid))
                        && child.ppid == parent
                    {
                        children.push(child);
                    }
                }
            }
            children
        })
    }

    fn by_scan(root: i32) -> Self {
        let mut walk = Self::default();
        let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
        for pid in walk.value_or_record_failure(all_pids()) {
            if let Some(stat) = walk.value_or_record_failure(try_stat(pid)) {
                children.entry(stat.ppid).or_default().push(stat);
            }
        }
        walk.descend(root, |_, parent| children.remove(&parent).unwrap_or_default())
    }

    fn into_complete(self) -> io::Result<Vec<Stat>> {
        match self.failure {
            Some(error) => Err(error),
            None => Ok(self.found),
        }
    }

    /// Returns whether any was still alive. That none was is only said of a walk without errors.
    fn kill(mut self) -> io::Result<bool> {
        let mut any_alive = false;
        for stat in std::mem::take(&mut self.found) {
            if let Some(process) = self.value_or_record_failure(Process::try_open(id(&stat)))
                && !process.has_exited()
            {
                process.signal(Signal::KILL);
                any_alive = true;
            }
        }
        match self.failure {
            Some(error) if !any_alive => Err(error),
            _ => Ok(any_alive),
        }
    }
}

/// Parents before their children.
pub(super) fn descendants(root: i32) -> io::Result<Vec<Stat>> {
    TreeWalk::by_children(root).into_complete()
}

/// Sends SIGKILL to all that is below `root` now, and returns whether any of it was still alive.
pub fn kill_below(root: i32) -> io::Result<bool> {
    TreeWalk::by_scan(root).kill()
}

/// Sends SIGKILL to this process's descendants. It may miss one, so the caller repeats it until none is left to reap.
pub fn kill_own() -> io::Result<()> {
    match std::process::id() {
        // In a pid namespace, one call reaches everything else in it, and no fork can outrun that.
        1 => match kill(Pid::from_raw(-1), SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(errno) => Err(errno.into()),
        },
        own => TreeWalk::by_children(own as i32).kill().map(drop),
    }
}

pub fn census(root: i32) -> io::Result<TreeUsage> {
    let mut usage = TreeUsage { tasks: 0, memory: 0 };
    for process in descendants(root)? {
        usage.tasks += process.num_threads.max(1) as u64;
        usage.memory += memory_of(&process)?;
    }
    Ok(usage)
}

fn memory_of(process: &Stat) -> io::Result<u64> {
    // A process can hide its maps, but not its resident size.
    let of = |thread: &Stat| proportional_size(thread.pid).unwrap_or(thread.rss * procfs::page_size());
    if process.rss > 0 || process.num_threads <= 1 {
        return Ok(of(process));
    }
    // Its first thread has exited, and only the others still show its memory.
    for thread in threads(process.pid)? {
        if let Some(thread) = try_stat(thread)?.filter(|thread| thread.rss > 0) {
            return Ok(of(&thread));
        }
    }
    Ok(0)
}

fn proportional_size(pid: i32) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let kibibytes = |key| {
        let line = rollup.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((kibibytes("Pss:")? + kibibytes("SwapPss:").unwrap_or(0)) << 10)
}

/// Whether any process below `root` has not exited.
pub fn has_live_below(root: i32) -> io::Result<bool> {
    Ok(descendants(root)?.iter().any(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1))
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
    command_holding(root, &[inode])
}

/// The same for whichever process has a TCP or UDP socket with this port.
pub fn command_on_port(root: i32, port: u16) -> Option<Vec<String>> {
    let process = Entry::new(root).ok()?;
    let udp = [Entry::udp, Entry::udp6].into_iter().flat_map(|table| table(&process).unwrap_or_default());
    let udp = udp.map(|socket| (socket.local_address, socket.inode));
    let all = udp.chain(connections(&process).map(|socket| (socket.local_address, socket.inode)));
    let inodes: Vec<_> = all.filter(|(own, _)| own.port() == port).map(|(_, inode)| inode).collect();
    command_holding(root, &inodes)
}

fn command_holding(root: i32, inodes: &[u64]) -> Option<Vec<String>> {
    // From the youngest generation up, since a shell shares its sockets with the command that uses them.
    let owner = TreeWalk::by_children(root)
        .found
        .iter()
        .rev()
        .filter_map(|stat| Entry::new(stat.pid).ok())
        .find(|entry| inodes.iter().any(|inode| holds(entry, *inode)))?;
    command_line(owner.pid)
}

pub(super) fn command_line(pid: i32) -> Option<Vec<String>> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&line).trim_end_matches('\0').split('\0').map(String::from).collect())
}
