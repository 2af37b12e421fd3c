//! Deals with the end of a task's run: fetches its branch back, says what happened, and starts what was waiting.

use std::{sync::Arc, time::Duration};

use tokio::sync::MutexGuard;

use super::{
    Fields, Slot, TaskError, Tasks,
    git::Git,
    record::{EndedRun, FollowUp, HistoryEntry, TaskRecord},
    start::StartReason,
    {
        record::{RunRole, StartKind},
        start::new_id,
    },
};
use crate::{
    model::{ActivityKind, Run, RunId, Spend, State},
    runs::{Intake, RunError, blocking},
};

/// The pause after a task could not be finalized, as when its record could not be written.
const RETRY: Duration = Duration::from_secs(15);
/// How `branchLacks` begins after a fetch that failed.
pub(super) const NOT_FETCHED: &str = "commits that could not be fetched";

impl Tasks {
    /// Finalizes the task when its open run ends, whether or not anybody asks.
    pub(super) fn watch(self: &Arc<Self>, slot: &Arc<Slot>) {
        let (tasks, slot, record) = (self.clone(), slot.clone(), slot.record());
        if record.open_run().is_none() && record.follow_ups.is_empty() {
            return;
        }
        tokio::spawn(async move {
            if let Some(id) = record.open_run() {
                let _ = tasks.runs.reader.wait(&id).await;
            }
            loop {
                match tasks.finalize_after_any_drain(&slot).await {
                    Ok(()) | Err(TaskError::NotFound(_)) => return,
                    Err(error) => tracing::error!("cannot finalize the task {}: {error}", record.id),
                }
                tokio::time::sleep(RETRY).await;
            }
        });
    }

    async fn finalize_after_any_drain(self: &Arc<Self>, slot: &Arc<Slot>) -> Result<(), TaskError> {
        let mut changes = self.runs.scheduler.changes();
        loop {
            drop(self.take_turn(slot).await?);
            let record = slot.record();
            if record.open_run().is_some() || record.follow_ups.is_empty() {
                return Ok(());
            }
            while self.runs.scheduler.intake() != Intake::Open && changes.changed().await.is_ok() {}
        }
    }

    /// Waits until the task's ended run has been finalized, if that is due or under way.
    pub(super) async fn catch_up(self: &Arc<Self>, slot: &Arc<Slot>) {
        let record = slot.record();
        let is_due = match record.open_run() {
            Some(id) => self.runs.reader.get(&id).await.map_or(true, |run| run.state.is_final()),
            None => !record.follow_ups.is_empty(),
        };
        if is_due {
            // A caller who gives up during this wait leaves nothing behind.
            drop(slot.turn.lock().await);
            let (tasks, slot) = (self.clone(), slot.clone());
            // In a task of its own, which a caller who hangs up cannot cut short.
            let _ = tokio::spawn(async move { tasks.take_turn(&slot).await.map(drop) }).await;
        }
    }

    /// The right to change the task, which is then up to date with its runs.
    pub(super) async fn take_turn<'a>(
        self: &Arc<Self>,
        slot: &'a Arc<Slot>,
    ) -> Result<MutexGuard<'a, ()>, TaskError> {
        let turn = slot.turn.lock().await;
        let id = slot.record.lock().id.clone();
        if !self.all.lock().contains_key(&id) {
            return Err(TaskError::NotFound(id.to_string()));
        }
        self.finalize(slot, true).await?;
        Ok(turn)
    }

    /// Unless `go_on`, the follow-ups that wait are dropped. During a drain they go on waiting.
    pub(super) async fn finalize(self: &Arc<Self>, slot: &Arc<Slot>, go_on: bool) -> Result<(), TaskError> {
        self.finalize_run(slot).await?;
        loop {
            let record = slot.record();
            let (None, Some(next)) = (record.open_run(), record.follow_ups.first()) else { return Ok(()) };
            if let Some(why) = obstacle(&record, next, go_on) {
                self.drop_follow_up(slot, why).await?;
            } else if self.runs.scheduler.intake() != Intake::Open {
                return Ok(());
            } else {
                match self.start_waiting(slot, next.clone()).await {
                    Ok(()) => {}
                    Err(TaskError::Run(RunError::Draining | RunError::ShuttingDown)) => return Ok(()),
                    // The start could not be taken back on disk. The next turn does that.
                    Err(error) if slot.record_if_idle().is_err() => return Err(error),
                    Err(error) => self.drop_follow_up(slot, &error.to_string()).await?,
                }
            }
            // It still waits if a set-up has started in its place.
            if slot.record().follow_ups.first().is_none_or(|first| first.run != next.run) {
                let (values, run) = (self.values.clone(), next.run.clone());
                blocking(move || values.remove(run.as_str())).await?;
            }
        }
    }

    async fn start_waiting(self: &Arc<Self>, slot: &Arc<Slot>, follow_up: FollowUp) -> Result<(), TaskError> {
        let (values, run) = (self.values.clone(), follow_up.run.clone());
        let fields: Option<Fields> = blocking(move || values.get(run.as_str())).await?;
        if fields.is_none() && follow_up.has_fields {
            return Err(TaskError::Invalid("the fields that came with it were lost in a reboot".into()));
        }
        let request = self.request(slot, fields.unwrap_or_default()).await?;
        self.start(slot, StartReason::Waiting(follow_up), request, None).await
    }

    async fn drop_follow_up(&self, slot: &Slot, why: &str) -> Result<(), TaskError> {
        let mut record = slot.record();
        let dropped = record.follow_ups.remove(0);
        match dropped.kind {
            StartKind::FollowUp | StartKind::Rework => record
                .note(ActivityKind::FollowUpDropped, format!("not sent, since {why}: {}", dropped.message)),
            StartKind::Commit => {
                record.note(ActivityKind::Command, format!("nothing was committed, since {why}"))
            }
            StartKind::NewConversation | StartKind::Command => {
                let message = format!("the run was not started, since {why}");
                record.note(ActivityKind::Setup, &message);
                record.reason.get_or_insert(message);
            }
        }
        self.save_on_full_disk(slot, record).await
    }

    /// Closes the task's open run, if that has ended or was never accepted.
    async fn finalize_run(&self, slot: &Slot) -> Result<(), TaskError> {
        let mut record = slot.record();
        let Some(id) = record.open_run() else { return Ok(()) };
        let before_start = record.before_start.take();
        match self.runs.reader.get(&id).await {
            Ok(run) if !run.state.is_final() => return Ok(()),
            Ok(run) => self.conclude(&mut record, &run).await?,
            Err(RunError::NotFound(_)) => {
                // Retention leaves an open run alone, so one with no file at all was never accepted.
                let (runs, run) = (self.runs.clone(), id.clone());
                let has_files = blocking(move || runs.reader.has_files(&run)).await;
                match before_start {
                    Some(before) if !has_files => record.undo_start(&id, before),
                    _ => self.conclude_missing(&mut record, &id).await,
                }
            }
            Err(error) => return Err(error.into()),
        }
        let was_delivered = record.follow_ups.first().is_none_or(|waiting| waiting.run != id);
        self.save_on_full_disk(slot, record).await?;
        self.runs.scheduler.unpin(&id);
        if was_delivered {
            let values = self.values.clone();
            blocking(move || values.remove(id.as_str())).await?;
        }
        Ok(())
    }

    async fn conclude(&self, record: &mut TaskRecord, run: &Run) -> Result<(), TaskError> {
        let settled = EndedRun {
            state: run.state,
            events: self.runs.reader.last_seq(&run.id).await?,
            has_session: run.session_id.is_some() && run.last_output_at.is_some(),
        };
        record.spent = record.spent + Spend::of(run.usage);
        let role = record.settle(settled);
        let failure = if run.state == State::Succeeded { None } else { Some(self.failure_of(run).await) };
        match (role, failure) {
            (RunRole::Work, failure) => record.reason = failure,
            (RunRole::Setup, failure) => {
                record.needs_setup = failure.is_some();
                record.reason = failure.map(|why| format!("the set-up failed: {why}"));
            }
            (RunRole::Commit, Some(why)) => {
                record.note(ActivityKind::Command, format!("nothing was committed: {why}"))
            }
            (RunRole::Commit | RunRole::Command, _) => {}
        }
        let why = run.message.clone().unwrap_or_default();
        match run.state {
            State::TimedOut => record.note(ActivityKind::Timeout, why),
            State::Stopped => record.note(ActivityKind::Stopped, why),
            State::Lost => record.note(
                ActivityKind::SystemRecovery,
                format!("{why}. The task is idle, and its checkout is intact"),
            ),
            _ => {}
        }
        let is_uncommitted = self.fetch_after_run(record).await;
        if is_uncommitted && role == RunRole::Work && record.options.auto_commit {
            let commit = FollowUp {
                run: new_id()?,
                message: record.default_commit_message(),
                has_fields: false,
                kind: StartKind::Commit,
            };
            record.follow_ups.insert(0, commit);
        }
        Ok(())
    }

    /// For a run whose record is damaged or gone. It may have run, so it is not started again.
    async fn conclude_missing(&self, record: &mut TaskRecord, id: &RunId) {
        let follow_up = match record.history.iter().rev().nth(1) {
            Some(HistoryEntry::Activity { kind: ActivityKind::FollowUp, message, .. }) => {
                Some(message.clone())
            }
            _ => None,
        };
        record.settle(EndedRun { state: State::Lost, events: 0, has_session: false });
        record.note(
            ActivityKind::SystemRecovery,
            format!("there is no record of run {id}. The task is idle, and its checkout is intact"),
        );
        if let Some(message) = follow_up {
            record.note(
                ActivityKind::FollowUpDropped,
                format!("perhaps not sent, since its run is missing: {message}"),
            );
        }
        self.fetch_after_run(record).await;
    }

    /// Returns whether the checkout has uncommitted files.
    async fn fetch_after_run(&self, record: &mut TaskRecord) -> bool {
        record.note_cancelled();
        if let Err(error) = self.fetch_back(record, true).await {
            record.note(
                ActivityKind::FetchFailed,
                format!("{} was not updated, and the work is only in the checkout: {error}", record.branch()),
            );
            record.branch_lacks = Some(format!("{NOT_FETCHED}: {error}"));
            return true;
        }
        let left = Git { runs: &self.runs, task: record }.left_behind().await;
        let is_uncommitted = !left.as_ref().is_ok_and(|left| left.files == 0);
        record.branch_lacks = match left {
            Ok(left) => left.describe(),
            Err(error) => Some(format!("perhaps some work, since the checkout cannot be examined: {error}")),
        };
        is_uncommitted
    }

    /// With `restore`, a branch that is gone from the repository is made again even if it has nothing new.
    pub(super) async fn fetch_back(&self, record: &mut TaskRecord, restore: bool) -> Result<(), TaskError> {
        let git = Git { runs: &self.runs, task: record };
        let mut tip = git.pack(record.head.as_deref()).await?;
        if record.head.as_ref() == Some(&tip) {
            if !restore || git.has_branch().await? {
                return Ok(());
            }
            tip = git.pack(None).await?;
        }
        git.fetch(&tip).await?;
        record.note(ActivityKind::Fetched, format!("{} is at {tip}", record.branch()));
        record.head = Some(tip);
        Ok(())
    }
}

/// Why `next` is not to start, if it is not.
fn obstacle(record: &TaskRecord, next: &FollowUp, go_on: bool) -> Option<&'static str> {
    let (id, last) = record.last_run(&[RunRole::Work, RunRole::Setup, RunRole::Command]).unzip();
    let state = last.flatten().map(|last| last.state);
    let was_setup = id.is_some() && id == record.last_run(&[RunRole::Setup]).map(|(id, _)| id);
    match state {
        // What a stopped run has left is committed too.
        _ if next.kind == StartKind::Commit => None,
        Some(State::Stopped | State::Lost) => Some("the run before it was stopped or lost"),
        _ if !go_on => Some("the run before it was stopped or lost"),
        Some(State::Failed | State::TimedOut) if was_setup => Some("the set-up failed"),
        _ => None,
    }
}
