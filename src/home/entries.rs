//! Makes and moves the entries of a home. A run may have left links there, or may be making some, and none is followed.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat, renameat},
    sys::stat::{Mode, fstatat, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};

use crate::sys::disk;

pub const NO_LINK: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);
/// How far two trees are merged.
const MAX_DEPTH: usize = 32;

/// An entry of a run's home that no other run sees, and that ends with the run.
pub enum OwnEntry {
    Link(PathBuf),
    File(Vec<u8>),
}

pub fn make_directory(home: &Path, path: &Path) -> io::Result<OwnedFd> {
    let mut here = OwnedFd::from(File::open(home)?);
    for name in path.iter().filter(|name| *name != "/") {
        let _ = mkdirat(&here, name, Mode::S_IRWXU);
        here = openat(&here, name, NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?;
    }
    Ok(here)
}

fn open_directory(home: &Path, path: &Path) -> io::Result<OwnedFd> {
    let mut here = OwnedFd::from(File::open(home)?);
    for name in path {
        here = openat(&here, name, NO_LINK | OFlag::O_DIRECTORY, Mode::empty())?;
    }
    Ok(here)
}

pub fn is_directory(home: &Path, path: &Path) -> bool {
    open_directory(home, path).is_ok()
}

/// The directory that holds `path`, which is made if need be, and the last name of `path`.
pub fn make_parent<'a>(home: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    Ok((make_directory(home, path.parent().unwrap_or(path))?, path.file_name().unwrap_or_default()))
}

pub fn create(directory: &OwnedFd, name: &OsStr, bytes: &[u8]) -> io::Result<()> {
    let new = NO_LINK | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    File::from(openat(directory, name, new, Mode::S_IRUSR | Mode::S_IWUSR)?).write_all(bytes)
}

/// Opens a plain file for reading.
pub fn open(home: &Path, path: &Path) -> io::Result<File> {
    let (directory, name) = (open_directory(home, path.parent().unwrap_or(path))?, path.file_name());
    let file =
        File::from(openat(&directory, name.unwrap_or_default(), NO_LINK | OFlag::O_NONBLOCK, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

/// The paths from `home` of what is in `directory`. There are none if that is no directory.
pub fn list(home: &Path, directory: &Path) -> io::Result<Vec<PathBuf>> {
    if !is_directory(home, directory) {
        return Ok(Vec::new());
    }
    fs::read_dir(home.join(directory))?.map(|entry| Ok(directory.join(entry?.file_name()))).collect()
}

/// Removes whatever is at `path`, in a directory that no run is using.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        disk::remove_tree(path)
    } else {
        disk::remove_file(path)
    }
}

/// Moves an entry from one home to the same place in another. Two directories are merged.
pub struct Move<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
    /// What is added to the name of a file whose place is taken. Without it, the file replaces the other.
    pub suffix: Option<&'a str>,
}

impl Move<'_> {
    pub fn entry(&self, path: &Path) -> io::Result<()> {
        let source = open_directory(self.from, path.parent().unwrap_or(path))?;
        let name = path.file_name().unwrap_or_default();
        let (target, _) = make_parent(self.to, path)?;
        if is_directory(self.from, path) && is_directory(self.to, path) && path.iter().count() < MAX_DEPTH {
            for inner in list(self.from, path)? {
                self.entry(&inner)?;
            }
            return Ok(unlinkat(&source, name, UnlinkatFlags::RemoveDir)?);
        }
        let mut new_name = OsString::from(name);
        if let Some(suffix) = self.suffix
            && !matches!(fstatat(&target, name, AtFlags::AT_SYMLINK_NOFOLLOW), Err(Errno::ENOENT))
        {
            new_name.push(format!(".{suffix}"));
        }
        Ok(renameat(&source, name, &target, &*new_name)?)
    }
}
