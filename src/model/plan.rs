//! A run's file rules resolved against one host at one moment, in terms that no backend owns.

use std::path::{Path, PathBuf};

use super::{Access, Origin};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub workspace: PathBuf,
    /// One rule a path, parents before their children. Whatever no rule covers is out of reach.
    pub grants: Vec<Grant>,
    /// Symbolic links on the way to granted paths, which must lead to the same place inside.
    pub links: Vec<Link>,
    pub devices: Vec<PathBuf>,
    /// Unix sockets that the run may connect to. Each also has a grant.
    pub sockets: Vec<PathBuf>,
    /// Denies and protections under a grant, whose path does not exist yet.
    pub absent: Vec<Grant>,
    /// Whether a deny or protection was a glob, and whether a deny's path has a link that the run can replace.
    pub has_globs: bool,
    pub has_loose_links: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Absolute, with no symbolic link in it.
    pub path: PathBuf,
    pub access: Access,
    pub is_dir: bool,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

impl Plan {
    /// The most specific rule at or above `path`.
    pub fn rule_for(&self, path: &Path) -> Option<&Grant> {
        self.grants.iter().rev().find(|grant| path.starts_with(&grant.path))
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Deny, |grant| grant.access)
    }

    /// The access that `grant`'s path would have without it.
    pub fn access_around(&self, grant: &Grant) -> Access {
        grant.path.parent().map_or(Access::Deny, |parent| self.access(parent))
    }

    /// The rules that take something away from a grant above them.
    pub fn covers(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| {
            matches!(
                (grant.access, self.access_around(grant)),
                (Access::Deny, _) | (Access::Read, Access::Write)
            )
        })
    }
}
