//! Finds the files that were moved into a checkpoint's reach during a run, from a skipped path or from outside.
//!
//! They look like files that the run made. But an undo cannot put them back where they were, so it must not remove them.

use std::{
    collections::BTreeSet,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use super::{
    compare::{Comparer, Selection},
    store::Store,
    tree::{Node, Tree},
};

/// The kernel stamps a new file by a clock that lags by up to this.
const TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct MovedIn {
    /// Since 1970.
    started_at: Duration,
    files: BTreeSet<PathBuf>,
}

impl MovedIn {
    /// Looks among the files that `now` has and `target` lacks. `started_at` is in milliseconds since 1970.
    pub fn find(comparer: Comparer, started_at: u64, target: &Tree, now: &Tree) -> io::Result<Self> {
        let mut moved = Self { started_at: Duration::from_millis(started_at), files: BTreeSet::new() };
        let mut older = Vec::new();
        let whole = Comparer { selection: &Selection::default(), ..comparer };
        whole.each(Path::new("/"), target, now, &mut |difference| {
            // A file with a second link is still where it was, too.
            if let (None, Some(Node::File { stamp, .. })) = (difference.old, difference.new)
                && let Some(found) = moved.older_than_run(difference.path)
                && found.ino() == stamp.inode
                && found.nlink() == 1
            {
                older.push((difference.path.to_owned(), stamp.inode));
            }
            Ok(())
        })?;
        if !older.is_empty() {
            let mut covered = BTreeSet::new();
            add_inodes(comparer.store, target, &mut covered)?;
            older.retain(|(_, inode)| !covered.contains(inode));
        }
        moved.files.extend(older.into_iter().map(|(path, _)| path));
        Ok(moved)
    }

    /// Whether `path` is such a file, or a directory that came with one.
    pub fn includes(&self, path: &Path) -> bool {
        let next = self.files.range(path.to_owned()..).next();
        next.is_some_and(|file| file.starts_with(path)) && self.older_than_run(path).is_some()
    }

    /// A program cannot set the time of a file's birth. Some file systems keep none.
    fn older_than_run(&self, path: &Path) -> Option<Metadata> {
        let found = path.symlink_metadata().ok()?;
        let born = found.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        (!born.is_zero() && born + TICK < self.started_at).then_some(found)
    }
}

fn add_inodes(store: &Store, tree: &Tree, inodes: &mut BTreeSet<u64>) -> io::Result<()> {
    for node in tree.values() {
        if let Node::File { stamp, .. } = node {
            inodes.insert(stamp.inode);
        }
        add_inodes(store, &store.children(Some(node))?, inodes)?;
    }
    Ok(())
}
