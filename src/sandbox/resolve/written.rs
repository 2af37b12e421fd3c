//! Expands the paths that a policy reads, writes and denies. A glob may match more files than a process can hold open.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::{
    ResolveError,
    resolver::{Resolver, Wanted},
    rules::MAX_GRANTS,
};
use crate::{
    model::{Access, Grant, PathRule, is_relative},
    workspace::{
        glob::{self, Whole},
        is_private,
        walk::{Walked, walk},
    },
};

#[derive(Default)]
pub(super) struct Expanded {
    pub opened: Vec<Wanted>,
    /// Of the globs that have many matches, the matches that exist and have no link in their path.
    pub closed: Vec<Grant>,
}

impl Expanded {
    /// The writable paths, without the many files that lie in another one.
    pub fn writable(&self) -> Result<Vec<PathBuf>, ResolveError> {
        let opened = self.opened.iter().filter(|(_, access, _)| *access == Access::Write);
        let mut writable: Vec<_> = opened.map(|(walked, ..)| walked.real.clone()).collect();
        let closed = || self.closed.iter().filter(|grant| grant.access == Access::Write);
        writable.extend(closed().filter(|grant| grant.is_dir).map(|grant| grant.path.clone()));
        let tops: HashSet<_> = writable.iter().map(PathBuf::as_path).collect();
        let is_apart = |grant: &&Grant| !grant.is_dir && !grant.path.ancestors().any(|it| tops.contains(it));
        let files: Vec<_> = closed().filter(is_apart).map(|grant| grant.path.clone()).collect();
        if files.len() > MAX_GRANTS {
            return Err(ResolveError::TooManyPaths(MAX_GRANTS));
        }
        writable.extend(files);
        Ok(writable)
    }
}

impl<'a> Resolver<'a> {
    pub(super) fn expand_written(&mut self) -> Result<Expanded, ResolveError> {
        let (mut expanded, mut denied_wholes) = (Expanded::default(), Vec::new());
        for rule in &self.launch.spec.rules.paths {
            let (base, pattern) = self.start_of(rule)?;
            self.resolved.plan.has_globs |= rule.access == Access::Deny && glob::is_glob(pattern);
            let (mut paths, mut wholes) = self.expand(rule, base, pattern)?;
            // What the wider workspace brings into sight is denied too, as a policy for the whole repository expects.
            let leads_down = is_relative(&rule.path) && !pattern.iter().any(|name| name == "..");
            if rule.access == Access::Deny && leads_down && base != self.workspace.path {
                let workspace = self.workspace;
                let (more, more_wholes) = self.expand(rule, &workspace.path, pattern)?;
                paths.extend(more.into_iter().filter(|path| !workspace.cwd.starts_with(path)));
                paths.sort();
                paths.dedup();
                wholes.extend(more_wholes);
            }
            if rule.access == Access::Deny {
                denied_wholes.extend(wholes.into_iter().map(|whole| (walk(&whole.path).real, whole)));
            }
            for walked in paths.iter().map(|path| walk(path)) {
                if rule.access != Access::Deny {
                    self.check_in_root(&rule.path, &rule.origin, &walked)?;
                }
                match walked {
                    Walked { real, links, found: Ok(found) }
                        if paths.len() > glob::MANY && links.is_empty() && !self.is_special(&real) =>
                    {
                        let PathRule { access, origin, .. } = rule.clone();
                        expanded.closed.push(Grant { path: real, access, is_dir: found.is_dir, origin });
                    }
                    walked => expanded.opened.push((walked, rule.access, rule.origin.clone())),
                }
            }
        }
        // A deny beats a grant of the same path, also where a directory stands for that path.
        let stands = |path: &Path, access: Access| {
            access == Access::Deny || !denied_wholes.iter().any(|(real, whole)| whole.has_match(real, path))
        };
        expanded.opened.retain(|(walked, access, _)| stands(&walked.real, *access));
        expanded.closed.retain(|grant| stands(&grant.path, grant.access));
        Ok(expanded)
    }

    /// Whether a grant of `path` is refused or skipped.
    fn is_special(&self, path: &Path) -> bool {
        is_private(path) || self.launch.own.sealed.iter().any(|sealed| path.starts_with(sealed))
    }

    /// The modes' own `.` is the whole workspace, wherever the user's relative paths start.
    fn start_of(&self, rule: &'a PathRule) -> Result<(&'a Path, &'a Path), ResolveError> {
        if rule.origin.is_built_in() && is_relative(&rule.path) {
            return Ok((&self.workspace.path, Path::new(&rule.path)));
        }
        Ok(self.workspace.anchor(&rule.path)?)
    }

    fn expand(
        &mut self,
        rule: &PathRule,
        base: &Path,
        pattern: &Path,
    ) -> Result<(Vec<PathBuf>, Vec<Whole>), ResolveError> {
        let may_be_whole = |directory: &Path| self.may_be_whole(rule.access, &walk(directory).real);
        let matches = glob::search_wholes(base, pattern, glob::MAX_MATCHES, &may_be_whole)?;
        matches.check(base, pattern)?;
        if let (Access::Deny, Some(unseen)) = (rule.access, matches.foreign.first()) {
            let warning =
                format!("the deny of {:?} covers nothing in {unseen}; deny that directory", rule.path);
            self.resolved.warnings.push(warning);
        }
        Ok((matches.paths, matches.wholes))
    }

    /// Whether a rule on `directory` does what a rule on each of its entries would.
    fn may_be_whole(&self, access: Access, directory: &Path) -> bool {
        let writes_it = |rule: &'a PathRule| {
            let names_it = |(base, rest): (&Path, &Path)| walk(&base.join(rest)).real == directory;
            rule.access == Access::Write && self.start_of(rule).is_ok_and(names_it)
        };
        !is_private(directory)
            && match access {
                Access::Write => true,
                // For the same path, `write` would win.
                Access::Read => !self.launch.spec.rules.paths.iter().any(writes_it),
                // The command could not start.
                Access::Deny => !self.workspace.cwd.starts_with(directory),
            }
    }
}
