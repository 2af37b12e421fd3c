//! Adds a path to a sandbox that is running. Whoever made a user namespace has every capability in it, so this needs no
//! privilege. But only a process with one thread can enter it, so the keeper starts a helper.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
};

use nix::{
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
    unistd::symlinkat,
};
use serde::{Deserialize, Serialize};

use super::binds::mask;
use crate::{
    ipc::channel::Channel,
    ipc::init::Mask,
    model::{Access, Plan},
    sandbox::Addition,
    sys::{
        namespace,
        path::{DetachedTree, bind, own_mounts},
        privilege, spawn,
    },
    workspace::walk::{Walked, walk},
};

pub const ROLE: &str = "__mount";

#[derive(Serialize, Deserialize)]
struct MountJob {
    /// Each path, what the run may do with it, and whether it is a directory. The first holds the others.
    mounts: Vec<(PathBuf, Access, bool)>,
    /// What the sandbox's own directories may lack, parents first.
    entries: Vec<(PathBuf, Entry)>,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Directory,
    File,
    Link(PathBuf),
}

/// `namespaces` are init's answer to `Job::MountNamespaces`, and `plan` is what the run has so far. Blocks.
pub fn add(addition: &Addition, plan: &Plan, namespaces: &[OwnedFd]) -> io::Result<()> {
    let top = addition
        .grants
        .first()
        .map(|top| (&top.path, if top.is_dir { Entry::Directory } else { Entry::File }));
    let mut entries = Vec::new();
    for (path, entry) in
        addition.links.iter().map(|link| (&link.path, Entry::Link(link.target.clone()))).chain(top)
    {
        let above: Vec<_> = path.ancestors().skip(1).collect();
        entries.extend(above.into_iter().rev().map(|directory| (directory.to_owned(), Entry::Directory)));
        entries.push((path.clone(), entry));
    }
    // Whatever the run can see is the host's own, and nothing is to be made there.
    entries.retain(|(path, _)| plan.access(path) == Access::Deny);
    let mounts =
        addition.grants.iter().map(|grant| (grant.path.clone(), grant.access, grant.is_dir)).collect();

    let (ours, theirs) = UnixStream::pair()?;
    let mut helper = spawn::own_role(ROLE).stdin(OwnedFd::from(theirs)).spawn()?;
    let channel = Channel(ours);
    channel.send(&MountJob { mounts, entries }, &namespaces.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    let answer = channel.receive::<Result<(), String>>();
    // A keeper whose run has just ended reaps every child itself.
    let _ = helper.wait();
    answer?.0.map_err(io::Error::other)
}

pub fn main() -> io::Result<()> {
    privilege::set_non_dumpable()?;
    let keeper = Channel::from_stdin()?;
    let (job, attached) = keeper.receive()?;
    let done = match &attached.fds[..] {
        [outer, inner] => perform(&job, outer, inner).map_err(|error| error.to_string()),
        _ => Err("the run has no mounts of its own".into()),
    };
    keeper.send(&done, &[])
}

/// `outer` is the namespace that bwrap made. Init may have a copy, `inner`, in which the flags of each mount are locked.
fn perform(job: &MountJob, outer: &OwnedFd, inner: &OwnedFd) -> io::Result<()> {
    namespace::enter(&namespace::owner_of(outer)?)?;
    own_mounts()?;
    let tree = build(&job.mounts)?;
    namespace::enter(outer)?;
    for (path, entry) in &job.entries {
        make(path, entry).map_err(|error| io::Error::other(format!("cannot make {path:?}: {error}")))?;
    }
    namespace::enter(inner)?;
    match tree {
        Some((tree, place)) => tree.attach(&open(place)?),
        None => Ok(()),
    }
}

/// Puts the covers in place in the helper's own view of the host, so that the run never sees the tree without them.
fn build(mounts: &[(PathBuf, Access, bool)]) -> io::Result<Option<(DetachedTree, &Path)>> {
    let Some(((top, top_access, _), below)) = mounts.split_first() else { return Ok(None) };
    for (path, access, is_dir) in below {
        let place = open(path)?;
        match access {
            Access::Deny => mask(path, Mask::of(*is_dir))?,
            _ => bind(&place, &place, *access == Access::Read)?,
        }
    }
    let tree = DetachedTree::copy_of(&open(top)?)?;
    let read_only = if *top_access == Access::Write { 0 } else { libc::MOUNT_ATTR_RDONLY };
    tree.set_on_all(read_only | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV)?;
    Ok(Some((tree, top)))
}

/// The sandbox's own directories are read-only, so the entry is made through a writable copy of its parent's mount.
fn make(path: &Path, entry: &Entry) -> io::Result<()> {
    let (Some(parent), Some(name), Err(_)) = (path.parent(), path.file_name(), path.symlink_metadata())
    else {
        return Ok(());
    };
    let parent = DetachedTree::copy_of(&open(parent)?)?;
    parent.make_top_writable()?;
    match entry {
        Entry::Directory => mkdirat(&parent.0, name, Mode::from_bits_truncate(0o755))?,
        Entry::File => {
            drop(openat(&parent.0, name, OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_WRONLY, Mode::S_IRUSR)?)
        }
        Entry::Link(target) => symlinkat(target, &parent.0, name)?,
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    match walk(path) {
        Walked { links, found, .. } if links.is_empty() => Ok(found?.handle),
        _ => Err(io::Error::other(format!("a symbolic link has appeared in {path:?}"))),
    }
}
