//! Files and descriptors on Linux.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{
        AT_FDCWD, FallocateFlags, OFlag, OpenHow, ResolveFlag, fallocate, open, openat, openat2, readlinkat,
    },
    sys::stat::{Mode, fstat},
};

use crate::sys::records::Step;

pub const OWN_DESCRIPTORS: &str = "/proc/self/fd";
pub const MAX_OPEN: u64 = 65_536;

const PLACE_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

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

/// Marks every descriptor above stderr close-on-exec, and returns whether it could: not before Linux 5.11.
pub fn seal_at_once() -> bool {
    // SAFETY: close_range takes plain integers, and with this flag closes nothing that Rust owns.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 }
}

pub fn open_root() -> io::Result<OwnedFd> {
    Ok(open("/", PLACE_ONLY, Mode::empty())?)
}

/// Looks `name` up in `directory`, which is open at `_path`.
pub fn step(directory: &OwnedFd, _path: &Path, name: &OsStr) -> io::Result<Step> {
    let handle = openat(directory, name, PLACE_ONLY, Mode::empty())?;
    Ok(match fstat(&handle)?.st_mode & libc::S_IFMT {
        libc::S_IFLNK => Step::Link(readlinkat(&handle, "")?.into()),
        kind => Step::Entry { handle, is_dir: kind == libc::S_IFDIR, name: name.into() },
    })
}

/// Opens all of `path` at once, and says whether it is a directory. `None` if there is a link in it, or the kernel
/// cannot tell. So after `NotFound`, there was no link before the missing part.
pub fn leap(path: &Path) -> Option<io::Result<(OwnedFd, bool)>> {
    let how =
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        Ok(handle) => {
            fstat(&handle).ok().map(|found| Ok((handle, found.st_mode & libc::S_IFMT == libc::S_IFDIR)))
        }
        Err(Errno::ENOENT) => Some(Err(Errno::ENOENT.into())),
        Err(_) => None,
    }
}

/// Gives this process a copy of its mount namespace, which its own user namespace owns.
pub fn own_mounts() -> io::Result<()> {
    // SAFETY: unshare takes a plain integer.
    Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    Ok(())
}

/// Mounts `source` on `place`, with the mounts below it. Needs Linux 5.12.
pub fn bind(source: &OwnedFd, place: &OwnedFd, read_only: bool) -> io::Result<()> {
    let tree = DetachedTree::copy_of(source)?;
    if read_only {
        tree.set_on_all(libc::MOUNT_ATTR_RDONLY)?;
    }
    tree.attach(place)
}

/// A copy of a part of the mounts, which is in no namespace yet.
pub struct DetachedTree(pub OwnedFd);

impl DetachedTree {
    pub fn copy_of(source: &OwnedFd) -> io::Result<Self> {
        let whole = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as libc::c_uint;
        let copy = whole | libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC;
        // SAFETY: the path is a static string.
        let tree = Errno::result(unsafe {
            libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), copy)
        })?;
        // SAFETY: the call has just returned this descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(tree as RawFd) }))
    }

    /// Sets `MOUNT_ATTR_*` flags on each of its mounts.
    pub fn set_on_all(&self, attributes: u64) -> io::Result<()> {
        self.change(libc::AT_RECURSIVE, attributes, 0)
    }

    pub fn make_top_writable(&self) -> io::Result<()> {
        self.change(0, 0, libc::MOUNT_ATTR_RDONLY)
    }

    fn change(&self, flags: libc::c_int, attr_set: u64, attr_clr: u64) -> io::Result<()> {
        let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
        let (tree, flags) = (self.0.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
        // SAFETY: the kernel only reads `change`, whose size is passed with it.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                tree,
                c"".as_ptr(),
                flags,
                &raw const change,
                size_of_val(&change),
            )
        })?;
        Ok(())
    }

    pub fn attach(self, place: &OwnedFd) -> io::Result<()> {
        let (place, here) = (place.as_raw_fd(), c"".as_ptr());
        let by_descriptors = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
        // SAFETY: `here` is a static string.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_move_mount, self.0.as_raw_fd(), here, place, here, by_descriptors)
        })?;
        Ok(())
    }
}

/// A file with no name that holds `bytes`, open at its start.
pub fn in_memory(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(nix::sys::memfd::memfd_create(c"pinfold", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?);
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0)?;
    Ok(file.into())
}

/// Writes up to `length` bytes from `file` to `socket`, inside the kernel. Returns how many the file had.
pub fn send(file: &File, socket: &File, length: usize) -> io::Result<usize> {
    let mut sent = 0;
    while sent < length {
        match rustix::fs::sendfile(socket, file, None, length - sent) {
            Ok(0) => break,
            Ok(more) => sent += more,
            Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(sent)
}
