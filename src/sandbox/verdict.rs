//! What a run could do with one path, and which rule says so.

use std::path::Path;

use super::{bwrap, resolve::is_private, seatbelt, walk::walk};
use crate::model::{Access, Backend, Plan, Verdict};

pub fn on_path(backend: &Backend, plan: &Plan, path: &Path) -> Verdict {
    let walked = walk(path);
    let real = &walked.real;
    let has_own_mounts = matches!(backend, Backend::Bwrap(_));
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
    let by_path = *backend == Backend::Seatbelt;
    let absent = absent.or(plan.absent.iter().find(|rule| by_path && real.starts_with(&rule.path)));
    let (access, rule) = match (walked.links.iter().find(unseen), absent.or(rule)) {
        _ if *backend == Backend::None => (Access::Write, "the sandbox is off".into()),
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
        (None, Some(rule)) => {
            (rule.access, format!("{} {}, from {}", rule.access, rule.path.display(), rule.origin))
        }
        (None, None) if has_own_mounts && real.starts_with(temp_dir) => {
            (Access::Deny, format!("the run has a {} of its own", temp_dir.display()))
        }
        (None, None) => (Access::Deny, "no rule grants it".into()),
    };
    Verdict { subject: real.display().to_string(), access: access.to_string(), rule }
}
