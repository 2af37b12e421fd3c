//! Notes which protected paths a run may change in a private copy. The others stay read-only.

use std::path::PathBuf;

use super::{
    ProtectedMatch,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, Origin},
    workspace::{
        AGENT_WORKTREES,
        walk::{Walked, walk},
    },
};

pub(super) const OWN_BINARY: &str = "pinfold's binary";
/// These say where a repository is. Everyday work never rewrites one, and a changed copy would lead git astray.
const POINTERS: [&str; 3] = [".git", "commondir", "gitdir"];

impl Resolver<'_> {
    pub(super) fn offer_copy(&mut self, walked: &Walked, origin: &Origin, is_writable: bool) {
        let (path, Ok(found)) = (&walked.real, &walked.found) else { return };
        let is_own = matches!(origin, Origin::Adapter(_)) || *origin == built_in(OWN_BINARY);
        if is_own || POINTERS.iter().any(|name| path.ends_with(name)) {
            return;
        }
        let mut open_inside = None;
        let worktrees = path.join("worktrees");
        if found.is_dir && origin.is_built_in() && worktrees.ends_with(AGENT_WORKTREES) {
            open_inside = worktrees.file_name().map(PathBuf::from);
            let has_rule = self.rules.rule_for(&worktrees).is_some_and(|rule| rule.path == worktrees);
            let inner = walk(&worktrees);
            let is_directory = inner.links.is_empty() && inner.found.as_ref().is_ok_and(|found| found.is_dir);
            if is_writable && is_directory && !has_rule {
                self.rules.add(inner, Access::Write, built_in("claude's worktrees"));
            }
        }
        self.resolved.to_copy.push(ProtectedMatch { path: path.clone(), is_writable, open_inside });
    }
}
