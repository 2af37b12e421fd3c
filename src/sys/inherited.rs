//! Reads a process's [limits, priorities and signals](Inherited), and gives them to a new one.

use std::{os::unix::process::CommandExt, process::Command};

use nix::{
    errno::Errno,
    sys::{
        resource::setrlimit,
        signal::{SigHandler, SigSet, Signal, signal},
    },
};

pub use super::os::inherited::{of, take_score};
use super::{os::inherited as os, spawn};
use crate::model::Inherited;

/// Rust ignores SIGPIPE before `main`, so what the caller did with it is lost. The others cannot be ignored or blocked.
const NEVER_PASSED: [Signal; 3] = [Signal::SIGPIPE, Signal::SIGKILL, Signal::SIGSTOP];

fn signals() -> impl Iterator<Item = Signal> {
    Signal::iterator().filter(|each| !NEVER_PASSED.contains(each))
}

pub fn own() -> Inherited {
    let blocked = SigSet::thread_get_mask().unwrap_or(SigSet::empty());
    Inherited {
        ignored_signals: signals()
            .filter(|each| spawn::is_ignored(*each as i32))
            .map(|each| each as u8)
            .collect(),
        blocked_signals: signals().filter(|each| blocked.contains(*each)).map(|each| each as u8).collect(),
        ..of(0)
    }
}

/// Makes `command`'s process take on `changes` just before it executes.
pub fn give(command: &mut Command, changes: &Inherited) {
    os::give(command, changes);
    let limits: Vec<_> = os::LIMITS
        .iter()
        .filter_map(|(name, resource)| Some((*resource, *changes.limits.get(*name)?)))
        .collect();
    let ignored: Vec<_> = signals().filter(|each| changes.ignored_signals.contains(&(*each as u8))).collect();
    let blocked: SigSet = signals().filter(|each| changes.blocked_signals.contains(&(*each as u8))).collect();
    let nice = changes.nice;
    // SAFETY: the closure makes only async-signal-safe calls, allocates nothing, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            if let Some(nice) = nice {
                Errno::result(libc::setpriority(libc::PRIO_PROCESS, 0, nice))?;
            }
            for (resource, (soft, hard)) in &limits {
                setrlimit(*resource, *soft, *hard)?;
            }
            for each in &ignored {
                signal(*each, SigHandler::SigIgn)?;
            }
            Ok(blocked.thread_block()?)
        })
    };
}
