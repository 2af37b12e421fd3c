//! Prepares the process that starts a run's init under a backend, and the report of what that enforces.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    process::Command,
};

use super::{
    Provided, ResolveError, Workspace, bwrap,
    landlock::{self, Ruleset},
    resolve::{Resolved, resolve},
    seatbelt,
};
use crate::{
    ipc::{
        init::{self, InitSetup, Isolation},
        launch::Launch,
    },
    model::{Access, Backend, Bwrap, NetworkMode, NetworkRules, Plan, Protection, Rules, SandboxReport},
    sys::{fd, host, spawn},
};

/// What any backend gives, and what only a sandbox does.
const SUPERVISION: [Protection; 2] = [Protection::Environment, Protection::TreeKill];
const CONFINEMENT: [Protection; 7] = [
    Protection::Files,
    Protection::Deny,
    Protection::Protect,
    Protection::Network,
    Protection::Processes,
    Protection::Seccomp,
    Protection::NoPrivileges,
];

/// How to start a run's init.
pub struct Prepared {
    /// Its standard streams are the caller's to set.
    pub command: Command,
    /// Must stay open until the command has started, and no longer.
    pub inherited: Vec<OwnedFd>,
    pub cage: Isolation,
    pub ruleset: Option<Ruleset>,
    /// The proxy's, where the sandbox must know its port from the start.
    pub listener: Option<TcpListener>,
    /// The run's `TMPDIR`, where the backend provides one.
    pub temp_dir: Option<PathBuf>,
}

/// What `backend` enforces on any run, before the gaps that a run's own paths leave.
pub fn baseline(backend: &Backend, as_root: bool) -> SandboxReport {
    let mut gaps = match backend {
        Backend::Bwrap(_) => BTreeSet::new(),
        Backend::Landlock { abi } => {
            landlock::gaps(*abi).into_iter().chain([Protection::Processes, Protection::Protect]).collect()
        }
        Backend::Seatbelt => seatbelt::gaps(as_root),
        Backend::None => CONFINEMENT.into(),
    };
    gaps.extend((!host::KEEPS_ORPHANS).then_some(Protection::TreeKill));
    gaps.extend(as_root.then_some(Protection::RootUser));
    let enforced =
        SUPERVISION.into_iter().chain(CONFINEMENT).filter(|protection| !gaps.contains(protection)).collect();
    SandboxReport { backend: backend.name().into(), enforced, gaps }
}

/// A deny that someone wrote and that `backend` cannot enforce on any host.
pub fn unenforced_deny(backend: &Backend, rules: &Rules) -> Option<String> {
    let path = rules.paths.iter().find(|rule| rule.access == Access::Deny && !rule.origin.is_built_in());
    let host = rules.network.deny.first().map(|rule| format!("the host \"{}\"", rule.value));
    let network = (rules.network.mode == NetworkMode::None).then(|| "the whole network".into());
    let unasked =
        rules.network.ask.first().map(|rule| format!("the host \"{}\" without approval", rule.value));
    let secret =
        rules.network.credentials.first().map(|it| format!("the value of the credential {}", it.name));
    path.map(|rule| format!("the path {:?}", rule.path))
        .or(host)
        .or(unasked)
        .or(secret)
        .or(network)
        .filter(|_| *backend == Backend::None)
}

/// The plan as the run's backend will enforce it, and the report on that.
pub fn plan(
    launch: &Launch,
    workspace: &Workspace,
    provided: &Provided,
) -> Result<(Resolved, SandboxReport), ResolveError> {
    let Launch { spec, backend, cgroup, .. } = launch;
    let mut report = baseline(backend, spec.user.uid == 0);
    let mut resolved = resolve(launch, workspace, provided)?;
    let plan = &mut resolved.plan;
    match backend {
        Backend::Bwrap(_) => report.gaps.extend(bwrap::gaps(plan)),
        Backend::Landlock { .. } => {
            // Only a mount pins a directory.
            plan.grants.retain(|grant| !grant.is_pinned_parent());
            report.gaps.extend(landlock::fit(plan)?);
        }
        Backend::Seatbelt if seatbelt::is_online(&spec.rules.network) => {}
        Backend::Seatbelt => report.gaps.retain(|gap| *gap != Protection::TrustService),
        Backend::None => *plan = Plan { workspace: workspace.path.clone(), ..Plan::default() },
    }
    if !resolved.unprotected.is_empty() {
        report.gaps.insert(Protection::Protect);
    }
    report.gaps.extend(plan.has_globs.then_some(Protection::GlobAtLaunch));
    report.gaps.extend(plan.has_loose_links.then_some(Protection::LinkedPath));
    if spec.rules.limits.cpu.is_some() {
        if cgroup.is_some() { &mut report.enforced } else { &mut report.gaps }.insert(Protection::CpuLimit);
    }
    report.enforced.retain(|protection| !report.gaps.contains(protection));
    match spec.rules.require.intersection(&report.gaps).next() {
        Some(gap) => Err(ResolveError::Required(*gap)),
        None => Ok((resolved, report)),
    }
}

/// What to tell an init that is started before its run is known, where that can be done.
pub fn setup_ahead(backend: &Backend, rules: &Rules) -> Option<InitSetup> {
    let Backend::Landlock { abi } = *backend else { return None };
    Some(InitSetup { cage: Isolation::Landlock { abi }, nested: rules.nested })
}

pub fn prepare(launch: &Launch, resolved: &Resolved) -> io::Result<Prepared> {
    let directly = |cage, ruleset| Prepared {
        command: spawn::own_role(init::ROLE),
        inherited: Vec::new(),
        cage,
        ruleset,
        listener: None,
        temp_dir: None,
    };
    match &launch.backend {
        Backend::Bwrap(bwrap) => under_bwrap(bwrap, resolved, &launch.spec.rules.network),
        Backend::Landlock { abi } => Ok(directly(
            Isolation::Landlock { abi: *abi },
            Some(Ruleset::build(*abi, &resolved.plan, &resolved.handles)?),
        )),
        Backend::Seatbelt => under_seatbelt(&resolved.plan, &launch.spec.rules.network),
        Backend::None => Ok(directly(Isolation::None, None)),
    }
}

/// Init goes inside, as under bwrap, so that sandbox-exec never has the agent's environment.
fn under_seatbelt(plan: &Plan, network: &NetworkRules) -> io::Result<Prepared> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let binary = spawn::own_binary();
    let run = seatbelt::Run { plan, binary, proxy_port: listener.local_addr()?.port(), network };
    let profile = seatbelt::Profile::of(&run).map_err(io::Error::other)?;
    let mut command = Command::new(seatbelt::PROGRAM);
    command.env_clear().current_dir("/").args(profile.arguments()).arg("--").arg(binary).arg(init::ROLE);
    Ok(Prepared {
        command,
        inherited: Vec::new(),
        cage: Isolation::Seatbelt,
        ruleset: None,
        listener: Some(listener),
        temp_dir: None,
    })
}

/// Whether this user could change pinfold's binary, as it is on disk now.
pub(super) fn owns_binary() -> bool {
    fs::metadata(spawn::own_binary())
        .is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw() && found.nlink() > 0)
}

fn under_bwrap(
    bwrap: &Bwrap,
    Resolved { plan, handles, unheld, .. }: &Resolved,
    network: &NetworkRules,
) -> io::Result<Prepared> {
    let mut plan = plan.clone();
    let masks = if bwrap.masks_in_init { bwrap::take_masks(&mut plan) } else { Vec::new() };
    let binds = bwrap::take_binds(&mut plan, |path| unheld.contains_key(path));
    let (mut descriptors, mut inherited) = (HashMap::new(), Vec::new());
    for grant in plan.grants.iter().filter(|grant| bwrap.binds_descriptors && grant.access != Access::Deny) {
        let handle = handles[&grant.path].try_clone()?;
        descriptors.insert(grant.path.clone(), handle.as_raw_fd());
        inherited.push(handle);
    }
    // Init normally runs from a descriptor, which works wherever the binary is and after an upgrade has removed
    // it. But /proc/self/exe then leads to the host's own mount of it, where its owner could change its mode.
    let binary = File::open(spawn::own_binary())?;
    let mounted = owns_binary().then(|| fs::read_link(spawn::own_binary())).transpose()?;
    let mut command = Command::new(&bwrap.program);
    command
        .env_clear()
        .current_dir("/")
        .args(bwrap::arguments(&plan, &descriptors, mounted.as_deref()))
        .args(bwrap::FOR_MOUNTING.iter().filter(|_| !masks.is_empty() || !binds.is_empty()))
        .arg("--");
    if mounted.is_some() {
        command.arg(bwrap::INIT_PATH);
    } else {
        command.arg(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        inherited.push(binary.into());
    }
    command.arg(init::ROLE);
    inherited.iter().try_for_each(fd::inherit)?;
    let cage = Isolation::Namespaces {
        socat: bwrap.socat.clone(),
        masks,
        binds,
        ports: network.forward.union(&network.publish).copied().collect(),
    };
    Ok(Prepared {
        command,
        inherited,
        cage,
        ruleset: None,
        listener: None,
        temp_dir: Some(bwrap::temp_dir(&plan).into()),
    })
}
