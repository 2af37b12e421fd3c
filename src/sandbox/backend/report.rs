//! Fits a run's plan to its backend, and reports which protections are enforced and which are gaps.

use super::{bwrap, landlock, seatbelt};
use crate::{
    ipc::launch::Launch,
    model::{Access, Backend, NetworkMode, Plan, Protection, Rules, SandboxReport},
    sandbox::resolve::{CertificateListings, Provided, ResolveError, Resolved, resolve},
    sys::host,
    workspace::Workspace,
};

/// Every report lists each of these, either as enforced or as a gap.
const BASIC_PROTECTIONS: [Protection; 9] = [
    Protection::Files,
    Protection::Deny,
    Protection::Protect,
    Protection::Network,
    Protection::Processes,
    Protection::Seccomp,
    Protection::NoPrivileges,
    Protection::Environment,
    Protection::TreeKill,
];

/// The match has no wildcard, so a new protection does not compile until it is placed here. A protection that a
/// backend can enforce also belongs in [`BASIC_PROTECTIONS`].
fn is_enforced(backend: &Backend, protection: Protection, as_root: bool) -> bool {
    use Protection::*;
    let features = backend.features();
    let is_listed = features.enforces.contains(&protection);
    match protection {
        Files | Deny | Protect | Network | Processes | Seccomp | Environment => is_listed,
        NoPrivileges => is_listed && !(as_root && features.root_keeps_privileges),
        TreeKill => is_listed && host::KEEPS_ORPHANS,
        // The run's cgroup enforces this, under any backend.
        CpuLimit => false,
        // These only ever name gaps.
        RootUser | AbsentPath | ReplacedByHost | GlobAtLaunch | LinkedPath | SharedProc | SharedShm
        | SharedLoopback | Metadata | Signals | TrustService | HostPorts => false,
    }
}

/// What `backend` enforces on any run, before the gaps that a run's own paths leave.
pub fn baseline(backend: &Backend, as_root: bool) -> SandboxReport {
    let mut report = SandboxReport { backend: backend.name().into(), ..SandboxReport::default() };
    for protection in BASIC_PROTECTIONS {
        if is_enforced(backend, protection, as_root) {
            report.enforced.insert(protection);
        } else {
            report.gaps.insert(protection);
        }
    }
    report.gaps.extend(backend.features().weaknesses);
    if as_root {
        report.gaps.insert(Protection::RootUser);
    }
    report
}

/// A deny that someone wrote and that `backend` cannot enforce on any host.
pub fn unenforced_deny(backend: &Backend, rules: &Rules) -> Option<String> {
    let enforces = backend.features().enforces;
    if !enforces.contains(&Protection::Deny)
        && let Some(rule) =
            rules.paths.iter().find(|rule| rule.access == Access::Deny && !rule.origin.is_built_in())
    {
        return Some(format!("the path {:?}", rule.path));
    }
    if enforces.contains(&Protection::Network) {
        return None;
    }
    let network = &rules.network;
    if let Some(rule) = network.deny.first() {
        Some(format!("the host \"{}\"", rule.value))
    } else if let Some(rule) = network.ask.first() {
        Some(format!("the host \"{}\" without approval", rule.value))
    } else if let Some(credential) = network.credentials.first() {
        Some(format!("the value of the credential {}", credential.name))
    } else if network.mode == NetworkMode::None {
        Some("the whole network".into())
    } else {
        None
    }
}

/// The plan as the run's backend will enforce it, and the report on that.
pub fn plan(
    launch: &Launch,
    workspace: &Workspace,
    provided: &Provided,
    certificates: CertificateListings,
) -> Result<(Resolved, SandboxReport), ResolveError> {
    let Launch { spec, backend, cgroup, .. } = launch;
    let mut report = baseline(backend, spec.user.uid == 0);
    let mut resolved = resolve(launch, workspace, provided, certificates)?;
    let plan = &mut resolved.plan;
    match backend {
        Backend::Bwrap(_) => report.gaps.extend(bwrap::gaps(plan)),
        Backend::Landlock { .. } => {
            // Only a mount pins a directory.
            plan.grants.retain(|grant| !grant.is_pinned_parent());
            report.gaps.extend(landlock::fit(plan)?);
        }
        Backend::Seatbelt => report.gaps.extend(seatbelt::gaps(&spec.rules.network)),
        Backend::None => {
            *plan = Plan { workspace: workspace.path.clone(), cwd: workspace.cwd.clone(), ..Plan::default() }
        }
    }
    if !resolved.unprotected.is_empty() {
        report.gaps.insert(Protection::Protect);
    }
    if plan.has_globs {
        report.gaps.insert(Protection::GlobAtLaunch);
    }
    if plan.has_loose_links {
        report.gaps.insert(Protection::LinkedPath);
    }
    if spec.rules.limits.cpu.is_some() {
        if cgroup.is_some() {
            report.enforced.insert(Protection::CpuLimit);
        } else {
            report.gaps.insert(Protection::CpuLimit);
        }
    }
    report.enforced.retain(|protection| !report.gaps.contains(protection));
    match spec.rules.require.intersection(&report.gaps).next() {
        Some(gap) => Err(ResolveError::Required(*gap)),
        None => Ok((resolved, report)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bwrap;

    #[test]
    fn what_a_backend_does_not_enforce_is_a_gap() {
        use Protection::*;
        let bwrap = Backend::Bwrap(Bwrap {
            program: "bwrap".into(),
            version: String::new(),
            binds_descriptors: true,
            masks_in_init: false,
            binds_in_init: false,
            socat: None,
        });
        let cases: [(Backend, bool, &[Protection]); 7] = [
            (bwrap.clone(), false, &[]),
            (bwrap, true, &[RootUser]),
            (
                Backend::Landlock { abi: 6 },
                false,
                &[Protect, Processes, SharedProc, SharedShm, SharedLoopback, Metadata],
            ),
            (
                Backend::Landlock { abi: 5 },
                false,
                &[Protect, Processes, SharedProc, SharedShm, SharedLoopback, Metadata, Signals],
            ),
            (Backend::Seatbelt, false, &[Processes, Seccomp, TreeKill, SharedShm, SharedLoopback, Metadata]),
            (
                Backend::Seatbelt,
                true,
                &[Processes, Seccomp, NoPrivileges, TreeKill, RootUser, SharedShm, SharedLoopback, Metadata],
            ),
            (Backend::None, false, &[Files, Deny, Protect, Network, Processes, Seccomp, NoPrivileges]),
        ];
        for (backend, as_root, gaps) in cases {
            let mut gaps: std::collections::BTreeSet<_> = gaps.iter().copied().collect();
            if !host::KEEPS_ORPHANS {
                gaps.insert(TreeKill);
            }
            let enforced = BASIC_PROTECTIONS.into_iter().filter(|basic| !gaps.contains(basic)).collect();
            let expected = SandboxReport { backend: backend.name().into(), enforced, gaps };
            assert_eq!(baseline(&backend, as_root), expected);
        }
    }
}
