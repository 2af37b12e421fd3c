//! Holds a run to its memory and process limits, and measures what it used. With a cgroup the kernel enforces
//! them and this only finds out; without one, this looks at the run's processes.

use std::time::Duration;

use crate::{
    model::{Enforcement, Limits, Outcome, Reason, Resources, Size},
    sys::{cgroup::Cgroup, tree},
};

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Meter {
    memory: Option<Size>,
    processes: Option<u32>,
    cgroup: Option<Cgroup>,
    init_pid: i32,
    peak: u64,
}

impl Meter {
    pub fn new(limits: &Limits, cgroup: Option<Cgroup>, init_pid: i32) -> Self {
        Self { memory: limits.memory, processes: limits.processes, cgroup, init_pid, peak: 0 }
    }

    pub fn enforcement(&self) -> Enforcement {
        if self.cgroup.is_some() { Enforcement::Cgroup } else { Enforcement::Keeper }
    }

    /// How often to call [`Self::check`]. A run without these limits is never looked at.
    pub fn interval(&self) -> Option<Duration> {
        (self.memory.is_some() || self.processes.is_some()).then_some(INTERVAL)
    }

    pub fn check(&mut self) -> Option<Outcome> {
        if self.cgroup.is_some() {
            return self.breach_in_cgroup();
        }
        let census = tree::census(self.init_pid);
        self.peak = self.peak.max(census.memory);
        self.breach(
            self.memory.is_some_and(|limit| census.memory > limit.0),
            self.processes.is_some_and(|limit| census.tasks > limit.into()),
        )
    }

    /// The limit at which the kernel stepped in, if it has. It can be asked after the run has ended.
    pub fn breach_in_cgroup(&self) -> Option<Outcome> {
        let happened =
            |file, event| self.cgroup.as_ref().and_then(|cgroup| cgroup.counter(file, event)) > Some(0);
        self.breach(happened("memory.events", "oom"), happened("pids.events", "max"))
    }

    fn breach(&self, memory: bool, processes: bool) -> Option<Outcome> {
        let memory = self.memory.filter(|_| memory).map(|limit| {
            Outcome::imposed(
                Reason::MemoryLimit,
                format!("the run went over its memory limit of {limit}; limits.memory sets another"),
            )
        });
        memory.or(self.processes.filter(|_| processes).map(|limit| {
            let message = format!(
                "the run went over its limit of {limit} processes and threads; limits.processes sets another"
            );
            Outcome::imposed(Reason::ProcessLimit, message)
        }))
    }

    /// The best figures to be had, given those that init `reaped`.
    pub fn resources(&self, reaped: Option<Resources>) -> Option<Resources> {
        let cgroup = self.cgroup.as_ref();
        // memory.peak came with Linux 5.19.
        let peak = cgroup.and_then(|cgroup| cgroup.read("memory.peak").ok()?.trim().parse().ok());
        let cpu =
            cgroup.and_then(|cgroup| cgroup.counter("cpu.stat", "usage_usec")).map(|micros| micros / 1000);
        Some(Resources {
            peak_memory_bytes: peak.unwrap_or(self.peak.max(reaped.unwrap_or_default().peak_memory_bytes)),
            cpu_time_ms: cpu.or(reaped.map(|reaped| reaped.cpu_time_ms))?,
        })
    }
}
