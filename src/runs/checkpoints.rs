//! Has a keeper compare, restore or remove checkpoints, as their user. The daemon never opens the store.

use std::{io, path::PathBuf, sync::Arc};

use super::{
    Caller, CallerPermits, Launcher, RunError, RunReader, Scheduler, blocking,
    held::check_paths,
    keeper_pool::{IdleKeeper, LEASE},
    live::Live,
    storage::RunStore,
};
use crate::{
    config::Settings,
    ipc::{
        checkpoint::{
            CheckpointAction, CheckpointAnswer, CheckpointJob, CheckpointRefusal, Comparison, TIME_LIMIT,
        },
        launch::{Chore, KeeperConfig},
    },
    model::{Account, ChangeList, Concern, Diff, EventKind, RunId, Spec, State, UndoRequest, Undone},
};

pub struct Checkpoints {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
    pub(super) reader: Arc<RunReader>,
    pub(super) launcher: Arc<Launcher>,
    pub(super) permits: Arc<CallerPermits>,
    pub(super) system: bool,
}

impl Checkpoints {
    pub async fn changes(
        self: &Arc<Self>,
        caller: Caller,
        run: RunId,
        paths: Vec<PathBuf>,
        turn: Option<u32>,
    ) -> Result<ChangeList, RunError> {
        check_paths(&paths)?;
        let is_live = self.is_live(&run).await?;
        let action = CheckpointAction::Changes(Comparison { run: run.clone(), is_live, paths, turn });
        match self.ask(caller, run, action).await? {
            CheckpointAnswer::Changes(list) => Ok(list),
            _ => Err(wrong_answer()),
        }
    }

    pub async fn diff(
        self: &Arc<Self>,
        caller: Caller,
        run: RunId,
        paths: Vec<PathBuf>,
        turn: Option<u32>,
    ) -> Result<Diff, RunError> {
        check_paths(&paths)?;
        let is_live = self.is_live(&run).await?;
        let action = CheckpointAction::Diff(Comparison { run: run.clone(), is_live, paths, turn });
        match self.ask(caller, run, action).await? {
            CheckpointAnswer::Diff(diff) => Ok(diff),
            _ => Err(wrong_answer()),
        }
    }

    pub async fn undo(
        self: &Arc<Self>,
        caller: Caller,
        run: RunId,
        request: UndoRequest,
    ) -> Result<Undone, RunError> {
        check_paths(&request.paths)?;
        let faults = [
            (request.redo && request.turn.is_some(), "`redo` cannot go with `turn`"),
            (!request.redo && request.number.is_some(), "`number` needs `redo`"),
            (
                request.paths.iter().any(|path| path.as_os_str().is_empty()),
                "`paths` has an empty path; \".\" is everything",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_found, _)| *is_found) {
            return Err(RunError::Invalid(fault.into()));
        }
        let ended = self.reader.get(&run).await?;
        if !ended.state.is_final() {
            return Err(RunError::StillLive(run));
        }
        let is_beside =
            |live: &Arc<Live>| live.state() == State::Running && live.spec.workspace() == ended.workspace();
        let beside = self.scheduler.all_live(caller.scope()).into_iter().find(is_beside);
        let live_run = beside.map(|live| live.spec.id.clone());
        if let Some(other) = &live_run
            && !(request.force || request.dry_run)
        {
            let message = format!("run {other} is at work in the same workspace; stop it, or use --force");
            return Err(CheckpointRefusal::Conflict(message).into());
        }
        let by = caller.account.name.clone();
        let answer = self.ask(caller, run.clone(), CheckpointAction::Undo(run.clone(), request)).await;
        let interrupted = |error| match error {
            RunError::Io(error) => {
                let message = format!(
                    "the undo was interrupted ({error}); nothing is lost, and the same command goes on from there"
                );
                CheckpointRefusal::Failed(message).into()
            }
            other => other,
        };
        match answer.map_err(interrupted)? {
            CheckpointAnswer::Undone(undone) => {
                if let Some(number) = undone.number {
                    tracing::info!(run_id = %run, caller = by, "run {run} has had undo {number}");
                }
                Ok(Undone { live_run, ..undone })
            }
            _ => Err(wrong_answer()),
        }
    }

    async fn is_live(&self, run: &RunId) -> Result<bool, RunError> {
        Ok(!self.reader.get(run).await?.state.is_final())
    }

    async fn ask(
        self: &Arc<Self>,
        caller: Caller,
        run: RunId,
        action: CheckpointAction,
    ) -> Result<CheckpointAnswer, RunError> {
        let permit = self.permits.acquire(caller.account.uid).await;
        let this = self.clone();
        blocking(move || {
            let _permit = permit;
            let spec = this.store.files.spec(&run)?.ok_or_else(|| RunError::NotFound(run.to_string()))?;
            if spec.checkpoint.is_none() {
                return Err(CheckpointRefusal::None(run).into());
            }
            let settings = this.scheduler.settings();
            // The admin may have taken that user from the caller since the run.
            if caller.scope().is_some_and(|uid| uid != spec.user.uid) {
                super::user::choose(this.system, &settings, &caller, Some(&spec.user.name))?;
            }
            ask_keeper(&this.launcher, &settings, &spec.user, action)
        })
        .await
    }

    /// Removes the checkpoints of all runs that no longer exist. Returns whether every user's contents could be swept
    /// too. Blocks.
    pub fn sweep(&self) -> Result<bool, RunError> {
        let mut outcome = Ok(true);
        for user in self.launcher.state.checkpoint_users()? {
            match self.sweep_of(&user) {
                Ok(is_swept) => outcome = outcome.map(|all| all && is_swept),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn sweep_of(&self, user: &Account) -> Result<bool, RunError> {
        let ask = |action| ask_keeper(&self.launcher, &self.scheduler.settings(), user, action);
        let CheckpointAnswer::Runs(mut runs) = ask(CheckpointAction::List)? else {
            return Err(wrong_answer());
        };
        // A run has its spec before it has a checkpoint, so one that is missing from this later list has gone.
        let kept = self.store.files.ids()?;
        runs.retain(|run| !kept.contains(run));
        match ask(CheckpointAction::Forget(runs))? {
            CheckpointAnswer::Forgotten { is_swept } => Ok(is_swept),
            _ => Err(wrong_answer()),
        }
    }
}

/// Takes the last checkpoint of a run whose keeper died. Returns the event for the run's record.
pub async fn finish(launcher: &Arc<Launcher>, settings: Arc<Settings>, spec: &Spec) -> Option<EventKind> {
    spec.checkpoint?;
    let (launcher, user, action) =
        (launcher.clone(), spec.user.clone(), CheckpointAction::Finish(spec.id.clone()));
    match blocking(move || ask_keeper(&launcher, &settings, &user, action)).await {
        Ok(CheckpointAnswer::Finished(checkpoint)) => checkpoint.map(EventKind::Checkpoint),
        Ok(_) => None,
        Err(error) => {
            Some(EventKind::concern(Concern::Checkpoint, format!("the run's end has no checkpoint: {error}")))
        }
    }
}

/// Blocks.
fn ask_keeper(
    launcher: &Launcher,
    settings: &Settings,
    user: &Account,
    action: CheckpointAction,
) -> Result<CheckpointAnswer, RunError> {
    let job = CheckpointJob {
        homes: launcher.state.homes_of(user)?,
        room: launcher.checkpoint_room(settings)?,
        action,
    };
    let config = KeeperConfig { user: user.clone(), init: None, chore: Some(Chore::Checkpoint(job)) };
    // An undo takes a checkpoint, and then restores one.
    let answer: Result<_, CheckpointRefusal> = IdleKeeper::start(&config)?.answer(TIME_LIMIT * 2 + LEASE)?;
    Ok(answer?)
}

fn wrong_answer() -> RunError {
    io::Error::other("a keeper gave an answer to another question").into()
}
