//! Works out what the workspace should become, from three checkpoints. It changes no file.
//!
//! An undo takes back what differs between `target` and `after`. It keeps every other difference that `now` has.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
};

use globset::GlobSet;

use super::{
    compare::{Comparer, Selection},
    tree::{Node, SkipReason, Tree, as_path, is_alike, is_directory, is_identical, names_in, skip_reason},
};

/// Of the conflicts, and of the changes that are left.
const MAX_NAMED: usize = 10_000;
/// git's files that can make the host run code, in any repository.
const GIT_SETTINGS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

pub struct Merge<'a> {
    pub comparer: Comparer<'a>,
    /// Whether `target` wins a conflict.
    pub force: bool,
    /// Whether `now` may be a workspace that an undo was half-way through.
    pub is_resuming: bool,
    /// Set when an agent made `target`, which must then not reach these files without a review.
    pub protected: Option<GlobSet>,
    pub conflicts: BTreeSet<String>,
    /// The changes that stay, each with the reason.
    pub left: BTreeMap<String, String>,
    pub is_truncated: bool,
}

/// One path in each of the checkpoints.
#[derive(Clone, Copy)]
struct Versions<'a> {
    target: Option<&'a Node>,
    after: Option<&'a Node>,
    now: Option<&'a Node>,
}

impl<'a> Merge<'a> {
    pub fn new(comparer: Comparer<'a>, is_resuming: bool) -> Self {
        Self {
            comparer,
            force: false,
            is_resuming,
            protected: None,
            conflicts: BTreeSet::new(),
            left: BTreeMap::new(),
            is_truncated: false,
        }
    }

    pub fn goal(&mut self, target: &Tree, after: &Tree, now: &Tree) -> io::Result<Tree> {
        self.entries(Path::new("/"), [target, after], now.clone(), false)
    }

    /// Changes the entries of `directory` from what they are `now`.
    fn entries(
        &mut self,
        directory: &Path,
        [target, after]: [&Tree; 2],
        mut now: Tree,
        keeps_objects: bool,
    ) -> io::Result<Tree> {
        for name in names_in(target, after) {
            let versions = Versions { target: target.get(name), after: after.get(name), now: now.get(name) };
            if is_identical(versions.target, versions.after) {
                continue;
            }
            match self.path(&directory.join(as_path(name)), versions, keeps_objects)? {
                Some(goal) => now.insert(name.clone(), goal),
                None => now.remove(name),
            };
        }
        Ok(now)
    }

    fn path(&mut self, path: &Path, versions: Versions, keeps_objects: bool) -> io::Result<Option<Node>> {
        let Versions { target, after, now } = versions;
        let is_new_object = target.is_none() && self.comparer.coverage.is_git_object(path);
        if !self.comparer.selection.reaches(path)
            || is_identical(target, now)
            || [target, after, now].map(skip_reason).contains(&Some(SkipReason::Denied))
            || is_new_object && keeps_objects
        {
            return Ok(now.cloned());
        }
        if let Some(reason) = self.why_it_stays(path, versions) {
            self.leave(path, reason);
            return Ok(now.cloned());
        }
        let keeps_objects = keeps_objects || self.is_repository_in_use(path, versions)?;
        let store = self.comparer.store;
        let earlier = [&store.children(target)?, &store.children(after)?];
        let entries = self.entries(path, earlier, store.children(now)?, keeps_objects)?;
        let own = self.own_goal(path, versions)?;
        let directory = match own {
            Some(Node::Directory { .. }) => own,
            _ if entries.is_empty() => return Ok(own.cloned()),
            // It holds something that stays.
            None if is_directory(now) => now,
            _ if is_directory(now) && self.wins_conflict(path) => return Ok(own.cloned()),
            _ if is_directory(now) => now,
            // It is needed for something that comes back.
            _ if self.is_as_left(path, versions)? || self.wins_conflict(path) => target,
            _ => return Ok(now.cloned()),
        };
        let Some(&Node::Directory { access, .. }) = directory else { return Ok(now.cloned()) };
        Ok(Some(Node::Directory { access, tree: store.put_tree(&entries, None)? }))
    }

    /// What the path itself should be, whatever is below it.
    fn own_goal<'v>(&mut self, path: &Path, versions: Versions<'v>) -> io::Result<Option<&'v Node>> {
        let Versions { target, after, now } = versions;
        if is_alike(target, after) && self.is_resuming && is_unlocked(now, target) {
            return Ok(target);
        }
        if !self.comparer.selection.includes(path) || is_alike(target, after) || is_alike(target, now) {
            return Ok(now);
        }
        if self.is_as_left(path, versions)? {
            return Ok(target);
        }
        let is_no_change = self.comparer.is_refreshed_index(path, target, after)?;
        Ok(if !is_no_change && self.wins_conflict(path) { target } else { now })
    }

    /// Whether nobody has changed the path since the run.
    fn is_as_left(&self, path: &Path, Versions { target, after, now }: Versions) -> io::Result<bool> {
        // An undo removes a path before it makes one of another kind there, and opens each directory that it works in.
        let is_half_way = now.is_none() || is_unlocked(now, after) || is_unlocked(now, target);
        Ok(is_alike(after, now)
            || self.is_resuming && is_half_way
            || self.comparer.is_refreshed_index(path, after, now)?)
    }

    fn why_it_stays(&self, path: &Path, Versions { target, after, now }: Versions) -> Option<String> {
        let coverage = self.comparer.coverage;
        if let Some(reason) = skip_reason(target) {
            return Some(format!("no checkpoint has what it was ({})", reason.words()));
        }
        if let Some(reason) = skip_reason(now).filter(|reason| *reason != SkipReason::Special) {
            return Some(format!("no checkpoint has what it is now ({})", reason.words()));
        }
        if is_directory(target) {
            return None;
        }
        if let Some(protected) = &self.protected
            && target.is_some()
        {
            let is_setting = coverage.shown(path).split('/').any(|name| GIT_SETTINGS.contains(&name));
            if is_setting && coverage.is_gits(path) || path.ancestors().any(|it| protected.is_match(it)) {
                return Some("it is protected, and nobody has reviewed this version".into());
            }
        }
        let shared = coverage.shared_git.as_ref().filter(|git| path.starts_with(as_path(&git.path)))?;
        let is_own = shared.own.iter().any(|own| path.starts_with(as_path(own)));
        let is_named = !self.comparer.selection.0.is_empty();
        if is_own || is_named || after.is_none() || is_directory(after) {
            return None;
        }
        Some("another worktree may have changed it; name the path to restore it".into())
    }

    /// Whether `path` is a git directory in which someone else may have come to need the run's objects.
    fn is_repository_in_use(&self, path: &Path, Versions { after, now, .. }: Versions) -> io::Result<bool> {
        let Comparer { store, coverage, selection } = self.comparer;
        if !coverage.is_gits(path) || path.parent().is_some_and(|parent| coverage.is_gits(parent)) {
            return Ok(!path.starts_with(as_path(&coverage.workspace)));
        }
        // With only some paths named, the refs that stay may need them.
        let mut is_in_use = !selection.includes(path);
        let whole = Comparer { selection: &Selection::default(), ..self.comparer };
        whole.each(path, &store.children(after)?, &store.children(now)?, &mut |_| {
            is_in_use = true;
            Ok(())
        })?;
        Ok(is_in_use)
    }

    /// Records a conflict, and returns whether the undo goes ahead there.
    fn wins_conflict(&mut self, path: &Path) -> bool {
        let path = self.comparer.coverage.shown(path);
        self.is_truncated |= self.conflicts.len() == MAX_NAMED;
        if self.conflicts.len() < MAX_NAMED {
            self.conflicts.insert(path);
        }
        self.force
    }

    fn leave(&mut self, path: &Path, reason: String) {
        self.is_truncated |= self.left.len() == MAX_NAMED;
        if self.left.len() < MAX_NAMED {
            self.left.insert(self.comparer.coverage.shown(path), reason);
        }
    }
}

/// Whether `now` is the directory `earlier`, with all permissions for its owner.
fn is_unlocked(now: Option<&Node>, earlier: Option<&Node>) -> bool {
    match (now, earlier) {
        (Some(Node::Directory { access: now, .. }), Some(Node::Directory { access: earlier, .. })) => {
            now.mode == earlier.mode | 0o700 || now.mode == 0o700
        }
        _ => false,
    }
}
