//! Descriptors: which of them cross an `exec`, how many there may be, and waiting on one.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    sync::Arc,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::resource::{Resource, getrlimit, setrlimit},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::os::files;
pub use super::os::files::in_memory;

/// Returns when a read of `fd` would not block. Only one task at a time can wait on a descriptor.
pub async fn readable(fd: BorrowedFd<'_>) -> io::Result<()> {
    ready(fd, Interest::READABLE).await
}

pub async fn ready(fd: BorrowedFd<'_>, interest: Interest) -> io::Result<()> {
    // SAFETY: the borrow keeps the descriptor open, and the same, for as long as the registration lasts.
    let registered = unsafe { AsyncFd::register_with_interest(fd, interest) }?;
    registered.ready(interest).await.map(drop)
}

/// Registers `socket` with the runtime, to be told when it can be read. Others may share it, to write.
#[cfg_attr(target_os = "macos", expect(dead_code, reason = "only a network namespace has such sockets"))]
pub fn watch_reads(socket: socket2::Socket) -> io::Result<AsyncFd<Arc<socket2::Socket>>> {
    // SAFETY: the registration keeps the socket open, and nobody can replace a socket that is shared.
    Ok(unsafe { AsyncFd::register_with_interest(Arc::new(socket), Interest::READABLE) }?)
}

/// A path that leads to what `file` is, whatever has its name by now.
#[cfg(target_os = "linux")]
pub fn path_of(file: &impl std::os::fd::AsRawFd) -> std::path::PathBuf {
    format!("{}/{}", files::OWN_DESCRIPTORS, file.as_raw_fd()).into()
}

/// Lets the next program that this process starts inherit `fd`. Only for a process with one thread that
/// starts programs, since any other would inherit it too.
pub fn inherit(fd: impl AsFd) -> io::Result<()> {
    Ok(fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)
}

/// Keeps every descriptor above stderr from the programs that this process starts.
pub fn seal_inherited() -> io::Result<()> {
    if files::seal_at_once() {
        return Ok(());
    }
    for entry in fs::read_dir(files::OWN_DESCRIPTORS)? {
        if let Some(fd @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()) {
            // SAFETY: setting a descriptor's flag touches no memory, and fails harmlessly on a closed one.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// The sockets that systemd passed to this process. Later calls return none.
pub fn take_activated() -> io::Result<Vec<OwnedFd>> {
    static TAKEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if TAKEN.swap(true, std::sync::atomic::Ordering::SeqCst) {
        return Ok(Vec::new());
    }
    // SAFETY: `listen_fds` checks that they are open and meant for this pid, and the flag above lets each be
    // owned only once.
    Ok(sd_notify::listen_fds()?.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
}

/// Raises the limit on open files as far as is allowed and sensible, and returns it. A run inherits it, unless its caller names another.
pub fn raise_limit() -> io::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let wanted = soft.max(hard.min(files::MAX_OPEN));
    setrlimit(Resource::RLIMIT_NOFILE, wanted, hard)?;
    Ok(wanted)
}
