//! One look at a run's protected files, and what differs between two looks. A place that could not be seen is
//! neither empty nor changed.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::workspace::{AGENT_WORKTREES, Shortfall, is_absent};

/// Of the entries below one pattern's matches.
pub const MAX_ENTRIES: usize = 10_000;
/// A path counts as one entry more for each of this many bytes, which bounds the memory.
const BYTES_AN_ENTRY: usize = 256;
/// A directory with more entries waits for the smaller ones, so that it does not use up their share.
const LARGE: usize = 200;

/// The state of one file or directory.
#[derive(Clone, Copy, PartialEq)]
struct Mark {
    digest: u64,
    changed_at: SystemTime,
}

impl Mark {
    /// A writer can set a file's other times back, but not the time of its last change.
    fn of(found: &fs::Metadata) -> Self {
        let mut digest = DefaultHasher::new();
        (found.dev(), found.ino(), found.size(), found.mode(), found.mtime(), found.mtime_nsec())
            .hash(&mut digest);
        let since_epoch = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
        Self { digest: digest.finish(), changed_at: SystemTime::UNIX_EPOCH + since_epoch }
    }

    /// Of where a link leads, and of the file that is there.
    fn of_link(
        path: &Path,
        own: &fs::Metadata,
        target: Option<&(PathBuf, fs::Metadata)>,
    ) -> io::Result<Self> {
        let file = target.filter(|(_, found)| !found.is_dir()).map(|(_, found)| Self::of(found));
        let mut digest = DefaultHasher::new();
        (fs::read_link(path)?, target.map(|(real, _)| real)).hash(&mut digest);
        file.map(|file| (file.digest, file.changed_at)).hash(&mut digest);
        let own = Self::of(own).changed_at;
        Ok(Self { digest: digest.finish(), changed_at: file.map_or(own, |file| file.changed_at.max(own)) })
    }

    fn is_same(self, other: Self, is_link: bool) -> bool {
        // A link that is made again to the same place changes nothing.
        self.digest == other.digest && (is_link || self.changed_at == other.changed_at)
    }
}

/// What lies at and below one pattern's matches.
#[derive(Default)]
pub struct Survey {
    /// Each with whether it is a link.
    files: BTreeMap<PathBuf, (Mark, bool)>,
    directories: BTreeMap<PathBuf, Mark>,
    /// The directories whose mode keeps their entries from being seen.
    closed: BTreeSet<PathBuf>,
    /// Each path at or below which something may be missing, with the cause.
    unseen: BTreeMap<PathBuf, String>,
    /// Whether an error caused any of those, which may pass with no notice from the kernel.
    pub has_errors: bool,
    /// The directories that hold the targets of links.
    link_targets: BTreeSet<PathBuf>,
}

impl Survey {
    /// A link to a directory is followed if it is a root, or leads into one of `writable`.
    pub fn of(roots: &BTreeSet<PathBuf>, writable: &[PathBuf]) -> Self {
        let mut walk = Walk {
            survey: Self::default(),
            writable,
            left: MAX_ENTRIES,
            small: VecDeque::new(),
            large: VecDeque::new(),
            followed: BTreeSet::new(),
        };
        for root in roots {
            if let Err(error) = walk.visit(root, true) {
                walk.survey.missed(root, &error);
            }
        }
        loop {
            if let Some(directory) = walk.small.pop_front() {
                walk.enter(directory, LARGE);
            } else if let Some(directory) = walk.large.pop_front() {
                walk.enter(directory, MAX_ENTRIES);
            } else {
                return walk.survey;
            }
        }
    }

    pub fn note(&mut self, shortfall: Shortfall) {
        self.unseen.insert(shortfall.path, shortfall.cause);
    }

    pub fn missed(&mut self, path: &Path, error: &io::Error) {
        if !is_absent(error) {
            self.note(Shortfall::new(path, error));
            self.has_errors = true;
        }
    }

    pub fn shortfalls(&self) -> impl Iterator<Item = Shortfall> {
        self.unseen.iter().map(|(path, cause)| Shortfall::new(path, cause))
    }

    /// The directories in which a change may be a change to these files.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.directories.keys().chain(&self.link_targets)
    }

    /// Adds to `digest` all that shows a change in the files or directories.
    pub fn add_to(&self, digest: &mut DefaultHasher) {
        for (path, (mark, _)) in &self.files {
            (path, mark.digest, mark.changed_at).hash(digest);
        }
        for path in self.directories.keys() {
            path.hash(digest);
        }
    }

    fn has_seen(&self, path: &Path) -> bool {
        self.unseen.is_empty() || !path.ancestors().any(|above| self.unseen.contains_key(above))
    }

    /// The paths that are known to have changed since `before`, which was taken at `began`. Shallow ones come first.
    pub fn changes<'a>(&'a self, before: &'a Self, began: SystemTime) -> Vec<&'a PathBuf> {
        let is_new = |path: &Path, mark: &Mark| before.has_seen(path) || mark.changed_at > began;
        let mut changes = Vec::new();
        for (path, (mark, is_link)) in &self.files {
            let has_changed = match before.files.get(path) {
                // A link whose target could not be seen.
                Some(_) if self.unseen.contains_key(path) || before.unseen.contains_key(path) => {
                    mark.changed_at > began
                }
                Some((old, _)) => !mark.is_same(*old, *is_link),
                None => is_new(path, mark),
            };
            if has_changed {
                changes.push(path);
            }
        }
        changes.extend(
            before.files.keys().filter(|path| !self.files.contains_key(*path) && self.has_seen(path)),
        );
        // A closed directory stands for the files that it may hold.
        for (path, mark) in self.directories.iter().filter(|(path, _)| self.closed.contains(*path)) {
            if before.directories.get(path).map_or_else(|| is_new(path, mark), |old| old != mark) {
                changes.push(path);
            }
        }
        changes.sort_by_cached_key(|path| path.components().count());
        changes
    }
}

struct Walk<'a> {
    survey: Survey,
    writable: &'a [PathBuf],
    /// Of [`MAX_ENTRIES`].
    left: usize,
    small: VecDeque<PathBuf>,
    large: VecDeque<PathBuf>,
    /// The directories that links have led to.
    followed: BTreeSet<PathBuf>,
}

impl Walk<'_> {
    fn visit(&mut self, path: &Path, is_root: bool) -> io::Result<()> {
        let own = fs::symlink_metadata(path)?;
        if own.is_dir() && !is_root && path.ends_with(AGENT_WORKTREES) {
            return Ok(());
        }
        if own.is_dir() {
            self.survey.directories.insert(path.into(), Mark::of(&own));
            self.small.push_back(path.into());
        } else if own.is_symlink() {
            self.visit_link(path, &own, is_root)?;
        } else {
            self.survey.files.insert(path.into(), (Mark::of(&own), false));
        }
        Ok(())
    }

    fn visit_link(&mut self, path: &Path, own: &fs::Metadata, is_root: bool) -> io::Result<()> {
        let target = match fs::canonicalize(path).and_then(|real| Ok((fs::metadata(&real)?, real))) {
            Ok((found, real)) => Some((real, found)),
            Err(error) if is_absent(&error) => None,
            // The link itself is known, and may be new.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    || error.raw_os_error() == Some(libc::ENAMETOOLONG) =>
            {
                self.survey.missed(path, &error);
                None
            }
            Err(error) => return Err(error),
        };
        self.survey.files.insert(path.into(), (Mark::of_link(path, own, target.as_ref())?, true));
        let Some((real, found)) = target else { return Ok(()) };
        let is_writable = self.writable.iter().any(|top| real.starts_with(top));
        if !found.is_dir() {
            if is_writable {
                self.survey.link_targets.extend(real.parent().map(PathBuf::from));
            }
        } else if is_root {
            self.survey.directories.insert(path.into(), Mark::of(&found));
            self.small.push_back(path.into());
        } else if is_writable && !path.starts_with(&real) && self.followed.insert(real) {
            self.survey.directories.insert(path.into(), Mark::of(&found));
            self.large.push_back(path.into());
        }
        Ok(())
    }

    /// Visits the entries of `directory`, or puts it off if it has more than `most`.
    fn enter(&mut self, directory: PathBuf, most: usize) {
        let listed = match self.left {
            0 => return self.run_out(&directory),
            left => list(&directory, most.min(left) + 1),
        };
        let paths = match listed {
            Ok(paths) => paths,
            Err(error) => return self.cannot_enter(directory, &error),
        };
        if most == LARGE && paths.len() > LARGE {
            // Listing has a cost too, or very many large directories would have no bound.
            self.left = self.left.saturating_sub(LARGE / 10);
            return self.large.push_back(directory);
        }
        for path in paths {
            if self.left == 0 {
                return self.run_out(&directory);
            }
            self.left = self.left.saturating_sub(1 + path.as_os_str().len() / BYTES_AN_ENTRY);
            match self.visit(&path, false) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return self.cannot_enter(directory, &error);
                }
                Err(error) => self.survey.missed(&path, &error),
            }
        }
    }

    fn run_out(&mut self, directory: &Path) {
        let cause =
            format!("the protected directory has over {MAX_ENTRIES} entries, or fewer with long paths");
        self.survey.note(Shortfall::new(directory, cause));
    }

    fn cannot_enter(&mut self, directory: PathBuf, error: &io::Error) {
        self.survey.missed(&directory, error);
        if error.kind() == io::ErrorKind::PermissionDenied {
            self.survey.closed.insert(directory);
        }
    }
}

/// Up to `most` entries, in order, so that two looks follow the same links.
fn list(directory: &Path, most: usize) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)?.take(most) {
        paths.push(entry?.path());
    }
    paths.sort();
    Ok(paths)
}
