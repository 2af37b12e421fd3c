//! The calls by which a keeper makes things for its run: System V objects, message queues and entries in /tmp.

use std::{
    ffi::{CStr, CString},
    io, mem,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
};

use nix::errno::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Memory,
    Semaphores,
    Messages,
}

/// `size` is the bytes of memory, or the number of semaphores.
pub fn get(kind: Kind, key: i32, size: u64, flags: i32) -> Result<i32, Errno> {
    // SAFETY: the calls take plain integers.
    Errno::result(unsafe {
        match kind {
            Kind::Memory => libc::shmget(key, size as usize, flags),
            Kind::Semaphores => libc::semget(key, size as i32, flags),
            Kind::Messages => libc::msgget(key, flags),
        }
    })
}

pub fn remove(kind: Kind, id: i32) -> Result<(), Errno> {
    // SAFETY: this command uses no buffer.
    let removed = unsafe {
        match kind {
            Kind::Memory => libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()),
            Kind::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
            Kind::Messages => libc::msgctl(id, libc::IPC_RMID, ptr::null_mut()),
        }
    };
    Errno::result(removed).map(drop)
}

/// Whether a process with this one's pid made the segment.
pub fn has_made_memory(id: i32) -> bool {
    // SAFETY: the structure is plain integers.
    let mut about: libc::shmid_ds = unsafe { mem::zeroed() };
    // SAFETY: the command fills in exactly that structure.
    let found = unsafe { libc::shmctl(id, libc::IPC_STAT, &mut about) };
    found == 0 && about.shm_cpid as u32 == std::process::id()
}

/// `name` has no slash, and `attributes` are the bytes of an `mq_attr`.
pub fn open_queue(
    name: &CStr,
    flags: i32,
    mode: u32,
    attributes: Option<[u8; size_of::<libc::mq_attr>()]>,
) -> Result<OwnedFd, Errno> {
    let attributes = attributes.as_ref().map_or(ptr::null(), |bytes| bytes.as_ptr());
    // SAFETY: the kernel only reads the name and the attributes, which outlive the call.
    let fd =
        Errno::result(unsafe { libc::syscall(libc::SYS_mq_open, name.as_ptr(), flags, mode, attributes) })?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn remove_queue(name: &CStr) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the name.
    Errno::result(unsafe { libc::syscall(libc::SYS_mq_unlink, name.as_ptr()) }).map(drop)
}

/// `renameat2`, which nix lacks for musl.
pub fn rename(from: &Path, to: &Path, flags: u32) -> io::Result<()> {
    let (from, to) = (CString::new(from.as_os_str().as_bytes())?, CString::new(to.as_os_str().as_bytes())?);
    let here = libc::AT_FDCWD;
    // SAFETY: the kernel only reads the paths.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_renameat2, here, from.as_ptr(), here, to.as_ptr(), flags)
    })?;
    Ok(())
}

/// Whether nothing else has `file` open or mapped. The kernel grants a write lease only then.
pub fn is_only_opener(file: BorrowedFd) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: the requests take plain integers.
    unsafe {
        // Another open during the lease sends a signal. SIGIO would end this process, and SIGURG is ignored.
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_WRLCK) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}
