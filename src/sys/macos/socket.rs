//! Unix sockets on macOS.

use std::{
    fs, io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{fs::symlink, net::UnixStream},
    },
    path::{self, Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, sockopt},
    unistd::mkdtemp,
};

use crate::sys::records::Peer;

pub const MAX_ADDRESS: usize = 103;
/// Rust's runtime ignores SIGPIPE, so a send needs no flag against it.
pub const SEND: MsgFlags = MsgFlags::empty();
pub const RECEIVE: MsgFlags = MsgFlags::empty();

/// A message carries nothing beside descriptors.
pub type Credentials = ();

/// A short path to a directory, for as long as this lives: a link, in a directory that is closed to others.
pub struct Shortcut(PathBuf);

impl Shortcut {
    pub fn to(directory: &Path) -> io::Result<Self> {
        let shortcut = Self(mkdtemp("/tmp/pinfold-link-XXXXXXXX")?);
        symlink(path::absolute(directory)?, shortcut.path())?;
        Ok(shortcut)
    }

    pub fn path(&self) -> PathBuf {
        self.0.join("to")
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path());
        let _ = fs::remove_dir(&self.0);
    }
}

/// Makes received descriptors close-on-exec. Keepers and inits receive on the thread that starts programs.
pub fn seal(fds: &[OwnedFd]) -> nix::Result<()> {
    for fd in fds {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(())
}

pub fn sender(_: &ControlMessageOwned) -> Option<i32> {
    None
}

/// macOS cannot. It has no pid namespaces either, so a sender can say its own pid.
pub fn report_senders(_: &UnixStream) -> io::Result<()> {
    Ok(())
}

pub fn peer(stream: impl AsFd) -> io::Result<Peer> {
    // nix's wrapper hides the number of groups, and the unused places would read as group 0.
    // SAFETY: the structure holds only integers, and the kernel writes no more than `length` bytes of it.
    let credentials = unsafe {
        let (mut found, mut length): (libc::xucred, _) =
            (std::mem::zeroed(), size_of::<libc::xucred>() as libc::socklen_t);
        let fd = stream.as_fd().as_raw_fd();
        Errno::result(libc::getsockopt(
            fd,
            libc::SOL_LOCAL,
            libc::LOCAL_PEERCRED,
            (&raw mut found).cast(),
            &mut length,
        ))?;
        found
    };
    let groups: Vec<u32> =
        credentials.cr_groups.into_iter().take(credentials.cr_ngroups.max(0) as usize).collect();
    Ok(Peer {
        uid: credentials.cr_uid,
        gid: *groups.first().ok_or_else(|| io::Error::other("the peer has no group"))?,
        groups,
        pid: Some(getsockopt(&stream, sockopt::LocalPeerPid)?),
        process: None,
    })
}

pub fn stop_pacing(_: impl AsFd) -> io::Result<()> {
    Ok(())
}

/// macOS cannot splice.
pub fn wide_pipe() -> io::Result<(io::PipeReader, io::PipeWriter)> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn splice(_: std::os::fd::BorrowedFd, _: std::os::fd::BorrowedFd) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
