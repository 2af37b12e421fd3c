//! A mark on every process of a run, by which it is found when its keeper and its init are both dead.
//!
//! The mark is the hard value of `RLIMIT_LOCKS`, which Linux has ignored since 2.4.25. It passes through `fork` and
//! `exec`, and /proc shows it even for a process that is not dumpable. Under Landlock the seccomp filter refuses to
//! change it.

use std::{fs, io};

use nix::{
    sys::resource::{Resource, setrlimit},
    unistd::geteuid,
};
use procfs::{Current, LoadAverage};

use super::{
    proc::{all_pids, read_proc, try_stat},
    process::{Process, identify},
};
use crate::model::{ProcessId, Signal};

/// A pid has at most this many bits.
const PID_BITS: u32 = 22;
/// How often one sweep catches up with the processes that were started during it.
const MAX_ROUNDS: usize = 10_000;

/// No two processes of one boot give the same value. A later one gives a lower value, so that a pinfold inside an
/// unconfined run can set its own.
fn value(init: ProcessId) -> u64 {
    let pid = init.pid as u64 % (1 << PID_BITS);
    i64::MAX as u64 - 1 - (((init.start % (1 << 40)) << PID_BITS) | pid)
}

/// Marks this process, and all that it starts, with its own id.
pub fn put_on_self() -> io::Result<()> {
    let own = identify(std::process::id() as i32);
    let mark = value(own.ok_or_else(|| io::Error::other("cannot read this process's start time"))?);
    Ok(setrlimit(Resource::RLIMIT_LOCKS, mark, mark)?)
}

/// Whether the process `pid` has the mark of `init`.
pub fn is_on(pid: i32, init: ProcessId) -> io::Result<bool> {
    let Some(limits) = read_proc(pid, "limits")? else { return Ok(false) };
    let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    let hard = line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    Ok(hard == Some(value(init)))
}

/// Sends SIGKILL to each live process of `uid` that has the mark of `init`, and returns whether there was
/// any. Only `false` shows that none is left.
pub fn kill_marked(init: ProcessId, uid: u32) -> io::Result<bool> {
    let mut killed = false;
    let mut failure = None;
    let mut newest = newest_pid()?;
    let mut pids = all_pids()?;
    // A process that forks and exits again and again is in no listing. So the sweep goes on through the pids that
    // were given out meanwhile, until there are no more.
    for _ in 0..MAX_ROUNDS {
        for pid in pids {
            match kill_if_marked(pid, init, uid) {
                Ok(found) => killed |= found,
                Err(error) => failure = Some(error),
            }
        }
        let before = std::mem::replace(&mut newest, newest_pid()?);
        if newest == before {
            return match failure {
                Some(error) if !killed => Err(error),
                _ => Ok(killed),
            };
        }
        pids = if newest > before { (before + 1..=newest).collect() } else { all_pids()? };
    }
    if !killed {
        Err(io::Error::other("processes start faster than pinfold can inspect them"))
    } else {
        Ok(killed)
    }
}

fn kill_if_marked(pid: i32, init: ProcessId, uid: u32) -> io::Result<bool> {
    if !is_on(pid, init)? {
        return Ok(false);
    }
    let Some(stat) = try_stat(pid)? else { return Ok(false) };
    let id = ProcessId { pid, start: stat.starttime };
    let Some(process) = Process::try_open_owned(id, uid)? else { return Ok(false) };
    // Read again while the handle is held, since the pid may have passed to another process.
    if !is_on(pid, init)? || process.has_exited() {
        return Ok(false);
    }
    process.signal(Signal::KILL);
    Ok(true)
}

fn newest_pid() -> io::Result<i32> {
    Ok(LoadAverage::current().map_err(io::Error::other)?.latest_pid as i32)
}

/// Fails where a listing of /proc may leave out a process that is not dumpable.
pub fn check_all_are_listed() -> io::Result<()> {
    let mounts = fs::read("/proc/self/mounts")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let proc = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some("/proc")).unwrap_or_default();
    // Root's group sees everything, unless the mount names another group or shows only what can be traced.
    let is_exempt = geteuid().is_root() && !proc.contains("gid=") && !proc.contains("hidepid=ptraceable");
    if proc.contains("hidepid=") && !is_exempt {
        return Err(io::Error::other("/proc is mounted with hidepid"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_init_has_a_lower_mark_and_none_is_a_usual_limit() {
        let marks = [(1, 0), (2, 0), ((1 << 22) - 1, 0), (1, 1), (i32::MAX, u64::MAX)]
            .map(|(pid, start)| value(ProcessId { pid, start }));
        assert!(marks.is_sorted_by(|earlier, later| earlier > later), "{marks:?}");
        assert!(marks[0] < i64::MAX as u64 && marks[4] > 1 << 61);
    }
}
