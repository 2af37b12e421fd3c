//! Changes the workspace from one tree to another. Each file is written beside its place and then renamed, so an
//! interruption leaves every file whole.

use std::{
    ffi::OsStr,
    io,
    os::{fd::AsFd, unix::fs::fchown},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{readlinkat, renameat},
    sys::stat::{Mode, fchmod, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

use super::{
    coverage::Coverage,
    entry::{Entry, access_of, kind_of, open_above, stamp_of},
    store::Store,
    tree::{Access, Node, SkipReason, Tree, as_path, is_directory, is_identical, names_in},
};

pub struct Restore<'a> {
    pub store: &'a Store,
    pub coverage: &'a Coverage,
    pub temporary_name: &'a OsStr,
}

impl Restore<'_> {
    /// `now` is saved. Whatever differs from it has changed meanwhile, and is not replaced.
    pub fn run(&self, now: &Tree, goal: &Tree) -> io::Result<()> {
        for name in names_in(now, goal) {
            let path = as_path(name);
            self.path(Entry::new(&open_above(path)?, path), path, now.get(name), goal.get(name))?;
        }
        Ok(())
    }

    fn path(&self, entry: Entry, path: &Path, now: Option<&Node>, goal: Option<&Node>) -> io::Result<()> {
        if is_identical(now, goal) {
            return Ok(());
        }
        self.change(entry, path, now, goal).map_err(|error| match error.raw_os_error() {
            Some(_) => io::Error::other(format!("cannot restore {:?}: {error}", self.coverage.shown(path))),
            None => error,
        })
    }

    fn change(&self, entry: Entry, path: &Path, now: Option<&Node>, goal: Option<&Node>) -> io::Result<()> {
        if !is_still(entry, now)? {
            let path = self.coverage.shown(path);
            return Err(io::Error::other(format!(
                "{path:?} is not saved as it is now, so it was not replaced"
            )));
        }
        match (now, goal) {
            (Some(Node::Directory { .. }), Some(Node::Directory { .. })) => {}
            (Some(Node::Directory { .. }), _) => {
                self.directory(entry, path, now, None)?;
                unlinkat(entry.directory, entry.name, UnlinkatFlags::RemoveDir)?;
            }
            (Some(_), None | Some(Node::Directory { .. })) => remove(entry)?,
            (Some(_) | None, _) => {}
        }
        let temporary = Entry { name: self.temporary_name, ..entry };
        let written = match goal {
            None | Some(Node::Skipped { .. }) => return Ok(()),
            Some(Node::Directory { .. }) => {
                if !is_directory(now) {
                    mkdirat(entry.directory, entry.name, Mode::S_IRWXU)?;
                }
                return self.directory(entry, path, now, goal);
            }
            Some(Node::Link { target }) => {
                symlinkat(as_path(target), temporary.directory, temporary.name).map_err(io::Error::from)
            }
            Some(Node::File { access, stamp, content, .. }) => {
                let mut file = temporary.create_file()?;
                self.store.copy_out(content, stamp.size, &mut file).and_then(|()| set_access(&file, *access))
            }
        };
        if written.is_err() {
            remove(temporary)?;
        }
        written?;
        Ok(renameat(entry.directory, temporary.name, entry.directory, entry.name)?)
    }

    /// Gives a directory that exists the entries and the mode of `goal`.
    fn directory(
        &self,
        entry: Entry,
        path: &Path,
        now: Option<&Node>,
        goal: Option<&Node>,
    ) -> io::Result<()> {
        let found = access_of(&entry.stat()?.ok_or(Errno::ENOENT)?);
        let is_unlocked = entry.unlock(found, 0o700);
        let directory = entry.open_directory()?;
        // An interrupted undo may have left it.
        let temporary = Entry { directory: directory.as_fd(), name: self.temporary_name };
        if temporary.stat()?.is_some() {
            remove(temporary)?;
        }
        let (old, new) = (self.store.children(now)?, self.store.children(goal)?);
        // Removals make room. And where letter case is ignored, the old spelling must go before the new one comes.
        let mut names = Vec::from_iter(names_in(&old, &new));
        names.sort_by_key(|name| new.contains_key(*name));
        for name in names {
            let below = path.join(as_path(name));
            self.path(Entry::new(&directory, &below), &below, old.get(name), new.get(name))?;
        }
        match goal {
            Some(Node::Directory { access, .. }) if is_unlocked || *access != found => {
                set_access(&directory, *access)
            }
            _ => Ok(()),
        }
    }
}

/// Whether the entry is what the checkpoint of the present says, and has no contents that the store lacks.
fn is_still(entry: Entry, saved: Option<&Node>) -> io::Result<bool> {
    let Some(found) = entry.stat()? else { return Ok(saved.is_none()) };
    let kind = kind_of(&found);
    Ok(match saved {
        // The change time moves when another hard link to the file is removed.
        Some(Node::File { stamp, .. }) => {
            let now = stamp_of(&found);
            (now.inode, now.size, now.modified) == (stamp.inode, stamp.size, stamp.modified)
        }
        Some(Node::Directory { .. }) => kind == libc::S_IFDIR,
        Some(Node::Link { target }) => {
            kind == libc::S_IFLNK && readlinkat(entry.directory, entry.name)? == as_path(target).as_os_str()
        }
        Some(Node::Skipped { reason: SkipReason::Special, .. }) => {
            ![libc::S_IFREG, libc::S_IFDIR, libc::S_IFLNK].contains(&kind)
        }
        Some(Node::Skipped { .. }) | None => false,
    })
}

fn remove(entry: Entry) -> io::Result<()> {
    match unlinkat(entry.directory, entry.name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::ENOENT) => Ok(()),
        done => Ok(done?),
    }
}

fn set_access(file: &impl AsFd, Access { mut mode, uid, gid }: Access) -> io::Result<()> {
    // Only root can give a file away. A program must not come to run as someone else than it did.
    if fchown(file, Some(uid), Some(gid)).is_err() {
        mode &= !0o6000;
    }
    Ok(fchmod(file, Mode::from_bits_truncate(mode as _))?)
}
