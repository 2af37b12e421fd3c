//! The host's users and groups.

use std::{ffi::CString, io};

use nix::unistd::{Group, Uid, User, getegid, geteuid};

use super::os::user::{groups_at_login, own_groups};
use crate::model::Account;

/// The account of a process with these ids. It needs no entry in the user database.
pub fn with_ids(uid: u32, gid: u32, groups: Vec<u32>) -> Account {
    let entry = User::from_uid(Uid::from_raw(uid)).ok().flatten();
    let (name, home) = entry.map_or((uid.to_string(), None), |user| (user.name, Some(user.dir)));
    Account { name, uid, gid, groups, home, tenant: None }
}

pub fn current() -> io::Result<Account> {
    Ok(with_ids(geteuid().as_raw(), getegid().as_raw(), own_groups()?))
}

/// The user with this name or number, with the groups that a login would give.
pub fn find(name: &str) -> io::Result<Option<Account>> {
    let user = match (User::from_name(name)?, name.parse()) {
        (None, Ok(uid)) => User::from_uid(Uid::from_raw(uid))?,
        (user, _) => user,
    };
    let Some(user) = user else { return Ok(None) };
    let groups = groups_at_login(&CString::new(user.name.as_str())?, user.gid)?;
    Ok(Some(Account {
        name: user.name,
        uid: user.uid.as_raw(),
        gid: user.gid.as_raw(),
        groups,
        home: Some(user.dir),
        tenant: None,
    }))
}

/// The group with this name or number.
pub fn find_group(name: &str) -> io::Result<Option<u32>> {
    Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()).or(name.parse().ok()))
}
