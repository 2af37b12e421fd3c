//! Keeps what a tenant grants inside its root. Only the admin's policies can name a path outside.

use std::path::Path;

use super::resolver::Resolver;
use crate::{
    model::Origin,
    workspace::{WorkspaceError, walk::Walked},
};

impl Resolver<'_> {
    /// `walked` is one of the paths that a rule of `origin` matches, which was `written` so.
    pub(super) fn check_in_root(
        &self,
        written: &str,
        origin: &Origin,
        walked: &Walked,
    ) -> Result<(), WorkspaceError> {
        let (workspace, Some(root)) = (self.workspace, &self.launch.spec.root) else { return Ok(()) };
        // The tenant chooses where a relative path starts, and where each link of its own leads.
        let is_steered = !written.starts_with(['/', '~'])
            || walked.links.iter().any(|link| workspace.is_in_root(&link.path));
        if workspace.is_in_root(&walked.real) || self.is_the_admins(origin) && !is_steered {
            return Ok(());
        }
        Err(WorkspaceError::OutsideRoot { path: Path::new(written).into(), root: root.clone() })
    }

    fn is_the_admins(&self, origin: &Origin) -> bool {
        match origin {
            Origin::BuiltIn(_) | Origin::Adapter(_) | Origin::OwnFiles | Origin::RealHome => true,
            Origin::Policy(name) => {
                !self.launch.spec.policies.iter().any(|used| used.name == *name && used.digest.is_some())
            }
            Origin::Request | Origin::Saved | Origin::Live => false,
        }
    }
}
