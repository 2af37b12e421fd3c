//! Unix sockets on Linux.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, getsockopt, setsockopt, sockopt},
};

use super::process::Process;
use crate::sys::records::Peer;

pub const MAX_ADDRESS: usize = 107;
pub const SEND: MsgFlags = MsgFlags::MSG_NOSIGNAL;
pub const RECEIVE: MsgFlags = MsgFlags::MSG_CMSG_CLOEXEC;

/// What a message can carry beside descriptors.
pub type Credentials = UnixCredentials;

/// A short path to a directory, for as long as this lives.
pub struct Shortcut(File);

impl Shortcut {
    pub fn to(directory: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_PATH).open(directory).map(Self)
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/proc/self/fd").join(self.0.as_raw_fd().to_string())
    }
}

/// Received descriptors are already close-on-exec, by [`RECEIVE`].
pub fn seal(_: &[OwnedFd]) -> nix::Result<()> {
    Ok(())
}

pub fn sender(item: &ControlMessageOwned) -> Option<i32> {
    match item {
        ControlMessageOwned::ScmCredentials(sender) => Some(sender.pid()),
        _ => None,
    }
}

pub fn report_senders(stream: &UnixStream) -> io::Result<()> {
    Ok(setsockopt(stream, sockopt::PassCred, &true)?)
}

pub fn peer(stream: impl AsFd) -> io::Result<Peer> {
    let credentials = getsockopt(&stream, sockopt::PeerCredentials)?;
    Ok(Peer {
        uid: credentials.uid(),
        gid: credentials.gid(),
        groups: peer_groups(stream.as_fd())?,
        pid: if credentials.pid() > 0 { Some(credentials.pid()) } else { None },
        process: getsockopt(&stream, sockopt::PeerPidfd).ok().map(Process::from),
    })
}

fn peer_groups(stream: BorrowedFd) -> io::Result<Vec<u32>> {
    let mut groups = vec![0u32; 64];
    loop {
        let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: `groups` is writable for `bytes` bytes, and the kernel writes no more than that.
        let result = Errno::result(unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut bytes,
            )
        });
        // On ERANGE too, the kernel says how much room the list takes.
        groups.resize(bytes as usize / size_of::<u32>(), 0);
        if result != Err(Errno::ERANGE) {
            result?;
            return Ok(groups);
        }
    }
}

/// For a listener on loopback, whose connections inherit this. The host's congestion control may be BBR, which paces
/// packets by a timer even where there is no link to fill. Reno is always there, and allowed to everyone.
pub fn stop_pacing(listener: impl AsFd) -> io::Result<()> {
    Ok(setsockopt(&listener, sockopt::TcpCongestion, &"reno".into())?)
}

/// As much as one [`splice`] moves.
const PIPE_SIZE: usize = 512 << 10;

/// It fails for a user whose pipes are already large enough in all.
pub fn wide_pipe() -> io::Result<(io::PipeReader, io::PipeWriter)> {
    let (outlet, inlet) = io::pipe()?;
    nix::fcntl::fcntl(&inlet, nix::fcntl::FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32))?;
    Ok((outlet, inlet))
}

/// Moves bytes without copying them, and without blocking. One of the two is a pipe.
pub fn splice(from: BorrowedFd, to: BorrowedFd) -> io::Result<usize> {
    let (from, to, no_offset) = (from.as_raw_fd(), to.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: both descriptors are open, and with no offsets the call touches none of this process's memory.
    let moved = unsafe { libc::splice(from, no_offset, to, no_offset, PIPE_SIZE, libc::SPLICE_F_NONBLOCK) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}
