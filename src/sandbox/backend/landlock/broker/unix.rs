//! Which Unix sockets a run may reach: those in its writable grants, and those that it has made in /tmp or with an
//! abstract name.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::errno::Errno;
use parking_lot::Mutex;

use super::{
    super::{Served, nscd},
    address::{self, Address},
    own::Notes,
    wait::{self, Operation},
};
use crate::{
    model::{Access, Plan},
    sys::{
        caller::{Caller, errno},
        notify::Answer,
    },
};

pub struct Unix {
    plan: Plan,
    served: Arc<Served>,
    /// The type and name of each abstract socket that can be reached. Each type has names of its own.
    names: Mutex<Notes<(i32, Vec<u8>)>>,
}

/// An address that has been judged, and is good for as long as this lives.
pub struct Destination {
    pub address: Address,
    _file: Option<File>,
}

impl Unix {
    pub fn new(plan: Plan, served: Arc<Served>) -> Result<Self, Errno> {
        Ok(Self { plan, served, names: Mutex::new(Notes::new()?) })
    }

    /// Lets the run reach `socket`, if its name is abstract.
    pub fn note_name(&self, socket: &OwnedFd, kind: i32) -> Result<(), Errno> {
        if let Some(name) = address::abstract_name(socket)? {
            *self.names.lock().on(socket)? = (kind, name);
        }
        Ok(())
    }

    pub fn route(&self, kind: i32, to: &Address, caller: &Caller) -> Result<Destination, Errno> {
        match to {
            Address::Abstract(name) => {
                let mut names = self.names.lock();
                // Once a socket has closed, its name could be anybody's.
                names.sweep()?;
                let is_own = names.all().any(|(own_kind, own)| *own_kind == kind && own == name);
                if is_own {
                    Ok(Destination { address: to.clone(), _file: None })
                } else {
                    Err(Errno::ECONNREFUSED)
                }
            }
            Address::Path(path) => {
                let path = as_seen_by(caller, Path::new(OsStr::from_bytes(path)));
                let file = File::options().read(true).custom_flags(libc::O_PATH).open(path).map_err(errno)?;
                // The file that was opened is the one judged and the one dialled, whatever its name leads to by then.
                let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
                let real = fs::read_link(&opened).map_err(|_| Errno::EACCES)?;
                let is_granted =
                    self.plan.access(&real) == Access::Write || self.plan.sockets.contains(&real);
                if !is_granted && !self.served.owns(&real) {
                    return Err(Errno::EACCES);
                }
                Ok(Destination { address: Address::Path(opened.into()), _file: Some(file) })
            }
            Address::Ip(_) | Address::Unnamed | Address::Nowhere | Address::Other => Err(Errno::EINVAL),
        }
    }
}

fn as_seen_by(caller: &Caller, path: &Path) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{}", caller.call.thread));
    match path.strip_prefix("/proc/self") {
        Ok(rest) => own.join(rest),
        Err(_) => own.join("cwd").join(path),
    }
}

/// It is tried again for as long as the server's queue is full.
pub struct Connecting {
    pub unix: Arc<Unix>,
    pub kind: i32,
    pub to: Address,
}

impl Operation for Connecting {
    fn advance(&mut self, socket: &OwnedFd, caller: &Caller) -> Result<Answer, Errno> {
        if let Address::Path(path) = &self.to
            && nscd::is_asked(path, &self.unix.plan)
        {
            return Ok(Answer::Result(nscd::connect(socket, &self.unix.plan)));
        }
        let destination = self.unix.route(self.kind, &self.to, caller)?;
        wait::connect_now(socket, &destination.address)?;
        Ok(Answer::Result(Ok(())))
    }
}
