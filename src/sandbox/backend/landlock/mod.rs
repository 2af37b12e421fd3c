//! The backend for hosts that forbid user namespaces: Landlock for files, and seccomp for what it leaves out.

#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
pub mod filter;
#[cfg(target_os = "linux")]
mod nscd;
#[cfg(target_os = "linux")]
mod ruleset;
#[cfg(target_os = "linux")]
mod served;
#[cfg(target_os = "linux")]
mod socket_filter;
#[cfg(target_os = "macos")]
#[path = "../../macos/landlock.rs"]
mod unavailable;

use std::collections::BTreeSet;

#[cfg(target_os = "macos")]
pub use self::unavailable::{Broker, Ruleset, Served, clear};
#[cfg(target_os = "linux")]
pub use self::{
    broker::Broker,
    ruleset::Ruleset,
    served::{Served, clear},
};
use crate::{
    model::{Access, Origin, Plan, Protection},
    sandbox::resolve::ResolveError,
};

/// ABI 1 refuses every rename between directories.
pub const MIN_ABI: u32 = 2;
/// From here on, a run cannot signal a process outside it.
const SCOPES_SIGNALS: u32 = 6;

/// What any run lacks under this ABI.
pub fn weaknesses(abi: u32) -> &'static [Protection] {
    use Protection::*;
    if abi < SCOPES_SIGNALS {
        &[SharedProc, SharedShm, SharedLoopback, Metadata, Signals]
    } else {
        &[SharedProc, SharedShm, SharedLoopback, Metadata]
    }
}

/// Landlock only ever adds rights, so nothing inside a writable grant can have fewer. This drops such rules
/// from `plan` and returns the gaps that that leaves, or refuses if one is a deny that somebody wrote. Pure.
pub fn fit(plan: &mut Plan) -> Result<BTreeSet<Protection>, ResolveError> {
    let granted =
        plan.grants.iter().filter(|grant| grant.access == Access::Write).map(|grant| grant.path.clone());
    let writable: Vec<_> = granted.chain(["/dev/shm".into()]).collect();
    let inside = |path: &std::path::Path| writable.iter().any(|top| path != top && path.starts_with(top));
    let mut gaps = BTreeSet::new();
    for rule in plan.grants.iter().chain(&plan.absent).filter(|rule| inside(&rule.path)) {
        gaps.extend(match (rule.access, &rule.origin) {
            (Access::Write, _) => None,
            (Access::Read, _) => Some(Protection::Protect),
            (Access::Deny, Origin::Policy(_) | Origin::Request) => {
                return Err(ResolveError::Unenforceable { backend: "landlock", path: rule.path.clone() });
            }
            (Access::Deny, _) => Some(Protection::Deny),
        });
    }
    plan.grants.retain(|rule| rule.access == Access::Write || !inside(&rule.path));
    plan.absent.retain(|rule| !inside(&rule.path));
    Ok(gaps)
}
