//! Finds what an ended run changed in its private copies, and holds that.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{
    content::{self, ConfigLock, Content, Name, Tree, digest_of},
    manifest::{ConfigTexts, Manifest, PrivateCopy, differences, digests},
    store::{Change, HeldStore, is_implied},
    tracking,
};
use crate::{
    model::{ChangeKind, Chunk, RunId},
    sys::{disk, process},
    workspace::staged::Staged,
    workspace::{
        FileId,
        git_config::edit::{self, EditableConfig, Key, Values},
    },
};

/// Under the private homes: the copies of live runs, and copies that are kept because they could not be read.
pub const COPIES: &str = "copies";
const UNREAD: &str = "unread-copies";

#[derive(Default)]
pub struct Collected {
    pub held: Vec<(PathBuf, ChangeKind)>,
    pub warnings: Vec<String>,
}

/// Collects the copies of every run whose keeper has died. A live keeper holds the lock on its directory.
pub fn collect_abandoned(homes: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(homes.join(COPIES)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut warnings = Vec::new();
    for entry in entries {
        let directory = entry?.path();
        let Ok(lock) = File::open(&directory) else { continue };
        if lock.try_lock().is_err() || !is_still_at(&lock, &directory) {
            continue;
        }
        match Manifest::read(&directory) {
            Ok(manifest) => warnings.extend(collect(homes, &directory, &manifest).warnings),
            // No agent starts before there is a manifest.
            Err(error) if error.kind() == io::ErrorKind::NotFound => drop(disk::remove_tree(&directory)),
            Err(error) => warnings.push(keep(homes, &directory, "the protected files", &error)),
        }
    }
    Ok(warnings)
}

/// Whoever held the lock before may have removed the directory.
pub fn is_still_at(lock: &File, path: &Path) -> bool {
    matches!((lock.metadata(), path.metadata()), (Ok(held), Ok(found)) if FileId::of(&held) == FileId::of(&found))
}

/// Removes `directory` once all that changed in it is stored. The caller holds its lock.
pub fn collect(homes: &Path, directory: &Path, manifest: &Manifest) -> Collected {
    let (store, mut collected) = (HeldStore::in_homes(homes), Collected::default());
    let (mut is_stored, mut unread) = (true, None);
    for copy in manifest.copies.iter().filter(|copy| copy.is_writable) {
        let now = match copy.read(directory) {
            Ok(now) => now,
            Err(error) => {
                unread = Some((format!("{:?}", copy.root.path), error));
                continue;
            }
        };
        let mut changed = differences(&copy.given, &digests(&now));
        if !changed.is_empty() && process::boot_id().is_ok_and(|boot_id| boot_id != manifest.boot_id) {
            // A copy is never synced, so a crash of the host may have emptied or lost any file.
            changed.retain(|name| now.get(name).is_some_and(|it| it.bytes().is_none_or(|it| !it.is_empty())));
        }
        // A run that went on from held changes may have taken them to another branch.
        if (!changed.is_empty() || copy.given != copy.host)
            && let Err(error) = hold(&store, &manifest.run, copy, now, &changed, &mut collected)
        {
            is_stored = false;
            collected.warnings.push(format!(
                "the changes of run {run} to {:?} are not held yet: {error}; `pinfold apply {run}` tries again",
                copy.root.path,
                run = manifest.run
            ));
        }
    }
    match unread {
        _ if !is_stored => {}
        Some((what, error)) => collected.warnings.push(keep(homes, directory, &what, &error)),
        None => {
            // The manifest goes first, or half a copy could be taken for changes.
            if Manifest::remove(directory).is_ok() {
                let _ = disk::remove_tree(directory);
            }
        }
    }
    collected
}

/// Moves the copies to where nothing removes them, and returns a sentence that says so.
fn keep(homes: &Path, directory: &Path, what: &str, error: &io::Error) -> String {
    let mut kept = homes.join(UNREAD).join(directory.file_name().unwrap_or_default());
    if disk::make_dirs(&homes.join(UNREAD), 0o700).and_then(|()| fs::rename(directory, &kept)).is_err() {
        kept = directory.into();
    }
    format!(
        "a run's changes to {what} cannot be held, because {error}; its private copies are kept in {kept:?}"
    )
}

fn hold(
    store: &HeldStore,
    run: &RunId,
    copy: &PrivateCopy,
    now: Tree,
    changed: &[Name],
    collected: &mut Collected,
) -> io::Result<()> {
    let _lock = store.lock()?;
    let mut record = store.load(&copy.root)?;
    for name in changed {
        let (new, path) = (now.get(name).cloned(), name.below(&copy.root.path));
        let earlier = record.changes.remove(name);
        let (change, overrides) = match (&copy.config, &new) {
            (Some(texts), Some(new @ Content::File { .. })) => {
                config_change(run, copy, texts, earlier.as_ref(), new, &mut collected.warnings)
            }
            _ => {
                let was_seen =
                    |earlier: &Change| digest_of(earlier.new.as_ref()).as_ref() == copy.given.get(name);
                let overrides =
                    earlier.as_ref().is_some_and(|earlier| !was_seen(earlier) && earlier.new != new);
                (Change::new(run, copy.host.get(name).cloned(), None, new), overrides)
            }
        };
        let host = content::read(&path);
        let is_on_the_host = |change: &Change| {
            host.as_ref().is_ok_and(|host| change.applied_to(host.as_ref(), None).content == *host)
        };
        if let Some(earlier) = earlier.filter(|earlier| overrides && !is_on_the_host(earlier)) {
            collected.warnings.push(format!(
                "run {other} also changed {path:?}, and this run did not see that; `pinfold apply {other}` still has that version",
                other = earlier.run
            ));
            record.replaced.push((name.clone(), earlier));
        }
        if digest_of(change.new.as_ref()) != change.base && !is_on_the_host(&change) {
            record.changes.insert(name.clone(), change);
            record.later_runs.clear();
        }
    }
    if let Some(staged) = Staged::around(&copy.root.path) {
        for (name, change) in &mut record.changes {
            if change.new.as_ref() == now.get(name) {
                // The index no longer has a file whose removal is staged or committed.
                let version = staged.version(&name.below(&copy.root.path));
                change.staged = (change.new.is_none() || !version.is_empty()).then_some(version);
            }
        }
    }
    if !changed.is_empty() {
        record.add_later_run(run);
    }
    store.save(&record)?;
    for name in changed {
        if let Some(change) = record.changes.get(name)
            && change.run == *run
            && !is_implied(&record.changes, name)
        {
            collected.held.push((name.below(&copy.root.path), change.kind()));
        }
    }
    Ok(())
}

/// Carries the tracking in `now` over to the host. Returns the rest together with the `earlier` held change, and
/// whether this run has overridden a key of that change without having seen it.
fn config_change(
    run: &RunId,
    copy: &PrivateCopy,
    texts: &ConfigTexts,
    earlier: Option<&Change>,
    now: &Content,
    warnings: &mut Vec<String>,
) -> (Change, bool) {
    let (given, written) = (&texts.given.0, now.bytes().unwrap_or_default());
    let (mut base, mut base_digest) = (texts.host.0.clone(), copy.host.get(&Name::default()).cloned());
    let mut held = base.clone();
    if let Some(Change { base_text: Some(Chunk(old_base)), new: Some(new), base: old_digest, .. }) = earlier {
        let new = new.bytes().unwrap_or_default();
        match edit::merge(old_base, new, &base) {
            Some(merged) if !merged.has_conflict => held = merged.text,
            // The old base stays, so that the conflict is still seen when the change is applied.
            Some(_) | None => (base, base_digest, held) = (old_base.clone(), old_digest.clone(), new.into()),
        }
    }
    let (mut new, overrides) = match edit::merge(given, written, &held) {
        Some(merged) => (merged.text, merged.has_conflict),
        None => (written.into(), held != *given),
    };

    let mut author = run;
    let parsed = [&texts.host.0[..], given, written, &base].map(EditableConfig::parse);
    if let [Some(host), Some(given), Some(now_parsed), Some(mut edited_base)] = parsed {
        let carried = edit::in_writing_order(tracking::carried(&host, &given, &now_parsed));
        match carry(&copy.root.path, &carried) {
            Ok(()) if carried.is_empty() => {}
            Ok(()) => {
                for (key, values) in &carried {
                    edited_base.set(key, values);
                }
                base = edited_base.to_bytes();
                base_digest = Some(now.with_bytes(base.clone()).digest());
                if EditableConfig::parse(&new).is_some_and(|new| new.says_the_same(&edited_base)) {
                    new = base.clone();
                }
                // A run that only set tracking has added nothing to what is held.
                if let Some(earlier) = earlier
                    && given.changes(&now_parsed).len() == carried.len()
                {
                    author = &earlier.run;
                }
            }
            Err(error) => warnings.push(format!("the tracking of branches is held, because {error}")),
        }
    }
    (Change::new(author, base_digest, Some(Chunk(base)), Some(now.with_bytes(new))), overrides)
}

fn carry(path: &Path, changes: &[(Key, Values)]) -> io::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let _lock = ConfigLock::take(path)?;
    let host = content::read(path)?;
    let config = host.as_ref().and_then(Content::bytes).and_then(EditableConfig::parse);
    let (Some(host), Some(mut config)) = (host, config) else {
        return Err(io::Error::other(format!("pinfold cannot parse {path:?}")));
    };
    for (key, values) in changes {
        config.set(key, values);
    }
    if let Some(file) = content::write(path, &host.with_bytes(config.to_bytes()))? {
        file.sync_all()?;
    }
    Ok(())
}
