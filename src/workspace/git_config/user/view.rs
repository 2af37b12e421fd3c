//! Opens the host's files on a run's behalf. An agent must not be able to choose which file that is.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::sys::stat::fstat;

use crate::workspace::{
    Shortfall, is_absent,
    walk::{Walked, walk},
};

/// What a run's rules say about a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Visible,
    /// No rule grants it.
    Hidden,
    Denied,
}

pub struct View<'a> {
    pub real_home: &'a Path,
    pub visibility: &'a dyn Fn(&Path) -> Visibility,
    /// Where an agent may have written files and links.
    pub writable: &'a [PathBuf],
}

/// A path that exists, or that could not be shown not to.
pub struct HostFile {
    pub walked: Walked,
    /// Whether the run can read it for itself.
    pub is_visible: bool,
    /// Whether only the user can have chosen it and written it.
    pub is_trusted: bool,
    /// Why the run must not get what it holds.
    pub withheld: Option<&'static str>,
}

/// Whether an agent could have written this file, or a link on the way to it.
pub fn is_in_reach(walked: &Walked, writable: &[PathBuf]) -> bool {
    let mut paths = walked.links.iter().map(|link| &link.path).chain([&walked.real]);
    paths.any(|path| writable.iter().any(|top| path.starts_with(top)))
}

/// A path as git reads it from its config, with `~` or `~USER` replaced.
pub fn expand(written: &[u8], real_home: &Path) -> PathBuf {
    let Some(rest) = written.strip_prefix(b"~") else { return OsStr::from_bytes(written).into() };
    let (user, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len()));
    let home = match str::from_utf8(user) {
        Ok("") => Some(real_home.to_owned()),
        Ok(name) => nix::unistd::User::from_name(name).ok().flatten().map(|user| user.dir),
        Err(_) => None,
    };
    match home {
        Some(home) => OsStr::from_bytes(&[home.as_os_str().as_bytes(), rest].concat()).into(),
        None => OsStr::from_bytes(written).into(),
    }
}

impl View<'_> {
    /// `None` if nothing is at `path`, which is absolute. `is_users_choice` is false if an agent could have named it.
    pub fn find(&self, path: &Path, is_users_choice: bool) -> Option<HostFile> {
        let walked = walk(path);
        // git takes a directory that is closed to the user as empty, as with another user's HOME.
        if let Err(error) = &walked.found
            && (is_absent(error) || Shortfall::of(path, error).is_none())
        {
            return None;
        }
        if walked.real == Path::new("/dev/null") {
            return None;
        }
        let is_trusted = is_users_choice && !is_in_reach(&walked, self.writable);
        let visibility = (self.visibility)(&walked.real);
        let withheld = match visibility {
            Visibility::Visible => None,
            Visibility::Denied => Some("the policy denies it"),
            Visibility::Hidden if is_trusted => None,
            Visibility::Hidden => Some("a file or a link that an agent could have written leads to it"),
        };
        Some(HostFile { walked, is_visible: visibility == Visibility::Visible, is_trusted, withheld })
    }
}

impl HostFile {
    pub fn path(&self) -> &Path {
        &self.walked.real
    }

    /// All of it, or why not. It never waits.
    pub fn read(&self, limit: u64) -> Result<Vec<u8>, String> {
        match self.read_up_to(limit + 1) {
            Ok(bytes) if bytes.len() as u64 > limit => Err(format!("it is over {} KiB", limit >> 10)),
            read => read.map_err(|error| error.to_string()),
        }
    }

    fn read_up_to(&self, limit: u64) -> io::Result<Vec<u8>> {
        let found = self.walked.found.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        if !fs::symlink_metadata(self.path())?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(self.path())?;
        // Only an agent would swap in a link. The user's own git replaces its config at any time.
        if !self.is_trusted {
            let (checked, opened) = (fstat(&found.handle)?, fstat(&file)?);
            if (checked.st_dev, checked.st_ino) != (opened.st_dev, opened.st_ino) {
                return Err(io::Error::other("it was replaced while pinfold read it"));
            }
        }
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
