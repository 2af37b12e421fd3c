//! Holds the hooks and settings that have appeared in a repository's git directories during a run, as in a submodule
//! or a repository that the run has cloned. No mount could cover these, so they are taken from the host when the run has ended.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use super::{
    collect::Collected,
    content::{self, ConfigLock, Content, MAX_HELD, Name, read_tree},
    store::{Change, HeldStore, Root},
};
use crate::{
    model::{Chunk, RunId},
    workspace::{
        git::Repository,
        git_config::{
            edit::{EditableConfig, Key, Values},
            parse::unquote,
        },
        walk::walk,
    },
};

/// With `commondir`, git takes the config and the hooks from another directory.
const NAMES: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// What git itself writes for a clone or a sparse checkout. None of it runs code.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.symlinks core.precomposeunicode core.sparsecheckout core.sparsecheckoutcone index.sparse \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees \
    remote.url remote.fetch remote.promisor remote.partialclonefilter branch.remote branch.merge branch.rebase \
    submodule.url submodule.active lfs.repositoryformatversion user.name user.email";

#[derive(Default)]
pub struct NewGitFiles {
    is_watching: bool,
    repositories: Vec<Repository>,
    at_launch: BTreeSet<PathBuf>,
}

impl NewGitFiles {
    /// `repositories` are those that the run can write.
    pub fn watch(repositories: Vec<Repository>) -> Self {
        let at_launch = repositories.iter().flat_map(|repository| existing(repository).0).collect();
        Self { is_watching: true, repositories, at_launch }
    }

    /// For when every process of the run is gone. `new_tops` are the checkouts that have appeared meanwhile.
    pub fn hold(&self, homes: &Path, run: &RunId, new_tops: &[PathBuf], collected: &mut Collected) {
        // A `.git` file may name any repository, and only the run's own are pinfold's to change.
        let is_made_here = |it: &Repository| !it.is_linked && walk(&it.common).links.is_empty();
        let made = new_tops.iter().filter_map(|top| Repository::claimed_by(top)).filter(is_made_here);
        let made: Vec<_> = if self.is_watching { made.collect() } else { Vec::new() };
        for repository in self.repositories.iter().chain(&made) {
            let (paths, mut causes) = existing(repository);
            for path in paths.iter().filter(|path| !self.at_launch.contains(*path)) {
                if let Err(error) = hold(&HeldStore::in_homes(homes), run, repository, path, collected) {
                    causes.push(format!("{path:?}: {error}"));
                }
            }
            if let Some(cause) = causes.first() {
                collected.warnings.push(format!(
                    "new hooks or settings in {:?} may not be held, so check them before you run git there: {cause}",
                    repository.common
                ));
            }
        }
    }
}

/// Those of [`NAMES`] that exist in the git directories of `repository`, and why some may be missing.
fn existing(repository: &Repository) -> (BTreeSet<PathBuf>, Vec<String>) {
    let (mut unseen, mut causes) = (Vec::new(), Vec::new());
    let mut directories = vec![repository.common.clone(), repository.own.clone()];
    match repository.submodules(&mut unseen) {
        Ok(submodules) => directories.extend(submodules),
        Err(error) => causes.push(error.to_string()),
    }
    causes.extend(unseen.iter().map(ToString::to_string));
    let paths = directories.iter().flat_map(|directory| NAMES.map(|name| directory.join(name)));
    (paths.filter(|path| path.symlink_metadata().is_ok()).collect(), causes)
}

fn hold(
    store: &HeldStore,
    run: &RunId,
    repository: &Repository,
    path: &Path,
    collected: &mut Collected,
) -> io::Result<()> {
    // Each file, with what is to stay of it on the host.
    let mut taken: Vec<(Name, Content, Option<Content>)> = Vec::new();
    for (name, content) in read_tree(path, &[], MAX_HELD)? {
        if content == Content::Directory || name.0.extension().is_some_and(|it| it == "sample") {
            continue;
        }
        let is_config = name == Name::default() && !path.ends_with("commondir") && !path.ends_with("hooks");
        match content.bytes().filter(|_| is_config).and_then(EditableConfig::parse) {
            Some(mut config) => {
                let mut others = config.values();
                others.retain(|key, values| !is_harmless(key, values, repository, path));
                for key in others.keys() {
                    config.set(key, &Values::new());
                }
                if !others.is_empty() {
                    let rest = content.with_bytes(config.to_bytes());
                    taken.push((name, content, Some(rest)));
                }
            }
            None => taken.push((name, content, None)),
        }
    }
    if taken.is_empty() {
        return Ok(());
    }
    let _lock = store.lock()?;
    let mut record = store.load(&Root::at(path)?)?;
    for (name, content, rest) in &taken {
        let base_text = rest.as_ref().and_then(Content::bytes).map(|text| Chunk(text.into()));
        let base = content::digest_of(rest.as_ref());
        record.changes.insert(name.clone(), Change::new(run, base, base_text, Some(content.clone())));
    }
    record.later_runs.clear();
    store.save(&record)?;
    for (name, _, rest) in &taken {
        match rest {
            Some(rest) => {
                // A lock that the run has left must not keep its settings on the host.
                let _lock = ConfigLock::take(path);
                content::write(path, rest)?;
            }
            None => content::remove(&name.below(path))?,
        }
        collected.held.push((name.below(path), record.changes[name].kind()));
    }
    Ok(())
}

fn is_harmless(key: &Key, values: &Values, repository: &Repository, config: &Path) -> bool {
    let name = format!("{}.{}", key.section, key.name);
    if name != "core.worktree" {
        return HARMLESS.split(' ').any(|harmless| harmless == name);
    }
    // A submodule's checkout. Anywhere else, the user's next checkout would overwrite other files.
    let is_in_the_repository = |value: &Option<Vec<u8>>| {
        let written = String::from_utf8_lossy(&unquote(value.as_deref().unwrap_or_default())).into_owned();
        let checkout = walk(&config.with_file_name(written)).real;
        let mut above = checkout.ancestors().skip(1).filter_map(Repository::claimed_by);
        !checkout.starts_with(&repository.common) && above.any(|it| it.common == repository.common)
    };
    values.iter().all(is_in_the_repository)
}
