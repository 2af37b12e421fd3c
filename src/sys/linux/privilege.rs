//! Giving up privilege. Capabilities belong to a thread, so a thread that was started earlier keeps its own.

use std::io;

use caps::{CapSet, Capability, CapsHashSet};
use nix::{
    sys::prctl,
    unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid},
};

use crate::model::Account;

/// What the system daemon keeps: to start keepers as other users, to end what a lost run left, and to give a
/// user their directory and cgroup.
const DAEMON_NEEDS: [Capability; 4] =
    [Capability::CAP_SETUID, Capability::CAP_SETGID, Capability::CAP_KILL, Capability::CAP_CHOWN];

pub fn keep_daemon_capabilities() -> io::Result<()> {
    keep_only(&DAEMON_NEEDS.into())
}

/// Leaves nothing to use, and nothing for an `exec` as root to get back.
pub fn drop_capabilities() -> io::Result<()> {
    keep_only(&CapsHashSet::new())?;
    Ok(prctl::set_no_new_privs()?)
}

fn keep_only(wanted: &CapsHashSet) -> io::Result<()> {
    let narrow = || -> Result<(), caps::errors::CapsError> {
        let held = caps::read(None, CapSet::Permitted)?;
        // The bounding set goes first, while CAP_SETPCAP is still held.
        if held.contains(&Capability::CAP_SETPCAP) {
            for capability in caps::read(None, CapSet::Bounding)?.difference(wanted) {
                caps::drop(None, CapSet::Bounding, *capability)?;
            }
        }
        let kept = held.intersection(wanted).copied().collect();
        // Emptying the inheritable set empties the ambient one too.
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Effective, &kept)?;
        caps::set(None, CapSet::Permitted, &kept)
    };
    narrow().map_err(io::Error::other)
}

/// Takes on `account` for good. Root stays root, and keeps what bwrap needs to map that user.
pub fn become_user(account: &Account) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    if geteuid() != uid {
        // The groups go first: changing them takes the privilege that changing the user gives up.
        setgroups(&account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
    }
    if uid.is_root() { Ok(()) } else { keep_only(&CapsHashSet::new()) }
}

/// Stops other processes of the same user from tracing this one, or opening its memory and descriptors.
pub fn set_non_dumpable() -> io::Result<()> {
    Ok(prctl::set_dumpable(false)?)
}
