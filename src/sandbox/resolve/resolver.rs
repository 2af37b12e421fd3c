//! The state of one resolution, and the steps that add the policy's paths, git's and devices.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Provided, ResolveError, Resolved, rules::GrantTable, secrets};
use crate::{
    ipc::launch::Launch,
    model::{Access, Link, Origin, Plan, Rule},
    sys::host::SETTINGS,
    workspace::{
        Workspace, WorkspaceError,
        git::{MAX_WORKTREES, Repository},
        glob, is_private, shortfall,
        walk::{Walked, walk},
    },
};

pub(super) fn built_in(what: &str) -> Origin {
    Origin::BuiltIn(what.into())
}

pub(super) struct Resolver<'a> {
    pub launch: &'a Launch,
    pub workspace: &'a Workspace,
    pub rules: GrantTable,
    /// Where an agent may have left links. That includes a workspace which is read-only this time.
    pub writable: Vec<PathBuf>,
    /// The configs that a version manager on the host trusts, each a directory and a pattern under it.
    pub trusted_configs: Vec<(PathBuf, &'static Path)>,
    pub resolved: Resolved,
}

pub(super) type Wanted = (Walked, Access, Origin);

impl<'a> Resolver<'a> {
    pub(super) fn new(launch: &'a Launch, workspace: &'a Workspace) -> Self {
        let plan = Plan {
            workspace: workspace.path.clone(),
            cwd: workspace.cwd.clone(),
            real_homes: workspace.real_homes.clone(),
            ..Plan::default()
        };
        let resolved = Resolved {
            plan,
            handles: Default::default(),
            unheld: Default::default(),
            unprotected: Vec::new(),
            protected: Vec::new(),
            known_tops: Default::default(),
            closed: Vec::new(),
            to_copy: Vec::new(),
            new_git_files: Default::default(),
            env: Default::default(),
            seeds: Vec::new(),
            setup: Default::default(),
            ssh_lock: None,
            mise_config: None,
            warnings: Vec::new(),
            login: None,
            login_warnings: Vec::new(),
            program: None,
            helper: None,
            git: Default::default(),
        };
        Self {
            launch,
            workspace,
            rules: GrantTable::default(),
            writable: vec![workspace.path.clone()],
            trusted_configs: Vec::new(),
            resolved,
        }
    }

    /// The first link on a walk that an agent could have made.
    pub(super) fn planted(&self, links: &[Link]) -> Option<PathBuf> {
        let mut links = links.iter().map(|link| &link.path);
        links.find(|link| self.writable.iter().any(|top| link.starts_with(top))).cloned()
    }

    /// Adds the policy's `read`, `write` and `deny`, and returns the grants that must wait for all the rest.
    pub(super) fn written_paths(&mut self) -> Result<Vec<Wanted>, ResolveError> {
        let expanded = self.expand_written()?;
        self.writable.extend(expanded.writable()?);
        let wanted = expanded.opened;
        for grant in expanded.closed {
            self.rules.add_closed(grant);
        }
        self.check_inferred(&wanted)?;
        let mut through_links = Vec::new();
        for (walked, access, origin) in wanted {
            match (access, self.planted(&walked.links)) {
                (Access::Deny, link) => {
                    // The target is covered. The link can be pointed elsewhere, for the next run to follow.
                    if let Some(link) = link {
                        self.resolved.plan.has_loose_links = true;
                        self.resolved.protected.push((link, PathBuf::new()));
                    }
                    self.rules.add(walked, access, origin);
                }
                (_, Some(_)) => through_links.push((walked, access, origin)),
                (_, None) => self.grant((walked, access, origin))?,
            }
        }
        Ok(through_links)
    }

    /// A user who made the repository read-only around `cwd` has said what the run gets of it.
    fn check_inferred(&self, wanted: &[Wanted]) -> Result<(), WorkspaceError> {
        let Workspace { path, cwd, is_inferred, .. } = self.workspace;
        for (Walked { real, .. }, access, origin) in wanted {
            let is_around = cwd.starts_with(real) && real.starts_with(path);
            if *is_inferred && is_around && *access == Access::Read && !origin.is_built_in() {
                let why = "a rule grants it, or a part of it around this directory, only for reading";
                return Err(WorkspaceError::NotInferred { path: path.clone(), why });
            }
        }
        Ok(())
    }

    /// A link that an agent could have made must not give its target more than that already has.
    pub(super) fn linked_grant(&mut self, (walked, access, origin): Wanted) -> Result<(), ResolveError> {
        if walked.found.is_ok() && !(access..Access::Deny).contains(&self.rules.access(&walked.real)) {
            return Err(ResolveError::PlantedLink {
                link: self.planted(&walked.links).unwrap_or_default(),
                real: walked.real,
            });
        }
        self.grant((walked, access, origin))
    }

    pub(super) fn grant(&mut self, (walked, access, origin): Wanted) -> Result<(), ResolveError> {
        let path = &walked.real;
        let is_lent = self.workspace.lent.as_ref().is_some_and(|lent| path.starts_with(lent));
        match (walked.found, &origin) {
            (Err(cause), _) if shortfall::is_exhaustion(&cause) => {
                return Err(ResolveError::Exhausted { path: walked.real, cause });
            }
            // A shared policy may name what this host lacks. A flag was typed for this run, and is a mistake.
            (Err(_), Origin::BuiltIn(_)) => {}
            (Err(cause), Origin::Request) => return Err(ResolveError::Grant { path: walked.real, cause }),
            (Err(cause), _) => {
                self.resolved.warnings.push(format!("{origin} grants {path:?}, which is skipped: {cause}"))
            }
            (Ok(_), _) if is_private(path) => return Err(ResolveError::Private(walked.real)),
            (Ok(_), _)
                if !is_lent && self.launch.own.sealed.iter().any(|sealed| path.starts_with(sealed)) =>
            {
                self.resolved.warnings.push(format!("{path:?} is pinfold's own, and stays hidden"));
            }
            (found, _) => self.rules.add(Walked { found, ..walked }, access, origin),
        }
        Ok(())
    }

    pub(super) fn provide(&mut self, provided: &Provided) {
        self.rules.add(walk(&provided.home), Access::Write, built_in("the private home"));
        if let Some(home) = &provided.run_home {
            self.rules.add(walk(&home.path), Access::Write, built_in("the run's home"));
            self.rules.add(walk(&home.history), Access::Write, built_in("the project's history"));
            self.rules.links.extend(home.links_for_other_runs());
        }
        if let Some(path) = &provided.temp_dir {
            self.rules.add(walk(path), Access::Write, built_in("TMPDIR"));
        }
        for path in self.launch.own.sealed.iter().chain(&self.launch.own.masked) {
            self.rules.add(walk(path), Access::Deny, Origin::OwnFiles);
        }
    }

    /// Grants a worktree's or submodule's repository as the workspace is granted.
    pub(super) fn git(&mut self) -> Option<&'a Repository> {
        let workspace = self.workspace;
        let repository = workspace.repository.as_ref()?;
        if !repository.common.starts_with(&workspace.path) {
            if self.rules.rule_for(&repository.common).is_some_and(|rule| rule.access == Access::Deny) {
                return None;
            }
            let access = self.rules.access(&workspace.path);
            self.rules.add(walk(&repository.common), access, built_in("the workspace's repository"));
        }
        Some(repository)
    }

    /// `git gc` and `git worktree prune` remove the index and `HEAD` of a worktree that they cannot see. A link that
    /// leads nowhere is enough for them, and makes no checkout of that place.
    pub(super) fn other_worktrees(&mut self, repository: &Repository) {
        if self.rules.access(&repository.common) != Access::Write {
            return;
        }
        let (files, shortfall) = repository.worktree_files(MAX_WORKTREES);
        if let Some(shortfall) = shortfall {
            self.resolved.warnings.push(format!(
                "`git gc` or `git worktree prune` in this run may prune worktrees that it cannot see, because of \
                 {shortfall}; `git worktree lock` protects a worktree from that"
            ));
        }
        for path in files {
            if self.rules.rule_for(&path).is_none_or(|rule| rule.origin == Origin::RealHome) {
                self.rules.links.insert(Link { path, target: "outside-the-sandbox".into() });
            }
        }
    }

    /// Takes the real home and the host's secrets back out of any grant that happens to hold them.
    pub(super) fn hide_from_grants(&mut self) -> Result<(), ResolveError> {
        // The settings cannot be hidden whole, as a directory in them is when it cannot be searched.
        if self.launch.backend.features().confines
            && self.launch.secrets.iter().any(|it| it == Path::new(SETTINGS))
        {
            return Err(ResolveError::SecretsUnknown(SETTINGS.into()));
        }
        // A system account's home may be /bin, which is no secret and not its own.
        let is_own =
            |home: &&PathBuf| fs::metadata(home).is_ok_and(|found| found.uid() == self.launch.spec.user.uid);
        let inside_workspace = |home: &&PathBuf| home.starts_with(&self.workspace.path);
        for home in self.workspace.real_homes.iter().filter(|home| is_own(home) || inside_workspace(home)) {
            self.rules.hide(home, Origin::RealHome);
        }
        for secret in secrets::to_hide(&self.launch.secrets, &self.rules) {
            self.rules.hide(secret, built_in("a secret of the host"));
        }
        Ok(())
    }

    pub(super) fn devices(&mut self) -> Result<(), ResolveError> {
        for Rule { value, origin } in &self.launch.spec.rules.devices {
            let (base, pattern) = self.workspace.anchor(value)?;
            for walked in glob::expand(base, pattern)?.iter().map(|path| walk(path)) {
                self.check_in_root(value, origin, &walked)?;
                let Walked { real, found, .. } = walked;
                match found {
                    _ if !real.parent().is_some_and(|parent| parent.starts_with("/dev")) => {
                        return Err(ResolveError::NotADevice(real));
                    }
                    Ok(_) => self.resolved.plan.devices.push(real),
                    Err(cause) => self
                        .resolved
                        .warnings
                        .push(format!("{origin} grants {real:?}, which is skipped: {cause}")),
                }
            }
        }
        Ok(())
    }
}
