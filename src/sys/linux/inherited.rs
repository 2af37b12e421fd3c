//! Linux's side of what a process inherits.

use std::{fs, os::unix::process::CommandExt, process::Command};

use nix::{errno::Errno, sys::resource::Resource};
use rustix::process::{Pid, getpriority_process};

use crate::model::{Inherited, Scheduler};

/// All but `RLIMIT_LOCKS`, which holds the run's [mark](super::mark).
pub const LIMITS: [(&str, Resource); 15] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("memlock", Resource::RLIMIT_MEMLOCK),
    ("msgqueue", Resource::RLIMIT_MSGQUEUE),
    ("nice", Resource::RLIMIT_NICE),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("rss", Resource::RLIMIT_RSS),
    ("rtprio", Resource::RLIMIT_RTPRIO),
    ("rttime", Resource::RLIMIT_RTTIME),
    ("sigpending", Resource::RLIMIT_SIGPENDING),
    ("stack", Resource::RLIMIT_STACK),
];
const IOPRIO_WHO_PROCESS: libc::c_int = 1;
const MAX_CPUS: u16 = libc::CPU_SETSIZE as u16;

fn no_cpus() -> libc::cpu_set_t {
    // SAFETY: all zeroes is the empty set.
    unsafe { std::mem::zeroed() }
}

/// As much as can be read of the process `pid`, or with 0 of this one. It leaves out the signals.
pub fn of(pid: i32) -> Inherited {
    let mut found = Inherited { nice: getpriority_process(Pid::from_raw(pid)).ok(), ..Inherited::default() };
    for (name, resource) in LIMITS {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: with no new value, the call only fills in `limit`.
        if unsafe { libc::prlimit(pid, resource as _, std::ptr::null(), &mut limit) } == 0 {
            found.limits.insert(name.into(), (limit.rlim_cur, limit.rlim_max));
        }
    }
    // SAFETY: both calls take plain integers.
    let (io_priority, policy) = unsafe {
        (
            libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, pid),
            libc::syscall(libc::SYS_sched_getscheduler, pid),
        )
    };
    found.io_priority = io_priority.try_into().ok();
    found.scheduler = match policy as i32 {
        ..0 => None,
        libc::SCHED_BATCH => Some(Scheduler::Batch),
        libc::SCHED_IDLE => Some(Scheduler::Idle),
        _ => Some(Scheduler::Normal),
    };
    let mut cpus = no_cpus();
    // SAFETY: the call fills in `cpus`, whose size is passed with it, and each index is within that size.
    unsafe {
        if libc::sched_getaffinity(pid, size_of_val(&cpus), &mut cpus) == 0 {
            found.cpus = Some((0..MAX_CPUS).filter(|cpu| libc::CPU_ISSET((*cpu).into(), &cpus)).collect());
        }
    }
    let process = if pid == 0 { "self".into() } else { pid.to_string() };
    let score = fs::read_to_string(format!("/proc/{process}/oom_score_adj"));
    found.oom_score_adj = score.ok().and_then(|score| score.trim().parse().ok());
    found
}

/// Makes `command`'s process take on those of `changes` that only Linux has.
pub fn give(command: &mut Command, changes: &Inherited) {
    let cpus = changes.cpus.as_ref().map(|listed| {
        let mut cpus = no_cpus();
        for cpu in listed.range(..MAX_CPUS) {
            // SAFETY: the index is within the set's size.
            unsafe { libc::CPU_SET((*cpu).into(), &mut cpus) };
        }
        cpus
    });
    let policy = changes.scheduler.map(|scheduler| match scheduler {
        Scheduler::Normal => libc::SCHED_OTHER,
        Scheduler::Batch => libc::SCHED_BATCH,
        Scheduler::Idle => libc::SCHED_IDLE,
    });
    let io_priority = changes.io_priority;
    // SAFETY: the closure makes only system calls, on buffers that it owns, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            if let Some(cpus) = &cpus {
                Errno::result(libc::sched_setaffinity(0, size_of_val(cpus), cpus))?;
            }
            if let Some(policy) = policy {
                Errno::result(libc::syscall(
                    libc::SYS_sched_setscheduler,
                    0,
                    policy,
                    [0 as libc::c_int].as_ptr(),
                ))?;
            }
            if let Some(priority) = io_priority {
                Errno::result(libc::syscall(
                    libc::SYS_ioprio_set,
                    IOPRIO_WHO_PROCESS,
                    0,
                    libc::c_int::from(priority),
                ))?;
            }
            Ok(())
        })
    };
}

/// Gives this process the OOM score of `changes`, for all that it starts to inherit. It is open to its user for a
/// moment, so there must be no agent yet.
pub fn take_score(changes: &Inherited) -> std::io::Result<()> {
    if let Some(score) = changes.oom_score_adj {
        // The file is root's while the process is not dumpable.
        nix::sys::prctl::set_dumpable(true)?;
        // A host whose /proc is read-only must still start runs.
        let _ = std::fs::write("/proc/self/oom_score_adj", score.to_string());
        nix::sys::prctl::set_dumpable(false)?;
    }
    Ok(())
}
