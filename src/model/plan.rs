//! A run's file rules resolved against one host at one moment, in terms that no backend owns.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Access, Account, Origin};

/// The part of a run's directory of private copies that the run can see, and where the run sees it.
pub const SHARED_COPIES: &str = "shared";
pub const COPIES_INSIDE: &str = "/dev/pinfold-copies";
/// In that part: the ignore file that git uses in a run that has a copy of a single file.
pub const GIT_IGNORE: &str = "ignore";
/// And a file that the run's git config includes, which init makes for some of git's commands.
pub const GIT_STAT_CONFIG: &str = "stat.gitconfig";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub workspace: PathBuf,
    /// Where the command starts.
    pub cwd: PathBuf,
    /// The user's homes, which are never a workspace.
    pub real_homes: Vec<PathBuf>,
    /// The run's user as the run knows them, with the private home.
    pub user: Option<Account>,
    /// One rule a path, sorted by path, so parents come before their children. Whatever no rule covers is out of reach.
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

/// A private copy that is mounted over a protected path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyMount {
    /// Its name in the run's directory of copies.
    pub number: usize,
    pub path: PathBuf,
    pub form: CopyForm,
    pub is_writable: bool,
    /// The paths inside that have a rule of their own, from `path`. The copy does not cover them.
    pub kept: Vec<PathBuf>,
    /// A directory inside that the run may create, and that is then the host's own.
    pub open_inside: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyForm {
    Directory,
    File,
    /// git replaces this file by a rename, which init does for it. Where init cannot, it mounts a symbolic link to the
    /// copy. git follows the link, and then locks and replaces the link's target.
    GitConfig,
}

impl CopyMount {
    pub fn is_in_work_tree(&self) -> bool {
        !self.path.iter().any(|name| name == ".git")
    }
}

impl CopyForm {
    /// Where the copy with this `number` is, in the run's directory of copies.
    pub fn source(self, number: usize) -> PathBuf {
        match self {
            Self::Directory | Self::File => number.to_string().into(),
            Self::GitConfig => Path::new(SHARED_COPIES).join(number.to_string()).join("config"),
        }
    }
}

const PINNED_PARENT: &str = "a pinned parent";
/// Only bwrap can mount these, and its time grows with the square of its mounts.
const MAX_HIDDEN_PINS: usize = 64;

impl Grant {
    /// Grants a writable directory again, so that it cannot be renamed.
    pub fn pinned_parent(path: &Path) -> Self {
        Self {
            path: path.into(),
            access: Access::Write,
            is_dir: true,
            origin: Origin::BuiltIn(PINNED_PARENT.into()),
        }
    }

    pub fn is_pinned_parent(&self) -> bool {
        matches!(&self.origin, Origin::BuiltIn(name) if name == PINNED_PARENT)
    }
}

impl Plan {
    /// The most specific rule at or above `path`.
    pub fn rule_for(&self, path: &Path) -> Option<&Grant> {
        let find = |path: &Path| self.grants.binary_search_by(|grant| grant.path.as_path().cmp(path)).ok();
        path.ancestors().find_map(find).map(|at| &self.grants[at])
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Deny, |grant| grant.access)
    }

    /// The access that `grant`'s path would have without it.
    pub fn access_around(&self, grant: &Grant) -> Access {
        grant.path.parent().map_or(Access::Deny, |parent| self.access(parent))
    }

    /// The grants that show nothing new, since they only pin or protect a part of a writable grant. Each can be
    /// bound onto itself, with all that is below it, once the others are in place.
    pub fn in_place(&self) -> impl Iterator<Item = &Grant> {
        let is_in_place = |(at, grant): &(usize, &Grant)| {
            let mut below = self.grants[at + 1..].iter().take_while(|it| it.path.starts_with(&grant.path));
            // A sandbox has its own /tmp and /dev, where a grant of the host's root shows nothing.
            let is_hosts = grant.path.parent() != Some("/".as_ref()) && !grant.path.starts_with("/dev");
            let keeps_access_below = match grant.access {
                Access::Write => true,
                Access::Read => below.all(|it| it.access != Access::Write),
                Access::Deny => false,
            };
            is_hosts && keeps_access_below && self.access_around(grant) == Access::Write
        };
        self.grants.iter().enumerate().filter(is_in_place).map(|(_, grant)| grant)
    }

    /// The pinned parents that a backend can hide under a second mount of the grant above them, each after that grant.
    /// The kernel still refuses to move a hidden pin, but a file can be renamed across it. The shallowest come first.
    pub fn hidden_pins(&self) -> Vec<(&Grant, &Grant)> {
        let mut pins = Vec::new();
        // Nobody moves their work into a `.git`.
        for pin in self
            .grants
            .iter()
            .filter(|it| it.is_pinned_parent() && !it.path.iter().any(|name| name == ".git"))
        {
            let above =
                pin.path.ancestors().filter_map(|path| self.rule_for(path)).find(|it| !it.is_pinned_parent());
            // Whatever lies under the sandbox's root is dropped when the sandbox starts.
            if let Some(above) = above.filter(|above| above.path != Path::new("/")) {
                pins.push((above, pin));
            }
        }
        pins.sort_by_key(|(above, pin)| pin.path.iter().count() - above.path.iter().count());
        pins.truncate(MAX_HIDDEN_PINS);
        pins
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
