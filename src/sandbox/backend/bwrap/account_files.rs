//! Covers `/etc/passwd` and `/etc/group` with copies that have the [run's own entries](crate::sandbox::accounts).
//!
//! When the host replaces one of the files, as `useradd` does, the kernel drops the mount on it. A thread of init then
//! makes a new copy and mounts that.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    thread,
};

use nix::{
    fcntl::{OFlag, openat},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{Mode, fstat, stat},
    unistd::{UnlinkatFlags, unlinkat},
};

use crate::{sandbox::accounts, sys::path::bind, workspace::walk::walk};

/// In the sandbox's own /dev.
const DIRECTORY: &str = "/dev/pinfold-accounts";
/// How often to try again while a file cannot be covered.
const RETRY_MILLIS: u8 = 100;

struct Cover {
    name: String,
    path: PathBuf,
    line: Vec<u8>,
    copy: Option<OwnedFd>,
}

/// Each file comes with the line that it must have. Init must have a mount namespace of its own. The thread keeps the
/// capabilities that init has now, and reads nothing that the run can write.
pub fn start(files: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
    fs::create_dir(DIRECTORY)?;
    // Only this descriptor can write there.
    let directory = OwnedFd::from(File::open(DIRECTORY)?);
    bind(&directory, &directory, true)?;
    let mount_table = File::open("/proc/self/mountinfo")?;
    let mut covers = Vec::new();
    for (number, (path, line)) in files.iter().enumerate() {
        let mut cover =
            Cover { name: number.to_string(), path: path.clone(), line: line.clone(), copy: None };
        match cover.keep_in_place(&directory) {
            // The host has replaced the file just now.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            done => done.map_err(|error| io::Error::other(format!("cannot cover {path:?}: {error}")))?,
        }
        covers.push(cover);
    }
    thread::Builder::new().spawn(move || {
        loop {
            let mut is_covered = true;
            for cover in &mut covers {
                is_covered &= cover.keep_in_place(&directory).is_ok();
            }
            let timeout = if is_covered { PollTimeout::NONE } else { RETRY_MILLIS.into() };
            let _ = poll(&mut [PollFd::new(mount_table.as_fd(), PollFlags::POLLPRI)], timeout);
        }
    })?;
    Ok(())
}

impl Cover {
    fn keep_in_place(&mut self, directory: &OwnedFd) -> io::Result<()> {
        if let Some(copy) = &self.copy {
            let (copy, found) = (fstat(copy)?, stat(&self.path)?);
            if (copy.st_dev, copy.st_ino) == (found.st_dev, found.st_ino) {
                return Ok(());
            }
        }
        let place = walk(&self.path).found?.handle;
        let text = accounts::with_line(&accounts::read(&self.path)?, &self.line);
        // A process may still be reading the last copy.
        let _ = unlinkat(directory, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
        let new = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(directory, self.name.as_str(), new, Mode::empty())?);
        file.write_all(&text)?;
        // Whatever the umask is.
        nix::sys::stat::fchmod(&file, Mode::from_bits_truncate(0o644))?;
        let copy = OwnedFd::from(file);
        bind(&copy, &place, true)?;
        self.copy = Some(copy);
        Ok(())
    }
}
