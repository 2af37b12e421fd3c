//! Deals with the end of a task's run: fetches its branch back, says what happened, and starts what was waiting.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::{
    Slot, TaskError, Tasks,
    git::Git,
    lock,
    record::{Entry, Record, Settled},
};
use crate::{
    model::{ActivityKind, Run, State},
    runs::{Intake, RunError},
};

impl Tasks {
    /// Settles the task when its open run ends, whether or not anybody asks.
    pub(super) fn watch(self: &Arc<Self>, slot: &Arc<Slot>) {
        let (tasks, slot, record) = (self.clone(), slot.clone(), slot.record());
        if record.open_run().is_some() || !record.follow_ups.is_empty() {
            tokio::spawn(async move {
                if let Some(id) = record.open_run() {
                    let _ = tasks.runs.wait(&id).await;
                }
                if let Err(error) = tasks.settle_past_a_drain(&slot).await {
                    tracing::error!("cannot settle the task {}: {error}", record.id);
                }
            });
        }
    }

    async fn settle_past_a_drain(self: &Arc<Self>, slot: &Arc<Slot>) -> Result<(), TaskError> {
        let mut changes = self.runs.changes();
        loop {
            drop(self.take_turn(slot).await?);
            let record = slot.record();
            if record.open_run().is_some() || record.follow_ups.is_empty() {
                return Ok(());
            }
            while self.runs.intake() != Intake::Open && changes.changed().await.is_ok() {}
        }
    }

    /// Waits for that, if it is due or under way.
    pub(super) async fn catch_up(self: &Arc<Self>, slot: &Arc<Slot>) {
        let record = slot.record();
        let is_due = match record.open_run() {
            Some(id) => self.runs.get(&id).await.map_or(true, |run| run.state.is_final()),
            None => !record.follow_ups.is_empty(),
        };
        if is_due {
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
        let id = lock(&slot.record).id.clone();
        if !lock(&self.all).contains_key(&id) {
            return Err(TaskError::NotFound(id.to_string()));
        }
        self.settle(slot, true).await.map(|()| turn)
    }

    /// Unless `go_on`, the follow-ups that wait are dropped. During a drain they go on waiting.
    pub(super) async fn settle(self: &Arc<Self>, slot: &Arc<Slot>, mut go_on: bool) -> Result<(), TaskError> {
        let mut record = slot.record();
        if let Some(id) = record.open_run() {
            match self.runs.get(&id).await {
                Ok(run) if !run.state.is_final() => return Ok(()),
                Ok(run) => self.conclude(&mut record, &run).await?,
                // The daemon died before it had accepted the run.
                Err(RunError::NotFound(_)) => drop(record.history.pop()),
                Err(error) => return Err(error.into()),
            }
            self.save(slot, record).await?;
        }
        let last = slot.record().runs().next_back().and_then(|(_, settled)| settled);
        go_on &= last.is_none_or(|last| !matches!(last.state, State::Stopped | State::Lost));
        let is_due = || slot.record().open_run().is_none() && (!go_on || self.runs.intake() == Intake::Open);
        while let Some(next) = slot.record().follow_ups.first().cloned().filter(|_| is_due()) {
            let (mut record, fields) =
                (slot.record(), self.values.get(next.run.as_str())?.unwrap_or_default());
            record.follow_ups.remove(0);
            let started = match self.request(&record, &fields) {
                Ok(request) if go_on => self
                    .start_follow_up(slot, record.clone(), next.clone(), request)
                    .await
                    .map(drop)
                    .map_err(|error| error.to_string()),
                Ok(_) => Err("the run before it was stopped or lost".into()),
                Err(error) => Err(error.to_string()),
            };
            if let Err(why) = started {
                record
                    .note(ActivityKind::FollowUpDropped, format!("not sent, since {why}: {}", next.message));
                self.save(slot, record).await?;
            }
            self.values.remove(next.run.as_str())?;
        }
        Ok(())
    }

    async fn conclude(&self, record: &mut Record, run: &Run) -> Result<(), TaskError> {
        let settled = Settled {
            state: run.state,
            events: self.runs.last_seq(&run.id).await?,
            has_session: run.session_id.is_some() && run.last_output_at.is_some(),
        };
        record.history.pop();
        record.history.push(Entry::Run { id: run.id.clone(), settled: Some(settled) });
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
        if let Err(error) = self.fetch_back(record, true).await {
            record.note(
                ActivityKind::FetchFailed,
                format!("{} was not updated, and the work is only in the checkout: {error}", record.branch()),
            );
        }
        Ok(())
    }

    /// [`TaskError::Unfetched`] means that the commits are sound, and the repository would not take them. With
    /// `restore`, a branch that is gone from the repository is made again even if it has nothing new.
    pub(super) async fn fetch_back(&self, record: &mut Record, restore: bool) -> Result<(), TaskError> {
        let git = Git { runs: &self.runs, task: record };
        let tip = git.pack().await?;
        if record.head.as_ref() != Some(&tip) || restore && !git.has_branch().await? {
            match git.fetch(&tip).await {
                Err(error) if tip != record.saved() => return Err(TaskError::Unfetched(error.to_string())),
                fetched => fetched?,
            }
            record.note(ActivityKind::Fetched, format!("{} is at {tip}", record.branch()));
            record.head = Some(tip);
        }
        Ok(())
    }
}
