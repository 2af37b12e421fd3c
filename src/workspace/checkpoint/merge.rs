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
    moved_in::MovedIn,
    tree::{
        Name, Node, SkipReason, Tree, as_path, is_alike, is_directory, is_identical, names_in, skip_reason,
    },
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
    pub moved_in: MovedIn,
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
            moved_in: MovedIn::default(),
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
        let found = now.clone();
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
        for group in self.groups(directory, [target, after, &found])? {
            self.restore_together(directory, &group, [target, after, &found], &mut now);
        }
        Ok(now)
    }

    /// The entries that make sense only together, and of which the undo takes one back.
    fn groups(&self, directory: &Path, [target, after, now]: [&Tree; 3]) -> io::Result<Vec<Vec<Name>>> {
        let is_undone = |name: &Name| {
            !is_identical(target.get(name), after.get(name))
                && self.comparer.selection.includes(&directory.join(as_path(name)))
        };
        let mut groups = Vec::new();
        // SQLite would replay a newer log over an older database.
        for name in names_in(target, after).into_iter().chain(now.keys()) {
            if let Some(database) = name.strip_suffix(b"-wal").or(name.strip_suffix(b"-journal")) {
                groups
                    .push(Vec::from(["", "-wal", "-journal"].map(|end| [database, end.as_bytes()].concat())));
            }
        }
        // `git gc` moves refs into `packed-refs`, where taking back the run's own files would not reach them.
        let packed = Name::from("packed-refs");
        let is_repacked = !is_alike(after.get(&packed), now.get(&packed))
            && !is_alike(target.get(&packed), now.get(&packed));
        if is_repacked
            && self.comparer.coverage.is_gits(directory)
            && self.has_changes(directory, "refs", target, after)?
        {
            groups.push(vec![packed, "refs".into()]);
        }
        groups.retain(|group: &Vec<Name>| group.iter().any(is_undone));
        Ok(groups)
    }

    fn has_changes(&self, directory: &Path, name: &str, old: &Tree, new: &Tree) -> io::Result<bool> {
        let mut has_changes = false;
        let one = Comparer { selection: &Selection(vec![directory.join(name)]), ..self.comparer };
        one.each(directory, old, new, &mut |_| {
            has_changes = true;
            Ok(())
        })?;
        Ok(has_changes)
    }

    fn restore_together(
        &mut self,
        directory: &Path,
        group: &[Name],
        [target, after, now]: [&Tree; 3],
        goal: &mut Tree,
    ) {
        for name in group {
            let (target, after, now) = (target.get(name), after.get(name), now.get(name));
            let is_saved = skip_reason(target).or(skip_reason(now)).is_none();
            if !is_saved || is_identical(target, goal.get(name)) {
                continue;
            }
            let is_as_left = is_identical(after, now) || self.is_resuming && now.is_none();
            if is_as_left || self.wins_conflict(&directory.join(as_path(name))) {
                match target {
                    Some(target) => goal.insert(name.clone(), target.clone()),
                    None => goal.remove(name),
                };
            }
        }
    }

    /// Adds to `goal` whatever `target` has that it lacks.
    fn with_missing(&self, target: Option<&Node>, goal: Option<&Node>) -> io::Result<Option<Node>> {
        let Some(&Node::Directory { access, .. }) =
            goal.filter(|_| is_directory(target) && !is_identical(target, goal))
        else {
            return Ok(goal.or(target.filter(|_| skip_reason(target).is_none())).cloned());
        };
        let store = self.comparer.store;
        let mut entries = store.children(goal)?;
        for (name, node) in store.children(target)? {
            if let Some(node) = self.with_missing(Some(&node), entries.get(&name))? {
                entries.insert(name, node);
            }
        }
        Ok(Some(Node::Directory { access, tree: store.put_tree(&entries, None)? }))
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
        let found = store.children(now)?;
        let mut entries = self.entries(path, earlier, found.clone(), keeps_objects)?;
        // The refs that come back may need objects that were pruned after the run.
        let objects = Name::from("objects");
        if self.comparer.coverage.is_gits(path)
            && entries != found
            && let Some(all) = self.with_missing(earlier[0].get(&objects), entries.get(&objects))?
        {
            entries.insert(objects, all);
        }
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
        let is_no_change = self.comparer.is_refreshed_index(path, target, after)?
            || self.comparer.is_refreshed_index(path, target, now)?;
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
        if target.is_none() && self.moved_in.includes(path) {
            return Some("it was moved here from a place that no checkpoint has; --force removes it".into());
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
        let is_named = !self.comparer.selection.0.is_empty();
        if !coverage.is_other_worktrees(path) || is_named || after.is_none() || is_directory(after) {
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
        let mut is_in_use = !selection.includes(path) || !coverage.of_other_worktrees.is_empty();
        let whole = Comparer { selection: &Selection::default(), ..self.comparer };
        whole.each(path, &store.children(after)?, &store.children(now)?, &mut |_| {
            is_in_use = true;
            Ok(())
        })?;
        Ok(is_in_use)
    }

    /// Records a conflict, and returns whether the undo goes ahead there.
    pub fn wins_conflict(&mut self, path: &Path) -> bool {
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
