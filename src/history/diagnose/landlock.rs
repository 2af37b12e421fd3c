//! Causes in what a run cannot do under Landlock, and can do under bwrap.

use super::{
    blocked,
    case::{Case, RunFinding, excerpt, has_any},
};
use crate::model::{Event, EventKind, Protection};

const WAY_TO_BWRAP: &str = "use bwrap: `pinfold doctor` says what this host lacks for it. On Ubuntu 24.04, install \
    bubblewrap and the AppArmor profile that `pinfold doctor` prints, and restart the daemon";

/// In lower case, as are the signs below.
const REFUSALS: [&str; 8] = [
    "interrupted system call",
    "not permitted",
    "permission denied",
    "no permissions",
    "eperm",
    "must be superuser",
    "no usable sandbox",
    "resource busy",
];

struct Gap {
    /// One of these is in the same line as a refusal.
    signs: &'static [&'static str],
    what: &'static str,
    /// Whether bwrap refuses it too, unless the policy has `sandbox.nested`.
    needs_nested: bool,
}

const GAPS: [Gap; 8] = [
    Gap {
        signs: &["interrupted system call"],
        what: "keep a signal from interrupting a file or socket call that waits for the keeper",
        needs_nested: false,
    },
    Gap {
        signs: &["bwrap:", "no usable sandbox", "sandbox-setup", "nsjail", "firejail"],
        what: "start a sandbox of its own, since that takes namespaces and mounts",
        needs_nested: true,
    },
    Gap {
        signs: &["unshare", "namespace", "uid_map", "uid map", "cannot clone", "clone_new", "nsenter"],
        what: "create or use a namespace",
        needs_nested: true,
    },
    Gap {
        signs: &[
            "mount:",
            "mount(",
            "mount failed",
            "to mount",
            "fusermount",
            "/dev/fuse",
            "pivot_root",
            "chroot",
        ],
        what: "mount anything or change its root",
        needs_nested: true,
    },
    Gap {
        signs: &["unix_listener: cannot bind"],
        what: "give a socket to a program that makes itself non-dumpable, as ssh-agent does",
        needs_nested: false,
    },
    Gap { signs: &["ptrace"], what: "trace a process that it did not start", needs_nested: false },
    Gap {
        signs: &["prlimit", "resource limit", "file locks"],
        what: "change another process's limits, or its own limit on file locks",
        needs_nested: false,
    },
    Gap { signs: &["seccomp"], what: "install a seccomp listener", needs_nested: false },
];

/// Only Landlock leaves this gap.
fn is_landlock(case: &Case) -> bool {
    case.run.sandbox.gaps.contains(&Protection::SharedProc)
}

/// The lines that tell of a refusal, the latest first.
fn refusals<'a>(case: &Case<'a>) -> Vec<(String, &'a Event)> {
    if !is_landlock(case) {
        return Vec::new();
    }
    case.lines_with(&REFUSALS)
}

pub fn known_gap(case: &Case) -> Option<RunFinding> {
    refusals(case).into_iter().find_map(|(line, event)| {
        let gap = GAPS.iter().find(|gap| has_any(&line, gap.signs))?;
        let summary =
            format!("under Landlock a run cannot {}, and this run printed {:?}", gap.what, excerpt(&line));
        let nested = if gap.needs_nested { ". The policy also needs sandbox.nested = true" } else { "" };
        let remedy = format!("{WAY_TO_BWRAP}{nested}");
        Some(RunFinding::environment(summary).with_evidence([event]).with_remedy(remedy).inferred())
    })
}

/// A blocked path in /tmp, which would have been the run's own under bwrap.
pub fn shared_tmp(case: &Case) -> Option<RunFinding> {
    let mut finding = blocked::path(case).filter(|_| is_landlock(case))?;
    let is_in_tmp =
        |event: &Event| matches!(&event.kind, EventKind::Denied(it) if it.target.starts_with("/tmp/"));
    if !finding.evidence.iter().any(is_in_tmp) {
        return None;
    }
    finding.summary += ". Under Landlock a run shares /tmp with the host, and cannot use a name there that is taken or \
        that the host's programs trust";
    let remedy = format!("{}; or {WAY_TO_BWRAP}", finding.remedy.take()?);
    Some(finding.with_remedy(remedy))
}

/// Landlock's filter refuses a call with `EPERM`. A denied file gives another error.
pub fn refused_call(case: &Case) -> Option<RunFinding> {
    let (line, event) =
        refusals(case).into_iter().find(|(line, _)| has_any(line, &["not permitted", "eperm"]))?;
    let summary = format!(
        "the run printed {:?}, which may be one of the system calls that pinfold refuses under Landlock",
        excerpt(&line)
    );
    let remedy = format!("if the command works outside, {WAY_TO_BWRAP}");
    Some(RunFinding::environment(summary).with_evidence([event]).with_remedy(remedy).inferred())
}
