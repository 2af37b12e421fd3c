//! Keeps git from taking the files in a denied directory for deleted.
//!
//! Under bwrap such a directory looks empty, and `git commit -a` would record that. git leaves alone what it is forbidden to
//! look at, so a directory that has tracked files is closed instead.

use std::collections::HashMap;

use super::Resolved;
use crate::{
    model::{Access, Backend},
    workspace::staged::Staged,
};

pub(super) fn close(resolved: &mut Resolved, backend: &Backend) {
    let (features, plan) = (backend.features(), &resolved.plan);
    if !features.uses_mounts {
        return;
    }
    let denied = plan.covers().filter(|it| it.access == Access::Deny && it.is_dir);
    let mut checkouts = HashMap::new();
    for path in denied.map(|it| &it.path).filter(|path| path.starts_with(&plan.workspace)) {
        let top = path.ancestors().skip(1).find(|above| above.join(".git").exists());
        let staged = checkouts.entry(top).or_insert_with(|| Staged::around(path));
        if !staged.as_ref().is_some_and(|staged| staged.may_track_below(path)) {
            continue;
        }
        let has_grant = plan.grants.iter().any(|grant| grant.path != *path && grant.path.starts_with(path));
        if features.binds_in_init && !has_grant {
            resolved.closed.push(path.clone());
        } else {
            resolved.git.warnings.push(format!(
                "git in the run takes the tracked files in the denied {path:?} for deleted, and `git commit -a` would record \
                 that; deny the files themselves"
            ));
        }
    }
}
