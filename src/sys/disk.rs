//! Files and the space that they take.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

pub use super::os::files::send;
use nix::sys::statvfs::statvfs;

pub use super::os::files::reserve;

pub struct Space {
    /// What an ordinary user could still write.
    pub free: u64,
    pub total: u64,
}

/// The bytes on the file system of `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let found = statvfs(path)?;
    let bytes = |blocks: libc::fsblkcnt_t| {
        (u128::from(blocks) * u128::from(found.fragment_size())).try_into().unwrap_or(u64::MAX)
    };
    Ok(Space { free: bytes(found.blocks_available()), total: bytes(found.blocks()) })
}

/// Whether the file system of `path` is mounted `noexec`.
#[cfg(target_os = "linux")]
pub fn forbids_programs(path: &Path) -> io::Result<bool> {
    Ok(statvfs(path)?.flags().contains(nix::sys::statvfs::FsFlags::ST_NOEXEC))
}

#[cfg(target_os = "macos")]
pub fn forbids_programs(path: &Path) -> io::Result<bool> {
    Ok(nix::sys::statfs::statfs(path)?.flags().contains(nix::mount::MntFlags::MNT_NOEXEC))
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}

/// Makes `path`, and any missing parent, with this mode. One that exists is left as it is.
pub fn make_dirs(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

/// Succeeds if the file is not there.
pub fn remove_file(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        done => done,
    }
}

/// Removes a directory that nothing writes to any more, also where its owner has closed parts of it, as Go does with
/// its modules. It follows no link.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    match fs::remove_dir_all(top) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        done => return done,
    }
    let mut ahead = vec![top.to_owned()];
    while let Some(path) = ahead.pop() {
        if fs::symlink_metadata(&path)?.is_dir() {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            ahead.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        }
    }
    fs::remove_dir_all(top)
}

/// Reads up to one byte more than `limit`, so that the caller can tell a file that is too long.
pub fn read_limited(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of an ordinary file of up to `limit` bytes, without a byte order mark. It never waits for a pipe.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let bytes = read_limited(path, limit)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is over {} KiB", limit >> 10)));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
