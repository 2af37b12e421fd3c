//! Lets SQLite work in a process that can open no file, on descriptors that the process was given.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    io, mem,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    ptr,
    sync::OnceLock,
};

use nix::errno::Errno;
use rusqlite::ffi;

static FILES: OnceLock<Vec<(CString, OwnedFd)>> = OnceLock::new();

/// From now on, SQLite finds each of `files` under its name, and finds no other file. Deleting a file empties it,
/// which SQLite takes to mean the same. Call this once, before the process opens any database.
pub fn use_only(files: Vec<(CString, OwnedFd)>) -> io::Result<()> {
    if FILES.set(files).is_err() {
        return Err(io::Error::other("SQLite has been given its files already"));
    }
    // SAFETY: a null name asks for the default VFS, which lasts as long as the process.
    let vfs = unsafe { ffi::sqlite3_vfs_find(ptr::null()) };
    // SAFETY: the pointer is null or points to that VFS.
    let Some(replace) = unsafe { vfs.as_ref() }.and_then(|vfs| vfs.xSetSystemCall) else {
        return Err(io::Error::other("SQLite's system calls cannot be replaced"));
    };
    let calls = [
        (c"open", open as *const ()),
        (c"stat", stat as *const ()),
        (c"lstat", stat as *const ()),
        (c"unlink", unlink as *const ()),
    ];
    for (name, call) in calls {
        // SAFETY: SQLite casts each pointer back to the type of the call that it replaces, which the function has.
        let code = unsafe {
            replace(vfs, name.as_ptr(), Some(mem::transmute::<*const (), unsafe extern "C" fn()>(call)))
        };
        if code != ffi::SQLITE_OK {
            return Err(io::Error::other(format!("SQLite's {name:?} cannot be replaced")));
        }
    }
    Ok(())
}

/// Makes `call` on the descriptor that is called `path`, or fails as for a missing file. `path` must be a C string.
unsafe fn with_file(path: *const c_char, call: impl FnOnce(RawFd) -> c_int) -> c_int {
    // SAFETY: the caller passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    match FILES.get().into_iter().flatten().find(|(name, _)| name.as_c_str() == path) {
        Some((_, file)) => call(file.as_raw_fd()),
        None => {
            Errno::ENOENT.set();
            -1
        }
    }
}

unsafe extern "C" fn open(path: *const c_char, _flags: c_int, _mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string, and duplicating a descriptor touches no memory.
    unsafe { with_file(path, |file| libc::fcntl(file, libc::F_DUPFD_CLOEXEC, 3)) }
}

unsafe extern "C" fn stat(path: *const c_char, found: *mut libc::stat) -> c_int {
    // SAFETY: SQLite passes a C string, and room for the answer.
    unsafe { with_file(path, |file| libc::fstat(file, found)) }
}

unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: SQLite passes a C string, and emptying a file touches no memory.
    unsafe { with_file(path, |file| libc::ftruncate(file, 0)) }
}
