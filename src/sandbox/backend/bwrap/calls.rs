//! Lets a run remove and replace its private copies. The kernel refuses that for a mount point, and git would then
//! go on with the old file.
//!
//! Nothing here protects anything. Init does only what the run could do to its own copies, and leaves every other call
//! to the kernel.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, open, openat, openat2},
    sys::stat::{Mode, fstatat, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};
use procfs::process::{Process, Status};

use super::{
    call_filter::{PathArgument, Request},
    cover::{self, Cover},
    stat_check,
};
use crate::{
    model::{COPIES_INSIDE, CopyForm, GIT_IGNORE, GIT_STAT_CONFIG},
    sys::{
        caller::Caller,
        disk,
        notify::{Answer, Call, Listener},
    },
};

/// Of a file that is renamed over a copy.
const MAX_RENAMED: u64 = 64 << 20;
const LOCK_TIME: Duration = Duration::from_secs(1);
const MAX_IGNORE: usize = 4 << 20;
const CAREFULLY: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);

pub struct CallHandler<'a> {
    pub listener: Arc<Listener>,
    covers: &'a [Cover],
    /// The last names of the paths that a call may be about. Most calls are passed on after one look at this.
    names: BTreeSet<&'a OsStr>,
    /// The files that git has removed. Each is still there, but is empty and in git's ignore file.
    removed_files: BTreeSet<&'a Path>,
    /// That ignore file, as the keeper made it.
    ignored: Option<Vec<u8>>,
}

/// A name in a directory, as the caller meant it.
struct Place {
    directory: OwnedFd,
    name: OsString,
}

impl Place {
    fn is(&self, path: &Path) -> bool {
        let here = fstatat(&self.directory, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW);
        matches!((here, path.symlink_metadata()), (Ok(here), Ok(there)) if (here.st_dev, here.st_ino) == (there.dev(), there.ino()))
    }
}

impl<'a> CallHandler<'a> {
    pub fn new(listener: Listener, covers: &'a [Cover]) -> Self {
        let (mut names, mut removed_files) = (BTreeSet::new(), BTreeSet::new());
        for cover in covers {
            let mount = &cover.mount;
            let paths = mount.kept.iter().chain(&mount.open_inside).chain([&mount.path]);
            names.extend(paths.filter_map(|path| path.file_name()));
            if mount.form == CopyForm::File && removal_marker(cover).exists() {
                removed_files.insert(mount.path.as_path());
            }
        }
        let ignored = disk::read_limited(&ignore_file(), MAX_IGNORE).ok();
        let handler = Self { listener: Arc::new(listener), covers, names, removed_files, ignored };
        if !handler.removed_files.is_empty() {
            let _ = handler.write_ignore_file();
        }
        handler
    }

    /// First forgets the removal of each file that has been written to since.
    pub fn has_removed_files(&mut self) -> bool {
        if self.removed_files.is_empty() {
            return false;
        }
        for cover in self.writable(CopyForm::File) {
            if self.removed_files.contains(&*cover.mount.path)
                && cover.mount.path.metadata().is_ok_and(|found| found.len() > 0)
            {
                let mode = cover.mount.path.metadata().map_or(0, |found| found.mode() & 0o777);
                let _ = self.open_to_write(cover, if mode & 0o400 == 0 { 0o644 } else { mode });
            }
        }
        !self.removed_files.is_empty()
    }

    /// Waits for a call.
    pub fn answer_next(&mut self) {
        let Some(call) = self.listener.receive() else { return };
        // After an error, the kernel gives the answer that it would have given anyway.
        let answer = self.handle(&call).ok().flatten();
        self.listener.answer(&call, answer.unwrap_or(Answer::Continue));
    }

    /// `None` if the call is not about a copy.
    fn handle(&mut self, call: &Call) -> io::Result<Option<Answer>> {
        let request = Request::of(call);
        match request {
            Some(Request::Lock(path)) => self.close_removed_files(call, path, true)?,
            Some(Request::Unlink(from) | Request::Rename { from, .. }) => {
                self.close_removed_files(call, from, false)?
            }
            Some(_) | None => {}
        }
        match request {
            Some(Request::Unlink(path)) => match self.find_cover(call, path, &[CopyForm::File])? {
                Some(cover) => self.unlink(call, cover),
                None => Ok(None),
            },
            Some(Request::Create { path, mode }) => match self.find_cover(call, path, &[CopyForm::File])? {
                Some(cover) if self.removed_files.contains(&*cover.mount.path) => {
                    let file = self.open_to_write(cover, mode & !umask(call)?)?;
                    Ok(Some(Answer::Opened { fd: file.into(), close_on_exec: false }))
                }
                Some(_) | None => Ok(None),
            },
            Some(Request::Rename { from, to, flags }) => {
                match self.find_cover(call, to, &[CopyForm::File, CopyForm::GitConfig])? {
                    Some(cover) => {
                        self.rename(&locate(call, from, &call.read_path(from.address)?)?, cover, flags)
                    }
                    None => Ok(None),
                }
            }
            Some(Request::RemoveDirectory(path)) => match self.find_place(call, path)? {
                Some(place) => self.remove_directory(&place),
                None => Ok(None),
            },
            Some(Request::MakeDirectory { path, mode }) => match self.find_place(call, path)? {
                Some(place) => self.make_directory(&place, mode & !umask(call)?),
                None => Ok(None),
            },
            Some(Request::Execute { program, words }) => {
                if call.read_path(program)?.ends_with("git") {
                    self.set_stat_check(call, words)?;
                }
                Ok(None)
            }
            Some(Request::Lock(_)) | None => Ok(None),
        }
    }

    /// For the git that `call` is about to start. One that git starts itself finds the index refreshed.
    fn set_stat_check(&self, call: &Call, words: u64) -> io::Result<()> {
        let file = Path::new(COPIES_INSIDE).join(GIT_STAT_CONFIG);
        if stat_check::trusts_the_index(&call.read_words(words, stat_check::MAX_WORDS)?)
            && status_of(call)?.name != "git"
        {
            let file = open_shared(&file, OFlag::O_WRONLY | OFlag::O_CREAT)?;
            return File::from(file).write_all(stat_check::IGNORE_INODES.as_bytes());
        }
        disk::remove_file(&file)
    }

    /// If `path` is git's lock on an index, makes the removed files unreadable while that is held. git then fails
    /// where it would add an empty file.
    fn close_removed_files(&mut self, call: &Call, path: PathArgument, is_taken: bool) -> io::Result<()> {
        if !self.has_removed_files() {
            return Ok(());
        }
        let lock = call.read_path(path.address)?;
        let name = lock.file_name().unwrap_or_default().as_bytes();
        if name.starts_with(b"index") && name.ends_with(b".lock") {
            let paths = self.writable(CopyForm::File).map(|cover| cover.mount.path.as_path());
            for path in paths.filter(|path| self.removed_files.contains(path)) {
                fs::set_permissions(path, Permissions::from_mode(if is_taken { 0o200 } else { 0o644 }))?;
            }
        }
        Ok(())
    }

    fn find_place(&self, call: &Call, argument: PathArgument) -> io::Result<Option<Place>> {
        let path = call.read_path(argument.address)?;
        if path.file_name().is_some_and(|name| self.names.contains(name)) {
            // The host may just have replaced the file, and this call must land on the copy.
            cover::apply_again(self.covers);
            return locate(call, argument, &path).map(Some);
        }
        Ok(None)
    }

    fn find_cover(
        &self,
        call: &Call,
        path: PathArgument,
        forms: &[CopyForm],
    ) -> io::Result<Option<&'a Cover>> {
        let Some(place) = self.find_place(call, path)? else { return Ok(None) };
        Ok(forms.iter().flat_map(|form| self.writable(*form)).find(|cover| place.is(&cover.mount.path)))
    }

    /// While a copy is not in place, the run could have put a link at its path.
    fn writable(&self, form: CopyForm) -> impl Iterator<Item = &'a Cover> + use<'a> {
        self.covers
            .iter()
            .filter(move |cover| cover.mount.is_writable && cover.mount.form == form && cover.is_in_place())
    }

    /// Only for git. After `rm`, git would find an empty file where there should be none, and commit that.
    fn unlink(&mut self, call: &Call, cover: &'a Cover) -> io::Result<Option<Answer>> {
        let caller = status_of(call)?;
        if caller.name != "git" {
            return Ok(None);
        }
        let has_argument = |pid: i32, word: &str| {
            Process::new(pid).and_then(|it| it.cmdline()).is_ok_and(|words| words.iter().any(|it| it == word))
        };
        // `git stash pop` restores no untracked file over one that is there, so an emptied file would stay empty.
        if has_argument(call.thread, "clean") && has_argument(caller.ppid, "stash") {
            let message = format!(
                "pinfold: {:?} is protected, so it stays in place. `git stash pop` will restore all else, complain of this file, and keep the stash\n",
                cover.mount.path
            );
            let git = Caller { listener: self.listener.clone(), call: call.clone() };
            File::from(git.descriptor(2)?).write_all(message.as_bytes())?;
        } else {
            self.open_to_write(cover, cover.mount.path.metadata()?.mode())?.set_len(0)?;
            self.set_removed(cover, true)?;
        }
        Ok(Some(Answer::Result(Ok(()))))
    }

    /// Gives the file of `cover` this `mode`, and takes back its removal.
    fn open_to_write(&mut self, cover: &'a Cover, mode: u32) -> io::Result<File> {
        let path = &cover.mount.path;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        self.set_removed(cover, false)?;
        Ok(file)
    }

    fn rename(&mut self, from: &Place, cover: &'a Cover, flags: u32) -> io::Result<Option<Answer>> {
        if flags == libc::RENAME_NOREPLACE && !self.removed_files.contains(&*cover.mount.path) {
            // The kernel might say EXDEV, after which `mv` would try to unlink the file.
            return Ok(Some(Answer::Result(Err(Errno::EEXIST))));
        }
        let source = File::from(openat(&from.directory, &*from.name, CAREFULLY, Mode::empty())?);
        let found = source.metadata()?;
        let is_plain = flags & !libc::RENAME_NOREPLACE == 0 && found.is_file() && found.len() <= MAX_RENAMED;
        if !is_plain || self.covers.iter().any(|cover| from.is(&cover.mount.path)) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        source.take(MAX_RENAMED).read_to_end(&mut bytes)?;
        let file = self.open_to_write(cover, found.mode())?;
        // The keeper holds this lock for a moment while it passes on a change of the host's. The run may hold it for ever.
        let began = Instant::now();
        while file.try_lock().is_err() && began.elapsed() < LOCK_TIME {
            thread::sleep(Duration::from_millis(1));
        }
        // In one write that covers the old text, so that a reader never finds the file empty or with a stale end.
        let length = bytes.len();
        bytes.resize(length.max(file.metadata()?.len().min(MAX_RENAMED) as usize), b'\n');
        file.write_all_at(&bytes, 0)?;
        file.set_len(length as u64)?;
        file.set_modified(found.modified()?)?;
        Ok(Some(Answer::Result(unlinkat(&from.directory, &*from.name, UnlinkatFlags::NoRemoveDir))))
    }

    /// The directory stays, empty. git takes no notice of an empty directory.
    fn remove_directory(&mut self, place: &Place) -> io::Result<Option<Answer>> {
        for cover in self.writable(CopyForm::Directory) {
            let mount = &cover.mount;
            let inner: Vec<_> =
                mount.kept.iter().chain(&mount.open_inside).map(|it| mount.path.join(it)).collect();
            let Some(path) = inner.iter().chain([&mount.path]).find(|path| place.is(path)) else { continue };
            for entry in fs::read_dir(path)? {
                let entry = entry?.path();
                if !inner.contains(&entry) || fs::read_dir(entry)?.next().is_some() {
                    return Ok(Some(Answer::Result(Err(Errno::ENOTEMPTY))));
                }
            }
            if *path == mount.path {
                self.set_removed(cover, true)?;
            }
            return Ok(Some(Answer::Result(Ok(()))));
        }
        Ok(None)
    }

    fn make_directory(&mut self, place: &Place, mode: u32) -> io::Result<Option<Answer>> {
        for cover in self.writable(CopyForm::Directory) {
            if place.is(&cover.mount.path) && removal_marker(cover).exists() {
                self.set_removed(cover, false)?;
                return Ok(Some(Answer::Result(Ok(()))));
            }
            let parent = Place { directory: place.directory.try_clone()?, name: ".".into() };
            if let (Some(name), Some(covered)) = (&cover.mount.open_inside, &cover.covered)
                && *name == place.name
                && parent.is(&cover.mount.path)
            {
                let mode = Mode::from_bits_truncate(mode);
                mkdirat(&place.directory, name, mode)?;
                // The user or another run may have made it since the launch.
                let _ = mkdirat(covered, name, mode);
                let shown = cover.uncover(covered, name);
                if shown.is_err() {
                    unlinkat(&place.directory, name, UnlinkatFlags::RemoveDir)?;
                }
                return shown.map(|()| Some(Answer::Result(Ok(()))));
            }
        }
        Ok(None)
    }

    fn set_removed(&mut self, cover: &'a Cover, is_removed: bool) -> io::Result<()> {
        let (marker, path) = (removal_marker(cover), cover.mount.path.as_path());
        if is_removed {
            open_shared(&marker, OFlag::O_WRONLY | OFlag::O_CREAT)?;
        } else {
            disk::remove_file(&marker)?;
        }
        let has_changed = match cover.mount.form {
            CopyForm::File if is_removed => self.removed_files.insert(path),
            CopyForm::File => self.removed_files.remove(path),
            CopyForm::Directory | CopyForm::GitConfig => false,
        };
        if has_changed { self.write_ignore_file() } else { Ok(()) }
    }

    /// Only adds to the keeper's text and cuts back to it, so that a git which reads the file never misses that text.
    fn write_ignore_file(&self) -> io::Result<()> {
        let Some(ignored) = &self.ignored else { return Ok(()) };
        let mut lines = Vec::new();
        for path in &self.removed_files {
            let top = path.ancestors().skip(1).find(|above| above.join(".git").exists());
            let Some(inside) = top.and_then(|top| path.strip_prefix(top).ok()) else { continue };
            lines.extend(b"\n/");
            for byte in inside.as_os_str().as_bytes() {
                if b"*?[\\ ".contains(byte) {
                    lines.push(b'\\');
                }
                lines.push(*byte);
            }
        }
        let mut file = File::from(open_shared(&ignore_file(), OFlag::O_WRONLY | OFlag::O_APPEND)?);
        file.set_len(ignored.len() as u64)?;
        file.write_all(&lines)
    }
}

fn removal_marker(cover: &Cover) -> PathBuf {
    Path::new(COPIES_INSIDE).join(format!("{}.removed", cover.mount.number))
}

fn ignore_file() -> PathBuf {
    Path::new(COPIES_INSIDE).join(GIT_IGNORE)
}

/// Opens a file where the run can write, and so may have left a link to one of init's own descriptors.
fn open_shared(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    let how = OpenHow::new().flags(flags | CAREFULLY).mode(mode).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(nix::fcntl::AT_FDCWD, path, how)?)
}

/// Follows `path` as the caller would, but through no link in /proc, where `self` would mean init.
fn locate(call: &Call, argument: PathArgument, path: &Path) -> io::Result<Place> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Errno::EINVAL.into());
    };
    let (start, scope) = match argument.directory {
        _ if path.is_absolute() => ("root".into(), ResolveFlag::RESOLVE_IN_ROOT),
        libc::AT_FDCWD => ("cwd".into(), ResolveFlag::empty()),
        descriptor => (format!("fd/{descriptor}"), ResolveFlag::empty()),
    };
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let start = open(format!("/proc/{}/{start}", call.thread).as_str(), flags, Mode::empty())?;
    let how = OpenHow::new().flags(flags).resolve(scope | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    Ok(Place { directory: openat2(&start, &Path::new(".").join(parent), how)?, name: name.into() })
}

fn status_of(call: &Call) -> io::Result<Status> {
    Process::new(call.thread).and_then(|caller| caller.status()).map_err(io::Error::other)
}

fn umask(call: &Call) -> io::Result<u32> {
    Ok(status_of(call)?.umask.unwrap_or(0o022))
}
