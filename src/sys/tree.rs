//! Trees of processes: finding them, measuring them, and ending them.

use std::{thread, time::Duration};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

pub use super::os::tree::{
    LastArgument, adopt_orphans, census, client_port_of, command_behind, command_on_port, has_live_below,
    kill_below, kill_own, reap, set_name,
};
use super::os::tree::{RSS_UNIT, member};
pub use super::wait::{Reaped, exit_of};
use crate::model::{ProcessId, Resources};

/// `pid` and then each of its ancestors, with their names. `None` if the chain was broken while it was read.
pub fn ancestors(pid: i32) -> Option<Vec<(ProcessId, String)>> {
    let mut chain: Vec<(ProcessId, String)> = Vec::new();
    let mut next = pid;
    while next != 0 {
        // Where the host hides other users' processes, the chain ends at the first that is not ours to see.
        let Some(process) = member(next) else {
            let hidden = chain
                .last()
                .is_some_and(|(child, _)| member(child.pid).is_some_and(|now| now.parent == next));
            return hidden.then_some(chain);
        };
        // A parent that is younger than its child is a reused pid.
        if chain.last().is_some_and(|(child, _)| child.start < process.id.start) {
            return None;
        }
        next = process.parent;
        chain.push((process.id, process.name));
    }
    Some(chain)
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
