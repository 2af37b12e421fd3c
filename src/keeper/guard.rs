//! Watches the files that a run must not change or see. It records a protected one that changes, and never
//! restores it, since the user may be the writer. It ends the run when a denied one loses its cover.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::sleep;

use super::journal::Journal;
use crate::{
    model::{Access, EventKind, Outcome, Reason},
    sandbox::{Resolved, glob, is_usual_commondir, walk::walk},
    sys::watch::Watch,
};

/// A shorter run is looked at only when it ends: closing a watch takes the kernel longer than such a run.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// A workspace is a busy place, so changes are gathered for this long.
const SETTLE: Duration = Duration::from_millis(25);
/// For a user who has used up the host's watches.
const POLL: Duration = Duration::from_millis(250);
/// Of one protected directory, and of events in one run.
const MAX_ENTRIES: usize = 2000;
const MAX_EVENTS: usize = 200;

pub struct Guard {
    /// What a mount covers. Holding each open keeps its inode's number from being used again.
    covers: Vec<(PathBuf, Access, OwnedFd)>,
    patterns: Vec<(PathBuf, PathBuf)>,
    /// Each protected path as the patterns last expanded, and a digest of each file at or under those.
    roots: BTreeSet<PathBuf>,
    files: BTreeMap<PathBuf, u64>,
    reported: BTreeSet<PathBuf>,
}

impl Guard {
    /// `by_mounts` says whether covers are mounts, which fall away when the host replaces their file.
    pub fn new(resolved: &mut Resolved, by_mounts: bool) -> Self {
        let Resolved { plan, handles, protected, .. } = resolved;
        let held = |cover: &crate::model::Grant| {
            Some((cover.path.clone(), cover.access, handles.remove(&cover.path)?))
        };
        let covers = plan.covers().filter(|_| by_mounts).filter_map(held).collect();
        // No mount covers these, so that one has appeared is all that can be said.
        let uncovered = plan.absent.iter().filter(|it| by_mounts && it.access == Access::Deny);
        protected.extend(
            uncovered.filter(|it| !it.origin.is_built_in()).map(|it| (it.path.clone(), PathBuf::new())),
        );
        let mut guard = Self {
            covers,
            patterns: std::mem::take(protected),
            roots: BTreeSet::new(),
            files: BTreeMap::new(),
            reported: BTreeSet::new(),
        };
        guard.expand();
        guard.files = guard.survey().0;
        guard
    }

    fn replaced(&self) -> impl Iterator<Item = &(PathBuf, Access, OwnedFd)> {
        self.covers.iter().filter(|(path, _, held)| {
            let (now, then) = (fs::symlink_metadata(path), nix::sys::stat::fstat(held));
            now.is_ok_and(|now| then.is_ok_and(|then| now.ino() != then.st_ino))
        })
    }

    /// Whether a covered file was replaced since the plan was made, so that a sandbox built on it is unsound.
    pub fn is_stale(&self) -> bool {
        self.replaced().next().is_some()
    }

    /// Returns only on a breach.
    pub async fn watch(&mut self, journal: &Journal) -> Outcome {
        if self.patterns.is_empty() && self.covers.iter().all(|(_, access, _)| *access != Access::Deny) {
            return std::future::pending().await;
        }
        sleep(FIRST_LOOK).await;
        let watch = Watch::new().ok();
        loop {
            let denied = self
                .covers
                .iter()
                .filter(|(_, access, _)| *access == Access::Deny)
                .filter_map(|(path, ..)| path.parent());
            let above =
                self.roots.iter().filter_map(|root| root.ancestors().skip(1).find(|above| above.is_dir()));
            let directories: BTreeSet<_> =
                self.survey().1.into_iter().chain(above.chain(denied).map(PathBuf::from)).collect();
            // Watched first and compared second, so that nothing falls between the two.
            let watched = watch
                .as_ref()
                .filter(|watch| directories.iter().all(|directory| watch.add(directory).is_ok()));
            if let Some(breach) = self.check(journal) {
                return breach;
            }
            match watched {
                Some(watch) => watch.changed(SETTLE).await,
                None => sleep(POLL).await,
            }
        }
    }

    /// The look after the run, which also finds what a glob has come to match.
    pub fn finish(mut self, journal: &Journal) -> Option<Outcome> {
        self.expand();
        self.check(journal)
    }

    fn check(&mut self, journal: &Journal) -> Option<Outcome> {
        let now = self.survey().0;
        for path in now.keys().chain(self.files.keys()).filter(|path| now.get(*path) != self.files.get(*path))
        {
            if self.reported.len() < MAX_EVENTS
                && !is_usual_commondir(path)
                && self.reported.insert(path.clone())
            {
                journal.event(&EventKind::Tampered { path: path.to_string_lossy().into() });
            }
        }
        let (path, ..) = self.replaced().find(|(_, access, _)| *access == Access::Deny)?;
        let message = format!(
            "{path:?} is denied, and was replaced from outside, which uncovered it; denying the directory above it avoids this"
        );
        Some(Outcome::imposed(Reason::SandboxBreach, message))
    }

    fn expand(&mut self) {
        let expand = |(base, pattern): &(PathBuf, PathBuf)| glob::expand(base, pattern).unwrap_or_default();
        self.roots.extend(self.patterns.iter().flat_map(expand));
    }

    /// A digest of each protected file that exists, and the protected directories.
    fn survey(&self) -> (BTreeMap<PathBuf, u64>, BTreeSet<PathBuf>) {
        let (mut files, mut directories) = (BTreeMap::new(), BTreeSet::new());
        for root in &self.roots {
            let (mut ahead, mut seen) = (vec![root.clone()], 0);
            while let Some(path) = ahead.pop().filter(|_| seen < MAX_ENTRIES) {
                seen += 1;
                let Ok(own) = fs::symlink_metadata(&path) else { continue };
                // A protected link is followed, and one inside a protected directory is not descended into.
                if own.is_dir() || (own.is_symlink() && path == *root && path.is_dir()) {
                    ahead.extend(
                        fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()),
                    );
                    directories.insert(path.clone());
                }
                if !own.is_dir() {
                    files.insert(path.clone(), digest(&path, own));
                }
            }
        }
        (files, directories)
    }
}

/// A writer can set a file's other times back, but not the time of its last change.
fn digest(path: &Path, own: fs::Metadata) -> u64 {
    let (mut digest, is_link) = (DefaultHasher::new(), own.is_symlink());
    let file = if is_link { fs::metadata(path).ok().filter(|file| !file.is_dir()) } else { Some(own) };
    file.map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())).hash(&mut digest);
    is_link.then(|| walk(path).real).hash(&mut digest);
    digest.finish()
}
