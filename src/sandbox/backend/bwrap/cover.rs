//! Mounts a run's private copies over the protected paths, from inside the sandbox.

use std::{
    fs, io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open, openat},
    sys::stat::{Mode, fstat},
};
use parking_lot::Mutex;

use super::binds::open_below;
use crate::{
    model::{COPIES_INSIDE, CopyMount, SHARED_COPIES},
    sys::path::bind,
    workspace::{is_absent, walk::walk},
};

const PLACE_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
/// A try is lost only if the host replaces the file within a few system calls.
const MAX_TRIES: u32 = 10_000;

pub struct Cover {
    pub mount: CopyMount,
    /// The copy, if init mounts it.
    source: Option<OwnedFd>,
    /// The host's directory under the copy, where a directory inside may be [opened](CopyMount::open_inside).
    pub covered: Option<OwnedFd>,
}

impl Cover {
    /// For a copy that bwrap has mounted.
    pub fn mounted(mount: &CopyMount) -> Self {
        Self { mount: mount.clone(), source: None, covered: None }
    }

    pub fn is_in_place(&self) -> bool {
        let Some(source) = &self.source else { return true };
        match (fstat(source), fs::symlink_metadata(&self.mount.path)) {
            (Ok(copy), Ok(found)) => (copy.st_dev, copy.st_ino) == (found.dev(), found.ino()),
            _ => false,
        }
    }

    /// Returns what it has covered, or `None` if nothing is at the path.
    pub fn put_in_place(&self) -> io::Result<Option<OwnedFd>> {
        let (path, Some(source)) = (&self.mount.path, &self.source) else { return Ok(None) };
        for _ in 0..MAX_TRIES {
            let walked = walk(path);
            if !walked.links.is_empty() {
                return Err(io::Error::other("a symbolic link has appeared in its path"));
            }
            let place = match walked.found {
                Err(error) if is_absent(&error) => return Ok(None),
                found => found?.handle,
            };
            match bind(source, &place, !self.mount.is_writable) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                bound => return bound.map(|()| Some(place)),
            }
        }
        Err(io::Error::other("the host keeps replacing it"))
    }

    /// Shows `name`, as it is in the `covered` directory with all its mounts, inside the copy.
    pub fn uncover(&self, covered: &OwnedFd, name: &Path) -> io::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let path = &self.mount.path;
        let top = walk(path).found?.handle;
        if fstat(&top)?.st_ino != fstat(source)?.st_ino {
            return Err(Errno::ESTALE.into());
        }
        bind(&open_below(covered, path, name)?, &open_below(&top, path, name)?, false)
    }
}

/// Init must have a mount namespace of its own. `mounts` are sorted by path. `answers_calls` says whether init can
/// rename a file over a copy for the run.
pub fn apply(mounts: &[CopyMount], answers_calls: bool) -> io::Result<Vec<Cover>> {
    let copies = open(COPIES_INSIDE, PLACE_ONLY, Mode::empty())?;
    let mut covers = Vec::new();
    for mount in mounts {
        // For git's config, this name is the link.
        let name =
            if answers_calls { mount.form.source(mount.number) } else { mount.number.to_string().into() };
        let cover = cover(&copies, &name, mount)
            .map_err(|error| io::Error::other(format!("cannot protect {:?}: {error}", mount.path)))?;
        covers.push(cover);
    }
    // This hides the rest of the directory, so that the run cannot remove what init may have to mount again.
    bind(&openat(&copies, SHARED_COPIES, PLACE_ONLY, Mode::empty())?, &copies, false)?;
    Ok(covers)
}

/// Mounts each copy that the kernel has dropped, and returns whether all are in place. The keeper records what the run
/// changes meanwhile as `tampered`.
pub fn apply_again(covers: &[Cover]) -> bool {
    /// Keeps two threads from mounting one copy twice.
    static MOUNTING: Mutex<()> = Mutex::new(());
    let _turn = MOUNTING.lock();
    let mut is_covered = true;
    for cover in covers.iter().filter(|cover| !cover.is_in_place()) {
        is_covered &= cover.put_in_place().is_ok() && cover.is_in_place();
    }
    is_covered
}

fn cover(copies: &OwnedFd, name: &Path, mount: &CopyMount) -> io::Result<Cover> {
    let source = openat(copies, name, PLACE_ONLY, Mode::empty())?;
    let mut cover = Cover { mount: mount.clone(), source: Some(source), covered: None };
    if let Some(covered) = cover.put_in_place()? {
        for name in &mount.kept {
            cover.uncover(&covered, name)?;
        }
        if mount.open_inside.is_some() {
            cover.covered = Some(covered);
        }
    }
    Ok(cover)
}
