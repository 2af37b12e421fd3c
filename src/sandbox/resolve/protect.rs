//! Makes protected paths read-only where they would be writable, and lists what the keeper must watch.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use super::{
    ResolveError, Resolved,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, AgentSpec, Origin, Rule, is_relative},
    workspace::{
        Shortfall, glob, held::NewGitFiles, inferred::KnownTops, protected::ProtectedPlaces, search::Search,
        walk::walk,
    },
};

/// Of a built-in pattern, which has a match for each worktree or submodule.
const MAX_BUILT_IN_MATCHES: usize = 5000;
const MAX_WARNINGS: usize = 10;

/// A directory, a pattern under it, and whose rule that is.
type Pattern<'a> = (PathBuf, &'a Path, Origin);

impl<'a> Resolver<'a> {
    pub(super) fn protect(&mut self, home: &Path) -> Result<(), ResolveError> {
        let mut patterns = self.written_patterns()?;
        if !self.launch.spec.rules.protect.is_empty() {
            let trusted = self.trusted_configs.iter().cloned();
            patterns.extend(trusted.map(|(base, pattern)| (base, pattern, built_in("`mise trust`"))));
        }
        // A build directory may be in the workspace, and what is there will be the next daemon.
        let binary = std::env::current_exe().ok().filter(|binary| binary.exists());
        patterns.extend(binary.map(|path| (path, Path::new(""), built_in(super::copied::OWN_BINARY))));
        if let Some(AgentSpec { adapter, settings, .. }) = &self.launch.spec.assignment {
            let origin = Origin::Adapter(adapter.clone());
            patterns.extend(settings.keys().map(|path| (home.into(), Path::new(path), origin.clone())));
        }
        patterns.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        patterns.dedup();
        for pattern in patterns {
            self.cover(pattern)?;
        }
        Ok(())
    }

    /// The policy's. A relative one applies in every repository that the run can write.
    fn written_patterns(&mut self) -> Result<Vec<Pattern<'a>>, ResolveError> {
        let (workspace, written) = (self.workspace, &self.launch.spec.rules.protect);
        if written.is_empty() {
            return Ok(Vec::new());
        }
        let roots: BTreeSet<_> = self.writable.iter().cloned().collect();
        let access = |path: &Path| self.rules.access(path);
        let search = Search::of(&roots, &|path| access(path) != Access::Deny);
        let mut places =
            ProtectedPlaces::find(workspace, &roots, self.other_global_configs(), &search, &access)?;
        let mut unseen = std::mem::take(&mut places.unseen);
        for file in places.submodule_files.iter().filter(|file| access(file) == Access::Write) {
            // Only watched: a mount on each would keep git from moving or removing its submodule.
            match file.metadata() {
                Ok(found) if found.is_file() => self.resolved.protected.push((file.clone(), PathBuf::new())),
                Ok(_) => {}
                Err(error) => unseen.extend(Shortfall::of(file, &error)),
            }
        }
        let can_write = roots.iter().any(|root| access(root) == Access::Write);
        if can_write {
            self.resolved.unprotected.append(&mut unseen);
        }
        if self.launch.backend.features().uses_mounts {
            let writable = places.repositories.iter().filter(|it| access(&it.common) == Access::Write);
            self.resolved.new_git_files = NewGitFiles::watch(writable.cloned().collect());
        }
        for repository in &places.repositories {
            if workspace.repository.as_ref().is_none_or(|own| own.common != repository.common) {
                self.other_worktrees(repository);
            }
        }

        let mut patterns = Vec::new();
        for Rule { value, origin } in written {
            let (base, pattern) = workspace.anchor(value)?;
            self.resolved.plan.has_globs |= glob::is_glob(pattern) && !origin.is_built_in();
            let is_everywhere = is_relative(value)
                && pattern.components().any(|it| it != Component::CurDir)
                && !pattern.iter().any(|name| name == "..");
            let found = if is_everywhere { places.places(pattern) } else { vec![(base.into(), pattern)] };
            patterns.extend(found.into_iter().map(|(base, pattern)| (base, pattern, origin.clone())));
        }
        if can_write {
            self.resolved.known_tops = KnownTops { roots, tops: search.tops };
        }
        Ok(patterns)
    }

    /// Whether `base` is one that the user chose, and not one that a search for repositories came upon.
    fn is_chosen(&self, base: &Path) -> bool {
        let workspace = self.workspace;
        let in_repository =
            workspace.repository.as_ref().is_some_and(|it| base == it.common || base == it.own);
        let is_anchor = base == Path::new("/") || workspace.real_homes.iter().any(|home| home == base);
        in_repository || is_anchor || base == workspace.path || base == workspace.cwd
    }

    fn cover(&mut self, (base, pattern, origin): Pattern) -> Result<(), ResolveError> {
        let mut matters = glob::is_glob(pattern) && self.rules.access(&base) == Access::Write;
        // Nobody wrote a built-in pattern, so nobody can narrow it. Past its bound the run starts, with a gap.
        let most = if origin.is_built_in() { MAX_BUILT_IN_MATCHES } else { glob::MAX_MATCHES };
        let mut matches = glob::search_wholes(&base, pattern, most, &|_| true)?;
        // A grant inside would be more specific than the directory that stands for its entries.
        for whole in &matches.wholes {
            let real = walk(&whole.path).real;
            let inside =
                self.rules.all().filter(|it| it.access == Access::Write && whole.has_match(&real, &it.path));
            matches.paths.extend(inside.map(|grant| grant.path.clone()));
        }
        let stopped = if origin.is_built_in() { matches.stopped.take() } else { None };
        if self.is_chosen(&base) {
            matches.check(&base, pattern)?;
        }
        for shortfall in stopped.into_iter().chain(matches.shortfalls().cloned()) {
            if self.rules.access(&shortfall.path) == Access::Write {
                self.resolved.unprotected.push(shortfall);
            }
        }
        for walked in matches.paths.iter().map(|path| walk(path)) {
            let rule = self.rules.rule_for(&walked.real);
            // Granting the very path is how a user lifts a protection that they did not ask for.
            let lifted = origin.is_built_in()
                && rule.is_some_and(|rule| rule.path == walked.real && !rule.origin.is_built_in());
            let writable = rule.is_some_and(|rule| rule.access == Access::Write) && !lifted;
            matters |=
                writable || walked.links.iter().any(|link| self.rules.access(&link.path) == Access::Write);
            if !lifted {
                self.offer_copy(&walked, &origin, writable);
            }
            if writable {
                self.rules.protect(walked, origin.clone());
            }
        }
        if matters {
            self.resolved.protected.push((base, pattern.to_owned()));
        }
        Ok(())
    }
}

pub(super) fn warn_of_shortfalls(resolved: &mut Resolved) {
    let Resolved { unprotected, warnings, .. } = resolved;
    unprotected.sort_by(|a, b| a.path.cmp(&b.path));
    unprotected.dedup();
    for shortfall in unprotected.iter().take(MAX_WARNINGS) {
        warnings.push(format!(
            "`protect` is a gap, because the search for protected files fell short at {shortfall}"
        ));
    }
    if unprotected.len() > MAX_WARNINGS {
        let more = unprotected.len() - MAX_WARNINGS;
        warnings.push(format!("the search for protected files fell short at {more} more paths"));
    }
}
