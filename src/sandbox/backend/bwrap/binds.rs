//! Pins and protects paths from inside the sandbox, for a run that has too many for bwrap to mount quickly.

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use crate::{
    ipc::init::Mask,
    sys::path::{Step, bind, step},
    workspace::walk::walk,
};
use nix::mount::{MsFlags, mount};

/// Each path comes with whether it becomes read-only. Init must have a mount namespace of its own.
pub fn apply(binds: &[(PathBuf, bool)]) -> io::Result<()> {
    let mut outer = None;
    for (path, read_only) in binds {
        bind_onto_itself(path, *read_only, &mut outer)
            .map_err(|error| io::Error::other(format!("cannot protect {path:?}: {error}")))?;
    }
    Ok(())
}

/// `outer` is the last path that was bound inside no other, as it was opened before that. To copy part of a mount,
/// the kernel goes through every mount on it. So copies are taken from below `outer`, where none is added.
fn bind_onto_itself<'a>(
    path: &'a Path,
    read_only: bool,
    outer: &mut Option<(&'a Path, OwnedFd)>,
) -> io::Result<()> {
    let walked = walk(path);
    if !walked.links.is_empty() {
        return Err(link_appeared());
    }
    let place = walked.found?.handle;
    if let Some((top, covered)) = outer
        && let Ok(rest) = path.strip_prefix(*top)
    {
        return bind(&open_below(covered, top, rest)?, &place, read_only);
    }
    bind(&place, &place, read_only)?;
    *outer = Some((path, place));
    Ok(())
}

pub fn open_below(directory: &OwnedFd, path: &Path, rest: &Path) -> io::Result<OwnedFd> {
    let (mut here, mut path) = (directory.try_clone()?, path.to_owned());
    for name in rest {
        match step(&here, &path, name)? {
            Step::Entry { handle, .. } => here = handle,
            Step::Link(_) => return Err(link_appeared()),
        }
        path.push(name);
    }
    Ok(here)
}

fn link_appeared() -> io::Error {
    io::Error::other("a symbolic link has appeared in its path")
}

/// As bwrap would: with an empty directory, or with a device on a mount that allows none.
pub fn mask(path: &Path, mask: Mask) -> nix::Result<()> {
    let (sealed, none) =
        (MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, None::<&str>);
    if mask != Mask::File {
        let mode = if mask == Mask::Closed { "mode=0" } else { "mode=0755" };
        return mount(Some("tmpfs"), path, Some("tmpfs"), sealed, Some(mode));
    }
    mount(Some("/dev/null"), path, none, MsFlags::MS_BIND, none)?;
    // A bind takes no flags until it is mounted again.
    mount(none, path, none, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | sealed, none)
}
