//! Each run's files: `ID.json` is its spec, `ID.log` its log, and `ID.sock` its keeper's control socket.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::StoreError;
use crate::{
    ipc::log::{EMPTY_LENGTH, Position, Reader, Writer},
    model::{RunId, SPEC_VERSION, Spec},
    sys::disk,
};

pub struct RunFiles {
    directory: PathBuf,
}

impl RunFiles {
    /// In the state directory.
    pub const DIRECTORY: &str = "runs";

    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        disk::make_dirs(directory, 0o700).map_err(StoreError::during("create", directory))?;
        Ok(Self { directory: directory.into() })
    }

    /// For a look at a directory that may not exist. It makes nothing.
    pub(super) fn at(directory: &Path) -> Self {
        Self { directory: directory.into() }
    }

    fn path(&self, id: &RunId, extension: &str) -> PathBuf {
        self.directory.join(format!("{id}.{extension}"))
    }

    pub fn control_socket(&self, id: &RunId) -> PathBuf {
        self.path(id, "sock")
    }

    /// Where the run's keeper has its stderr, until the run has ended.
    pub fn keeper_stderr(&self, id: &RunId) -> PathBuf {
        self.path(id, "err")
    }

    /// A run has one from its launch until its [`Self::tidy`].
    pub fn has_socket(&self, id: &RunId) -> bool {
        self.control_socket(id).exists()
    }

    /// The spec comes last, since a run exists once its spec does. It outlasts a power cut after [`Self::sync`].
    pub fn create(&self, spec: &Spec) -> Result<(), StoreError> {
        let new = |path: &Path| File::options().append(true).create_new(true).mode(0o600).open(path);
        let log = self.path(&spec.id, "log");
        let path = self.path(&spec.id, "json");
        new(&log).and_then(Writer::resume).map_err(StoreError::during("write", &log))?;
        let write = || new(&path)?.write_all(&serde_json::to_vec(spec)?);
        write().map_err(StoreError::during("write", &path))
    }

    /// The run's spec and the directory that names it. An internal run has no spec, and needs neither.
    pub fn to_sync(&self, id: &RunId) -> io::Result<Vec<File>> {
        match File::open(self.path(id, "json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            spec => Ok(vec![spec?, File::open(&self.directory)?]),
        }
    }

    pub fn sync(&self, id: &RunId) -> Result<(), StoreError> {
        let sync = || -> io::Result<()> {
            for file in self.to_sync(id)? {
                file.sync_all()?;
            }
            Ok(())
        };
        sync().map_err(StoreError::during("sync", self.path(id, "json")))
    }

    /// `None` for a run that has been removed, or whose acceptance was cut short before any caller was told of it.
    /// A spec that is lost beside a log with something in it is an error.
    pub fn spec(&self, id: &RunId) -> Result<Option<Spec>, StoreError> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.path(id, "json");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(StoreError::during("read", &path))?,
        };
        if bytes.is_empty() {
            if self.path(id, "gone").exists() || self.has_empty_log(id) {
                return Ok(None);
            }
            return Err(StoreError::during("read", path)(io::Error::other("it is empty or missing")));
        }
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { version }) if version > SPEC_VERSION => {
                Err(StoreError::Newer { path, found: version, known: SPEC_VERSION })
            }
            // A kill can cut a write short between two pages. A run that got further has more in its log.
            Err(error) if error.is_eof() && self.has_empty_log(id) => Ok(None),
            _ => {
                serde_json::from_slice(&bytes).map_err(|error| StoreError::during("read", path)(error.into()))
            }
        }
    }

    fn has_empty_log(&self, id: &RunId) -> bool {
        match fs::metadata(self.path(id, "log")) {
            Ok(log) => log.len() <= EMPTY_LENGTH && !self.path(id, "damaged").exists(),
            Err(error) => error.kind() == io::ErrorKind::NotFound && !self.path(id, "damaged").exists(),
        }
    }

    /// Every run whose removal was cut short.
    pub fn half_removed(&self) -> Result<BTreeSet<RunId>, StoreError> {
        self.ids_with(|name| name.extension().is_some_and(|extension| extension == "gone"))
    }

    /// Every run that has any file here.
    pub fn ids(&self) -> Result<BTreeSet<RunId>, StoreError> {
        self.ids_with(|_| true)
    }

    /// Every run that is live, or has ended and not had its [`Self::tidy`].
    pub fn untidy(&self) -> Result<BTreeSet<RunId>, StoreError> {
        self.ids_with(|name| name.extension().is_some_and(|extension| extension == "sock"))
    }

    fn ids_with(&self, wanted: impl Fn(&Path) -> bool) -> Result<BTreeSet<RunId>, StoreError> {
        let names = fs::read_dir(&self.directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let names: Vec<PathBuf> = names.map_err(StoreError::during("list", &self.directory))?;
        let names = names.iter().filter(|name| wanted(name));
        Ok(names.filter_map(|name| name.file_stem()?.to_str()?.parse().ok()).collect())
    }

    pub fn read_log(&self, id: &RunId, from: Position) -> Result<Reader, StoreError> {
        let path = self.path(id, "log");
        Ok(Reader::new(File::open(&path).map_err(StoreError::during("open", path))?, from))
    }

    /// For a run that is known to exist. A log that someone has removed reads as one that was emptied.
    pub fn read_log_or_empty(&self, id: &RunId, from: Position) -> Result<Reader, StoreError> {
        let path = self.path(id, "log");
        let opened = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => File::open("/dev/null"),
            opened => opened,
        };
        Ok(Reader::new(opened.map_err(StoreError::during("open", path))?, from))
    }

    /// The log, open for appending and locked; `None` while a keeper has it. The lock lasts for as long as any
    /// process has the descriptor, so it says whether a keeper lives without any trust in a pid.
    pub fn lock_log(&self, id: &RunId) -> Result<Option<File>, StoreError> {
        let path = self.path(id, "log");
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let file = file.map_err(StoreError::during("open", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(StoreError::during("lock", path)(cause)),
        }
    }

    pub fn is_locked(&self, id: &RunId) -> bool {
        File::open(self.path(id, "log"))
            .is_ok_and(|log| matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// How many of the runs in `directory` have a keeper. It changes nothing there.
    pub fn count_live(directory: &Path) -> usize {
        let files = Self::at(directory);
        files.untidy().unwrap_or_default().iter().filter(|id| files.is_locked(id)).count()
    }

    /// Cuts off whatever follows the last whole record, so that more can be appended. If that is more than a
    /// torn last record, the log as it was is kept as `ID.damaged`.
    pub fn trim_log(&self, id: &RunId, log: &File, read: &Reader) -> Result<(), StoreError> {
        let path = self.path(id, "log");
        let trim = || -> io::Result<()> {
            if read.is_damaged() {
                self.keep_copy(id)?;
            }
            // Setting the length also frees the room that is reserved past it, so it is not done idly.
            let whole = read.position().offset;
            if log.metadata()?.len() > whole { log.set_len(whole) } else { Ok(()) }
        };
        trim().map_err(StoreError::during("repair", &path))
    }

    /// Returns once the copy is on disk, since the log is cut next.
    fn keep_copy(&self, id: &RunId) -> io::Result<()> {
        let copy = self.path(id, "damaged");
        let copied = fs::copy(self.path(id, "log"), &copy).and_then(|_| File::open(&copy)?.sync_all());
        if copied.is_err() {
            let _ = disk::remove_file(&copy);
        }
        copied
    }

    /// For a run that has ended: gives back the room that is reserved past the end of its log, and removes its
    /// socket. That goes last, and so marks a run that a crash kept from being tidied.
    pub fn tidy(&self, id: &RunId) {
        if let Ok(log) = File::options().append(true).open(self.path(id, "log"))
            && let Ok(found) = log.metadata()
        {
            let _ = log.set_len(found.len());
        }
        let _ = disk::remove_file(&self.keeper_stderr(id));
        let _ = disk::remove_file(&self.control_socket(id));
    }

    /// The space that an ended run takes on disk.
    pub fn size(&self, id: &RunId) -> u64 {
        let size = |extension| {
            fs::metadata(self.path(id, extension))
                .map_or(0, |file| file.len().next_multiple_of(file.blksize().max(1)))
        };
        ["json", "log", "damaged"].into_iter().map(size).sum()
    }

    /// The spec first becomes `ID.gone`, which goes last. What a kill leaves is thus never taken for a damaged run.
    pub fn remove(&self, id: &RunId) -> Result<(), StoreError> {
        let spec = self.path(id, "json");
        match fs::rename(&spec, self.path(id, "gone")) {
            Ok(()) => {}
            // A full disk may have no room even for a name, and must not keep a run from being removed.
            Err(error) if error.kind() == io::ErrorKind::NotFound || disk::is_full(&error) => {}
            Err(error) => return Err(StoreError::during("remove", spec)(error)),
        }
        for extension in ["log", "damaged", "err", "sock", "json", "gone"] {
            let path = self.path(id, extension);
            disk::remove_file(&path).map_err(StoreError::during("remove", path))?;
        }
        Ok(())
    }
}
