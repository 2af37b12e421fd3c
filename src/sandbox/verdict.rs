//! What a run could do with one path, and which rule says so.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use super::backend::{bwrap, seatbelt};
use crate::{
    model::{Access, Backend, Denial, DenialKind, Grant, Origin, Plan, PolicyLine, Verdict, shell_words},
    workspace::{is_private, walk::walk},
};

/// A path that a program in the run said it could not use.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Complaint {
    pub path: String,
    pub writing: bool,
    /// It was refused, rather than not found.
    pub forbidden: bool,
}

pub fn on_path(backend: &Backend, plan: &Plan, path: &Path) -> Verdict {
    let (real, access, rule) = decide(backend, plan, path);
    Verdict { subject: real.display().to_string(), access: access.to_string(), rule }
}

/// The denial behind a complaint, if the plan forbids what this user could do outside the sandbox.
pub fn behind(backend: &Backend, plan: &Plan, complaint: &Complaint) -> Option<Denial> {
    let (real, granted, rule) = decide(backend, plan, &plan.cwd.join(&complaint.path));
    let wanted = match granted {
        _ if is_private(&real) || plan.sockets.contains(&real) => return None,
        Access::Deny if complaint.writing => Access::Write,
        Access::Deny => Access::Read,
        Access::Read if complaint.forbidden => Access::Write,
        Access::Read | Access::Write => return None,
    };
    // A file that is yet to be made needs its directory. Where the run has its own /tmp, it could have made it.
    let needed =
        real.ancestors().take(if wanted == Access::Write { 2 } else { 1 }).find(|path| path.exists())?;
    let is_own = backend.features().uses_mounts && needed == bwrap::temp_dir(plan);
    let how = if wanted == Access::Write { AccessFlags::W_OK } else { AccessFlags::R_OK };
    if access(needed, how).is_err() || is_own || needed == Path::new("/") {
        return None;
    }

    let cover = plan
        .rule_for(&real)
        .filter(|rule| rule.access == Access::Deny || plan.covers().any(|it| it == *rule));
    // A protection is lifted whole: a file that is granted inside it could still not be replaced.
    let protected = cover.filter(|cover| cover.access == Access::Read);
    let needed = protected.map_or(needed, |cover| &cover.path).to_string_lossy().into_owned();
    let (remedy, allowed_by) = match cover.map(|cover| &cover.origin) {
        Some(Origin::OwnFiles) => ("no policy can grant pinfold's own files".into(), None),
        // All of the host's /tmp is far more than a program needs for a file of its own.
        None if needed == "/tmp" => (
            "have the program use $TMPDIR; or --write /tmp, which exposes everything in the host's /tmp"
                .into(),
            None,
        ),
        Some(origin) if !origin.is_built_in() => (
            format!("remove the {} from {origin}", if protected.is_some() { "protection" } else { "deny" }),
            None,
        ),
        _ if real.metadata().is_ok_and(|found| found.file_type().is_socket()) => (
            format!("a policy with network.sockets = [{real:?}]"),
            Some(PolicyLine::new("network.sockets", real.to_string_lossy())),
        ),
        _ => (
            format!("--{wanted} {}", shell_words(std::slice::from_ref(&needed))),
            Some(PolicyLine::new(&format!("files.{wanted}"), needed)),
        ),
    };
    let target = real.to_string_lossy().into();
    Some(Denial {
        kind: DenialKind::File,
        target,
        command: Vec::new(),
        rule,
        remedy,
        allowed_by,
        inferred: true,
        incidental: false,
        live_remedy: None,
    })
}

fn decide(backend: &Backend, plan: &Plan, path: &Path) -> (PathBuf, Access, String) {
    let walked = walk(path);
    let real = &walked.real;
    let has_own_mounts = backend.features().uses_mounts;
    let unseen = |link: &&crate::model::Link| {
        has_own_mounts && plan.access(&link.path) == Access::Deny && !plan.links.contains(link)
    };
    let temp_dir = bwrap::temp_dir(plan);
    let rule = plan
        .rule_for(real)
        .filter(|rule| !has_own_mounts || !real.starts_with(temp_dir) || rule.path.starts_with(temp_dir));
    // Without mounts, a deny holds even if its path appears only later.
    let absent = plan
        .absent
        .iter()
        .find(|deny| !has_own_mounts && deny.access == Access::Deny && real.starts_with(&deny.path));
    // Seatbelt's rules name paths, so there a protection does too.
    let by_path = backend.features().matches_paths;
    let absent = absent.or(plan.absent.iter().find(|rule| by_path && real.starts_with(&rule.path)));
    let (access, rule) = match (walked.links.iter().find(unseen), absent.or(rule)) {
        _ if !backend.features().confines => (Access::Write, "the sandbox is off".into()),
        _ if plan.devices.iter().any(|device| real.starts_with(device)) => {
            (Access::Write, "files.devices".into())
        }
        _ if by_path && is_private(real) => {
            (seatbelt::device_access(real), "every run has the standard part of /dev".into())
        }
        _ if is_private(real) => {
            let standard = ["null", "zero", "full", "random", "urandom", "tty", "shm"]
                .iter()
                .any(|name| real == &Path::new("/dev").join(name));
            let access = if standard {
                Access::Write
            } else if real.starts_with("/proc") {
                Access::Read
            } else {
                Access::Deny
            };
            (access, "every run has /proc, and the standard part of /dev".into())
        }
        (Some(link), _) => (Access::Deny, format!("the link {} is not granted", link.path.display())),
        (None, Some(rule)) => (rule.access, describe_rule(plan, rule)),
        (None, None) if has_own_mounts && real.starts_with(temp_dir) => {
            (Access::Deny, format!("the run has a {} of its own", temp_dir.display()))
        }
        (None, None) => (Access::Deny, "no rule grants it".into()),
    };
    (walked.real, access, rule)
}

/// What `rule` does to its path, and where the rule comes from.
fn describe_rule(plan: &Plan, rule: &Grant) -> String {
    let effect = match rule.access {
        Access::Write => "is writable",
        Access::Read if plan.access_around(rule) == Access::Write => "is protected against writes",
        Access::Read => "is read-only",
        Access::Deny => "is denied",
    };
    let path = rule.path.display();
    match &rule.origin {
        Origin::OwnFiles => format!("{path} {effect}, because it is among pinfold's own files"),
        Origin::RealHome => format!("{path} {effect}, because it is the real home of the run's user"),
        Origin::BuiltIn(name) => format!("{path} {effect}, by a built-in rule from {name}"),
        origin => format!("{path} {effect}, by a rule from {origin}"),
    }
}
