//! Finds the paths that differ between two checkpoints.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{
    coverage::Coverage,
    store::Store,
    tree::{Node, SkipReason, Tree, as_path, is_alike, is_directory, is_identical, names_in, skip_reason},
};
use crate::{
    model::{ChangeCounts, ChangeKind, ChangeList, PathChange},
    workspace::staged::{MAX_INDEX, parse_index},
};

/// Of one list's entries, and of their paths together.
const MAX_LISTED: usize = 100_000;
const MAX_LISTED_BYTES: usize = 8 << 20;

/// The paths that a caller has named. With none, it is everything.
#[derive(Default)]
pub struct Selection(pub Vec<PathBuf>);

impl Selection {
    pub fn new(coverage: &Coverage, named: &[PathBuf]) -> Self {
        Self(named.iter().map(|path| coverage.locate(path)).collect())
    }

    /// A name that is not UTF-8 is selected as it is shown.
    pub fn includes(&self, path: &Path) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| Path::new(&*path.to_string_lossy()).starts_with(it))
    }

    /// Whether it includes `path`, or something below.
    pub fn reaches(&self, path: &Path) -> bool {
        self.includes(path) || self.0.iter().any(|it| it.starts_with(&*path.to_string_lossy()))
    }
}

pub struct Difference<'a> {
    pub path: &'a Path,
    pub old: Option<&'a Node>,
    pub new: Option<&'a Node>,
}

impl Difference<'_> {
    pub fn kind(&self) -> ChangeKind {
        match (self.old, self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    pub fn skip_reason(&self) -> Option<SkipReason> {
        skip_reason(self.old).or(skip_reason(self.new))
    }
}

type Take<'a> = dyn FnMut(Difference) -> io::Result<()> + 'a;

#[derive(Clone, Copy)]
pub struct Comparer<'a> {
    pub store: &'a Store,
    pub coverage: &'a Coverage,
    pub selection: &'a Selection,
}

impl Comparer<'_> {
    pub fn list(self, old: &Tree, new: &Tree) -> io::Result<ChangeList> {
        let (mut list, mut bytes) = (ChangeList::default(), 0);
        self.each(Path::new("/"), old, new, &mut |difference| {
            let change = self.describe(&difference);
            count(&mut list.counts, &change);
            bytes += change.path.len();
            list.truncated |= list.changes.len() == MAX_LISTED || bytes > MAX_LISTED_BYTES;
            if !list.truncated {
                list.changes.push(change);
            }
            Ok(())
        })?;
        Ok(list)
    }

    /// Gives `take` each difference between two states of `directory`, in the order of their paths.
    pub fn each(self, directory: &Path, old: &Tree, new: &Tree, take: &mut Take) -> io::Result<()> {
        for name in names_in(old, new) {
            let (old, new) = (old.get(name), new.get(name));
            if is_identical(old, new) {
                continue;
            }
            let path = directory.join(as_path(name));
            let difference = Difference { path: &path, old, new };
            let is_skipped = difference.skip_reason().is_some();
            if !self.selection.reaches(&path)
                || difference.skip_reason() == Some(SkipReason::Denied)
                || self.is_refreshed_index(&path, old, new)?
            {
                continue;
            }
            let below = if is_skipped {
                Default::default()
            } else {
                [self.store.children(old)?, self.store.children(new)?]
            };
            // The paths below say that a directory has come or gone.
            let is_implied = (old.is_none() || new.is_none()) && below.iter().any(|tree| !tree.is_empty());
            if !is_alike(old, new) && !is_implied && (is_skipped || self.selection.includes(&path)) {
                take(difference)?;
            }
            self.each(&path, &below[0], &below[1], take)?;
        }
        Ok(())
    }

    /// `git status` writes the index again, with the same entries and new times. Editors and prompts run it all day.
    pub fn is_refreshed_index(self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<bool> {
        if !path.ends_with("index") || !self.coverage.is_gits(path) {
            return Ok(false);
        }
        let (Some(old), Some(new)) = (self.read_index(old)?, self.read_index(new)?) else { return Ok(false) };
        let is_same = |(a, b): (&gix_index::Entry, &gix_index::Entry)| {
            (a.path(&old), a.id, a.mode, a.flags) == (b.path(&new), b.id, b.mode, b.flags)
        };
        Ok(old.entries().len() == new.entries().len() && old.entries().iter().zip(new.entries()).all(is_same))
    }

    fn read_index(self, node: Option<&Node>) -> io::Result<Option<gix_index::State>> {
        let Some(Node::File { stamp, content, .. }) = node else { return Ok(None) };
        if stamp.size > MAX_INDEX as u64 {
            return Ok(None);
        }
        Ok(parse_index(&self.store.read(content, stamp.size)?))
    }

    fn describe(self, difference: &Difference) -> PathChange {
        let is_folder = |node: &Node| match node {
            Node::Skipped { reason, stamp } => stamp.is_none() && *reason != SkipReason::Special,
            _ => is_directory(Some(node)),
        };
        PathChange {
            path: self.coverage.shown(difference.path),
            kind: difference.kind(),
            directory: difference.new.or(difference.old).is_some_and(is_folder),
            git: self.coverage.is_gits(difference.path),
            skipped: difference.skip_reason().map(|reason| reason.words().into()),
        }
    }
}

fn count(counts: &mut ChangeCounts, change: &PathChange) {
    match change.kind {
        _ if change.git => counts.git += 1,
        ChangeKind::Added => counts.added += 1,
        ChangeKind::Modified => counts.modified += 1,
        ChangeKind::Deleted => counts.deleted += 1,
    }
}
