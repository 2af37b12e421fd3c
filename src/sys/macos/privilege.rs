//! Giving up privilege on macOS, which has users and groups but no capabilities.

use std::{io, ptr};

use nix::{
    errno::Errno,
    unistd::{Gid, Uid, geteuid, setgid, setuid},
};

use crate::model::Account;

/// NGROUPS_MAX. The first place is the process's own group.
const MAX_GROUPS: usize = 16;

/// Root's privilege cannot be divided, so the system daemon keeps all of it.
pub fn keep_daemon_capabilities() -> io::Result<()> {
    Ok(())
}

/// Takes on `account` for good. Root stays root.
pub fn become_user(account: &Account) -> io::Result<()> {
    if geteuid().as_raw() == account.uid {
        return Ok(());
    }
    let others = account.groups.iter().copied().filter(|group| *group != account.gid);
    let groups: Vec<u32> = [account.gid].into_iter().chain(others).take(MAX_GROUPS).collect();
    // The groups go first: changing them takes the privilege that changing the user gives up.
    // SAFETY: the call reads as many groups as `groups` has.
    Errno::result(unsafe { libc::setgroups(groups.len() as i32, groups.as_ptr()) })?;
    // For root, these set the real, effective and saved ids alike.
    setgid(Gid::from_raw(account.gid))?;
    Ok(setuid(Uid::from_raw(account.uid))?)
}

/// Stops other processes from tracing this one.
pub fn set_non_dumpable() -> io::Result<()> {
    // SAFETY: this request uses none of the other arguments.
    Ok(Errno::result(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, ptr::null_mut(), 0) }).map(drop)?)
}
