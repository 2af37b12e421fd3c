//! The processes below this one. It adopts orphans, so those are all that the task has caused, and no others.

use std::{collections::HashMap, fs, io, os::fd::OwnedFd};

use procfs::process::{Process, Stat, all_processes};
use rustix::process::{self as sys, Pid, PidfdFlags, Signal, WaitOptions};

/// One process. Unlike a pid, it never comes to mean another.
pub struct Handle(OwnedFd);

impl Handle {
    pub fn open(pid: i32) -> Option<Self> {
        sys::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok().map(Self)
    }

    /// False if the process was gone.
    pub fn kill(&self) -> bool {
        sys::pidfd_send_signal(&self.0, Signal::KILL).is_ok()
    }
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(sys::set_child_subreaper(Some(sys::getpid()))?)
}

/// Every process of the host.
pub fn pids() -> io::Result<impl Iterator<Item = i32>> {
    Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

pub fn arguments(pid: i32) -> Vec<String> {
    Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default()
}

/// Whether these are the arguments of a keeper that has no run yet.
pub fn is_spare(arguments: &[String]) -> bool {
    matches!(arguments, [_, role, run] if role == "__keeper" && run.starts_with('-'))
}

pub fn parent(pid: i32) -> Option<i32> {
    Some(Process::new(pid).ok()?.stat().ok()?.ppid)
}

pub fn descendants() -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for stat in all_processes().into_iter().flatten().flatten().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut found = children.remove(&sys::getpid().as_raw_pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Describes each live descendant whose arguments are `wanted`.
pub fn describe(wanted: impl Fn(&[String]) -> bool) -> Vec<String> {
    let live = descendants().into_iter().filter(|stat| stat.state != 'Z');
    let chosen = live.filter(|stat| wanted(&arguments(stat.pid)));
    chosen.map(|stat| format!("{} (pid {}, parent {})", stat.comm, stat.pid, stat.ppid)).collect()
}

pub fn with_argument(argument: &str) -> Vec<String> {
    describe(|arguments| arguments.iter().any(|given| given == argument))
}

/// Does what pid 1 would have. The daemon and the clients stay in this session, and tokio waits for those.
pub fn reap_orphans() {
    // In a container, the session's leader may be out of sight. Its id is then 0, which `sys::getsid` cannot return.
    let session = Process::myself().and_then(|me| me.stat()).map_or(0, |stat| stat.session);
    for stat in descendants().iter().filter(|stat| stat.state == 'Z' && stat.session != session) {
        Pid::from_raw(stat.pid).map(|pid| sys::waitpid(Some(pid), WaitOptions::NOHANG));
    }
}

/// So that a task that fails leaves nothing running either.
pub fn kill_all() {
    for stat in descendants() {
        let is_same = |_: &Handle| {
            Process::new(stat.pid).and_then(|now| now.stat()).is_ok_and(|now| now.starttime == stat.starttime)
        };
        Handle::open(stat.pid).filter(is_same).map(|handle| handle.kill());
    }
}
