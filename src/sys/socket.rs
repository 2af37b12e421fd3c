//! Unix sockets: long paths, passed descriptors, and who is at the other end.

use std::{
    io::{self, IoSlice, IoSliceMut},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::socket::{self, ControlMessage, ControlMessageOwned},
};

use super::os::socket::{self as os, MAX_ADDRESS, Shortcut};
pub use super::os::socket::{peer, report_senders, splice, stop_pacing, wide_pipe};
pub use super::records::Peer;

const MAX_FDS: usize = 8;

/// A name for a socket that fits in a socket address, however deep its directory is.
pub struct Address {
    path: PathBuf,
    _directory: Option<Shortcut>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if path.as_os_str().len() > MAX_ADDRESS => {
                let directory = Shortcut::to(parent)?;
                Ok(Self { path: directory.path().join(name), _directory: Some(directory) })
            }
            _ => Ok(Self { path: path.into(), _directory: None }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Listens at `path`, in place of any socket that was left there.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    super::disk::remove_file(path)?;
    UnixListener::bind(Address::of(path)?.path())
}

pub async fn connect(path: &Path) -> io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(Address::of(path)?.path()).await
}

/// Sends some of `bytes`, with `fds` attached to the first. Returns how many went.
pub fn send(stream: &UnixStream, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    retry(|| socket::sendmsg::<()>(stream.as_raw_fd(), &[IoSlice::new(bytes)], control, os::SEND, None))
}

/// What came with some bytes.
#[derive(Default)]
pub struct Attached {
    pub fds: Vec<OwnedFd>,
    /// The sender's pid as this process sees it, after [`report_senders`]. macOS does not tell.
    pub sender: Option<i32>,
}

/// Reads into `buffer`, and returns how many bytes came.
pub fn receive(stream: &UnixStream, buffer: &mut [u8], attached: &mut Attached) -> io::Result<usize> {
    // Not rustix: it reads the sender's pid into a non-zero type, and Linux gives pid 0 at the end of a stream.
    let mut control = nix::cmsg_space!([RawFd; MAX_FDS], os::Credentials);
    retry(|| {
        let mut parts = [IoSliceMut::new(buffer)];
        let message = socket::recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control), os::RECEIVE)?;
        for item in message.cmsgs()? {
            match item {
                ControlMessageOwned::ScmRights(fds) => {
                    for fd in fds {
                        // SAFETY: the kernel has just made this descriptor for this process; nothing else owns it.
                        attached.fds.push(unsafe { OwnedFd::from_raw_fd(fd) });
                    }
                }
                other => attached.sender = os::sender(&other).or(attached.sender),
            }
        }
        os::seal(&attached.fds)?;
        Ok(message.bytes)
    })
}

fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            done => return Ok(done?),
        }
    }
}
