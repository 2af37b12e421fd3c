//! Lists of groups on Linux.

use std::{ffi::CStr, io};

use nix::unistd::{Gid, getgrouplist, getgroups};

pub fn own_groups() -> io::Result<Vec<u32>> {
    Ok(getgroups()?.into_iter().map(Gid::as_raw).collect())
}

pub fn groups_at_login(name: &CStr, gid: Gid) -> io::Result<Vec<u32>> {
    Ok(getgrouplist(name, gid)?.into_iter().map(Gid::as_raw).collect())
}
