//! Files and the space that they take.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
    sys::statvfs::statvfs,
};

/// Sets aside room for `file` to grow by `length` from `offset`, without changing its size. Does nothing on a
/// file system that cannot.
pub fn reserve(file: &File, offset: u64, length: u64) -> io::Result<()> {
    loop {
        match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, offset as i64, length as i64) {
            Err(Errno::EINTR) => {}
            Err(Errno::EOPNOTSUPP) => return Ok(()),
            done => return Ok(done?),
        }
    }
}

pub struct Space {
    /// What an ordinary user could still write.
    pub free: u64,
    pub total: u64,
}

/// The bytes on the file system of `path`.
pub fn space(path: &Path) -> io::Result<Space> {
    let found = statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.fragment_size());
    Ok(Space { free: bytes(found.blocks_available()), total: bytes(found.blocks()) })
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

/// Reads up to one byte more than `limit`, so that the caller can tell a file that is too long.
pub fn read_limited(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
