//! Makes protected paths read-only where they would be writable, and lists what the keeper must watch.

use std::path::{Path, PathBuf};

use super::{
    ResolveError, Resolved,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, AgentSpec, Origin, Rule},
    workspace::{
        Shortfall,
        git::{self, Repository},
        glob,
        protected::GitPaths,
        walk::walk,
    },
};

/// Of a built-in pattern, which has a match for each worktree or submodule.
const MAX_BUILT_IN_MATCHES: usize = 5000;
const MAX_WARNINGS: usize = 10;

/// A directory, a pattern under it, and whose rule that is.
type Pattern<'a> = (PathBuf, &'a Path, Origin);

impl<'a> Resolver<'a> {
    pub(super) fn protect(
        &mut self,
        repository: Option<&Repository>,
        home: &Path,
    ) -> Result<(), ResolveError> {
        let mut patterns = self.written_patterns(repository)?;
        // A build directory may be in the workspace, and what is there will be the next daemon.
        let binary = std::env::current_exe().ok().filter(|binary| binary.exists());
        patterns.extend(binary.map(|path| (path, Path::new(""), built_in("pinfold's binary"))));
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

    /// The policy's. One under `.git` applies to each git directory that the repository has.
    fn written_patterns(
        &mut self,
        repository: Option<&Repository>,
    ) -> Result<Vec<Pattern<'a>>, ResolveError> {
        let mut unseen = Vec::new();
        let git_paths = GitPaths::find(self.workspace, repository, &mut unseen)?;
        for directory in &git_paths.submodules {
            // Only watched: a mount on each would keep git from moving or removing its submodule.
            if let Some(file) = git::submodule_file(directory, &mut unseen)
                && self.rules.access(&file) == Access::Write
            {
                match file.metadata() {
                    Ok(found) if found.is_file() => self.resolved.protected.push((file, PathBuf::new())),
                    Ok(_) => {}
                    Err(error) => unseen.extend(Shortfall::of(&file, &error)),
                }
            }
        }
        if self.rules.access(&self.workspace.path) == Access::Write {
            self.resolved.unprotected.append(&mut unseen);
        }

        let mut patterns = Vec::new();
        for Rule { value, origin } in &self.launch.spec.rules.protect {
            let (base, pattern) = self.workspace.anchor(value)?;
            self.resolved.plan.has_globs |= glob::is_glob(pattern) && !origin.is_built_in();
            for (base, pattern) in git_paths.places(base, pattern) {
                patterns.push((base, pattern, origin.clone()));
            }
        }
        Ok(patterns)
    }

    fn cover(&mut self, (base, pattern, origin): Pattern) -> Result<(), ResolveError> {
        let mut matters = glob::is_glob(pattern) && self.rules.access(&base) == Access::Write;
        // Nobody wrote a built-in pattern, so nobody can narrow it. Past its bound the run starts, with a gap.
        let most = if origin.is_built_in() { MAX_BUILT_IN_MATCHES } else { glob::MAX_MATCHES };
        let mut matches = glob::search(&base, pattern, most)?;
        let stopped = if origin.is_built_in() { matches.stopped.take() } else { None };
        matches.check(&base, pattern)?;
        for shortfall in stopped.into_iter().chain(matches.foreign) {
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
