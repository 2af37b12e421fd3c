//! Finds the later changes to git's files that an undo would leave without what they rest on.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use super::{
    compare::{Comparer, Difference},
    tree::{Node, Tree, as_path},
};
use crate::model::ChangeKind;

const MAX_HEAD: u64 = 4096;

/// Returns each `HEAD` that has moved since the run onto a branch that the undo would change, and each git directory that
/// has been used since and that the undo would remove. `left` is what the run and the earlier undos left.
pub fn conflicts(comparer: Comparer, left: &Tree, now: &Tree, goal: &Tree) -> io::Result<Vec<PathBuf>> {
    let mut undone = BTreeMap::new();
    comparer.each(Path::new("/"), now, goal, &mut |difference| {
        if comparer.coverage.is_gits(difference.path) {
            undone.insert(difference.path.to_owned(), difference.kind());
        }
        Ok(())
    })?;
    let mut conflicts = Vec::new();
    if undone.is_empty() {
        return Ok(conflicts);
    }
    comparer.each(Path::new("/"), left, now, &mut |later| {
        if !comparer.coverage.is_gits(later.path) || later.new.is_none() || undone.contains_key(later.path) {
            return Ok(());
        }
        if branch_of(comparer, &later)?.is_some_and(|branch| undone.contains_key(&branch)) {
            conflicts.push(later.path.to_owned());
        }
        let directory = later.path.ancestors().find(|it| it.ends_with(".git"));
        if let Some(directory) = directory
            && undone.get(&directory.join("HEAD")) == Some(&ChangeKind::Deleted)
        {
            conflicts.push(directory.to_owned());
        }
        Ok(())
    })?;
    Ok(conflicts)
}

/// The file of the branch that a changed `HEAD` now names.
fn branch_of(comparer: Comparer, changed: &Difference) -> io::Result<Option<PathBuf>> {
    let (Some(Node::File { stamp, content, .. }), Some(own)) = (changed.new, changed.path.parent()) else {
        return Ok(None);
    };
    if !changed.path.ends_with("HEAD") || stamp.size > MAX_HEAD {
        return Ok(None);
    }
    let common =
        own.parent().filter(|above| above.ends_with("worktrees")).and_then(Path::parent).unwrap_or(own);
    let head = comparer.store.read(content, stamp.size)?;
    Ok(head.trim_ascii().strip_prefix(b"ref: ").map(|branch| common.join(as_path(branch))))
}
