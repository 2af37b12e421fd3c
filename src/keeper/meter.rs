//! Holds a run to its memory and process limits, and measures what it used. With a cgroup the kernel enforces
//! them and this only finds out; without one, this looks at the run's processes.

use std::{io, time::Duration};

use super::logger::RunLogger;
use crate::{
    model::{Enforcement, EventKind, Limits, Outcome, Reason, Resources, Size},
    sys::{cgroup::Cgroup, tree},
};

const INTERVAL: Duration = Duration::from_millis(200);
/// After this many looks in a row have failed, the run is ended.
const MAX_FAILURES: u32 = 3;

pub struct Meter {
    memory: Option<Size>,
    processes: Option<u32>,
    cgroup: Option<Cgroup>,
    init_pid: i32,
    peak: u64,
    failures: u32,
    has_warned: bool,
}

impl Meter {
    pub fn new(limits: &Limits, cgroup: Option<Cgroup>, init_pid: i32) -> Self {
        Self {
            memory: limits.memory,
            processes: limits.processes,
            cgroup,
            init_pid,
            peak: 0,
            failures: 0,
            has_warned: false,
        }
    }

    pub fn enforcement(&self) -> Enforcement {
        if self.cgroup.is_some() { Enforcement::Cgroup } else { Enforcement::Keeper }
    }

    /// How often to call [`Self::check`]. A run without these limits is never looked at.
    pub fn interval(&self) -> Option<Duration> {
        (self.memory.is_some() || self.processes.is_some()).then_some(INTERVAL)
    }

    /// Why the run must end, if it is over a limit or can no longer be held to one.
    pub fn check(&mut self, logger: &RunLogger) -> Option<Outcome> {
        let looked = if self.cgroup.is_some() { self.breach_in_cgroup() } else { self.breach_in_tree() };
        let error = match looked {
            Ok(breach) => {
                self.failures = 0;
                return breach;
            }
            Err(error) => error,
        };
        self.warn(logger, &error);
        self.failures += 1;
        // In a cgroup the kernel still holds the run to its limits.
        if self.cgroup.is_some() || self.failures < MAX_FAILURES {
            return None;
        }
        let (reason, limit) = match self.memory {
            Some(_) => (Reason::MemoryLimit, "memory"),
            None => (Reason::ProcessLimit, "process"),
        };
        let message = format!(
            "cannot measure the run for its {limit} limit, so it was ended ({error}); \
             give the daemon a cgroup, or a higher limit on open files and a /proc without hidepid"
        );
        Some(Outcome::imposed(reason, message))
    }

    /// After the run has ended: the limit at which the kernel stepped in, if it did.
    pub fn last_check(&mut self, logger: &RunLogger) -> Option<Outcome> {
        self.breach_in_cgroup().unwrap_or_else(|error| {
            self.warn(logger, &error);
            None
        })
    }

    fn warn(&mut self, logger: &RunLogger, error: &io::Error) {
        if !self.has_warned {
            self.has_warned = true;
            let message = format!("the keeper could not measure the run's memory and processes: {error}");
            logger.event(&EventKind::warning(message));
        }
    }

    fn breach_in_tree(&mut self) -> io::Result<Option<Outcome>> {
        let census = tree::census(self.init_pid)?;
        self.peak = self.peak.max(census.memory);
        Ok(self.breach(
            self.memory.is_some_and(|limit| census.memory > limit.0),
            self.processes.is_some_and(|limit| census.tasks > limit.into()),
        ))
    }

    fn breach_in_cgroup(&self) -> io::Result<Option<Outcome>> {
        let Some(cgroup) = &self.cgroup else { return Ok(None) };
        Ok(self.breach(
            self.memory.is_some() && cgroup.counter("memory.events", "oom")? > 0,
            self.processes.is_some() && cgroup.counter("pids.events", "max")? > 0,
        ))
    }

    fn breach(&self, memory: bool, processes: bool) -> Option<Outcome> {
        if memory && let Some(limit) = self.memory {
            let message =
                format!("the run went over its memory limit of {limit}; limits.memory changes the limit");
            return Some(Outcome::imposed(Reason::MemoryLimit, message));
        }
        if processes && let Some(limit) = self.processes {
            let message = format!(
                "the run went over its limit of {limit} processes and threads; limits.processes changes the limit"
            );
            return Some(Outcome::imposed(Reason::ProcessLimit, message));
        }
        None
    }

    /// The best figures to be had, given those that init `reaped`.
    pub fn resources(&self, reaped: Option<Resources>) -> Option<Resources> {
        let cgroup = self.cgroup.as_ref();
        // memory.peak came with Linux 5.19.
        let peak = cgroup.and_then(|cgroup| cgroup.read("memory.peak").ok()?.trim().parse().ok());
        let cpu = cgroup
            .and_then(|cgroup| cgroup.counter("cpu.stat", "usage_usec").ok())
            .map(|micros| micros / 1000);
        Some(Resources {
            peak_memory_bytes: peak.unwrap_or(self.peak.max(reaped.unwrap_or_default().peak_memory_bytes)),
            cpu_time_ms: cpu.or(reaped.map(|reaped| reaped.cpu_time_ms))?,
        })
    }
}
