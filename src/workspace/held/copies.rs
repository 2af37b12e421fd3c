//! Makes a run's private copies of the protected files, and keeps them up to date with the host's.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::{
    collect::{COPIES, Collected, collect, collect_abandoned, is_still_at},
    content::{self, Amount, Content, MAX_HELD, Name, Tree, read_tree},
    manifest::{ConfigTexts, Manifest, PrivateCopy, digests},
    refresh::refresh,
    store::{HeldStore, Record, Root, is_implied},
    tracking,
};
use crate::{
    model::{COPIES_INSIDE, Chunk, CopyForm, CopyMount, RunId, SHARED_COPIES},
    sys::{disk, process},
    workspace::git_config::edit::EditableConfig,
    workspace::staged::Staged,
};

/// Copying delays every launch, so a larger file or directory stays read-only. So do those that come after the total.
const MAX_COPY: Amount = Amount { entries: 2000, bytes: 16 << 20 };
const MAX_TOTAL: Amount = Amount { entries: 5000, bytes: 64 << 20 };
const MAX_COPIES: usize = 200;

/// A path that is to get a private copy.
pub struct ProtectedPath {
    pub path: PathBuf,
    /// If not, the run needs a copy only in order to see held changes.
    pub is_writable: bool,
    /// The paths inside that have a rule of their own, from `path`, each with whether it is a directory.
    pub kept: Vec<(PathBuf, bool)>,
    /// A directory inside that the run may create, and that is then the host's own.
    pub open_inside: Option<PathBuf>,
}

impl ProtectedPath {
    fn mount(&self, number: usize, is_dir: bool) -> CopyMount {
        let form = if is_dir {
            CopyForm::Directory
        } else if is_git_config(&self.path) {
            CopyForm::GitConfig
        } else {
            CopyForm::File
        };
        CopyMount {
            number,
            path: self.path.clone(),
            form,
            is_writable: self.is_writable,
            kept: self.kept.iter().map(|(name, _)| name.clone()).collect(),
            open_inside: self.open_inside.clone(),
        }
    }
}

pub struct PrivateCopies {
    homes: PathBuf,
    /// `None` while the run has no copy. It is locked for as long as the run lives.
    directory: Option<(PathBuf, File)>,
    manifest: Manifest,
    total: Amount,
    /// Each of git's configs as the host had it at launch.
    first_configs: Vec<(PathBuf, Vec<u8>)>,
    /// The records with held changes that were read for the copies.
    seen: Vec<Record>,
    pub mounts: Vec<CopyMount>,
    /// The held changes that the run goes on from, and those that it does not because the host's file has changed.
    pub inherited: Vec<PathBuf>,
    pub outdated: Vec<PathBuf>,
    /// Each writable path that has no copy, and so stays read-only, with the cause.
    pub uncopied: Vec<(PathBuf, String)>,
    pub warnings: Vec<String>,
}

impl PrivateCopies {
    pub fn new(homes: &Path, run: &RunId) -> Self {
        Self {
            homes: fs::canonicalize(homes).unwrap_or(homes.into()),
            directory: None,
            manifest: Manifest { run: run.clone(), boot_id: String::new(), copies: Vec::new() },
            total: Amount::default(),
            first_configs: Vec::new(),
            seen: Vec::new(),
            mounts: Vec::new(),
            inherited: Vec::new(),
            outdated: Vec::new(),
            uncopied: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// The mounts that [`Self::make`] will most likely come to, once this has made their directory.
    pub fn expect(&mut self, paths: &[ProtectedPath]) -> Vec<CopyMount> {
        let mut mounts = Vec::new();
        for (number, protected) in paths.iter().enumerate().filter(|(_, it)| it.is_writable) {
            mounts.push(protected.mount(number, protected.path.is_dir()));
        }
        if mounts.is_empty() || self.open_directory().is_err() {
            return Vec::new();
        }
        mounts.sort_by(|a, b| a.path.cmp(&b.path));
        mounts
    }

    pub fn make(&mut self, paths: &[ProtectedPath]) {
        if paths.is_empty() {
            return;
        }
        match collect_abandoned(&self.homes) {
            Ok(warnings) => self.warnings = warnings,
            Err(error) => {
                self.warnings.push(format!("cannot look for the held changes of lost runs: {error}"))
            }
        }
        for (number, protected) in paths.iter().enumerate() {
            if let Err(error) = self.add(number, protected) {
                self.uncopied.push((protected.path.clone(), error.to_string()));
            }
        }
        if let Some((directory, _)) = &self.directory
            && let Err(error) = self.manifest.write(directory)
        {
            self.uncopied.extend(self.mounts.drain(..).map(|mount| (mount.path, error.to_string())));
            self.manifest.copies.clear();
            self.inherited.clear();
        }
        self.mounts.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Those of `paths` that have held changes, for a run that can have no copies.
    pub fn unseen_without_copies(homes: &Path, paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let store = HeldStore::in_homes(homes);
        let is_held = |path: &PathBuf| {
            store.has_record(path)
                && Root::at(path)
                    .and_then(|root| store.load(&root))
                    .is_ok_and(|record| !record.changes.is_empty())
        };
        paths.filter(is_held).collect()
    }

    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_ref().map(|(path, _)| path.as_path())
    }

    fn add(&mut self, number: usize, protected: &ProtectedPath) -> io::Result<()> {
        let ProtectedPath { path, is_writable, kept, open_inside } = protected;
        let root = Root::at(path)?;
        let record = HeldStore::in_homes(&self.homes).load(&root)?;
        if !is_writable && record.changes.is_empty() {
            return Ok(());
        }
        let is_full = self.total.entries > MAX_TOTAL.entries || self.total.bytes > MAX_TOTAL.bytes;
        if (is_full || self.mounts.len() >= MAX_COPIES) && record.changes.is_empty() {
            return Err(io::Error::other("the run has too many protected files to copy them all"));
        }
        let left_out: Vec<_> =
            kept.iter().map(|(name, _)| name).chain(open_inside).cloned().map(Name).collect();
        let host = read_tree(path, &left_out, if record.changes.is_empty() { MAX_COPY } else { MAX_HELD })?;
        let mount = match host.get(&Name::default()) {
            Some(Content::Directory) => protected.mount(number, true),
            Some(Content::File { .. }) => protected.mount(number, false),
            Some(Content::Link(_)) | None => return Err(io::Error::other("it is no file or directory")),
        };
        let form = mount.form;
        let (given, inherited) = self.with_held_changes(&host, &record, &left_out);
        let text = |tree: &Tree| Some(Chunk(tree.get(&Name::default())?.bytes()?.into()));
        let config = match (text(&host), text(&given)) {
            (Some(host), Some(given)) if form == CopyForm::GitConfig => Some(ConfigTexts { host, given }),
            _ => None,
        };
        let (host, is_writable) = (digests(&host), *is_writable);
        let copy =
            PrivateCopy { number, root, form, is_writable, left_out, host, given: digests(&given), config };

        let directory = self.open_directory()?;
        fill(&directory, &copy, &given)?;
        for (name, is_dir) in kept {
            let mount_point = copy.path(&directory).join(name);
            disk::make_dirs(mount_point.parent().unwrap_or(&directory), 0o755)?;
            if *is_dir { fs::create_dir(mount_point) } else { fs::write(mount_point, "") }?;
        }
        self.total.entries += given.len();
        self.total.bytes += given.values().filter_map(Content::bytes).map(|it| it.len() as u64).sum::<u64>();
        self.inherited.extend(inherited);
        self.mounts.push(mount);
        if !record.changes.is_empty() {
            self.seen.push(record);
        }
        if let Some(texts) = &copy.config {
            self.first_configs.push((path.clone(), texts.host.0.clone()));
        }
        self.manifest.copies.push(copy);
        Ok(())
    }

    /// `host` with the changes in `record`, and the paths of those changes.
    fn with_held_changes(&mut self, host: &Tree, record: &Record, left_out: &[Name]) -> (Tree, Vec<PathBuf>) {
        let (mut given, mut inherited) = (host.clone(), Vec::new());
        let staged = if record.changes.is_empty() { None } else { Staged::around(&record.root.path) };
        for (name, change) in &record.changes {
            let version = staged.as_ref().map(|it| it.version(&name.below(&record.root.path)));
            let applied = change.applied_to(host.get(name), version.as_deref());
            let is_left_out = left_out.iter().any(|other| name.0.starts_with(&other.0));
            if is_left_out || applied.content.as_ref() == host.get(name) {
                continue;
            }
            if applied.has_conflict {
                self.outdated.push(name.below(&record.root.path));
                continue;
            }
            match applied.content {
                Some(content) => given.insert(name.clone(), content),
                None => given.remove(name),
            };
            if !is_implied(&record.changes, name) {
                inherited.push(name.below(&record.root.path));
            }
        }
        // The host may have removed a directory that a held file is in, or filled one whose removal is held.
        let parents = given.keys().flat_map(|name| name.0.ancestors().skip(1));
        for parent in parents.map(|parent| Name(parent.into())).collect::<Vec<_>>() {
            given.insert(parent, Content::Directory);
        }
        (given, inherited)
    }

    /// Lets the run's id stand for the held changes that it has seen.
    pub fn note_as_later_run(&mut self) {
        let store = HeldStore::in_homes(&self.homes);
        for seen in self.seen.drain(..) {
            let note = || {
                let _lock = store.lock()?;
                let mut record = store.load(&seen.root)?;
                if record.changes == seen.changes {
                    record.add_later_run(&self.manifest.run);
                    store.save(&record)?;
                }
                io::Result::Ok(())
            };
            if let Err(error) = note() {
                self.warnings.push(format!(
                    "`pinfold apply` needs an earlier run's id for the held changes to {:?}: {error}",
                    seen.root.path
                ));
            }
        }
    }

    fn open_directory(&mut self) -> io::Result<PathBuf> {
        let path = self.homes.join(COPIES).join(self.manifest.run.as_str());
        while self.directory.is_none() {
            disk::make_dirs(&path, 0o700)?;
            // Until the lock is taken, another keeper may take the directory for abandoned, and remove it.
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            lock.lock()?;
            if is_still_at(&lock, &path) {
                fs::create_dir(path.join(SHARED_COPIES))?;
                self.manifest.boot_id = process::boot_id()?;
                self.directory = Some((path.clone(), lock));
            }
        }
        Ok(path)
    }

    /// Gives the run what has changed on the host, wherever the run has not changed the same file or key. Returns each
    /// path that could not be brought up to date, with the cause. After `WouldBlock`, a later call may succeed.
    pub fn refresh(&mut self) -> Vec<(PathBuf, io::Error)> {
        let Some((directory, _)) = &self.directory else { return Vec::new() };
        let (mut failures, mut has_changed) = (Vec::new(), false);
        for copy in &mut self.manifest.copies {
            match refresh(directory, copy) {
                Ok(changed) => has_changed |= changed,
                Err(error) => {
                    has_changed = true;
                    failures.push((copy.root.path.clone(), error));
                }
            }
        }
        if has_changed && let Err(error) = self.manifest.write(directory) {
            failures.push((directory.clone(), error));
        }
        failures
    }

    /// Whether `path` is a git config in which the host has changed nothing but tracking since the launch, as
    /// the end of another run does.
    pub fn only_tracking_has_changed(&self, path: &Path) -> bool {
        let Some((_, first)) = self.first_configs.iter().find(|(config, _)| config == path) else {
            return false;
        };
        let Ok(Some(Content::File { bytes, .. })) = content::read(path) else { return false };
        match (EditableConfig::parse(first), EditableConfig::parse(&bytes.0)) {
            (Some(earlier), Some(later)) => tracking::differs_only_in_tracking(&earlier, &later),
            _ => false,
        }
    }

    /// For when every process of the run is gone. Calling it again does nothing.
    pub fn collect(&mut self) -> Collected {
        match self.directory.take() {
            Some((directory, _lock)) => collect(&self.homes, &directory, &self.manifest),
            None => Collected::default(),
        }
    }
}

impl Drop for PrivateCopies {
    fn drop(&mut self) {
        self.collect();
    }
}

fn is_git_config(path: &Path) -> bool {
    (path.ends_with("config") || path.ends_with("config.worktree")) && path.with_file_name("HEAD").exists()
}

/// Writes `given` as the copy.
fn fill(directory: &Path, copy: &PrivateCopy, given: &Tree) -> io::Result<()> {
    let top = copy.path(directory);
    if copy.form == CopyForm::GitConfig {
        let number = copy.number.to_string();
        fs::create_dir(directory.join(SHARED_COPIES).join(&number))?;
        symlink(Path::new(COPIES_INSIDE).join(&number).join("config"), directory.join(&number))?;
    }
    if given.is_empty() {
        if copy.form == CopyForm::Directory { fs::create_dir(&top) } else { fs::write(&top, "") }?;
        fs::write(copy.removal_marker(directory), "")?;
    }
    for (name, content) in given {
        let is_program = matches!(content, Content::File { mode, .. } if mode & 0o100 != 0);
        if is_program
            && name.0.extension().is_none_or(|it| it != "sample")
            && disk::forbids_programs(directory)?
        {
            return Err(io::Error::other(
                "it holds programs, and pinfold's state directory is mounted noexec",
            ));
        }
        if let Some(file) = content::write(&name.below(&top), content)?
            && copy.host.get(name) == copy.given.get(name)
            && let Ok(modified) = name.below(&copy.root.path).symlink_metadata().and_then(|it| it.modified())
        {
            file.set_modified(modified)?;
        }
    }
    Ok(())
}
