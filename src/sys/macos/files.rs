//! Files and descriptors on macOS.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use nix::errno::Errno;

use crate::sys::records::Step;

pub const OWN_DESCRIPTORS: &str = "/dev/fd";
/// OPEN_MAX, above which setrlimit may refuse whatever the hard limit says.
pub const MAX_OPEN: u64 = 10_240;

/// Sets aside room for `file` to grow by `length` from `offset`, without changing its size. Does nothing on a
/// file system that cannot.
pub fn reserve(file: &File, offset: u64, length: u64) -> io::Result<()> {
    // The request counts from the end of what is already allocated.
    let lacking = (offset + length).saturating_sub(file.metadata()?.blocks() * 512);
    if lacking == 0 {
        return Ok(());
    }
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: lacking as i64,
        fst_bytesalloc: 0,
    };
    // SAFETY: the descriptor is open, and `request` is the structure that this command reads and writes.
    match Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &raw mut request) }) {
        Err(full @ (Errno::ENOSPC | Errno::EDQUOT | Errno::EFBIG)) => Err(full.into()),
        _ => Ok(()),
    }
}

/// macOS has no call that marks all descriptors.
pub fn seal_at_once() -> bool {
    false
}

pub fn open_root() -> io::Result<OwnedFd> {
    open("/".as_ref())
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = libc::O_EVTONLY | libc::O_NOFOLLOW | libc::O_NONBLOCK;
    Ok(File::options().read(true).custom_flags(flags).open(path)?.into())
}

/// Looks `name` up in `directory`, which is open at `path`.
///
/// Without O_PATH, a socket or an unreadable file cannot be opened, and opening a device acts on it. For those
/// the directory's handle stands in. That is sound because Seatbelt's rules name paths, and never handles.
pub fn step(directory: &OwnedFd, path: &Path, name: &OsStr) -> io::Result<Step> {
    let path = path.join(name);
    let kind = fs::symlink_metadata(&path)?.file_type();
    if kind.is_symlink() {
        return fs::read_link(path).map(Step::Link);
    }
    let opened = if kind.is_dir() || kind.is_file() { open(&path).ok() } else { None };
    let handle = opened.map_or_else(|| directory.try_clone(), Ok)?;
    // A volume usually ignores letter case, and rules are compared by the stored spelling, which realpath gives.
    let stored = path.canonicalize().ok().filter(|stored| name != ".." && stored.parent() == path.parent());
    let name = stored.as_deref().and_then(Path::file_name).unwrap_or(name).into();
    Ok(Step::Entry { handle, is_dir: kind.is_dir(), name })
}

/// Only [`step`] learns how the file system spells each name.
pub fn leap(_: &Path) -> Option<io::Result<(OwnedFd, bool)>> {
    None
}

/// Only bwrap takes such a file.
pub fn in_memory(_bytes: &[u8]) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Writes up to `length` bytes from `file` to `socket`. Returns how many the file had.
pub fn send(file: &File, mut socket: &File, length: usize) -> io::Result<usize> {
    Ok(io::copy(&mut io::Read::take(file, length as u64), &mut socket)? as usize)
}
