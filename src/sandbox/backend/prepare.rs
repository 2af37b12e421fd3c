//! Prepares the process that starts a run's init under a backend.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    bwrap::{self, Bind},
    landlock::Ruleset,
    seatbelt,
};
use crate::{
    ipc::init::Mask,
    ipc::{
        init::{self, InitSetup, Isolation},
        launch::Launch,
    },
    model::CopyMount,
    model::{Access, Backend, Bwrap, COPIES_INSIDE, NetworkRules, Plan, Rules, SHARED_COPIES},
    policy::network::granted_loopback_ports,
    sandbox::{accounts, resolve::Resolved, trust_stores::MountedStore},
    sys::{fd, hosts, spawn},
};

/// How to start a run's init.
pub struct Prepared {
    /// Its standard streams are the caller's to set.
    pub command: Command,
    /// Must stay open until the command has started, and no longer.
    pub inherited: Vec<OwnedFd>,
    pub isolation: Isolation,
    pub ruleset: Option<Ruleset>,
    /// The proxy's, where the sandbox must know its port from the start.
    pub listener: Option<TcpListener>,
    /// The run's `TMPDIR`, where the backend provides one.
    pub temp_dir: Option<PathBuf>,
    pub trust_stores: Vec<MountedStore>,
}

/// What to tell an init that is started before its run is known, where that can be done.
pub fn setup_ahead(backend: &Backend, rules: &Rules) -> Option<InitSetup> {
    match *backend {
        Backend::Landlock { abi } => {
            Some(InitSetup { isolation: Isolation::Landlock { abi }, nested: rules.nested })
        }
        Backend::Bwrap(_) | Backend::Seatbelt | Backend::None => None,
    }
}

/// A run's private copies, which need not have been written yet.
#[derive(Clone, Copy)]
pub struct CopiesToMount<'a> {
    pub directory: Option<&'a Path>,
    pub mounts: &'a [CopyMount],
}

pub fn prepare(launch: &Launch, resolved: &Resolved, copies: CopiesToMount) -> io::Result<Prepared> {
    let directly = |isolation, ruleset| Prepared {
        command: spawn::own_role(init::ROLE),
        inherited: Vec::new(),
        isolation,
        ruleset,
        listener: None,
        temp_dir: None,
        trust_stores: Vec::new(),
    };
    match &launch.backend {
        Backend::Bwrap(bwrap) => {
            let trust_stores = MountedStore::prepare(launch, &resolved.plan)?;
            under_bwrap(bwrap, resolved, copies, &launch.spec.rules.network, trust_stores)
        }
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
    let run = seatbelt::ProfileInputs { plan, binary, proxy_port: listener.local_addr()?.port(), network };
    let profile = seatbelt::Profile::of(&run).map_err(io::Error::other)?;
    let mut command = Command::new(seatbelt::PROGRAM);
    command.env_clear().current_dir("/").args(profile.arguments()).arg("--").arg(binary).arg(init::ROLE);
    Ok(Prepared {
        command,
        inherited: Vec::new(),
        isolation: Isolation::Seatbelt,
        ruleset: None,
        listener: Some(listener),
        temp_dir: None,
        trust_stores: Vec::new(),
    })
}

fn under_bwrap(
    bwrap: &Bwrap,
    Resolved { plan, handles, unheld, closed, .. }: &Resolved,
    copies: CopiesToMount,
    network: &NetworkRules,
    trust_stores: Vec<MountedStore>,
) -> io::Result<Prepared> {
    let mut plan = plan.clone();
    let init_mounts_copies = bwrap.binds_in_init && !copies.mounts.is_empty();
    let mut extra = copy_binds(copies, init_mounts_copies);
    for store in &trust_stores {
        extra.push(Bind { source: store.source.clone(), place: store.place.clone(), is_writable: false });
    }
    // A copy takes the place of the rule that makes its path read-only.
    let is_replaced = |path: &Path| copies.mounts.iter().any(|copy| copy.is_writable && copy.path == path);
    let replaced: Vec<_> =
        plan.covers().filter(|it| is_replaced(&it.path)).map(|it| it.path.clone()).collect();
    plan.grants.retain(|grant| !replaced.contains(&grant.path));
    let unheld_denies =
        plan.grants.extract_if(.., |it| it.access == Access::Deny && unheld.contains_key(&it.path));
    let mut masks: Vec<_> = unheld_denies.map(|deny| (deny.path, Mask::of(deny.is_dir))).collect();
    let binds = bwrap::take_binds(&mut plan, |path| unheld.contains_key(path));
    if bwrap.masks_in_init {
        masks.extend(bwrap::take_masks(&mut plan));
    }
    masks.extend(closed.iter().map(|path| (path.clone(), Mask::Closed)));
    let (mut descriptors, mut inherited) = (HashMap::new(), Vec::new());
    for grant in plan.grants.iter().filter(|grant| bwrap.binds_descriptors && grant.access != Access::Deny) {
        let handle = handles[&grant.path].try_clone()?;
        descriptors.insert(grant.path.clone(), handle.as_raw_fd());
        inherited.push(handle);
    }
    // Init normally runs from a descriptor, which works wherever the binary is and after an upgrade has removed
    // it. But /proc/self/exe then leads to the host's own mount of it, where its owner could change its mode.
    let binary = File::open(spawn::own_binary())?;
    let is_mounted = bwrap::user_owns_binary();
    if is_mounted {
        let source = fs::read_link(spawn::own_binary())?;
        extra.push(Bind { source, place: bwrap::INIT_PATH.into(), is_writable: false });
    }
    let mut command = Command::new(&bwrap.program);
    command.env_clear().current_dir("/").args(bwrap::arguments(&plan, &descriptors, &extra));
    let mut accounts = accounts::to_cover(&plan);
    if !bwrap.binds_in_init {
        for (path, line) in accounts.drain(..) {
            let copy = fd::in_memory(&accounts::with_line(&accounts::read(&path)?, &line))?;
            command.arg("--ro-bind-data").arg(copy.as_raw_fd().to_string()).arg(path);
            inherited.push(copy);
        }
    }
    if !masks.is_empty() || !binds.is_empty() || init_mounts_copies || !accounts.is_empty() {
        command.args(bwrap::FOR_MOUNTING);
    }
    command.arg("--");
    if is_mounted {
        command.arg(bwrap::INIT_PATH);
    } else {
        command.arg(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        inherited.push(binary.into());
    }
    command.arg(init::ROLE);
    for descriptor in &inherited {
        fd::inherit(descriptor)?;
    }
    let isolation = Isolation::Namespaces {
        socat: bwrap.socat.clone(),
        masks,
        binds,
        copies: copies.mounts.into(),
        init_mounts_copies,
        accounts,
        ports: network
            .forward
            .union(&network.publish)
            .copied()
            .chain(granted_loopback_ports(network, hosts::is_loopback_name))
            .collect(),
    };
    Ok(Prepared {
        command,
        inherited,
        isolation,
        ruleset: None,
        listener: None,
        temp_dir: Some(bwrap::temp_dir(&plan).into()),
        trust_stores,
    })
}

/// Shows init the directory of the copies, or where init may not mount, has bwrap mount each copy.
fn copy_binds(copies: CopiesToMount, init_mounts_copies: bool) -> Vec<Bind> {
    let Some(directory) = copies.directory else { return Vec::new() };
    let inside = |source: PathBuf| Bind { source, place: COPIES_INSIDE.into(), is_writable: true };
    if init_mounts_copies {
        return vec![inside(directory.into())];
    }
    let mut binds = vec![inside(directory.join(SHARED_COPIES))];
    for copy in copies.mounts {
        let source = directory.join(copy.form.source(copy.number));
        binds.push(Bind { source, place: copy.path.clone(), is_writable: copy.is_writable });
    }
    binds
}
