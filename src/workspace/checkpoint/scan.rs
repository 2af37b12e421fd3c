//! Reads a workspace into the store. It holds one directory's entries for each level that it is in, and reads only the
//! files whose stamp differs from an earlier checkpoint's.

use std::{
    collections::BTreeMap,
    io,
    os::{fd::AsFd, unix::ffi::OsStringExt},
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::readlinkat,
    sys::stat::{FileStat, fstat},
};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    coverage::{Coverage, Filter},
    entry::{Entry, access_of, kind_of, open_above, stamp_of},
    store::Store,
    tree::{Name, Node, SkipReason, Stamp, Tree, as_path, is_directory, skip_reason},
};
use crate::{
    ipc::checkpoint::TIME_LIMIT,
    model::{Size, Span},
};

const MAX_DEPTH: usize = 200;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_NAMED: usize = 100;
const MAX_THREADS: usize = 4;
/// A directory with one of these in it is a cache, a virtual environment or a conda environment.
const MARKS_OF_REBUILDABLE: [&[u8]; 3] = [b"CACHEDIR.TAG", b"pyvenv.cfg", b"conda-meta"];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Finds out whether `Start` would have room, and saves nothing.
    Measure,
    Start,
    /// The agent may be at work, so no mode is changed, even for a moment.
    Live,
    End,
    /// Saves whatever an undo may replace, however large.
    Undo,
}

pub struct Scan<'a> {
    pub store: &'a Store,
    pub coverage: &'a Coverage,
    pub purpose: Purpose,
    /// A checkpoint whose files need not be read again.
    pub cache: &'a Tree,
    /// What this covers stays covered, so an agent cannot hide a directory by making it look rebuildable.
    pub base: &'a Tree,
    /// An undo's own temporary file.
    pub ignored: &'a [u8],
    /// The most bytes to copy.
    pub room: u64,
    pub cancelled: &'a AtomicBool,
}

pub struct Scanned {
    pub tree: Tree,
    pub files: u64,
    pub bytes: u64,
    /// The first of them, by path. Those that nobody would expect come before the rebuildable ones.
    pub skipped: Vec<(String, String)>,
    pub skipped_count: u64,
}

struct Scanner<'a> {
    scan: Scan<'a>,
    filter: Filter<'a>,
    began: Instant,
    /// In nanoseconds since 1970.
    began_at: i64,
    files: AtomicU64,
    bytes: AtomicU64,
    copied: AtomicU64,
    skipped: Mutex<BTreeMap<(bool, String), SkipReason>>,
    skipped_count: AtomicU64,
}

/// One path, and what earlier checkpoints have there.
#[derive(Clone, Copy)]
struct Place<'a> {
    entry: Entry<'a>,
    path: &'a Path,
    depth: usize,
    cache: Option<&'a Node>,
    base: Option<&'a Node>,
    /// Whether a file of the base was here or above. An undo must remove all that has taken its place.
    replaces_file: bool,
}

impl Scan<'_> {
    pub fn run(self) -> io::Result<Scanned> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let scanner = Scanner {
            filter: Filter::new(self.coverage)?,
            scan: self,
            began: Instant::now(),
            began_at: now.as_nanos() as i64,
            files: 0.into(),
            bytes: 0.into(),
            copied: 0.into(),
            skipped: Mutex::default(),
            skipped_count: 0.into(),
        };
        let threads = std::thread::available_parallelism()?.get().min(MAX_THREADS);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(64 << 20).build();
        let tree = pool.map_err(io::Error::other)?.install(|| scanner.roots())?;
        let skipped = scanner.skipped.into_inner().into_iter();
        Ok(Scanned {
            tree,
            files: scanner.files.into_inner(),
            bytes: scanner.bytes.into_inner(),
            skipped: skipped.map(|((_, path), reason)| (path, reason.words().into())).collect(),
            skipped_count: scanner.skipped_count.into_inner(),
        })
    }
}

impl Scanner<'_> {
    fn roots(&self) -> io::Result<Tree> {
        let mut roots = Tree::new();
        for name in self.scan.coverage.roots() {
            let path = as_path(name);
            let above = open_above(path)?;
            let place = Place {
                entry: Entry::new(&above, path),
                path,
                depth: 0,
                cache: self.scan.cache.get(name),
                base: self.scan.base.get(name),
                replaces_file: false,
            };
            roots.extend(self.visit(place)?.map(|node| (name.clone(), node)));
        }
        Ok(roots)
    }

    /// `None` if the path has gone.
    fn visit(&self, place: Place) -> io::Result<Option<Node>> {
        let node = match self.read(place) {
            Ok(node) => node,
            Err(error) => match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ENOENT) => None,
                // With the last three, something of another kind has just taken its place.
                Some(Errno::EACCES | Errno::EPERM | Errno::ELOOP | Errno::ENOTDIR | Errno::EINVAL) => {
                    Some(Node::skipped(SkipReason::Unreadable))
                }
                Some(_) => {
                    let path = self.scan.coverage.shown(place.path);
                    return Err(io::Error::new(error.kind(), format!("cannot save {path:?}: {error}")));
                }
                None => return Err(error),
            },
        };
        if let Some(Node::Skipped { reason, .. }) = node {
            self.skipped_count.fetch_add(1, Relaxed);
            let mut named = self.skipped.lock();
            named.insert((reason == SkipReason::Rebuildable, self.scan.coverage.shown(place.path)), reason);
            if named.len() > MAX_NAMED {
                named.pop_last();
            }
        }
        Ok(node)
    }

    fn read(&self, mut place: Place) -> io::Result<Option<Node>> {
        if place.depth > 0 && self.filter.is_denied(place.path) {
            return Ok(Some(Node::skipped(SkipReason::Denied)));
        }
        let Some(stat) = place.entry.stat()? else { return Ok(None) };
        place.replaces_file |= matches!(place.base, Some(Node::File { .. } | Node::Link { .. }));
        Ok(Some(match kind_of(&stat) {
            libc::S_IFREG => self.file(place, &stat)?,
            libc::S_IFDIR => self.directory(place, &stat)?,
            libc::S_IFLNK => {
                let target = readlinkat(place.entry.directory, place.entry.name)?;
                Node::Link { target: target.into_vec() }
            }
            _ => Node::skipped(SkipReason::Special),
        }))
    }

    fn must_cover(place: Place) -> bool {
        place.depth == 0 || place.replaces_file || is_directory(place.base)
    }

    fn file(&self, place: Place, stat: &FileStat) -> io::Result<Node> {
        let stamp = stamp_of(stat);
        let skipped = |reason| Ok(Node::Skipped { reason, stamp: Some(stamp) });
        if !Self::must_cover(place) && self.filter.is_skipped(place.path, false) == Some(true) {
            return skipped(SkipReason::Policy);
        }
        let is_at_stake = self.scan.purpose == Purpose::Undo && Self::must_cover(place);
        // A repository without one of its packs is no repository. Large files in LFS are on their server too.
        let is_history =
            || self.scan.coverage.is_git_object(place.path) && !place.path.iter().any(|name| name == "lfs");
        if self.scan.coverage.max_size.is_some_and(|most| stamp.size > most) && !is_at_stake && !is_history()
        {
            return skipped(SkipReason::TooLarge);
        }
        let node = match place.cache {
            Some(known @ Node::File { stamp: old, is_settled: true, .. }) if *old == stamp => known.clone(),
            _ if !self.take_room(stamp.size)? && !is_at_stake => return skipped(SkipReason::NoRoom),
            _ if self.scan.purpose == Purpose::Measure => {
                Node::File { access: access_of(stat), stamp, is_settled: false, content: Default::default() }
            }
            _ => self.save(place.entry, stat)?,
        };
        self.files.fetch_add(1, Relaxed);
        self.bytes.fetch_add(stamp.size, Relaxed);
        Ok(node)
    }

    /// A run's later checkpoints do without what does not fit, since they are still needed to tell what it changed.
    fn take_room(&self, size: u64) -> io::Result<bool> {
        self.check_time()?;
        let fits = |copied: u64| copied.checked_add(size).filter(|sum| *sum <= self.scan.room);
        let is_taken = self.copied.fetch_update(Relaxed, Relaxed, fits).is_ok();
        if !is_taken && matches!(self.scan.purpose, Purpose::Measure | Purpose::Start) {
            return Err(io::Error::other(format!(
                "the workspace holds more than the {} that disk space and retention leave for it; free some space, or \
                 add large directories to checkpoint.skip",
                Size(self.scan.room).rounded()
            )));
        }
        Ok(is_taken)
    }

    fn save(&self, entry: Entry, stat: &FileStat) -> io::Result<Node> {
        let is_unlocked = self.may_unlock() && entry.unlock(access_of(stat), 0o400);
        let opened = entry.open_file();
        if is_unlocked {
            entry.set_mode(access_of(stat).mode)?;
        }
        let file = opened?;
        let stat = fstat(&file)?;
        if kind_of(&stat) != libc::S_IFREG {
            return Ok(Node::skipped(SkipReason::Unreadable));
        }
        let stamp = stamp_of(&stat);
        // Without its number, an error of the store's is not taken for one that says the file is gone or unreadable.
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot save {:?}: {error}", entry.name));
        let (content, size) = self.scan.store.put_file(file, stamp.size).map_err(failed)?;
        // Some file systems keep only whole seconds, or even ones.
        let tick = if stat.st_ctime_nsec == 0 { 2_000_000_000 } else { 20_000_000 };
        let is_settled = size == stamp.size && stamp.changed < self.began_at - tick;
        Ok(Node::File { access: access_of(&stat), stamp: Stamp { size, ..stamp }, is_settled, content })
    }

    fn may_unlock(&self) -> bool {
        !matches!(self.scan.purpose, Purpose::Live | Purpose::Measure)
    }

    fn directory(&self, place: Place, stat: &FileStat) -> io::Result<Node> {
        self.check_time()?;
        if place.depth > MAX_DEPTH {
            return Ok(Node::skipped(SkipReason::TooDeep));
        }
        let is_skipped =
            if Self::must_cover(place) { Some(false) } else { self.filter.is_skipped(place.path, true) };
        if is_skipped == Some(true) {
            return Ok(Node::skipped(SkipReason::Policy));
        }
        let may_be_rebuildable = is_skipped.is_none() && !self.scan.coverage.is_gits(place.path);
        let was_rebuildable = skip_reason(place.base) == Some(SkipReason::Rebuildable);
        if may_be_rebuildable && (was_rebuildable || place.entry.name == "node_modules") {
            return Ok(Node::skipped(SkipReason::Rebuildable));
        }
        let is_unlocked = self.may_unlock() && place.entry.unlock(access_of(stat), 0o500);
        let node = self.entries(place, stat, may_be_rebuildable);
        if is_unlocked {
            place.entry.set_mode(access_of(stat).mode)?;
        }
        node
    }

    fn entries(&self, place: Place, stat: &FileStat, may_be_rebuildable: bool) -> io::Result<Node> {
        let mut directory = Dir::from_fd(place.entry.open_directory()?)?;
        let mut names = Vec::new();
        for entry in directory.iter() {
            let name = entry?.file_name().to_bytes().to_vec();
            if may_be_rebuildable && MARKS_OF_REBUILDABLE.contains(&name.as_slice()) {
                return Ok(Node::skipped(SkipReason::Rebuildable));
            }
            if names.len() == MAX_ENTRIES {
                return Ok(Node::skipped(SkipReason::Crowded));
            }
            if ![b".", &b".."[..], self.scan.ignored].contains(&name.as_slice()) {
                names.push(name);
            }
        }
        let known = place.cache.and_then(Node::tree);
        let cache = self.scan.store.children(place.cache)?;
        let is_base_cached = place.base.and_then(Node::tree) == known;
        let other_base = if is_base_cached { None } else { Some(self.scan.store.children(place.base)?) };
        let (base, directory) = (other_base.as_ref().unwrap_or(&cache), directory.as_fd());
        let visit = |name: Name| {
            let path = place.path.join(as_path(&name));
            let node = self.visit(Place {
                entry: Entry { directory, name: as_path(&name).as_os_str() },
                path: &path,
                depth: place.depth + 1,
                cache: cache.get(&name),
                base: base.get(&name),
                replaces_file: place.replaces_file,
            });
            node.transpose().map(|node| Ok((name, node?)))
        };
        let nodes: Vec<_> = names.into_par_iter().filter_map(visit).collect::<io::Result<_>>()?;
        let tree = match self.scan.purpose {
            Purpose::Measure => Default::default(),
            _ => self.scan.store.put_tree(&Tree::from_iter(nodes), known)?,
        };
        Ok(Node::Directory { access: access_of(stat), tree })
    }

    fn check_time(&self) -> io::Result<()> {
        if self.scan.cancelled.load(Relaxed) {
            return Err(io::Error::other("the run was ended"));
        }
        if self.began.elapsed() > TIME_LIMIT {
            let limit = Span::from(TIME_LIMIT);
            return Err(io::Error::other(format!(
                "reading the workspace took over {limit}; add large directories to checkpoint.skip"
            )));
        }
        Ok(())
    }
}
