//! Shows the held changes of one run, and applies or discards them.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use similar::TextDiff;

use super::{
    collect::collect_abandoned,
    content::{self, ConfigLock, Content, Name},
    store::{Change, HeldStore, Record, is_implied},
};
use crate::{
    ipc::launch::{HeldJob, HeldRefusal},
    model::{ApplyRequest, HeldChange, HeldChanges, RunId, hex_digest},
    workspace::staged::Staged,
};

/// Of one file's text, and of all the diffs in one answer.
const MAX_SHOWN: usize = 256 << 10;
const MAX_DIFFS: usize = 8 << 20;
/// After this time, a diff is still right but may be longer than it could be.
const DIFF_TIME: Duration = Duration::from_millis(100);

impl From<io::Error> for HeldRefusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Returns the changes that are held, or for a job with a request, those that were applied or discarded.
pub fn review(job: &HeldJob) -> Result<HeldChanges, HeldRefusal> {
    let homes = job.homes.canonicalize()?;
    let warnings = collect_abandoned(&homes)?;
    let store = HeldStore::in_homes(&homes);
    let _lock = store.lock()?;
    let mut records = store.records_of(&job.run)?;
    let mut all = describe(&records, &job.run)?;
    all.warnings = warnings;
    let Some(request) = &job.request else { return Ok(all) };

    let is_named =
        |path: &Path| request.paths.is_empty() || request.paths.iter().any(|it| path.starts_with(it));
    check(request, &all, &job.run)?;
    all.changes.retain(|change| is_named(change.path.as_ref()));
    if let Some(change) = all.changes.iter().find(|change| change.conflict)
        && !request.discard
        && !request.force
    {
        return Err(HeldRefusal::Conflict(format!(
            "{:?} has changed on the host since the run, or the host is on another branch, so nothing was applied; --force replaces the host's version, and --discard keeps it",
            change.path
        )));
    }
    for record in &mut records {
        let root = record.root.path.clone();
        let mut chosen: Vec<_> =
            changes_of(record, &job.run).map(|(name, change)| (name.clone(), change.clone())).collect();
        chosen.retain(|(name, _)| is_named(&name.below(&root)));
        // Removals come first and deepest first, so that a directory is empty when its turn comes.
        let (removals, others): (Vec<_>, Vec<_>) =
            chosen.iter().partition(|(_, change)| change.new.is_none());
        for done @ (name, change) in removals.into_iter().rev().chain(others) {
            let path = name.below(&root);
            if !request.discard
                && let Err(error) = apply(&root, name, change)
            {
                store.save(record)?;
                let is_moved = root.parent().is_some_and(|above| !above.exists());
                let remedy =
                    if is_moved { ". If you have moved the project, move it back for a moment" } else { "" };
                return Err(HeldRefusal::Failed(format!(
                    "cannot write {path:?}: {error}; it is still held{remedy}"
                )));
            }
            if record.changes.get(name) == Some(change) {
                record.changes.remove(name);
            }
            record.replaced.retain(|other| other != done);
        }
        store.save(record)?;
    }
    Ok(all)
}

fn check(request: &ApplyRequest, all: &HeldChanges, run: &RunId) -> Result<(), HeldRefusal> {
    if request.digest.as_ref().is_some_and(|digest| *digest != all.digest) {
        return Err(HeldRefusal::Conflict(
            "the held changes are no longer those that were shown, so nothing was done; look at them again"
                .into(),
        ));
    }
    let has_change = |path: &&PathBuf| all.changes.iter().any(|it| Path::new(&it.path).starts_with(path));
    match request.paths.iter().find(|path| !has_change(path)) {
        Some(path) => Err(HeldRefusal::Invalid(format!(
            "run {run} has no held change at {path:?}; `pinfold apply {run}` shows what is held"
        ))),
        None => Ok(()),
    }
}

fn changes_of<'a>(record: &'a Record, run: &'a RunId) -> impl Iterator<Item = (&'a Name, &'a Change)> {
    let has_seen_all = record.later_runs.contains(run);
    let mut changes =
        BTreeMap::from_iter(record.changes.iter().filter(|(_, it)| has_seen_all || it.run == *run));
    changes
        .extend(record.replaced.iter().filter(|(_, it)| it.run == *run).map(|(name, change)| (name, change)));
    changes.into_iter()
}

fn describe(records: &[Record], run: &RunId) -> io::Result<HeldChanges> {
    let (mut changes, mut digests, mut shown) = (Vec::new(), String::new(), 0);
    for record in records {
        let staged = Staged::around(&record.root.path);
        for (name, change) in changes_of(record, run) {
            let path = name.below(&record.root.path);
            let host = content::read(&path)
                .map_err(|error| io::Error::other(format!("cannot read {path:?}: {error}")))?;
            let version = staged.as_ref().map(|it| it.version(&path));
            let applied = change.applied_to(host.as_ref(), version.as_deref());
            if applied.content == host || is_implied(&record.changes, name) {
                continue;
            }
            let sides = [&host, &applied.content].map(|side| content::digest_of(side.as_ref()));
            digests += &format!("{path:?} {sides:?}\n");
            let diff = if shown < MAX_DIFFS {
                diff(host.as_ref(), applied.content.as_ref())
            } else {
                "This change is not shown, because the changes before it are so long.\n".into()
            };
            shown += diff.len();
            changes.push(HeldChange {
                path: path.to_string_lossy().into(),
                kind: change.kind(),
                run_id: change.run.clone(),
                conflict: applied.has_conflict,
                diff,
            });
        }
    }
    Ok(HeldChanges { changes, digest: hex_digest(&[digests.as_bytes()]), warnings: Vec::new() })
}

fn diff(old: Option<&Content>, new: Option<&Content>) -> String {
    let (old_form, new_form) = (form(old), form(new));
    let mut text =
        if old_form == new_form { String::new() } else { format!("was {old_form}, becomes {new_form}\n") };
    let [old, new] = [old, new].map(|side| side.and_then(Content::bytes).unwrap_or_default());
    if old == new {
        return text;
    }
    if old.len().max(new.len()) > MAX_SHOWN || old.contains(&0) || new.contains(&0) {
        let (old, new) = (old.len(), new.len());
        return text
            + &format!("The contents are not shown, being binary or long: {old} bytes become {new}.\n");
    }
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    // Only a line feed ends a line, so that a carriage return cannot start a line that looks unchanged.
    let [old, new] = [&old, &new].map(|side| side.split_inclusive('\n').collect::<Vec<_>>());
    let lines = TextDiff::configure().timeout(DIFF_TIME).newline_terminated(true).diff_slices(&old, &new);
    text += &lines.unified_diff().to_string();
    text
}

fn form(content: Option<&Content>) -> String {
    match content {
        None => "absent".into(),
        Some(Content::Directory) => "a directory".into(),
        Some(Content::File { mode, .. }) => format!("a file with mode {mode:o}"),
        Some(Content::Link(target)) => format!("a link to {:?}", target.0),
    }
}

fn apply(root: &Path, name: &Name, change: &Change) -> io::Result<()> {
    let path = name.below(root);
    let _lock = if change.base_text.is_some() { Some(ConfigLock::take(&path)?) } else { None };
    let host = content::read(&path)?;
    match change.applied_to(host.as_ref(), None).content {
        new if new == host => Ok(()),
        Some(new) => {
            let parents: Vec<_> = name.0.ancestors().skip(1).collect();
            for parent in parents.into_iter().rev().map(|parent| Name(parent.into()).below(root)) {
                match content::read(&parent)? {
                    Some(Content::Directory) => {}
                    None => drop(content::write(&parent, &Content::Directory)?),
                    Some(_) => return Err(io::Error::other(format!("{parent:?} is not a directory"))),
                }
            }
            match content::write(&path, &new)? {
                Some(file) => file.sync_all(),
                None => Ok(()),
            }
        }
        None => match content::remove(&path) {
            // What the user has put there since is not the run's to remove.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed,
        },
    }
}
