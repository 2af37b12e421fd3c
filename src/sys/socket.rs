//! Unix sockets: long paths, passed descriptors, and who is at the other end.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::{
            fs::OpenOptionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::socket::{
        self, ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, getsockopt, setsockopt, sockopt,
    },
};

use super::process::Process;

const MAX_ADDRESS: usize = 107;
const MAX_FDS: usize = 8;

/// A name for a socket that fits in a socket address, however deep its directory is.
pub struct Address {
    path: PathBuf,
    _directory: Option<File>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if path.as_os_str().len() > MAX_ADDRESS => {
                let directory = File::options().read(true).custom_flags(libc::O_PATH).open(parent)?;
                let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
                Ok(Self { path, _directory: Some(directory) })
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
    retry(|| {
        socket::sendmsg::<()>(
            stream.as_raw_fd(),
            &[IoSlice::new(bytes)],
            control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )
    })
}

/// What came with some bytes.
#[derive(Default)]
pub struct Attached {
    pub fds: Vec<OwnedFd>,
    /// The sender's pid as this process sees it, after [`report_senders`].
    pub sender: Option<i32>,
}

pub fn report_senders(stream: &UnixStream) -> io::Result<()> {
    Ok(setsockopt(stream, sockopt::PassCred, &true)?)
}

/// Reads into `buffer`, and returns how many bytes came.
pub fn receive(stream: &UnixStream, buffer: &mut [u8], attached: &mut Attached) -> io::Result<usize> {
    let mut control = nix::cmsg_space!([RawFd; MAX_FDS], UnixCredentials);
    retry(|| {
        let mut parts = [IoSliceMut::new(buffer)];
        let message = socket::recvmsg::<()>(
            stream.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )?;
        for item in message.cmsgs()? {
            match item {
                ControlMessageOwned::ScmRights(fds) => {
                    // SAFETY: the kernel has just made these descriptors for this process; nothing else owns them.
                    attached.fds.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
                }
                ControlMessageOwned::ScmCredentials(sender) => attached.sender = Some(sender.pid()),
                _ => {}
            }
        }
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

/// The process that connected, as the kernel recorded it at that moment.
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// `None` when the peer is outside this process's pid namespace.
    pub pid: Option<i32>,
    /// From Linux 6.5 on. While it is alive, `pid` has not been reused.
    pub process: Option<Process>,
}

pub fn peer(stream: impl AsFd) -> io::Result<Peer> {
    let credentials = getsockopt(&stream, sockopt::PeerCredentials)?;
    Ok(Peer {
        uid: credentials.uid(),
        gid: credentials.gid(),
        groups: peer_groups(stream.as_fd())?,
        pid: Some(credentials.pid()).filter(|pid| *pid > 0),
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
            return Ok(result.map(|_| groups)?);
        }
    }
}
