//! Families of processes: finding them, measuring them, and ending them.

use std::{thread, time::Duration};

use nix::{
    errno::Errno,
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
};

pub use super::os::tree::{
    LastArgument, adopt_orphans, census, client_port_of, command_behind, has_live_below, kill_below,
    kill_own, reap, set_name,
};
use super::os::tree::{RSS_UNIT, member};
use crate::model::{Exit, ProcessId, Resources, Signal};

/// One process's place in its family.
pub struct Member {
    pub id: ProcessId,
    pub parent: i32,
    pub name: String,
}

/// `pid` and then each of its ancestors, with their names. `None` if the line was broken while it was read.
pub fn ancestors(pid: i32) -> Option<Vec<(ProcessId, String)>> {
    let mut line: Vec<(ProcessId, String)> = Vec::new();
    let mut next = pid;
    while next != 0 {
        // Where the host hides other users' processes, the line ends at the first that is not ours to see.
        let Some(process) = member(next) else {
            let hidden =
                line.last().is_some_and(|(child, _)| member(child.pid).is_some_and(|now| now.parent == next));
            return hidden.then_some(line);
        };
        // A parent that is younger than its child is a reused pid.
        if line.last().is_some_and(|(child, _)| child.start < process.id.start) {
            return None;
        }
        next = process.parent;
        line.push((process.id, process.name));
    }
    Some(line)
}

pub enum Reaped {
    Child(i32, Exit),
    NoneReady,
    NoneLeft,
}

/// One `waitpid` that does not wait, with these further flags.
pub(super) fn reap_child(flags: i32) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result. nix's waitpid loses a status with a real-time signal.
    match Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | flags) }) {
        Err(Errno::ECHILD) => Reaped::NoneLeft,
        Ok(0) | Err(_) => Reaped::NoneReady,
        // A process that asked its parent to trace it is reported when it stops, and has not ended.
        Ok(_) if libc::WIFSTOPPED(status) => Reaped::NoneReady,
        Ok(pid) => Reaped::Child(pid, exit_of(status)),
    }
}

/// Reads the wait status of a process that has ended.
pub fn exit_of(status: i32) -> Exit {
    match Signal::from_number(libc::WTERMSIG(status)) {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(libc::WEXITSTATUS(status) as u8),
    }
}

/// Kills and reaps until this process has no descendant, however long a stuck one takes.
pub fn end_own() {
    let mut pause = Duration::from_micros(200);
    loop {
        match reap() {
            Reaped::NoneLeft => return,
            Reaped::Child(..) => {}
            Reaped::NoneReady => {
                // After an error there is still a child to reap, so this is tried again.
                let _ = kill_own();
                thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(500));
            }
        }
    }
}

/// What the reaped descendants used. The memory is that of the largest one.
pub fn reaped_resources() -> Option<Resources> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    let cpu = (usage.user_time() + usage.system_time()).num_milliseconds();
    Some(Resources { peak_memory_bytes: usage.max_rss() as u64 * RSS_UNIT, cpu_time_ms: cpu as u64 })
}

/// What the processes below one hold at one moment.
pub struct TreeUsage {
    /// Processes and threads, as the kernel's own limit counts them.
    pub tasks: u64,
    /// Each shared page is divided among the processes that share it.
    pub memory: u64,
}
