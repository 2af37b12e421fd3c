//! Lists of groups on macOS, for which nix has no wrappers.

use std::{ffi::CStr, io};

use nix::{errno::Errno, unistd::Gid};

/// Far more than the 16 that a process can hold.
const ROOM: usize = 1024;

pub fn own_groups() -> io::Result<Vec<u32>> {
    let mut groups = vec![0; ROOM];
    // SAFETY: `groups` has room for as many as the call is told.
    let count = Errno::result(unsafe { libc::getgroups(ROOM as i32, groups.as_mut_ptr()) })?;
    groups.truncate(count as usize);
    Ok(groups)
}

pub fn groups_at_login(name: &CStr, gid: Gid) -> io::Result<Vec<u32>> {
    let (mut groups, mut count) = (vec![0i32; ROOM], ROOM as i32);
    // SAFETY: `name` ends with a NUL, and `groups` has room for `count`.
    if unsafe { libc::getgrouplist(name.as_ptr(), gid.as_raw() as i32, groups.as_mut_ptr(), &mut count) } < 0
    {
        return Err(io::Error::other(format!("cannot list the groups of {name:?}")));
    }
    Ok(groups.into_iter().take(count as usize).map(|group| group as u32).collect())
}
