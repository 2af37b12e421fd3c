//! The changes that are held for one user: a JSON file for each protected file or directory, beside the private homes.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::content::{Content, Name, digest_of};
use crate::{
    model::{ChangeKind, Chunk, RunId, hex_digest},
    sys::disk,
    workspace::git_config::edit,
};

const VERSION: u32 = 1;
const LOCK_TIME: Duration = Duration::from_secs(10);
/// Of the later runs whose ids can stand for the held changes that they went on from.
const MAX_LATER_RUNS: usize = 100;

/// A protected file or directory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub path: PathBuf,
    /// The inode and the birth of the directory that it is in. A new clone at the same path has others. The device
    /// is left out, since its number may change at a reboot.
    parent: (u64, Option<SystemTime>),
}

impl Root {
    pub fn at(path: &Path) -> io::Result<Self> {
        let parent = fs::metadata(path.parent().unwrap_or(path))?;
        Ok(Self { path: path.into(), parent: (parent.ino(), parent.created().ok()) })
    }
}

/// What is held at and below one root.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    pub root: Root,
    pub changes: BTreeMap<Name, Change>,
    /// Changes whose place was taken by a run that had not seen them. Only their own run's id finds them.
    pub replaced: Vec<(Name, Change)>,
    /// The runs that have seen all of these changes as they are now.
    pub later_runs: Vec<RunId>,
}

impl Record {
    fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.values().chain(self.replaced.iter().map(|(_, change)| change))
    }

    pub fn add_later_run(&mut self, run: &RunId) {
        self.later_runs.retain(|other| other != run);
        self.later_runs.insert(0, run.clone());
        self.later_runs.truncate(MAX_LATER_RUNS);
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The last run that changed this path.
    pub run: RunId,
    /// The digest of what the host had. Here and in `new`, `None` means that nothing is at the path.
    pub base: Option<String>,
    /// For git's config, which is merged key by key.
    pub base_text: Option<Chunk>,
    pub new: Option<Content>,
    /// For a file that git tracks, the [version](crate::workspace::staged::Staged::version) that the last run with this
    /// change left in the index. Once the user has checked out another, a later run must not go on from the change, or it
    /// would commit one branch's file to another.
    pub staged: Option<String>,
}

/// What applying a change would leave on the host.
pub struct Applied {
    pub content: Option<Content>,
    /// Whether the host's file has changed meanwhile, or the host's git has another version of it.
    pub has_conflict: bool,
}

impl Change {
    pub fn new(run: &RunId, base: Option<String>, base_text: Option<Chunk>, new: Option<Content>) -> Self {
        Self { run: run.clone(), base, base_text, new, staged: None }
    }

    pub fn applied_to(&self, host: Option<&Content>, staged: Option<&str>) -> Applied {
        let is_untouched = digest_of(host) == self.base;
        if !is_untouched
            && let (Some(base), Some(new), Some(host)) = (&self.base_text, &self.new, host)
            && let (Some(changed), Some(onto)) = (new.bytes(), host.bytes())
            && let Some(merged) = edit::merge(&base.0, changed, onto)
        {
            return Applied {
                content: Some(host.with_bytes(merged.text)),
                has_conflict: merged.has_conflict,
            };
        }
        let has_moved = self.staged.is_some() && self.staged.as_deref() != staged;
        Applied {
            content: self.new.clone(),
            has_conflict: (has_moved || !is_untouched) && host != self.new.as_ref(),
        }
    }

    pub fn kind(&self) -> ChangeKind {
        match (&self.base, &self.new) {
            (_, None) => ChangeKind::Deleted,
            (None, Some(_)) => ChangeKind::Added,
            (Some(_), Some(_)) => ChangeKind::Modified,
        }
    }
}

/// Whether `name` is a directory that came or went with other changes inside it, and so needs no mention of its own.
pub fn is_implied(changes: &BTreeMap<Name, Change>, name: &Name) -> bool {
    if !changes.contains_key(name) {
        return false;
    }
    let mut from_here = changes.range(name..);
    let is_directory = from_here.next().is_some_and(|(_, change)| match &change.new {
        Some(new) => *new == Content::Directory && change.base.is_none(),
        None => change.base == Some(Content::Directory.digest()),
    });
    is_directory && from_here.next().is_some_and(|(next, _)| next.0.starts_with(&name.0))
}

pub struct HeldStore {
    directory: PathBuf,
}

impl HeldStore {
    pub fn in_homes(homes: &Path) -> Self {
        Self { directory: homes.join("held") }
    }

    fn file_of(&self, root: &Path) -> PathBuf {
        self.directory.join(format!("{}.json", &hex_digest(&[root.as_os_str().as_bytes()])[..32]))
    }

    pub fn has_record(&self, root: &Path) -> bool {
        self.file_of(root).exists()
    }

    /// The record is empty if what is stored belongs to an earlier directory at the same path.
    pub fn load(&self, root: &Root) -> io::Result<Record> {
        match read_record(&self.file_of(&root.path))? {
            Some(record) if record.root == *root => Ok(record),
            Some(_) | None => Ok(Record {
                version: VERSION,
                root: root.clone(),
                changes: BTreeMap::new(),
                replaced: Vec::new(),
                later_runs: Vec::new(),
            }),
        }
    }

    /// The records that have something to do with `run`.
    pub fn records_of(&self, run: &RunId) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json")
                && let Some(record) = read_record(&path)?
                && (record.later_runs.contains(run) || record.all_changes().any(|it| it.run == *run))
            {
                records.push(record);
            }
        }
        records.sort_by(|a, b| a.root.path.cmp(&b.root.path));
        Ok(records)
    }

    /// Whoever saves a record holds this lock from before loading the record.
    pub fn lock(&self) -> io::Result<File> {
        disk::make_dirs(&self.directory, 0o700)?;
        let (directory, began) = (File::open(&self.directory)?, Instant::now());
        loop {
            match directory.try_lock() {
                Ok(()) => return Ok(directory),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIME => {
                    sleep(Duration::from_millis(2))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other("another run keeps the store of held changes locked"));
                }
            }
        }
    }

    /// The record is on the disk when this returns.
    pub fn save(&self, record: &Record) -> io::Result<()> {
        let path = self.file_of(&record.root.path);
        if record.all_changes().next().is_none() {
            if read_record(&path)?.is_none_or(|stored| stored.root != record.root) {
                return Ok(());
            }
            fs::remove_file(&path)?;
        } else {
            let draft = self.directory.join("draft");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(record)?)?;
            file.sync_all()?;
            fs::rename(draft, path)?;
        }
        File::open(&self.directory)?.sync_all()
    }
}

fn read_record(path: &Path) -> io::Result<Option<Record>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    match serde_json::from_slice::<Record>(&bytes) {
        Ok(record) if record.version <= VERSION => Ok(Some(record)),
        Ok(_) => Err(io::Error::other(format!("{path:?} is from a later version of pinfold"))),
        Err(error) => Err(io::Error::other(format!("{path:?} is damaged ({error}); move it away"))),
    }
}
