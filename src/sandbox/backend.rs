//! Prepares the process that starts a run's init under a backend, and the report of what that enforces.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    ResolveError, Workspace, bwrap,
    resolve::{Resolved, resolve},
};
use crate::{
    model::{Access, Backend, Bwrap, Protection, Rules, SandboxReport},
    sys::{fd, spawn},
    wire::{init, launch::Launch},
};

/// What any backend gives, and what only a sandbox does.
const SUPERVISION: [Protection; 2] = [Protection::Environment, Protection::TreeKill];
const CONFINEMENT: [Protection; 6] = [
    Protection::Files,
    Protection::Deny,
    Protection::Network,
    Protection::Processes,
    Protection::Seccomp,
    Protection::NoPrivileges,
];

pub struct Prepared {
    /// Starts init. Its standard streams are the caller's to set.
    pub command: Command,
    /// Must stay open until the command has started, and no longer.
    pub inherited: Vec<OwnedFd>,
    pub report: SandboxReport,
    /// The run's `TMPDIR`, where the backend provides one.
    pub temp_dir: Option<PathBuf>,
    pub warnings: Vec<String>,
}

/// What `backend` enforces on any run, before the gaps that a run's own paths leave.
pub fn baseline(backend: &Backend, as_root: bool) -> SandboxReport {
    let mut report = SandboxReport {
        backend: backend.name().into(),
        enforced: SUPERVISION.into(),
        ..SandboxReport::default()
    };
    match backend {
        Backend::Bwrap(_) => report.enforced.extend(CONFINEMENT),
        Backend::None => report.gaps.extend(CONFINEMENT),
    }
    report.gaps.extend(as_root.then_some(Protection::RootUser));
    report
}

/// A deny that someone wrote and `backend` cannot enforce.
pub fn unenforced_deny(backend: &Backend, rules: &Rules) -> Option<String> {
    let path = rules.paths.iter().find(|rule| rule.access == Access::Deny && !rule.origin.is_built_in());
    let host = rules.network.deny.first().map(|rule| format!("the host \"{}\"", rule.value));
    let network = (rules.network.mode == crate::model::NetworkMode::None).then(|| "the whole network".into());
    path.map(|rule| format!("the path {:?}", rule.path))
        .or(host)
        .or(network)
        .filter(|_| *backend == Backend::None)
}

pub fn prepare(launch: &Launch, workspace: &Workspace, home: &Path) -> Result<Prepared, ResolveError> {
    let Launch { spec, backend, cgroup, .. } = launch;
    let report = baseline(backend, spec.user.uid == 0);
    let mut prepared = match backend {
        Backend::Bwrap(program) => under_bwrap(program, resolve(launch, workspace, home)?, report)?,
        Backend::None => {
            let command = spawn::own_role(init::ROLE);
            Prepared { command, inherited: Vec::new(), report, temp_dir: None, warnings: Vec::new() }
        }
    };
    let SandboxReport { enforced, gaps, .. } = &mut prepared.report;
    if spec.rules.limits.cpu.is_some() {
        if cgroup.is_some() { enforced } else { &mut *gaps }.insert(Protection::CpuLimit);
    }
    match spec.rules.require.intersection(gaps).next() {
        Some(gap) => Err(ResolveError::Required(*gap)),
        None => Ok(prepared),
    }
}

fn under_bwrap(bwrap: &Bwrap, resolved: Resolved, mut report: SandboxReport) -> io::Result<Prepared> {
    let Resolved { plan, mut handles, warnings } = resolved;
    if !bwrap.binds_descriptors {
        handles.clear();
    }
    let descriptors: HashMap<_, _> =
        handles.iter().map(|(path, fd)| (path.clone(), fd.as_raw_fd())).collect();
    let mut inherited: Vec<OwnedFd> = handles.into_values().collect();

    // Init normally runs from a descriptor, which works wherever the binary is and after an upgrade has removed
    // it. But /proc/self/exe then leads to the host's own mount of it, where its owner could change its mode.
    let binary = File::open(spawn::OWN_BINARY)?;
    let found = binary.metadata()?;
    let mounted = (found.uid() == nix::unistd::geteuid().as_raw() && found.nlink() > 0)
        .then(|| fs::read_link(spawn::OWN_BINARY))
        .transpose()?;
    let mut command = Command::new(&bwrap.program);
    command
        .env_clear()
        .current_dir("/")
        .args(bwrap::arguments(&plan, &descriptors, mounted.as_deref()))
        .arg("--");
    if mounted.is_some() {
        command.arg(bwrap::INIT_PATH);
    } else {
        command.arg(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        inherited.push(binary.into());
    }
    command.args([init::ROLE, super::init::CONFINED]);
    inherited.iter().try_for_each(fd::inherit)?;
    report.gaps.extend(bwrap::gaps(&plan));
    Ok(Prepared { command, inherited, report, temp_dir: Some(bwrap::temp_dir(&plan).into()), warnings })
}
