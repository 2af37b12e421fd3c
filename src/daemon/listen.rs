//! The daemon's socket: the one that systemd passed, or one of its own making.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, MetadataExt, PermissionsExt, chown},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use super::StartError;
use crate::{
    config::Fixed,
    sys::{
        disk,
        socket::{self, Address},
        user,
    },
};

/// Where the daemon will listen. It is checked early, and bound only when the daemon is ready to answer.
pub struct Place {
    pub path: PathBuf,
    group: Option<u32>,
    activated: Option<UnixListener>,
}

/// The socket's file, if it is the daemon's to remove.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Place {
    pub fn find(fixed: &Fixed, activated: Option<UnixListener>) -> Result<Self, StartError> {
        if let Some(listener) = activated {
            let address = listener.local_addr().ok();
            let path = address.as_ref().and_then(|address| address.as_pathname());
            let path = path.ok_or_else(|| {
                io::Error::other("systemd passed a socket that is not a Unix socket with a path")
            })?;
            return Ok(Self { path: path.into(), group: None, activated: Some(listener) });
        }
        let path = fixed.socket.clone();
        let mut group = None;
        if fixed.system {
            let name = fixed.socket_group.as_deref().unwrap_or("pinfold");
            group = user::find_group(name).ok().flatten();
            if group.is_none() {
                tracing::warn!(
                    target: crate::api::logging::ALWAYS,
                    "there is no group {name:?} for the socket, so only root can use it; create the group, or name another with --socket-group, and restart"
                );
            }
        }
        let directory = path.parent().unwrap_or(Path::new("/"));
        disk::make_dirs(directory, if fixed.system { 0o755 } else { 0o700 }).map_err(failed(&path))?;
        match fs::symlink_metadata(&path) {
            Ok(found) if !found.file_type().is_socket() => Err(StartError::NotASocket(path)),
            Ok(_) if Address::of(&path).and_then(|address| UnixStream::connect(address.path())).is_ok() => {
                Err(StartError::SocketInUse(path))
            }
            _ => Ok(Self { path, group, activated: None }),
        }
    }

    pub fn listen(self) -> Result<(tokio::net::UnixListener, Option<SocketFile>), StartError> {
        let Self { path, group, activated } = self;
        let listen = || -> io::Result<_> {
            let (listener, file) = match activated {
                Some(listener) => (listener, None),
                None => {
                    // The daemon's umask leaves it unwritable, and so closed, to others until its mode is set.
                    let listener = socket::listen(&path)?;
                    chown(&path, None, group)?;
                    fs::set_permissions(
                        &path,
                        Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }),
                    )?;
                    (listener, Some(SocketFile { inode: fs::metadata(&path)?.ino(), path: path.clone() }))
                }
            };
            listener.set_nonblocking(true)?;
            Ok((tokio::net::UnixListener::from_std(listener)?, file))
        };
        listen().map_err(failed(&path))
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    move |cause| StartError::Listen { place: path.display().to_string(), cause }
}

impl SocketFile {
    pub fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }

    /// The system daemon's stays, so that its callers get an error and do not start daemons of their own.
    pub fn remove(&self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
