//! Makes protected paths read-only where they would be writable, and lists what the keeper must watch.

use std::path::{Path, PathBuf};

use super::{
    ResolveError, Work, built_in,
    git::{self, Repository},
    glob,
};
use crate::{
    model::{Access, Assignment, Origin, Rule},
    sandbox::walk::walk,
};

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
        if let Some(Assignment { adapter, settings, .. }) = &self.launch.spec.assignment {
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
        let submodules = repository.map(Repository::submodules).transpose()?.unwrap_or_default();
        let real_home = self.workspace.real_homes.first().map(PathBuf::as_path);
        let [hooks, included] =
            repository.map(|it| it.extensions(&self.workspace.path, real_home)).unwrap_or_default();
        // Only watched: a mount on each would keep git from moving or removing its submodule.
        let files = submodules.iter().filter_map(|directory| git::submodule_file(directory));
        let files = files.filter(|file| file.is_file() && self.rules.access(file) == Access::Write);
        self.resolved.protected.extend(files.map(|file| (file, PathBuf::new())));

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
        for walked in glob::expand(&base, pattern)?.iter().map(|path| walk(path)) {
            let rule = self.rules.rule_for(&walked.real);
            // Granting the very path is how a user lifts a protection that they did not ask for.
            let lifted = origin.is_built_in()
                && rule.is_some_and(|rule| rule.path == walked.real && !rule.origin.is_built_in());
            let writable = rule.is_some_and(|rule| rule.access == Access::Write) && !lifted;
            matters |=
                writable || walked.links.iter().any(|link| self.rules.access(&link.path) == Access::Write);
            if writable {
                self.rules.list.retain(|rule| rule.path != walked.real);
                self.rules.add(walked, Access::Read, origin.clone());
            }
        }
        self.resolved.protected.extend(matters.then(|| (base, pattern.to_owned())));
        Ok(())
    }
}
