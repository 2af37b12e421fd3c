//! The users and groups that a run knows: those of `/etc/passwd` and `/etc/group`, and its own user's.
//!
//! A directory service is out of a run's reach, so the keeper asks it for the user's own entries. The user's entry names
//! the private home, because ssh and the JVM take the home from there and not from `HOME`.

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::unistd::{Group, User};

use crate::{
    model::{Access, Account, Plan},
    sys::disk,
    workspace::walk::walk,
};

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";
const MAX_FILE: usize = 64 << 20;

/// The whole of one of the two files.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = disk::read_limited(path, MAX_FILE)?;
    if bytes.len() > MAX_FILE {
        return Err(io::Error::other(format!("{path:?} is over {} MiB", MAX_FILE >> 20)));
    }
    Ok(bytes)
}

/// The files that a sandbox with mounts must cover, each with the line that it must have. A user namespace maps no
/// group but the user's first.
pub fn to_cover(plan: &Plan) -> Vec<(PathBuf, Vec<u8>)> {
    let Some(user) = &plan.user else { return Vec::new() };
    let gid = user.gid.to_string();
    let lacks_group = read(GROUP.as_ref()).is_ok_and(|file| find(&file, ID, gid.as_bytes()).is_none());
    let group = if lacks_group { Group::from_gid(user.gid.into()).ok().flatten() } else { None };
    let mut covered = Vec::new();
    for (path, line) in [(PASSWD, user_line(user)), (GROUP, group.and_then(|it| group_line(&it, user)))] {
        let Some(line) = line else { continue };
        let walked = walk(path.as_ref());
        if walked.found.is_ok() && plan.access(&walked.real) == Access::Read {
            covered.push((walked.real, line));
        }
    }
    covered
}

/// Whether `text` can be a field of an entry.
pub fn is_field(text: &[u8]) -> bool {
    !text.iter().any(|byte| b":\n\0".contains(byte))
}

/// The line for `user`, with `user.home` in it. `None` if the host has no name for the user either.
pub fn user_line(user: &Account) -> Option<Vec<u8>> {
    let found = User::from_uid(user.uid.into()).ok()??;
    let home = user.home.as_ref().unwrap_or(&found.dir);
    let (uid, gid) = (found.uid.to_string(), found.gid.to_string());
    // A directory service may have any text there.
    let gecos: Vec<u8> = found.gecos.to_bytes().iter().copied().filter(|byte| is_field(&[*byte])).collect();
    let [home, shell] = [home, &found.shell].map(|path| path.as_os_str().as_bytes());
    join(&[found.name.as_bytes(), b"x", uid.as_bytes(), gid.as_bytes(), &gecos, home, shell])
}

/// The line for one of the groups of `user`. It names no other member.
pub fn group_line(group: &Group, user: &Account) -> Option<Vec<u8>> {
    let gid = group.gid.as_raw();
    if gid != user.gid && !user.groups.contains(&gid) {
        return None;
    }
    let member = if group.mem.contains(&user.name) || gid != user.gid { user.name.as_str() } else { "" };
    join(&[group.name.as_bytes(), b"x", gid.to_string().as_bytes(), member.as_bytes()])
}

fn join(fields: &[&[u8]]) -> Option<Vec<u8>> {
    fields.iter().all(|field| is_field(field)).then(|| fields.join(&b':'))
}

/// Both files have the name first.
pub const NAME: usize = 0;
/// And the uid or gid third.
pub const ID: usize = 2;

pub fn field(line: &[u8], place: usize) -> &[u8] {
    line.split(|byte| *byte == b':').nth(place).unwrap_or_default()
}

pub fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.split(|byte| *byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

/// The first line of `file` that has `value` at `place`.
pub fn find<'a>(file: &'a [u8], place: usize, value: &[u8]) -> Option<&'a [u8]> {
    lines(file).find(|line| field(line, place) == value)
}

/// `file` with `own` in place of the line of that name, or else at its end.
pub fn with_line(file: &[u8], own: &[u8]) -> Vec<u8> {
    let (mut merged, mut is_placed) = (Vec::new(), false);
    for line in file.split_inclusive(|byte| *byte == b'\n') {
        let is_own = field(line, NAME) == field(own, NAME);
        is_placed |= is_own;
        merged.extend(if is_own { own } else { line.strip_suffix(b"\n").unwrap_or(line) });
        merged.push(b'\n');
    }
    if !is_placed {
        merged.extend(own);
        merged.push(b'\n');
    }
    merged
}
