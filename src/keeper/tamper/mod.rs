//! Watches the files that a run must not change or see. It records a protected one that changes, and never
//! restores it, since the user may be the writer. It ends the run when a denied one loses its cover. Where an error
//! or a bound keeps it from seeing, it warns.

mod record;
mod survey;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    hash::{DefaultHasher, Hasher},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use tokio::time::sleep;

use self::{record::TamperLog, survey::Survey};
use super::logger::RunLogger;
use crate::{
    model::{Access, CopyMount, EventKind, Outcome, Reason},
    sandbox::Resolved,
    sys::watch::Watch,
    workspace::{FileId, Shortfall, glob, held::PrivateCopies, is_absent, is_usual_commondir},
};

/// A shorter run is looked at only when it ends: closing a watch takes the kernel longer than such a run.
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// A workspace is a busy place, so changes are gathered for this long.
const DEBOUNCE: Duration = Duration::from_millis(25);
/// For when the kernel cannot give notice of every change.
const POLL: Duration = Duration::from_millis(250);
/// After a look, the monitor rests this many times as long as the look took.
const REST: u32 = 20;
/// With more directories the monitor polls, and leaves the user's allowance of watches to their other programs.
const MAX_WATCHES: usize = 2000;
/// Of one pattern.
const MAX_MATCHES: usize = 10_000;

/// What a mount covers.
struct Cover {
    path: PathBuf,
    access: Access,
    /// `None` if it could not be told.
    file: Option<FileId>,
    /// Holding it open keeps its inode's number from being used again.
    _held: Option<File>,
    has_warned: bool,
}

impl Cover {
    fn is_replaced(&self) -> io::Result<bool> {
        match fs::symlink_metadata(&self.path) {
            Ok(now) => Ok(Some(FileId::of(&now)) != self.file),
            Err(error) if is_absent(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// One protected pattern.
struct Protected {
    base: PathBuf,
    pattern: PathBuf,
    /// All that it has been found to match.
    roots: BTreeSet<PathBuf>,
    before: Survey,
}

impl Protected {
    /// Adds the pattern's present matches to its roots, and returns where the search fell short.
    fn expand(&mut self) -> Vec<Shortfall> {
        match glob::search_wholes(&self.base, &self.pattern, MAX_MATCHES, &|_| true) {
            Ok(matches) => {
                let shortfalls = matches.shortfalls().cloned().collect();
                self.roots.extend(matches.paths);
                shortfalls
            }
            Err(error) => vec![Shortfall::new(&self.base, error)],
        }
    }
}

pub struct TamperMonitor {
    covers: Vec<Cover>,
    protected: Vec<Protected>,
    /// The tops of what the run can write.
    writable: Vec<PathBuf>,
    began: SystemTime,
    record: TamperLog,
    /// Of the protected files at the last look.
    digest: Option<u64>,
}

impl TamperMonitor {
    /// `by_mounts` says whether covers are mounts, which fall away when the host replaces their file.
    /// `recovered` has the paths that init covers again when that happens.
    pub fn new(resolved: &mut Resolved, by_mounts: bool, recovered: &[CopyMount]) -> Self {
        let Resolved { plan, handles, unheld, protected, .. } = resolved;
        let (mut covers, mut patterns) = (Vec::new(), std::mem::take(protected));
        if by_mounts {
            for cover in plan.covers().filter(|cover| recovered.iter().all(|copy| copy.path != cover.path)) {
                let held = handles.remove(&cover.path).map(File::from);
                let file = match &held {
                    Some(held) => held.metadata().ok().map(|found| FileId::of(&found)),
                    None => unheld.get(&cover.path).copied(),
                };
                covers.push(Cover {
                    path: cover.path.clone(),
                    access: cover.access,
                    file,
                    _held: held,
                    has_warned: false,
                });
            }
            // No mount covers these, so that one has appeared is all that can be said.
            let uncovered =
                plan.absent.iter().filter(|it| it.access == Access::Deny && !it.origin.is_built_in());
            patterns.extend(uncovered.map(|it| (it.path.clone(), PathBuf::new())));
        }
        patterns.sort_by_cached_key(|(base, pattern)| base.join(pattern));
        let granted = plan.grants.iter().filter(|it| it.access == Access::Write && !it.is_pinned_parent());
        let writable: Vec<_> = granted.map(|it| it.path.clone()).chain([plan.workspace.clone()]).collect();
        let record =
            TamperLog::new(patterns.iter().map(|(base, pattern)| base.join(pattern).components().collect()));
        let (began, mut protected) = (SystemTime::now(), Vec::new());
        for (base, pattern) in patterns {
            let mut one = Protected { base, pattern, roots: BTreeSet::new(), before: Survey::default() };
            let shortfalls = one.expand();
            one.before = Survey::of(&one.roots, &writable);
            for shortfall in shortfalls {
                one.before.note(shortfall);
            }
            protected.push(one);
        }
        Self { covers, protected, writable, began, record, digest: None }
    }

    /// Whether a covered file was replaced since the plan was made, so that a sandbox built on it is unsound.
    pub fn is_stale(&self) -> bool {
        self.covers.iter().any(|cover| cover.is_replaced().unwrap_or(true))
    }

    /// Passes the host's changes on to `copies`, and returns only on a breach.
    pub async fn watch(&mut self, copies: &mut PrivateCopies, logger: &RunLogger) -> Outcome {
        if self.protected.is_empty() && self.covers.iter().all(|cover| cover.access != Access::Deny) {
            return std::future::pending().await;
        }
        sleep(FIRST_LOOK).await;
        let (watch, mut known, mut outdated) = (Watch::new().ok(), BTreeSet::new(), BTreeSet::new());
        loop {
            // Watched first and compared second, so that nothing falls between the two.
            let began = Instant::now();
            let watching = watch.as_ref().filter(|watch| add_all(watch, &known));
            let earlier = self.digest;
            let (directories, is_whole) = self.look(copies, logger);
            if self.digest != earlier {
                for (path, error) in copies.refresh() {
                    if error.kind() == io::ErrorKind::WouldBlock {
                        self.digest = None;
                    } else if outdated.insert(path.clone()) {
                        logger.event(&EventKind::warning(format!(
                            "the run may not see the host's changes to {path:?}: {error}"
                        )));
                    }
                }
            }
            let has_more = !directories.is_subset(&known);
            known = directories;
            let rested = Instant::now() + began.elapsed() * REST;
            if let Some(breach) = self.breach(logger) {
                return breach;
            }
            match watching {
                Some(_) if has_more => sleep(DEBOUNCE).await,
                // An overflow of the kernel's queue is a notice too, and every notice leads to a whole look.
                Some(watch) if is_whole && self.digest.is_some() => watch.changed(DEBOUNCE).await,
                _ => sleep(POLL).await,
            }
            // A breach does not wait for the rest to end.
            while Instant::now() < rested {
                if let Some(breach) = self.breach(logger) {
                    return breach;
                }
                sleep(DEBOUNCE).await;
            }
        }
    }

    /// The look after the run, which also finds what a glob has come to match.
    pub fn finish(mut self, copies: &PrivateCopies, logger: &RunLogger) -> Option<Outcome> {
        for (at, protected) in self.protected.iter_mut().enumerate() {
            for shortfall in protected.expand() {
                self.record.fell_short(at, &shortfall, logger);
            }
        }
        self.look(copies, logger);
        let breach = self.breach(logger);
        self.record.finish(logger);
        breach
    }

    /// Records what has changed. Returns the directories to watch, and whether no error got in the way.
    fn look(&mut self, copies: &PrivateCopies, logger: &RunLogger) -> (BTreeSet<PathBuf>, bool) {
        let mut digest = DefaultHasher::new();
        let (mut directories, mut is_whole) = (BTreeSet::new(), true);
        for (at, Protected { roots, before, .. }) in self.protected.iter().enumerate() {
            let mut now = Survey::of(roots, &self.writable);
            now.add_to(&mut digest);
            let mut unread = Vec::new();
            for path in now.changes(before, self.began) {
                if self.record.knows(path) || copies.only_tracking_has_changed(path) {
                    continue;
                }
                match is_usual_commondir(path) {
                    Ok(true) => {}
                    Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                        unread.push((path.clone(), error));
                    }
                    Ok(false) | Err(_) => self.record.changed(at, path, logger),
                }
            }
            for (path, error) in unread {
                now.missed(&path, &error);
            }
            is_whole &= !now.has_errors;
            for shortfall in now.shortfalls().chain(before.shortfalls()) {
                self.record.fell_short(at, &shortfall, logger);
            }
            directories.extend(now.directories().cloned());
            directories.extend(roots.iter().filter_map(|root| nearest_directory_above(root)));
        }
        self.digest = Some(digest.finish());
        let denied = self.covers.iter().filter(|cover| cover.access == Access::Deny);
        directories.extend(denied.filter_map(|cover| cover.path.parent().map(PathBuf::from)));
        (directories, is_whole)
    }

    fn breach(&mut self, logger: &RunLogger) -> Option<Outcome> {
        for cover in self.covers.iter_mut().filter(|cover| cover.access == Access::Deny) {
            let path = &cover.path;
            match cover.is_replaced() {
                Ok(true) => {
                    let message = format!(
                        "{path:?} is denied, and was replaced from outside, which uncovered it; denying the directory above it avoids this"
                    );
                    return Some(Outcome::imposed(Reason::SandboxBreach, message));
                }
                Err(error) if !cover.has_warned => {
                    logger.event(&EventKind::warning(format!(
                        "the watch on the denied {path:?} is incomplete: {error}; if it is replaced from outside, the run may read it"
                    )));
                    cover.has_warned = true;
                }
                Ok(false) | Err(_) => {}
            }
        }
        None
    }
}

/// Whether the kernel will give notice of changes in all of `directories`.
fn add_all(watch: &Watch, directories: &BTreeSet<PathBuf>) -> bool {
    directories.len() <= MAX_WATCHES && directories.iter().all(|directory| watch.add(directory).is_ok())
}

fn nearest_directory_above(path: &Path) -> Option<PathBuf> {
    path.ancestors().skip(1).find(|above| above.is_dir()).map(PathBuf::from)
}
