//! The keeper's own directory beside a run's `TMPDIR`, and the spare files and directories in it.
//!
//! A ruleset cannot grow once the agent has entered it, but a rule follows its inode. So the keeper grants the run some
//! empty files and directories at launch, and moves one into /tmp when the run creates an entry there.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    model::Access,
    sandbox::backend::landlock::Ruleset,
    sys::{disk, fd::path_of, ipc},
};

/// Another run may have been granted all of /tmp, so no link in here is followed.
pub struct SpareDir {
    path: PathBuf,
    handle: File,
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

/// Fails unless the directory is this user's.
pub fn open_own_directory(path: &Path) -> io::Result<File> {
    let handle = open_directory(path)?;
    if handle.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::from_raw_os_error(libc::EACCES));
    }
    Ok(handle)
}

impl SpareDir {
    pub fn make(temp_dir: &Path) -> io::Result<Self> {
        let path = temp_dir.with_extension("spare");
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self { handle: open_own_directory(&path)?, path })
    }

    pub fn find(temp_dir: &Path) -> io::Result<Option<Self>> {
        let path = temp_dir.with_extension("spare");
        match open_own_directory(&path) {
            Ok(handle) => Ok(Some(Self { path, handle })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn entry(&self, name: &str) -> PathBuf {
        path_of(&self.handle).join(name)
    }

    /// Records something that the run has on the host, so that it is removed even if the keeper is killed.
    pub fn note(&self, name: &str, text: &Path) -> io::Result<()> {
        symlink(text, self.entry(name))
    }

    pub fn forget(&self, name: &str) {
        let _ = fs::remove_file(self.entry(name));
    }

    pub fn notes(&self) -> io::Result<Vec<(String, PathBuf)>> {
        let mut notes = Vec::new();
        for entry in fs::read_dir(path_of(&self.handle))? {
            let entry = entry?;
            if entry.file_type()?.is_symlink() {
                notes.push((entry.file_name().to_string_lossy().into(), fs::read_link(entry.path())?));
            }
        }
        Ok(notes)
    }

    pub fn remove(self) -> io::Result<()> {
        disk::remove_tree(&self.path)
    }
}

/// The names of the spares that are not in /tmp now.
pub struct Spare {
    pub directory: Arc<SpareDir>,
    directories: VecDeque<String>,
    /// Each with whether the run has had it before.
    files: VecDeque<(String, bool)>,
}

impl Spare {
    pub fn make(
        directory: Arc<SpareDir>,
        (directories, files): (usize, usize),
        ruleset: &mut Ruleset,
    ) -> io::Result<Self> {
        let mut spare = Self { directory, directories: VecDeque::new(), files: VecDeque::new() };
        for name in (0..directories).map(|number| format!("d{number}")) {
            let path = spare.directory.entry(&name);
            DirBuilder::new().mode(0o700).create(&path)?;
            ruleset.allow(open_directory(&path)?.as_fd(), Access::Write)?;
            spare.directories.push_back(name);
        }
        for name in (0..files).map(|number| format!("f{number}")) {
            let file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(spare.directory.entry(&name))?;
            ruleset.allow(file.as_fd(), Access::Write)?;
            spare.files.push_back((name, false));
        }
        Ok(spare)
    }

    pub fn take_directory(&mut self) -> Option<String> {
        self.directories.pop_front()
    }

    /// An empty file. The run may still use one that it has unlinked, and that one is passed over.
    pub fn take_file(&mut self) -> Option<String> {
        let at = self.files.iter().position(|(name, is_used)| !is_used || self.empty_if_unused(name))?;
        self.files.remove(at).map(|(name, _)| name)
    }

    /// For a spare that is under `name` in the directory again.
    pub fn put_back(&mut self, name: String, is_dir: bool) {
        if is_dir {
            self.directories.push_back(name);
        } else {
            let is_used = !self.empty_if_unused(&name);
            self.files.push_back((name, is_used));
        }
    }

    fn empty_if_unused(&self, name: &str) -> bool {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let Ok(file) = File::options().write(true).custom_flags(flags).open(self.directory.entry(name))
        else {
            return false;
        };
        file.metadata().is_ok_and(|found| found.nlink() == 1)
            && ipc::is_only_opener(file.as_fd())
            && file.set_len(0).is_ok()
    }
}
