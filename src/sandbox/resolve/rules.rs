//! Gathers a run's rules once their paths have been opened, and turns them into a plan.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use super::{ResolveError, Resolved, prune::prune};
use crate::{
    model::{Access, Backend, Grant, Link, Origin, Plan},
    workspace::{
        FileId, Shortfall, WorkspaceError, is_absent, is_private,
        shortfall::is_exhaustion,
        walk::{Walked, walk},
    },
};

/// bwrap takes 9,000 arguments, and a path needs up to five.
pub const MAX_GRANTS: usize = 1500;
/// Linux allows a namespace 100,000 mounts, unless the host says otherwise.
const MAX_UNHELD: usize = 90_000;
/// With more grants [in place](Plan::in_place) than this, only hidden pins are held open, and under bwrap
/// init binds the rest.
pub const FEW_IN_PLACE: usize = 32;

#[derive(Default)]
pub struct GrantTable {
    /// Each path's rules, in the order in which they came.
    by_path: HashMap<PathBuf, Vec<Grant>>,
    /// Rules whose path could not be opened.
    missed: Vec<(Grant, io::Error)>,
    handles: HashMap<PathBuf, OwnedFd>,
    protections: usize,
    pub links: BTreeSet<Link>,
}

impl GrantTable {
    pub fn add(&mut self, walked: Walked, access: Access, origin: Origin) {
        let is_dir = walked.found.as_ref().is_ok_and(|found| found.is_dir);
        let rule = Grant { path: walked.real, access, is_dir, origin };
        match walked.found {
            Err(cause) => self.missed.push((rule, cause)),
            Ok(found) => {
                self.handles.insert(rule.path.clone(), found.handle);
                if access != Access::Deny {
                    self.links.extend(walked.links);
                }
                self.by_path.entry(rule.path.clone()).or_default().push(rule);
            }
        }
    }

    /// Adds a rule whose path has no link in it. The path is opened again if a backend needs it.
    pub fn add_closed(&mut self, rule: Grant) {
        self.by_path.entry(rule.path.clone()).or_default().push(rule);
    }

    /// Makes a path read-only, in place of any rule that names it.
    pub fn protect(&mut self, walked: Walked, origin: Origin) {
        let path = walked.real.clone();
        self.protections += usize::from(walked.found.is_ok());
        self.by_path.remove(&path);
        self.add(walked, Access::Read, origin);
        // A repository may have more protected files than a process has descriptors.
        if self.protections > FEW_IN_PLACE {
            self.handles.remove(&path);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Grant> {
        self.by_path.values().flatten()
    }

    /// Denies `path`, unless a rule names exactly that.
    pub fn hide(&mut self, path: &Path, origin: Origin) {
        if self.rule_for(path).is_some_and(|rule| rule.path != path) {
            self.add(walk(path), Access::Deny, origin);
        }
    }

    /// The rule that decides `path`, of those so far.
    pub fn rule_for(&self, path: &Path) -> Option<&Grant> {
        let nearest = path.ancestors().find_map(|above| self.by_path.get(above))?;
        nearest.iter().max_by_key(|rule| rule.access)
    }

    pub fn access(&self, path: &Path) -> Access {
        self.rule_for(path).map_or(Access::Deny, |rule| rule.access)
    }

    /// Fills in the plan, and opens the file or directory of each of its grants.
    pub fn finalize(mut self, resolved: &mut Resolved, backend: &Backend) -> Result<(), ResolveError> {
        let plan = &mut resolved.plan;
        plan.grants = prune(self.by_path.into_values().flatten().collect());
        let unheld = unheld(plan, backend)?;
        let mut unseen = Vec::new();
        if plan.access(&plan.workspace) == Access::Deny {
            return Err(
                WorkspaceError::Unfit { path: plan.workspace.clone(), why: "the policy denies it" }.into()
            );
        }
        if plan.access(&plan.cwd) == Access::Deny {
            let cause = io::Error::other("the policy denies it");
            return Err(WorkspaceError::UnusableCwd { path: plan.cwd.clone(), cause }.into());
        }
        for (rule, cause) in self.missed {
            let absent = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            match (rule.access, plan.access(&rule.path)) {
                _ if is_exhaustion(&cause) => return Err(ResolveError::Exhausted { path: rule.path, cause }),
                (Access::Write, _) => return Err(ResolveError::Grant { path: rule.path, cause }),
                (_, Access::Deny) => {}
                (_, Access::Write) if rule.origin == Origin::OwnFiles => {
                    return Err(ResolveError::OwnPathOpen(rule.path));
                }
                (Access::Read, around) => {
                    if around == Access::Write {
                        unseen.extend(Shortfall::of(&rule.path, &cause));
                    }
                    plan.absent.push(rule);
                }
                // Only the host could make this one, and nobody asked for the rule.
                (_, Access::Read) if rule.origin.is_built_in() => {}
                _ if absent => plan.absent.push(rule),
                // What the user cannot reach, a run cannot either, unless it can change the permissions.
                (_, Access::Read) => {}
                _ => return Err(ResolveError::Deny { path: rule.path, cause }),
            }
        }
        let missing_inside = |link: &Link| plan.access(&link.path) == Access::Deny && !is_private(&link.path);
        plan.links = self.links.into_iter().filter(missing_inside).collect();
        for Grant { path, .. } in &plan.grants {
            if unheld.contains(path) {
                resolved.unheld.insert(path.clone(), identify(path)?);
            } else {
                let handle = match self.handles.remove(path) {
                    Some(handle) => handle,
                    None => reopen(path)?,
                };
                resolved.handles.insert(path.clone(), handle);
            }
        }
        resolved.unprotected.append(&mut unseen);
        Ok(())
    }
}

/// The grants that `backend` needs no descriptor for. Fails if the others are too many.
fn unheld(plan: &Plan, backend: &Backend) -> Result<HashSet<PathBuf>, ResolveError> {
    let in_place: Vec<_> = plan.in_place().collect();
    let built_in = in_place.iter().filter(|grant| grant.origin.is_built_in()).count();
    let mut unheld = HashSet::new();
    if backend.features().takes_many_paths {
        if in_place.len() > FEW_IN_PLACE {
            unheld.extend(in_place.iter().map(|grant| grant.path.clone()));
            for (_, pin) in plan.hidden_pins() {
                unheld.remove(&pin.path);
            }
        }
        let denies = plain_denies(plan);
        if denies.len() > FEW_IN_PLACE {
            unheld.extend(denies.into_iter().cloned());
        }
        if unheld.len() > MAX_UNHELD {
            return Err(ResolveError::TooManyPaths(MAX_UNHELD));
        }
    }
    let held = plan.grants.len() - unheld.len();
    if held <= MAX_GRANTS {
        Ok(unheld)
    } else if unheld.is_empty() && held - built_in <= MAX_GRANTS {
        Err(ResolveError::TooManyGitPaths(MAX_GRANTS))
    } else {
        Err(ResolveError::TooManyPaths(MAX_GRANTS))
    }
}

/// The denies that somebody wrote and that init can mask: each is in sight in the sandbox, and has no grant inside.
fn plain_denies(plan: &Plan) -> Vec<&PathBuf> {
    let mut denies = Vec::new();
    for (at, grant) in plan.grants.iter().enumerate() {
        if grant.access != Access::Deny || grant.origin.is_built_in() {
            continue;
        }
        let holds_one = plan.grants.get(at + 1).is_some_and(|next| next.path.starts_with(&grant.path));
        // A sandbox has its own /tmp, /dev and /proc, where a grant of the host's root shows nothing.
        let is_hosts = !["/tmp", "/dev", "/proc"].iter().any(|own| grant.path.starts_with(own))
            || grant
                .path
                .parent()
                .and_then(|it| plan.rule_for(it))
                .is_some_and(|it| it.path.iter().count() > 2);
        if is_hosts && !holds_one {
            denies.push(&grant.path);
        }
    }
    denies
}

fn identify(path: &Path) -> Result<FileId, ResolveError> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.is_symlink() => Ok(FileId::of(&found)),
        Err(cause) if !is_absent(&cause) => Err(ResolveError::Grant { path: path.into(), cause }),
        _ => Err(ResolveError::Changed(path.into())),
    }
}

/// Opens a path that was there, and had no link in it, a moment ago.
fn reopen(path: &Path) -> Result<OwnedFd, ResolveError> {
    match walk(path) {
        Walked { found: Ok(found), links, .. } if links.is_empty() => Ok(found.handle),
        Walked { found: Err(cause), .. } if is_exhaustion(&cause) => {
            Err(ResolveError::Exhausted { path: path.into(), cause })
        }
        Walked { found: Err(cause), .. } if cause.kind() != io::ErrorKind::NotFound => {
            Err(ResolveError::Grant { path: path.into(), cause })
        }
        _ => Err(ResolveError::Changed(path.into())),
    }
}
