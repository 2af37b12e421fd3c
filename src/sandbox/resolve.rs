//! Resolves a run's path rules against the host. It runs in the keeper, as the run's user.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use super::{
    prune::prune,
    secrets,
    walk::{Walked, walk},
};
use crate::{
    model::{Access, Grant, Link, Origin, PathRule, Plan, Protection, Spec},
    wire::launch::{Launch, OwnPaths},
};

/// Bounds the work that a caller's `PATH` can cause.
const MAX_PATH_ENTRIES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("cannot use {path:?} as the workspace: {cause}")]
    Workspace { path: PathBuf, cause: io::Error },
    #[error(
        "{path:?} cannot be a workspace, because {why}; run in a project's directory, or name one with --cwd"
    )]
    UnfitWorkspace { path: PathBuf, why: String },
    #[error("{0:?} needs a home directory, and the run's user has none; write the full path")]
    NoHome(String),
    #[error("cannot grant {path:?}: {cause}")]
    Grant { path: PathBuf, cause: io::Error },
    #[error("cannot deny {path:?}: {cause}")]
    Deny { path: PathBuf, cause: io::Error },
    #[error("cannot grant {0:?}: a sandbox has a /proc and a /dev of its own")]
    Private(PathBuf),
    #[error(
        "{link:?} is a symbolic link that an agent could have made, and it leads out to {real:?}; if that is meant, grant {real:?} itself"
    )]
    PlantedLink { link: PathBuf, real: PathBuf },
    #[error(
        "the policy requires `{0}`, which would be a gap in this run; docs/security.md says what closes each gap"
    )]
    Required(Protection),
    #[error("cannot prepare the sandbox: {0}")]
    Io(#[from] io::Error),
}

/// A directory that is fit to be a run's workspace.
pub struct Workspace {
    pub path: PathBuf,
    links: Vec<Link>,
    /// The user's real homes that lie inside it.
    homes: Vec<PathBuf>,
}

impl Workspace {
    pub fn open(spec: &Spec, own: &OwnPaths) -> Result<Self, ResolveError> {
        let Walked { real: path, links, found } = walk(&spec.cwd);
        let found = found
            .and_then(|found| if found.is_dir { Ok(()) } else { Err(io::ErrorKind::NotADirectory.into()) });
        found.map_err(|cause| ResolveError::Workspace { path: spec.cwd.clone(), cause })?;
        let mut homes: Vec<_> =
            spec.real_home.iter().chain(&spec.user.home).map(|home| walk(home).real).collect();
        let why = if path == Path::new("/") {
            "it is the whole file system"
        } else if homes.contains(&path) {
            "it is your home directory"
        } else if own.sealed.iter().any(|sealed| path.starts_with(sealed)) || own.masked.contains(&path) {
            "it holds pinfold's own files"
        } else if is_private(&path) || path.starts_with("/sys") {
            "it belongs to the kernel"
        } else {
            homes.retain(|home| home.starts_with(&path));
            return Ok(Self { path, links, homes });
        };
        Err(ResolveError::UnfitWorkspace { path, why: why.into() })
    }
}

/// Whether the sandbox has its own in place of this.
fn is_private(path: &Path) -> bool {
    let shared_memory = path.parent().is_some_and(|parent| parent.starts_with("/dev/shm"));
    path.starts_with("/proc") || path.starts_with("/dev") && !shared_memory
}

pub struct Resolved {
    pub plan: Plan,
    /// The opened file or directory of each grant that is not a deny.
    pub handles: HashMap<PathBuf, OwnedFd>,
    pub warnings: Vec<String>,
}

/// `home` is the run's private one, which exists.
pub fn resolve(launch: &Launch, workspace: &Workspace, home: &Path) -> Result<Resolved, ResolveError> {
    let Launch { spec, values, own, .. } = launch;
    let mut work = Work {
        own,
        rules: Vec::new(),
        missed: Vec::new(),
        handles: HashMap::new(),
        links: BTreeSet::new(),
        warnings: Vec::new(),
    };
    work.links.extend(workspace.links.iter().cloned());

    let walk_rule =
        |rule: &PathRule| Ok::<_, ResolveError>(walk(&expand(&rule.path, &workspace.path, spec)?));
    let walks = spec.rules.paths.iter().map(walk_rule).collect::<Result<Vec<_>, _>>()?;
    // An earlier run may have written the workspace, even if this one cannot.
    let written = spec.rules.paths.iter().zip(&walks).filter(|(rule, _)| rule.access == Access::Write);
    let mut writable: Vec<_> = written.map(|(_, walked)| walked.real.clone()).collect();
    writable.push(workspace.path.clone());
    for (rule, walked) in spec.rules.paths.iter().zip(walks) {
        match rule.access {
            Access::Deny => work.add(walked, Access::Deny, rule.origin.clone()),
            _ => work.grant(rule, walked, &writable)?,
        }
    }
    work.add(walk(home), Access::Write, Origin::BuiltIn("the private home".into()));
    for path in own.sealed.iter().chain(&own.masked) {
        work.add(walk(path), Access::Deny, Origin::BuiltIn("pinfold's own files".into()));
    }
    for home in &workspace.homes {
        work.hide(home, "the real home");
    }
    for secret in secrets::to_hide(&launch.secrets, &work.rules) {
        work.hide(secret, "a secret of the host");
    }
    if spec.rules.toolchains {
        let entries =
            values.env.get("PATH").unwrap_or_default().split(':').take(MAX_PATH_ENTRIES).map(Path::new);
        entries
            .filter(|entry| entry.is_absolute())
            .for_each(|entry| work.toolchain(walk(entry), spec, &writable));
    }
    work.finish(workspace, spec)
}

fn expand(written: &str, workspace: &Path, spec: &Spec) -> Result<PathBuf, ResolveError> {
    match Path::new(written).strip_prefix("~") {
        Ok(rest) => {
            Ok(spec.real_home.as_ref().ok_or_else(|| ResolveError::NoHome(written.into()))?.join(rest))
        }
        Err(_) => Ok(workspace.join(written)),
    }
}

/// A link on the walk that lies where an agent can write, and leads out of there.
fn planted_link<'a>(walked: &'a Walked, writable: &[PathBuf]) -> Option<&'a Link> {
    walked
        .links
        .iter()
        .find(|link| writable.iter().any(|top| link.path.starts_with(top) && !walked.real.starts_with(top)))
}

struct Work<'a> {
    own: &'a OwnPaths,
    rules: Vec<Grant>,
    /// Denies whose path could not be opened.
    missed: Vec<(Grant, io::Error)>,
    handles: HashMap<PathBuf, OwnedFd>,
    links: BTreeSet<Link>,
    warnings: Vec<String>,
}

impl Work<'_> {
    fn add(&mut self, walked: Walked, access: Access, origin: Origin) {
        let is_dir = walked.found.as_ref().is_ok_and(|found| found.is_dir);
        let rule = Grant { path: walked.real, access, is_dir, origin };
        match walked.found {
            Err(cause) => return self.missed.push((rule, cause)),
            Ok(_) if access == Access::Deny => {}
            Ok(found) => {
                self.handles.insert(rule.path.clone(), found.handle);
                self.links.extend(walked.links);
            }
        }
        self.rules.push(rule);
    }

    /// Denies `path`, unless the policy names exactly that.
    fn hide(&mut self, path: &Path, what: &str) {
        if !self.rules.iter().any(|rule| rule.path == path) {
            self.add(walk(path), Access::Deny, Origin::BuiltIn(what.into()));
        }
    }

    fn is_sealed(&self, path: &Path) -> bool {
        self.own.sealed.iter().any(|sealed| path.starts_with(sealed))
    }

    fn grant(&mut self, rule: &PathRule, walked: Walked, writable: &[PathBuf]) -> Result<(), ResolveError> {
        if let Some(link) = planted_link(&walked, writable) {
            return Err(ResolveError::PlantedLink { link: link.path.clone(), real: walked.real });
        }
        match (walked.found, &rule.origin) {
            // A shared policy may name what this host lacks. A flag was typed for this run, and is a mistake.
            (Err(_), Origin::BuiltIn(_)) => {}
            (Err(cause), Origin::Request) => return Err(ResolveError::Grant { path: walked.real, cause }),
            (Err(cause), origin) => {
                self.warnings.push(format!("{origin} grants {:?}, which is skipped: {cause}", rule.path))
            }
            (Ok(_), _) if is_private(&walked.real) => return Err(ResolveError::Private(walked.real)),
            (Ok(_), _) if self.is_sealed(&walked.real) => {
                self.warnings.push(format!("{:?} is pinfold's own, and stays hidden", rule.path));
            }
            (found, origin) => self.add(Walked { found, ..walked }, rule.access, origin.clone()),
        }
        Ok(())
    }

    /// Makes a directory on `PATH` readable, where no rule has anything to say about it.
    fn toolchain(&mut self, walked: Walked, spec: &Spec, writable: &[PathBuf]) {
        let path = &walked.real;
        let holds_home =
            spec.real_home.iter().chain(&spec.user.home).any(|home| walk(home).real.starts_with(path));
        let shared = ["/", "/tmp", "/var/tmp", "/run"].iter().any(|shared| path == Path::new(shared));
        let is_dir = walked.found.as_ref().is_ok_and(|found| found.is_dir);
        if !is_dir || holds_home || shared || is_private(path) || planted_link(&walked, writable).is_some() {
            return;
        }
        if self.rules.iter().any(|rule| path.starts_with(&rule.path)) {
            self.links.extend(walked.links);
        } else {
            self.add(walked, Access::Read, Origin::BuiltIn("PATH".into()));
        }
    }

    fn finish(mut self, workspace: &Workspace, spec: &Spec) -> Result<Resolved, ResolveError> {
        let mut plan = Plan {
            workspace: workspace.path.clone(),
            grants: prune(self.rules),
            as_root: spec.user.uid == 0,
            ..Plan::default()
        };
        if plan.access(&plan.workspace) == Access::Deny {
            return Err(ResolveError::UnfitWorkspace {
                path: plan.workspace,
                why: "the policy denies it".into(),
            });
        }
        for (rule, cause) in self.missed {
            let absent = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            match (rule.access, plan.access(&rule.path)) {
                (Access::Deny, Access::Deny) => {}
                // Only the host could make this one, and nobody asked for the rule.
                (Access::Deny, Access::Read) if rule.origin.is_built_in() => {}
                (Access::Deny, _) if absent => plan.absent.push(rule),
                // What the user cannot reach, a run cannot either, unless it can change the permissions.
                (Access::Deny, Access::Read) => {}
                (Access::Deny, _) => return Err(ResolveError::Deny { path: rule.path, cause }),
                _ => return Err(ResolveError::Grant { path: rule.path, cause }),
            }
        }
        let mut handles = HashMap::new();
        for Grant { path, .. } in plan.grants.iter().filter(|grant| grant.access != Access::Deny) {
            let handle = self.handles.remove(path).map_or_else(|| reopen(path), Ok);
            handles.insert(
                path.clone(),
                handle.map_err(|cause| ResolveError::Grant { path: path.clone(), cause })?,
            );
        }
        let missing_inside = |link: &Link| plan.access(&link.path) == Access::Deny && !is_private(&link.path);
        plan.links = self.links.into_iter().filter(missing_inside).collect();
        Ok(Resolved { plan, handles, warnings: self.warnings })
    }
}

/// Opens a path that had no link in it a moment ago.
fn reopen(path: &Path) -> io::Result<OwnedFd> {
    match walk(path) {
        Walked { found, links, .. } if links.is_empty() => Ok(found?.handle),
        _ => Err(io::Error::other("it changed while the sandbox was being prepared")),
    }
}
