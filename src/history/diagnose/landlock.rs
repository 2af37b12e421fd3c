//! Causes in what a run cannot do under Landlock, and can do under bwrap.

use super::{
    blocked,
    case::{Case, RunFinding, excerpt, has_any, text_of},
};
use crate::model::{Concern, Event, EventKind, Protection};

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

const GAPS: [Gap; 9] = [
    Gap {
        signs: &[" /tmp: ", " /tmp/: ", "'/tmp': ", "‘/tmp’: "],
        what: "open the host's /tmp itself, as `tar -C /tmp` and `find /tmp` do (`cd /tmp` works, and so does a \
               directory that the run has made there)",
        needs_nested: false,
    },
    Gap {
        signs: &["netlink socket"],
        what: "ask netlink about sockets (`ss` then reads /proc/net, where the host's sockets show too, and a server \
               on 0.0.0.0 shows as 127.0.0.1)",
        needs_nested: false,
    },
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

pub fn not_dumpable(case: &Case) -> Option<RunFinding> {
    let warning = case.warning(Concern::Dumpable)?;
    let remedy = format!("in place of ssh-agent, give ssh its key with -i; or {WAY_TO_BWRAP}");
    Some(RunFinding::environment(text_of(warning)).with_evidence([warning]).with_remedy(remedy))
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
