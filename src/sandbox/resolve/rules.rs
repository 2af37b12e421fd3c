//! Gathers a run's rules once their paths have been opened, and settles them into a plan.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use super::{ResolveError, prune::prune};
use crate::{
    model::{Access, Grant, Link, Origin, Plan},
    sandbox::walk::{Walked, walk},
};

/// bwrap takes 9,000 arguments, and a path needs up to five.
const MAX_GRANTS: usize = 1500;

#[derive(Default)]
pub struct Rules {
    pub list: Vec<Grant>,
    /// Rules whose path could not be opened.
    missed: Vec<(Grant, io::Error)>,
    handles: HashMap<PathBuf, OwnedFd>,
    pub links: BTreeSet<Link>,
}

impl Rules {
    pub fn add(&mut self, walked: Walked, access: Access, origin: Origin) {
        let is_dir = walked.found.as_ref().is_ok_and(|found| found.is_dir);
        let rule = Grant { path: walked.real, access, is_dir, origin };
        match walked.found {
            Err(cause) => self.missed.push((rule, cause)),
            Ok(found) => {
                self.handles.insert(rule.path.clone(), found.handle);
                self.links.extend(walked.links.into_iter().filter(|_| access != Access::Deny));
                self.list.push(rule);
            }
        }
    }

    /// Denies `path`, unless a rule names exactly that.
    pub fn hide(&mut self, path: &Path, origin: Origin) {
        if self.rule_for(path).is_some_and(|rule| rule.path != path) {
            self.add(walk(path), Access::Deny, origin);
        }
    }

    /// The rule that decides `path`, of those so far.
    pub fn rule_for(&self, path: &Path) -> Option<&Grant> {
        let above = self.list.iter().filter(|rule| path.starts_with(&rule.path));
        above.max_by_key(|rule| (rule.path.as_os_str().len(), rule.access))
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Deny, |rule| rule.access)
    }

    /// Fills in `plan`, and returns the opened file or directory of each of its grants.
    pub fn settle(mut self, plan: &mut Plan) -> Result<HashMap<PathBuf, OwnedFd>, ResolveError> {
        plan.grants = prune(self.list);
        if plan.grants.len() > MAX_GRANTS {
            return Err(ResolveError::TooManyPaths(MAX_GRANTS));
        }
        if plan.access(&plan.workspace) == Access::Deny {
            return Err(ResolveError::UnfitWorkspace {
                path: plan.workspace.clone(),
                why: "the policy denies it",
            });
        }
        for (rule, cause) in self.missed {
            let absent = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            match (rule.access, plan.access(&rule.path)) {
                (Access::Write, _) => return Err(ResolveError::Grant { path: rule.path, cause }),
                (_, Access::Deny) => {}
                (_, Access::Write) if rule.origin == Origin::OwnFiles => {
                    return Err(ResolveError::OwnPathOpen(rule.path));
                }
                (Access::Read, _) => plan.absent.push(rule),
                // Only the host could make this one, and nobody asked for the rule.
                (_, Access::Read) if rule.origin.is_built_in() => {}
                _ if absent => plan.absent.push(rule),
                // What the user cannot reach, a run cannot either, unless it can change the permissions.
                (_, Access::Read) => {}
                _ => return Err(ResolveError::Deny { path: rule.path, cause }),
            }
        }
        let missing_inside =
            |link: &Link| plan.access(&link.path) == Access::Deny && !super::is_private(&link.path);
        plan.links = self.links.into_iter().filter(missing_inside).collect();
        let opened = |Grant { path, .. }: &Grant| {
            Ok((path.clone(), self.handles.remove(path).map_or_else(|| reopen(path), Ok)?))
        };
        plan.grants.iter().map(opened).collect()
    }
}

/// Opens a path that was there, and had no link in it, a moment ago.
fn reopen(path: &Path) -> Result<OwnedFd, ResolveError> {
    match walk(path) {
        Walked { found: Ok(found), links, .. } if links.is_empty() => Ok(found.handle),
        Walked { found: Err(cause), .. } if cause.kind() != io::ErrorKind::NotFound => {
            Err(ResolveError::Grant { path: path.into(), cause })
        }
        _ => Err(ResolveError::Changed(path.into())),
    }
}
