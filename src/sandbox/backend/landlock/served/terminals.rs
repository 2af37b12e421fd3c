//! The terminals that a run opens. /dev/pts also has the user's own, so the run has no rule for it. The keeper opens
//! each new terminal, and opens its other side for the run alone.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    pty,
    sys::stat::Mode,
};

use super::{
    outcome::{Made, Outcome},
    request::{CallerPath, is_number},
};
use crate::sys::{fd::path_of, quota::Share};

const MAX_TERMINALS: usize = 256;

/// A handle on each one's entry in /dev/pts. The handle does not keep the terminal open. Once that has closed, the
/// handle opens nothing, even when another terminal has its number.
#[derive(Default)]
pub struct Terminals(HashMap<PathBuf, (File, Share)>);

/// A terminal must not become the keeper's own.
fn for_keeper(flags: OFlag) -> OFlag {
    flags & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK | OFlag::O_APPEND) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC
}

impl Terminals {
    pub fn open(&mut self, path: &CallerPath, flags: OFlag) -> Outcome {
        if flags.intersects(OFlag::O_DIRECTORY | OFlag::O_EXCL) {
            return Ok(None);
        }
        if ["/dev/ptmx", "/dev/pts/ptmx"].iter().any(|master| path.given == Path::new(master)) {
            return self.open_master(flags);
        }
        match descriptor_named(&path.given) {
            Some(fd) if !self.0.is_empty() => match fs::read_link(format!("/proc/{}/fd/{fd}", path.thread)) {
                Ok(terminal) => self.open_slave(&terminal, flags),
                Err(_) => Ok(None),
            },
            _ => self.open_slave(&path.given, flags),
        }
    }

    /// Answers `TIOCGPTPEER`.
    pub fn peer(&mut self, thread: i32, master: i32, flags: OFlag) -> Outcome {
        let about = fs::read_to_string(format!("/proc/{thread}/fdinfo/{master}")).unwrap_or_default();
        match about.lines().find_map(|line| line.strip_prefix("tty-index:")) {
            Some(number) => self.open_slave(&Path::new("/dev/pts").join(number.trim()), flags),
            None => Ok(None),
        }
    }

    fn open_master(&mut self, flags: OFlag) -> Outcome {
        let master = pty::posix_openpt(for_keeper(flags))?;
        self.add(pty::ptsname_r(&master)?.into())?;
        Ok(Some(Made::Descriptor(master.into(), flags)))
    }

    /// Makes an open terminal the run's.
    pub fn add(&mut self, slave: PathBuf) -> Result<(), Errno> {
        self.0.retain(|_, (handle, _)| is_open(handle));
        let share = Share::for_connection(1).filter(|_| self.0.len() < MAX_TERMINALS).ok_or(Errno::ENOSPC)?;
        let handle = fcntl::open(&slave, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        self.0.insert(slave, (handle.into(), share));
        Ok(())
    }

    fn open_slave(&self, path: &Path, flags: OFlag) -> Outcome {
        let Some((handle, _)) = self.0.get(path).filter(|(handle, _)| is_open(handle)) else {
            return Ok(None);
        };
        let slave = fcntl::open(&path_of(handle), for_keeper(flags), Mode::empty())?;
        Ok(Some(Made::Descriptor(slave, flags)))
    }
}

fn is_open(handle: &File) -> bool {
    handle.metadata().is_ok_and(|found| found.nlink() > 0)
}

/// The number of the caller's descriptor, for a path such as /dev/stderr.
fn descriptor_named(path: &Path) -> Option<&str> {
    let (parent, name) = (path.parent()?.to_str()?, path.file_name()?);
    match (parent, name.to_str()?) {
        ("/dev", "stdin") => Some("0"),
        ("/dev", "stdout") => Some("1"),
        ("/dev", "stderr") => Some("2"),
        ("/dev/fd" | "/proc/self/fd", number) if is_number(name) => Some(number),
        _ => None,
    }
}
