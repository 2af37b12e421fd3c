//! A run's own entries in the host's /tmp. The run can create one under a free name, and can touch no other.
//!
//! An entry is a [spare](super::spare), so the kernel serves every later use of it, at full speed.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, FileTimes, Metadata, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use globset::GlobSet;
use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    sys::stat::Mode,
};
use tokio::sync::Notify;

use super::{
    outcome::{DONE, Made, Outcome},
    request::{CallerPath, is_number},
    reserved,
    spare::{Spare, open_directory, open_own_directory},
};
use crate::{
    model::{Access, Plan},
    sys::{disk, fd::path_of, ipc::rename},
};

pub const TMP: &str = "/tmp";
/// Each JVM has a file in here that is named by its pid, by which `jps` finds it. All of a user's JVMs share the directory.
const JVM_DIRECTORY: &str = "hsperfdata_";
const MAX_ENTRIES: usize = 100_000;

struct Entry {
    identity: String,
    form: Form,
}

enum Form {
    /// With its name as a spare.
    Directory(String),
    File(String),
    Socket,
    /// One that the run has asked for. The keeper does nothing to its target.
    Symlink,
    /// To this path in the run's `TMPDIR`.
    Link(PathBuf),
}

/// A name in /tmp, or in the JVMs' directory.
struct Place {
    path: PathBuf,
    /// The JVMs' directory, which could be replaced by a link.
    parent: Option<File>,
}

impl Place {
    fn at(&self) -> PathBuf {
        match (&self.parent, self.path.file_name()) {
            (Some(parent), Some(name)) => path_of(parent).join(name),
            _ => self.path.clone(),
        }
    }

    fn is_free(&self) -> bool {
        self.at().symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }
}

/// An inode's number may be used again, but not with the same time of birth.
fn identity(found: &Metadata) -> String {
    let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    format!("tmp-{}-{}", found.ino(), born.as_nanos())
}

fn inode(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn is_jvm_directory(path: &Path) -> bool {
    path.parent() == Some(TMP.as_ref())
        && path.file_name().is_some_and(|name| name.as_bytes().starts_with(JVM_DIRECTORY.as_bytes()))
}

fn without_umask(mode: u32, thread: i32) -> io::Result<Permissions> {
    let status =
        procfs::process::Process::new(thread).and_then(|it| it.status()).map_err(io::Error::other)?;
    Ok(Permissions::from_mode(mode & 0o1777 & !status.umask.unwrap_or(0o077)))
}

/// Opens a file that is there, as the caller would have got it by creating it.
fn open_as_new(path: &Path, flags: OFlag, mode: Permissions) -> io::Result<File> {
    let flags = flags - OFlag::O_CREAT - OFlag::O_EXCL;
    let file =
        fcntl::open(path, flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NOCTTY, Mode::empty())?;
    let (file, now) = (File::from(file), SystemTime::now());
    file.set_times(FileTimes::new().set_accessed(now).set_modified(now))?;
    file.set_permissions(mode)?;
    Ok(file)
}

/// Changes the mode of what is at `path`, and never of a link's target.
fn set_mode(path: &Path, mode: Permissions) -> io::Result<()> {
    let handle = fcntl::open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    fs::set_permissions(path_of(&handle), mode)
}

pub struct OwnEntries {
    spare: Spare,
    user: String,
    temp_dir: PathBuf,
    tmp: (u64, u64),
    /// Where a JVM of the run has opened it.
    jvm_directory: Option<(PathBuf, (u64, u64))>,
    /// The paths in /tmp about which the policy decides.
    ruled: Vec<PathBuf>,
    denied_names: GlobSet,
    entries: HashMap<PathBuf, Entry>,
    out_of_spares: Arc<Notify>,
}

impl OwnEntries {
    pub fn new(
        spare: Spare,
        user: &str,
        denied_names: GlobSet,
        temp_dir: &Path,
        plan: &Plan,
        out_of_spares: Arc<Notify>,
    ) -> io::Result<Self> {
        let rules = plan.grants.iter().chain(&plan.absent).map(|rule| &rule.path);
        Ok(Self {
            spare,
            user: user.into(),
            temp_dir: temp_dir.into(),
            tmp: inode(&fs::metadata(TMP)?),
            jvm_directory: None,
            ruled: rules.filter(|path| path.starts_with(TMP)).cloned().collect(),
            denied_names,
            entries: HashMap::new(),
            out_of_spares,
        })
    }

    pub fn is_tmp(&self, path: &CallerPath) -> bool {
        self.directory_at(path, &path.given) == Some(self.tmp)
    }

    /// What `directory` is to the caller, if it could be /tmp. Most paths show by their last name that they are not.
    fn directory_at(&self, caller: &CallerPath, directory: &Path) -> Option<(u64, u64)> {
        if directory.file_name().is_some_and(|name| name != "tmp") {
            return None;
        }
        Some(inode(&fs::metadata(caller.beside(directory)).ok()?))
    }

    fn place(&self, caller: &CallerPath) -> Option<Place> {
        let (parent, name) = (caller.given.parent()?, caller.given.file_name()?);
        if caller.given.as_os_str().as_bytes().ends_with(b"/.") {
            return None;
        }
        let found = self.directory_at(caller, parent);
        if found == Some(self.tmp) {
            return Some(Place { path: Path::new(TMP).join(name), parent: None });
        }
        let (path, known) = self.jvm_directory.as_ref()?;
        if is_number(name) && (parent == path || found == Some(*known)) {
            return Some(Place { path: path.join(name), parent: Some(open_own_directory(path).ok()?) });
        }
        None
    }

    fn may_create(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.entries.len() < MAX_ENTRIES
            && !reserved::is_reserved(&name)
            && !self.denied_names.is_match(&*name)
            && !self.ruled.iter().any(|ruled| ruled.starts_with(path))
    }

    fn free_place(&self, caller: &CallerPath) -> Option<Place> {
        self.place(caller).filter(|place| self.may_create(&place.path) && place.is_free())
    }

    /// The host may have removed the entry, and made another under its name.
    fn is_own(&self, path: &Path) -> bool {
        self.entries.get(path).is_some_and(|entry| {
            path.symlink_metadata().is_ok_and(|found| identity(&found) == entry.identity)
        })
    }

    /// Whether the run takes its entry for a directory.
    fn is_directory(&self, path: &Path) -> bool {
        self.entries.get(path).is_some_and(|entry| !matches!(entry.form, Form::Symlink)) && path.is_dir()
    }

    pub fn holds(&self, real: &Path) -> bool {
        real.ancestors().any(|path| self.is_own(path))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.entries.keys().filter(|path| self.is_own(path)).cloned().collect()
    }

    fn record(&mut self, path: &Path, identity: String, form: Form) -> io::Result<()> {
        self.spare.directory.forget(&identity);
        let noted = self.spare.directory.note(&identity, path);
        self.entries.insert(path.into(), Entry { identity, form });
        noted
    }

    /// Moves a spare into place. It is identified before the move, so that nothing else is ever taken for it.
    fn put_spare(&mut self, name: String, is_dir: bool, place: &Place) -> io::Result<()> {
        let spare = self.spare.directory.entry(&name);
        let identity = identity(&spare.symlink_metadata()?);
        if let Err(error) = rename(&spare, &place.at(), libc::RENAME_NOREPLACE) {
            self.spare.put_back(name, is_dir);
            return Err(error);
        }
        self.record(&place.path, identity, if is_dir { Form::Directory(name) } else { Form::File(name) })
    }

    /// Has `make` create the real thing in the run's `TMPDIR`, and puts a link to it in place.
    fn put_link<T>(&mut self, place: &Place, make: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        self.out_of_spares.notify_one();
        let target = self.temp_dir.join(format!("pinfold-{:x}", getrandom::u64().map_err(io::Error::other)?));
        let made = make(&target)?;
        symlink(&target, &place.path)?;
        self.record(&place.path, identity(&place.path.symlink_metadata()?), Form::Link(target))?;
        Ok(made)
    }

    pub fn create(&mut self, path: &CallerPath, flags: OFlag, mode: u32) -> Outcome {
        if flags.contains(OFlag::O_TMPFILE) && self.is_tmp(path) {
            let own = flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW;
            let file = File::from(fcntl::open(&self.temp_dir, own, Mode::S_IRUSR | Mode::S_IWUSR)?);
            file.set_permissions(without_umask(mode, path.thread)?)?;
            return Ok(Some(Made::Descriptor(file.into(), flags)));
        }
        let names_directory = path.given.as_os_str().as_bytes().ends_with(b"/");
        if !flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_DIRECTORY) || names_directory {
            return Ok(None);
        }
        let Some(place) = self.free_place(path) else { return Ok(None) };
        let mode = without_umask(mode, path.thread)?;
        let file = match self.spare.take_file() {
            Some(name) => {
                let opened = open_as_new(&self.spare.directory.entry(&name), flags, mode);
                let file = opened.inspect_err(|_| self.spare.put_back(name.clone(), false))?;
                self.put_spare(name, false, &place)?;
                file
            }
            None if place.parent.is_some() => return Ok(None),
            None => self.put_link(&place, |target| {
                File::create_new(target)?;
                open_as_new(target, flags, mode)
            })?,
        };
        Ok(Some(Made::Descriptor(file.into(), flags)))
    }

    pub fn make_directory(&mut self, path: &CallerPath, mode: u32) -> Outcome {
        let for_jvms = format!("{JVM_DIRECTORY}{}", self.user);
        if path.given == Path::new(TMP).join(&for_jvms) && !self.denied_names.is_match(&for_jvms) {
            // It stays, as it does outside, and the run gets no right in it.
            DirBuilder::new().mode(0o755).create(&path.given)?;
            return DONE;
        }
        let Some(place) = self.free_place(path).filter(|it| it.parent.is_none()) else { return Ok(None) };
        let mode = without_umask(mode, path.thread)?;
        match self.spare.take_directory() {
            Some(name) => {
                let directory = open_directory(&self.spare.directory.entry(&name))?;
                self.put_spare(name, true, &place)?;
                directory.set_modified(SystemTime::now())?;
                directory.set_permissions(mode)?;
            }
            None => self.put_link(&place, |target| {
                fs::create_dir(target)?;
                set_mode(target, mode)
            })?,
        }
        DONE
    }

    pub fn make_pipe(&mut self, path: &CallerPath, mode: u32) -> Outcome {
        let Some(place) = self.free_place(path).filter(|it| it.parent.is_none()) else { return Ok(None) };
        let mode = without_umask(mode, path.thread)?;
        self.put_link(&place, |target| {
            nix::unistd::mkfifo(target, Mode::empty())?;
            set_mode(target, mode)
        })?;
        DONE
    }

    /// Landlock judges the target whenever the run follows the link.
    pub fn make_symlink(&mut self, path: &CallerPath, target: &Path) -> Outcome {
        let Some(place) = self.free_place(path).filter(|it| it.parent.is_none()) else { return Ok(None) };
        symlink(target, &place.path)?;
        self.record(&place.path, identity(&place.path.symlink_metadata()?), Form::Symlink)?;
        DONE
    }

    /// A socket needs no rule, since the keeper makes each connection.
    pub fn make_socket(&mut self, path: &CallerPath, bind: impl FnOnce(&Path) -> io::Result<()>) -> Outcome {
        let Some(place) = self.free_place(path).filter(|it| it.parent.is_none()) else { return Ok(None) };
        let mode = without_umask(0o777, path.thread)?;
        bind(&place.path)?;
        self.record(&place.path, identity(&place.path.symlink_metadata()?), Form::Socket)?;
        set_mode(&place.path, mode)?;
        DONE
    }

    pub fn remove(&mut self, path: &CallerPath, is_dir: bool) -> Outcome {
        let Some(place) = self.place(path).filter(|place| self.is_own(&place.path)) else { return Ok(None) };
        self.remove_own(&place, is_dir)?;
        DONE
    }

    fn remove_own(&mut self, place: &Place, is_dir: bool) -> io::Result<()> {
        let at = place.at();
        match (&self.entries.get(&place.path).ok_or(Errno::ENOENT)?.form, is_dir) {
            (Form::Directory(_), false) => return Err(Errno::EISDIR.into()),
            (Form::File(_) | Form::Socket | Form::Symlink, true) => return Err(Errno::ENOTDIR.into()),
            (Form::Directory(name) | Form::File(name), _) => {
                if is_dir && !is_empty(&at)? {
                    return Err(Errno::ENOTEMPTY.into());
                }
                set_mode(&at, Permissions::from_mode(if is_dir { 0o700 } else { 0o600 }))?;
                rename(&at, &self.spare.directory.entry(name), libc::RENAME_NOREPLACE)?;
                self.spare.put_back(name.clone(), is_dir);
            }
            (Form::Socket | Form::Symlink, false) => fs::remove_file(at)?,
            (Form::Link(target), true) => fs::remove_dir(target).and_then(|()| fs::remove_file(at))?,
            (Form::Link(target), false) => {
                fs::remove_file(at)?;
                // `rm -r` unlinks a link to a directory. What stays goes with the run's TMPDIR.
                let _ = fs::remove_file(target).or_else(|_| fs::remove_dir_all(target));
            }
        }
        if let Some(entry) = self.entries.remove(&place.path) {
            self.spare.directory.forget(&entry.identity);
        }
        Ok(())
    }

    /// A rename into or out of /tmp fails as one between file systems does, and `mv` then copies.
    pub fn rename(&mut self, from: &CallerPath, to: &CallerPath, flags: u32) -> Outcome {
        let (source, target) = (self.place(from), self.place(to));
        if source.as_ref().is_some_and(|it| !self.is_own(&it.path)) || source.is_none() && target.is_none() {
            return Ok(None);
        }
        if from.reachable().symlink_metadata().is_err() {
            return Ok(None);
        }
        let is_open = |it: &Place| self.is_own(&it.path) || it.is_free() && self.may_create(&it.path);
        let (source, target) = match (source, target) {
            (_, Some(target)) if !is_open(&target) => return Ok(None),
            (Some(source @ Place { parent: None, .. }), Some(target @ Place { parent: None, .. })) => {
                (source, target)
            }
            _ => return Err(Errno::EXDEV.into()),
        };
        if flags & !libc::RENAME_NOREPLACE != 0 {
            return Err(Errno::EINVAL.into());
        }
        if !self.is_own(&target.path) {
            rename(&source.path, &target.path, libc::RENAME_NOREPLACE)?;
            self.entries.remove(&target.path);
        } else if flags != 0 {
            return Err(Errno::EEXIST.into());
        } else if source.path == target.path {
            return DONE;
        } else {
            match (self.is_directory(&source.path), self.is_directory(&target.path)) {
                (false, true) => return Err(Errno::EISDIR.into()),
                (true, false) => return Err(Errno::ENOTDIR.into()),
                (true, true) if !is_empty(&target.path)? => return Err(Errno::ENOTEMPTY.into()),
                // An exchange is atomic too, and keeps the spare that is replaced.
                _ => rename(&source.path, &target.path, libc::RENAME_EXCHANGE)?,
            }
        }
        let (moved, replaced) = (self.entries.remove(&source.path), self.entries.remove(&target.path));
        for (path, entry) in [(&target.path, moved), (&source.path, replaced)] {
            if let Some(Entry { identity, form }) = entry {
                self.record(path, identity, form)?;
            }
        }
        if self.entries.contains_key(&source.path) {
            self.remove_own(&source, self.is_directory(&source.path))?;
        }
        DONE
    }

    /// The JVM enters this directory by its descriptor, so it gets the real one. The names in it are pids, which /proc
    /// shows too. Landlock still judges each file.
    pub fn open_jvm_directory(&mut self, path: &CallerPath, flags: OFlag, plan: &Plan) -> Outcome {
        if !is_jvm_directory(&path.given) {
            return Ok(None);
        }
        // A JVM that cannot open its working directory would not find back to it.
        let Ok(cwd) = fs::read_link(format!("/proc/{}/cwd", path.thread)) else { return Ok(None) };
        if plan.access(&cwd) == Access::Deny && !self.holds(&cwd) && !is_jvm_directory(&cwd) {
            return Ok(None);
        }
        let Ok(directory) = open_own_directory(&path.given) else { return Ok(None) };
        self.jvm_directory = Some((path.given.clone(), inode(&directory.metadata()?)));
        Ok(Some(Made::Descriptor(directory.into(), flags)))
    }
}

fn is_empty(directory: &Path) -> io::Result<bool> {
    Ok(fs::read_dir(directory)?.next().is_none())
}

/// Removes the entry that a note names, if it is still the same one.
pub fn clear(name: &str, path: &Path) -> io::Result<()> {
    let (Some(parent), Some(_)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let parent = match parent {
        _ if parent == Path::new(TMP) => None,
        _ if is_jvm_directory(parent) => Some(open_own_directory(parent)?),
        _ => return Ok(()),
    };
    let at = Place { path: path.into(), parent }.at();
    match at.symlink_metadata() {
        Ok(found) if identity(&found) != name => Ok(()),
        Ok(found) if found.is_dir() => disk::remove_tree(&at),
        Ok(_) => fs::remove_file(at),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
