//! Warns of settings in the workspace that are links to what the run cannot see. Tools take such a file for absent, and
//! go on without a word. An agent may have made the link, so its target is never granted.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::resolver::Resolver;
use crate::{
    model::shell_words,
    workspace::{git_config::user::view::Visibility, is_private, walk::walk},
};

/// Of one directory.
const MAX_ENTRIES: usize = 10_000;
const MAX_NAMED: usize = 5;

impl Resolver<'_> {
    /// After every step that grants something.
    pub(super) fn links_out(&mut self) {
        let workspace = self.workspace;
        if self.launch.values.git.is_task_step {
            return;
        }
        let mut links = links_in(&workspace.path);
        if workspace.cwd != workspace.path {
            links.extend(links_in(&workspace.cwd));
        }
        links.retain(|link| link.file_name().is_some_and(|name| name.as_bytes().starts_with(b".")));
        if let Some(repository) = &workspace.repository {
            let hooks = repository.common.join("hooks");
            links.extend(if hooks.is_symlink() { vec![hooks] } else { links_in(&hooks) });
        }
        links.retain(|link| self.is_hidden(link));
        links.sort();
        for link in links.iter().take(MAX_NAMED) {
            let target = link.with_file_name(fs::read_link(link).unwrap_or_default());
            let flag = shell_words(&["--read".into(), globset::escape(&target.to_string_lossy())]);
            self.resolved.setup.warnings.push(format!(
                "the run's tools take {:?} for absent, because it is a link out of the workspace; {flag} gives it to them",
                link.strip_prefix(&workspace.path).unwrap_or(link)
            ));
        }
        if links.len() > MAX_NAMED {
            self.resolved
                .setup
                .warnings
                .push(format!("that also holds for {} more links", links.len() - MAX_NAMED));
        }
    }

    fn is_hidden(&self, link: &Path) -> bool {
        let walked = walk(link);
        walked.found.is_ok()
            && !is_private(&walked.real)
            && self.visibility(&walked.real) == Visibility::Hidden
    }
}

fn links_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES);
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .map(|entry| entry.path())
        .collect()
}
