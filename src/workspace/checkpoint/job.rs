//! Does what a daemon asks with a user's checkpoints.

use super::{
    compare::{Comparer, Selection},
    patch,
    record::Record,
    scan::Purpose,
    store::Store,
    sweep,
    take::{Checkpointer, skipped_paths},
    tree::Tree,
    undo,
};
use crate::{
    ipc::checkpoint::{CheckpointAction, CheckpointAnswer, CheckpointJob, CheckpointRefusal, Comparison},
    model::{ChangeList, RunId},
};

pub fn perform(job: &CheckpointJob) -> Result<CheckpointAnswer, CheckpointRefusal> {
    let store = Store::open(&job.homes)?;
    let checkpointer = |run: &RunId| Checkpointer::new(job.homes.clone(), run.clone(), job.room);
    Ok(match &job.action {
        CheckpointAction::Finish(run) => CheckpointAnswer::Finished(checkpointer(run).end_if_started()?),
        CheckpointAction::Changes(asked) | CheckpointAction::Diff(asked) => {
            let run = &asked.run;
            let record = Record::load(&store, run)?.ok_or_else(|| CheckpointRefusal::None(run.clone()))?;
            let [old, new] = sides(&store, &checkpointer(run), &record, asked)?;
            let selection = Selection::new(&record.coverage, &asked.paths);
            let comparer = Comparer { store: &store, coverage: &record.coverage, selection: &selection };
            if matches!(job.action, CheckpointAction::Diff(_)) {
                return Ok(CheckpointAnswer::Diff(patch::write(comparer, &old, &new)?));
            }
            let mut list =
                ChangeList { skipped: skipped_paths(record.skipped.clone()), ..comparer.list(&old, &new)? };
            if record.end.is_none() && !asked.is_live && asked.turn.is_none() {
                list.warnings
                    .push("the run has no checkpoint of its end, so later changes are shown too".into());
            }
            CheckpointAnswer::Changes(list)
        }
        CheckpointAction::Undo(run, request) => {
            CheckpointAnswer::Undone(undo::undo(&store, &checkpointer(run), run, request)?)
        }
        CheckpointAction::List => CheckpointAnswer::Runs(Record::runs(&store)?),
        CheckpointAction::Forget(runs) => {
            sweep::forget(&store, runs)?;
            CheckpointAnswer::Forgotten { is_swept: sweep::sweep(store)? }
        }
    })
}

/// The two states to compare.
fn sides(
    store: &Store,
    checkpointer: &Checkpointer,
    record: &Record,
    asked: &Comparison,
) -> Result<[Tree; 2], CheckpointRefusal> {
    if let Some(turn) = asked.turn {
        let after = |turn| record.after_turn(turn).cloned().map_err(CheckpointRefusal::Invalid);
        let new = after(turn)?;
        return Ok([after(turn.saturating_sub(1))?, new]);
    }
    let new = match &record.end {
        Some(end) => end.clone(),
        None => checkpointer.scan(store, record, Purpose::Live, record.last())?.tree,
    };
    Ok([record.start.clone(), new])
}
