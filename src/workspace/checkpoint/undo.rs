//! Undoes a run's changes, or takes an undo back. The present state is saved first, so nothing is lost either way.

use std::path::Path;

use super::{
    compare::{Comparer, Selection},
    later_git,
    merge::Merge,
    moved_in::MovedIn,
    record::{Record, Undo},
    restore::Restore,
    scan::Purpose,
    store::{Store, open_lock},
    take::{Checkpointer, skipped_paths},
    tree::{Tree, as_path},
};
use crate::{
    ipc::checkpoint::CheckpointRefusal::{self, Conflict, Failed, Invalid},
    model::{RunId, UndoRequest, Undone},
};

/// A redo counts as one.
const MAX_UNDOS: usize = 1000;
/// Of the conflicts in one message.
const MAX_NAMED: usize = 20;

pub fn undo(
    store: &Store,
    checkpointer: &Checkpointer,
    run: &RunId,
    request: &UndoRequest,
) -> Result<Undone, CheckpointRefusal> {
    let lock = open_lock(&store.directory.join("undo-lock"))?;
    lock.lock()?;
    let mut record = Record::load(store, run)?.ok_or_else(|| CheckpointRefusal::None(run.clone()))?;
    if !record.coverage.is_writable {
        return Err(Invalid(format!("run {run} could not write its workspace, so it has nothing to undo")));
    }
    let takes_back = if request.redo { Some(undo_to_take_back(&record, request.number)?) } else { None };
    let (target, after) = match takes_back {
        Some(number) => {
            let undo = &record.undos[number as usize - 1];
            (&undo.before, Some(&undo.after))
        }
        None => (record.after_turn(request.turn.unwrap_or(0)).map_err(Invalid)?, record.end.as_ref()),
    };
    let now = checkpointer.scan_against(store, &record, Purpose::Undo, record.last(), target)?.tree;
    let workspace = &record.coverage.workspace;
    if !now.contains_key(workspace)
        && after.is_none_or(|after| after.contains_key(workspace))
        && !request.force
    {
        return Err(Conflict(format!(
            "the workspace {:?} is gone; move it back, or use --force",
            as_path(workspace)
        )));
    }
    if after.is_none() && !request.force && !request.dry_run {
        return Err(Conflict(format!(
            "run {run} has no checkpoint of its end, so its changes cannot be told from later ones; --dry-run shows \
             them all, and --force undoes them all"
        )));
    }
    let selection = Selection::new(&record.coverage, &request.paths);
    let comparer = Comparer { store, coverage: &record.coverage, selection: &selection };
    let whole = Comparer { selection: &Selection::default(), ..comparer };
    let after = after.unwrap_or(&now);
    check_named(comparer, target, after, run)?;

    let interrupted = record.undos.last().filter(|last| !last.is_finished);
    let mut merge = Merge { force: request.force, ..Merge::new(comparer, interrupted.is_some()) };
    if request.turn.is_some_and(|turn| turn > 0) {
        merge.protected = Some(record.coverage.protected()?);
    }
    if !request.redo && !request.force {
        merge.moved_in = MovedIn::find(comparer, record.started_at, target, &now)?;
    }
    // An earlier undo may have gone back to another turn, and what that restored is no conflict.
    let (mut goal, mut left) = (now.clone(), after.clone());
    if !request.redo && !record.undos.is_empty() {
        left = with_undos(whole, &record, after)?;
        goal = merge.goal(target, &left, &goal)?;
    }
    goal = merge.goal(target, after, &goal)?;
    if interrupted.is_none() {
        for path in later_git::conflicts(whole, &left, &now, &goal)? {
            merge.wins_conflict(&path);
        }
    }
    let list = whole.list(&now, &goal)?;
    let mut undone = Undone {
        dry_run: request.dry_run,
        number: None,
        changes: list.changes,
        counts: list.counts,
        truncated: list.truncated || merge.is_truncated,
        conflicts: merge.conflicts.into_iter().collect(),
        left: skipped_paths(merge.left),
        live_run: None,
    };
    if request.dry_run {
        return Ok(undone);
    }
    if !undone.conflicts.is_empty() && !request.force {
        return Err(Conflict(explain_conflicts(&undone.conflicts, request.redo)));
    }
    if undone.changes.is_empty() && interrupted.is_none() {
        return Ok(undone);
    }

    // This undo takes the place of an interrupted one, so that one redo takes back both.
    let mut before = now.clone();
    if let Some(first_try) = interrupted.filter(|it| it.takes_back == takes_back) {
        before = Merge::new(whole, true).goal(&first_try.before, &first_try.after, &now)?;
        record.undos.pop();
    }
    if record.undos.len() == MAX_UNDOS {
        return Err(Invalid(format!("a run can be undone {MAX_UNDOS} times")));
    }
    record.undos.push(Undo { before, after: goal.clone(), is_finished: false, takes_back });
    record.save(store, run)?;
    let temporary_name = as_path(&record.temporary_name).as_os_str();
    Restore { store, coverage: &record.coverage, temporary_name }.run(&now, &goal).map_err(|error| {
        Failed(format!("{error}; nothing is lost, and the same command goes on from there"))
    })?;
    if let Some(last) = record.undos.last_mut() {
        last.is_finished = true;
    }
    record.save(store, run)?;
    undone.number = Some(record.undos.len() as u32);
    Ok(undone)
}

/// What the run left, with what each finished undo then changed.
fn with_undos(comparer: Comparer, record: &Record, end: &Tree) -> Result<Tree, CheckpointRefusal> {
    let mut tree = end.clone();
    for undo in record.undos.iter().filter(|undo| undo.is_finished) {
        tree = Merge::new(comparer, false).goal(&undo.after, &undo.before, &tree)?;
    }
    Ok(tree)
}

fn undo_to_take_back(record: &Record, asked: Option<u32>) -> Result<u32, CheckpointRefusal> {
    let count = record.undos.len() as u32;
    let stands = |number: &u32| {
        let is_taken_back = record.undos.iter().any(|it| it.is_finished && it.takes_back == Some(*number));
        record.undos[*number as usize - 1].takes_back.is_none() && !is_taken_back
    };
    match asked {
        Some(number) if (1..=count).contains(&number) => Ok(number),
        Some(number) => Err(Invalid(format!("the run has no undo {number}; it has had {count}"))),
        None => (1..=count).rfind(stands).ok_or_else(|| Invalid("the run has no undo to take back".into())),
    }
}

/// A mistyped path must not pass for one that was restored.
fn check_named(
    comparer: Comparer,
    target: &Tree,
    after: &Tree,
    run: &RunId,
) -> Result<(), CheckpointRefusal> {
    for path in &comparer.selection.0 {
        let mut has_change = false;
        let one = Comparer { selection: &Selection(vec![path.clone()]), ..comparer };
        one.each(Path::new("/"), target, after, &mut |_| {
            has_change = true;
            Ok(())
        })?;
        if !has_change {
            let path = path.strip_prefix(as_path(&comparer.coverage.workspace)).unwrap_or(path);
            return Err(Invalid(format!(
                "there is no change to undo at {path:?}; `pinfold diff {run} --stat` lists them"
            )));
        }
    }
    Ok(())
}

fn explain_conflicts(conflicts: &[String], is_redo: bool) -> String {
    let mut named =
        conflicts.iter().take(MAX_NAMED).map(|path| format!("{path:?}")).collect::<Vec<_>>().join(", ");
    if conflicts.len() > MAX_NAMED {
        named += " and more";
    }
    let since = if is_redo { "the undo" } else { "the run" };
    format!(
        "nothing was changed, because these have changed again since {since}: {named}. Name other paths, or use \
         --force, which saves them first"
    )
}
