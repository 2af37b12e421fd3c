//! One name in an open directory. Nothing here follows a symbolic link.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat},
    sys::stat::{FchmodatFlags, FileStat, Mode, fchmodat, fstatat},
};

use super::tree::{Access, Stamp};
use crate::workspace::walk::walk;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub directory: BorrowedFd<'a>,
    pub name: &'a OsStr,
}

impl<'a> Entry<'a> {
    /// The last part of `path`, in the directory that is above it.
    pub fn new(directory: &'a impl AsFd, path: &'a Path) -> Self {
        Self { directory: directory.as_fd(), name: path.file_name().unwrap_or_default() }
    }

    /// `None` if there is no such entry.
    pub fn stat(self) -> nix::Result<Option<FileStat>> {
        match fstatat(self.directory, self.name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    /// It never waits, should a pipe have taken the file's place.
    pub fn open_file(self) -> nix::Result<File> {
        self.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).map(File::from)
    }

    pub fn open_directory(self) -> nix::Result<OwnedFd> {
        self.open(OFlag::O_RDONLY | OFlag::O_DIRECTORY)
    }

    pub fn create_file(self) -> nix::Result<File> {
        self.open(OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL).map(File::from)
    }

    fn open(self, flags: OFlag) -> nix::Result<OwnedFd> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        openat(self.directory, self.name, flags, Mode::S_IRUSR | Mode::S_IWUSR)
    }

    pub fn set_mode(self, mode: u32) -> nix::Result<()> {
        let mode = Mode::from_bits_truncate(mode as _);
        fchmodat(self.directory, self.name, mode, FchmodatFlags::NoFollowSymlink)
    }

    /// Gives the user the permission `bits` on an entry that is theirs and lacks them. Returns whether it did.
    pub fn unlock(self, access: Access, bits: u32) -> bool {
        let is_locked = access.mode & bits != bits && {
            let user = nix::unistd::geteuid();
            !user.is_root() && user.as_raw() == access.uid
        };
        is_locked && self.set_mode(access.mode | bits).is_ok()
    }
}

/// The directory above one that checkpoints cover.
pub fn open_above(root: &Path) -> io::Result<OwnedFd> {
    let above = root.parent().unwrap_or(root);
    let walked = walk(above);
    if !walked.links.is_empty() {
        return Err(io::Error::other(format!("a symbolic link has taken the place of a part of {above:?}")));
    }
    let found = walked.found.map_err(|error| io::Error::other(format!("cannot open {above:?}: {error}")))?;
    Ok(found.handle)
}

pub fn kind_of(stat: &FileStat) -> libc::mode_t {
    stat.st_mode & libc::S_IFMT
}

#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
pub fn access_of(stat: &FileStat) -> Access {
    Access { mode: u32::from(stat.st_mode) & 0o7777, uid: stat.st_uid, gid: stat.st_gid }
}

pub fn stamp_of(stat: &FileStat) -> Stamp {
    let nanoseconds = |seconds: i64, part: i64| seconds.saturating_mul(1_000_000_000).saturating_add(part);
    Stamp {
        inode: stat.st_ino,
        size: stat.st_size as u64,
        modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
        changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
    }
}
