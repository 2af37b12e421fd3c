//! Deals with the end of a task's run: fetches its branch back, says what happened, and starts what was waiting.

use std::{sync::Arc, time::Duration};

use tokio::sync::MutexGuard;

use super::{
    Fields, Slot, TaskError, Tasks,
    git::Git,
    record::{EndedRun, FollowUp, HistoryEntry, TaskRecord},
    start::StartReason,
};
use crate::{
    model::{ActivityKind, Run, RunId, Spend, State},
    runs::{Intake, RunError, blocking},
};

/// The pause after a task could not be finalized, as when its record could not be written.
const RETRY: Duration = Duration::from_secs(15);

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
            let last = record.runs().next_back().and_then(|(_, settled)| settled);
            if !go_on || last.is_some_and(|last| matches!(last.state, State::Stopped | State::Lost)) {
                self.drop_follow_up(slot, "the run before it was stopped or lost").await?;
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
            let (values, run) = (self.values.clone(), next.run.clone());
            blocking(move || values.remove(run.as_str())).await?;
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
        record.note(ActivityKind::FollowUpDropped, format!("not sent, since {why}: {}", dropped.message));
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
        record.history.pop();
        record.spent = record.spent + Spend::of(run.usage);
        record.history.push(HistoryEntry::Run { id: run.id.clone(), settled: Some(settled) });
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
        self.fetch_after_run(record).await;
        Ok(())
    }

    /// For a run whose record is damaged or gone. It may have run, so it is not started again.
    async fn conclude_missing(&self, record: &mut TaskRecord, id: &RunId) {
        record.history.pop();
        let follow_up = match record.history.last() {
            Some(HistoryEntry::Activity { kind: ActivityKind::FollowUp, message, .. }) => {
                Some(message.clone())
            }
            _ => None,
        };
        let settled = EndedRun { state: State::Lost, events: 0, has_session: false };
        record.history.push(HistoryEntry::Run { id: id.clone(), settled: Some(settled) });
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

    async fn fetch_after_run(&self, record: &mut TaskRecord) {
        if let Err(error) = self.fetch_back(record, true).await {
            record.note(
                ActivityKind::FetchFailed,
                format!("{} was not updated, and the work is only in the checkout: {error}", record.branch()),
            );
        }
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
