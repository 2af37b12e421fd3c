//! What each process of a run is doing. macOS does not tell what one is blocked on.

use std::io;

use super::{table, tree::descendants};
use crate::model::{ProcessId, ProcessState, Timestamp};

/// Up to `limit` of the processes below `root`.
pub fn below(root: i32, limit: usize) -> io::Result<Vec<ProcessState>> {
    let now = Timestamp::now().as_millis() as u64;
    let describe = |id: ProcessId| {
        let (basics, task) = (table::basics(id.pid).ok()?, table::task(id.pid));
        Some(ProcessState {
            pid: id.pid,
            parent: basics.pbi_ppid as i32,
            command: table::command_line(id.pid).unwrap_or_default(),
            state: match basics.pbi_status {
                libc::SZOMB => "zombie",
                libc::SSTOP => "stopped",
                _ if task.is_some_and(|task| task.pti_numrunning > 0) => "running",
                _ => "sleeping",
            }
            .into(),
            cpu_time_ms: task.map_or(0, |task| millis(task.pti_total_user + task.pti_total_system)),
            age_ms: now.saturating_sub(id.start / 1000),
            blocked_on: None,
        })
    };
    Ok(descendants(root).into_iter().filter_map(describe).take(limit).collect())
}

/// Task times are in the ticks of the Mach clock, which are nanoseconds only on Intel.
fn millis(ticks: u64) -> u64 {
    unsafe extern "C" {
        fn mach_timebase_info(ratio: *mut [u32; 2]) -> i32;
    }
    let mut ratio = [1, 1];
    // SAFETY: the call fills in a numerator and a denominator of 32 bits each, for which `ratio` has room.
    unsafe { mach_timebase_info(&mut ratio) };
    ticks / 1000 * u64::from(ratio[0]) / u64::from(ratio[1].max(1)) / 1000
}
