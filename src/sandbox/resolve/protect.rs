//! Makes protected paths read-only where they would be writable, and lists what the keeper must watch.

use std::path::{Path, PathBuf};

use super::{
    ResolveError, Resolved, Shortfall, Work, built_in,
    git::{self, Repository},
    glob,
};
use crate::{
    model::{Access, AgentSpec, Origin, Rule},
    sandbox::walk::walk,
};

/// Of a built-in pattern, which has a match for each worktree or submodule.
const MAX_BUILT_IN_MATCHES: usize = 5000;
const MAX_WARNINGS: usize = 10;

/// A directory, a pattern under it, and whose rule that is.
type Pattern<'a> = (PathBuf, &'a Path, Origin);

impl<'a> Work<'a> {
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
        patterns.into_iter().try_for_each(|pattern| self.cover(pattern))
    }

    /// The policy's. One under `.git` applies to each git directory that the repository has.
    fn written_patterns(
        &mut self,
        repository: Option<&Repository>,
    ) -> Result<Vec<Pattern<'a>>, ResolveError> {
        let (mut submodules, mut hooks, mut included) = (Vec::new(), Vec::new(), Vec::new());
        let mut unseen = Vec::from_iter(git::unread_link(&self.workspace.path));
        if let Some(repository) = repository {
            let real_home = self.workspace.real_homes.first().map(PathBuf::as_path);
            submodules = repository.submodules(&mut unseen)?;
            [hooks, included] = repository.extensions(&self.workspace.path, real_home, &mut unseen);
        }
        for directory in &submodules {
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
            let mut add = |base: &Path, pattern| patterns.push((base.into(), pattern, origin.clone()));
            match (repository, pattern.strip_prefix(".git")) {
                (Some(repository), Ok(inside)) if base == self.workspace.path => {
                    [&repository.common, &repository.own].into_iter().for_each(|it| add(it, inside));
                    if !glob::is_glob(inside) {
                        submodules.iter().for_each(|directory| add(directory, inside));
                    }
                    if repository.is_linked {
                        add(base, Path::new(".git"));
                    } else if repository.common == base {
                        // It is bare, and git would prefer a `.git` that appeared in it.
                        add(base, pattern);
                    }
                    for (_, more) in
                        [("hooks", &hooks), ("config", &included)].iter().filter(|it| inside == it.0)
                    {
                        more.iter().for_each(|path| add(path, Path::new("")));
                    }
                }
                _ => add(base, pattern),
            }
        }
        Ok(patterns)
    }

    fn cover(&mut self, (base, pattern, origin): Pattern) -> Result<(), ResolveError> {
        let mut matters = glob::is_glob(pattern) && self.rules.access(&base) == Access::Write;
        // Nobody wrote a built-in pattern, so nobody can narrow it. Past its bound the run starts, with a gap.
        let most = if origin.is_built_in() { MAX_BUILT_IN_MATCHES } else { glob::MAX_MATCHES };
        let mut matches = glob::search(&base, pattern, most)?;
        let stopped = matches.stopped.take_if(|_| origin.is_built_in());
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
        self.resolved.protected.extend(matters.then(|| (base, pattern.to_owned())));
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
