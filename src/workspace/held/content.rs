//! Reads and writes one file, link or directory. A run may have put a link anywhere on the way, and none is followed.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    ffi::OsStr,
    fmt,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, openat, readlinkat},
    sys::stat::{Mode, fstatat, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Chunk, Size, hex_digest, string_serde},
    sys::disk,
    workspace::{is_absent, walk::walk},
};

/// The most that is read of one protected file or directory.
pub const MAX_HELD: Amount = Amount { entries: 10_000, bytes: 64 << 20 };
/// How long a git that is writing its config has to finish.
const CONFIG_LOCK_TIME: Duration = Duration::from_secs(3);
/// A pipe that is opened this way does not wait for its other end.
const CAREFULLY: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);

/// A path that JSON can hold although it may not be UTF-8. Below a protected directory, the empty name is the directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub PathBuf);

impl Name {
    pub fn below(&self, top: &Path) -> PathBuf {
        top.join(&self.0).components().collect()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(self.0.as_os_str().as_bytes(), ESCAPED).fmt(f)
    }
}

impl FromStr for Name {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(OsStr::from_bytes(&percent_decode_str(text).collect::<Vec<_>>()).into()))
    }
}

string_serde!(Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Directory,
    File { mode: u32, bytes: Chunk },
    Link(Name),
}

impl Content {
    pub fn digest(&self) -> String {
        match self {
            Self::Directory => "directory".into(),
            Self::File { mode, bytes } => format!("file {mode:o} {}", hex_digest(&[&bytes.0])),
            Self::Link(target) => format!("link {target}"),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::File { bytes, .. } => Some(&bytes.0),
            Self::Directory | Self::Link(_) => None,
        }
    }

    /// A file with the same mode.
    pub fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        let mode = if let Self::File { mode, .. } = self { *mode } else { 0o644 };
        Self::File { mode, bytes: Chunk(bytes) }
    }
}

pub fn digest_of(content: Option<&Content>) -> Option<String> {
    content.map(Content::digest)
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub entries: usize,
    pub bytes: u64,
}

/// Everything at and below one path. A directory comes before what is in it.
pub type Tree = BTreeMap<Name, Content>;

/// Reads all of `top` but for `left_out`, unless that is more than `limit`. Sockets, pipes and devices are skipped.
pub fn read_tree(top: &Path, left_out: &[Name], limit: Amount) -> io::Result<Tree> {
    let (mut names, mut ahead, mut size) = (Vec::new(), vec![Name::default()], 0);
    while let Some(name) = ahead.pop() {
        let path = name.below(top);
        let found = match fs::symlink_metadata(&path) {
            Err(error) if is_absent(&error) => continue,
            found => found?,
        };
        if found.is_dir() {
            for entry in fs::read_dir(&path)?.take(limit.entries) {
                let inner = Name(name.0.join(entry?.file_name()));
                if !left_out.contains(&inner) {
                    ahead.push(inner);
                }
            }
        } else {
            size += found.len();
        }
        names.push(name);
        if names.len() + ahead.len() > limit.entries || size > limit.bytes {
            let (entries, bytes) = (limit.entries, Size(limit.bytes).rounded());
            return Err(io::Error::other(format!("it has over {entries} files or over {bytes}")));
        }
    }
    let mut tree = Tree::new();
    for name in names {
        if let Some(content) = read(&name.below(top))? {
            tree.insert(name, content);
        }
    }
    Ok(tree)
}

/// The directory that `path` is in, and its name there.
fn locate(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::EINVAL.into());
    };
    let walked = walk(parent);
    if !walked.links.is_empty() {
        return Err(Errno::ELOOP.into());
    }
    Ok((walked.found?.handle, name))
}

/// The `S_IFMT` bits of what is at `name`, if anything is.
fn kind_of(directory: &OwnedFd, name: &OsStr) -> io::Result<Option<libc::mode_t>> {
    match fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
        Ok(found) => Ok(Some(found.st_mode & libc::S_IFMT)),
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

pub fn read(path: &Path) -> io::Result<Option<Content>> {
    let (directory, name) = match locate(path) {
        Err(error) if is_absent(&error) => return Ok(None),
        located => located?,
    };
    Ok(match kind_of(&directory, name)? {
        Some(libc::S_IFDIR) => Some(Content::Directory),
        Some(libc::S_IFLNK) => Some(Content::Link(Name(readlinkat(&directory, name)?.into()))),
        Some(libc::S_IFREG) => {
            let file = File::from(openat(&directory, name, CAREFULLY, Mode::empty())?);
            let found = file.metadata()?;
            let mut bytes = Vec::with_capacity(found.len().min(MAX_HELD.bytes) as usize + 1);
            (&file).take(MAX_HELD.bytes + 1).read_to_end(&mut bytes)?;
            if bytes.len() as u64 > MAX_HELD.bytes {
                return Err(Errno::EFBIG.into());
            }
            Some(Content::File { mode: found.mode() & 0o777, bytes: Chunk(bytes) })
        }
        Some(_) | None => None,
    })
}

/// Puts `content` in place of whatever is at `path`, and returns the file if it is one. A file is written in place:
/// a rename would take away the mount that covers the file in every live run.
pub fn write(path: &Path, content: &Content) -> io::Result<Option<File>> {
    let (directory, name) = locate(path)?;
    let kept = match (content, kind_of(&directory, name)?) {
        (Content::Directory, Some(libc::S_IFDIR)) => return Ok(None),
        (_, None) => None,
        (Content::File { .. }, Some(libc::S_IFREG)) => match open_to_rewrite(&directory, name)? {
            None => remove(path).map(|()| None)?,
            file => file,
        },
        (_, Some(_)) => remove(path).map(|()| None)?,
    };
    match content {
        Content::Directory => mkdirat(&directory, name, Mode::from_bits_truncate(0o755))?,
        Content::Link(target) => symlinkat(&target.0, &directory, name)?,
        Content::File { mode, bytes: Chunk(bytes) } => {
            let is_rewrite = kept.is_some();
            let file = match kept {
                Some(file) => file,
                None => create(&directory, name)?,
            };
            // So that a full disk leaves the old text whole.
            if is_rewrite && !bytes.is_empty() {
                disk::reserve(&file, 0, bytes.len() as u64)?;
            }
            file.write_all_at(bytes, 0)?;
            if is_rewrite {
                file.set_len(bytes.len() as u64)?;
            }
            if file.metadata()?.mode() & 0o777 != *mode {
                file.set_permissions(Permissions::from_mode(*mode))?;
            }
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// `None` if the file must be replaced instead, because it is read-only or has another name.
fn open_to_rewrite(directory: &OwnedFd, name: &OsStr) -> io::Result<Option<File>> {
    let file = match openat(directory, name, CAREFULLY | OFlag::O_WRONLY, Mode::empty()) {
        Err(Errno::EACCES | Errno::ETXTBSY) => return Ok(None),
        opened => File::from(opened?),
    };
    let found = file.metadata()?;
    Ok(if found.is_file() && found.nlink() == 1 { Some(file) } else { None })
}

fn create(directory: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = CAREFULLY | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    Ok(openat(directory, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
}

/// A directory must be empty.
pub fn remove(path: &Path) -> io::Result<()> {
    let (directory, name) = locate(path)?;
    match kind_of(&directory, name)? {
        Some(libc::S_IFDIR) => Ok(unlinkat(&directory, name, UnlinkatFlags::RemoveDir)?),
        Some(_) => Ok(unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir)?),
        None => Ok(()),
    }
}

/// Locks the file itself, or fails with `WouldBlock`.
pub fn lock(path: &Path) -> io::Result<File> {
    let (directory, name) = locate(path)?;
    let file = File::from(openat(&directory, name, CAREFULLY, Mode::empty())?);
    file.try_lock()?;
    Ok(file)
}

/// git's own lock on one of its config files. Dropping this releases the lock.
pub struct ConfigLock(PathBuf);

impl ConfigLock {
    fn path(config: &Path) -> PathBuf {
        let mut path = config.to_owned();
        path.as_mut_os_string().push(".lock");
        path
    }

    pub fn is_taken(config: &Path) -> bool {
        Self::path(config).symlink_metadata().is_ok()
    }

    pub fn take(config: &Path) -> io::Result<Self> {
        let path = Self::path(config);
        let (directory, name) = locate(&path)?;
        let began = Instant::now();
        loop {
            match create(&directory, name) {
                Ok(_) => return Ok(Self(path)),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) if began.elapsed() < CONFIG_LOCK_TIME => sleep(Duration::from_millis(1)),
                Err(_) => {
                    return Err(io::Error::other(format!("{path:?} exists; remove it if no git is at work")));
                }
            }
        }
    }
}

impl Drop for ConfigLock {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}
