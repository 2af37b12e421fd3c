//! Removes checkouts and tasks: when asked, and when they are old and hold nothing that is not also elsewhere.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{PATIENCE, Slot, TaskError, Tasks, git::Git};
use crate::{
    model::{Cleanup, Span, TaskId, Timestamp},
    runs::Caller,
    runs::blocking,
};

const SWEEP: Duration = Duration::from_secs(3600);
const DONE: Cleanup = Cleanup { success: true, unsaved: None };

impl Tasks {
    /// Uncommitted work goes with the checkout. A commit goes only with `force`, or with proof that it is saved.
    pub async fn clean_up(
        self: Arc<Self>,
        slot: Arc<Slot>,
        dry_run: bool,
        force: bool,
    ) -> Result<Cleanup, TaskError> {
        let _turn = self.take_turn(&slot).await?;
        let record = slot.record_if_idle()?;
        if !record.has_checkout && !record.has_leftovers {
            return Err(TaskError::NoCheckout);
        }
        if dry_run {
            let unsaved =
                record.has_checkout && Git { runs: &self.runs, task: &record }.has_unsaved().await?;
            return Ok(Cleanup { success: true, unsaved: Some(unsaved) });
        }
        if record.has_checkout {
            let fetch_error = self.fetch_late_commits(&slot).await?;
            if !force {
                self.require_commits_saved(&slot, fetch_error).await?;
            }
        }
        self.remove_checkout(&slot).await?;
        Ok(DONE)
    }

    /// The user may have committed in the checkout since the last run. A branch that they have deleted stays so.
    /// Returns why the fetch failed, if it did.
    async fn fetch_late_commits(&self, slot: &Slot) -> Result<Option<TaskError>, TaskError> {
        let mut record = slot.record();
        if let Err(error) = self.fetch_back(&mut record, false).await {
            return Ok(Some(error));
        }
        if record.head != slot.record().head {
            self.save_on_full_disk(slot, record).await?;
        }
        Ok(None)
    }

    async fn require_commits_saved(
        &self,
        slot: &Slot,
        fetch_error: Option<TaskError>,
    ) -> Result<(), TaskError> {
        let proof = Git { runs: &self.runs, task: &slot.record() }.prove_commits_saved().await?;
        match (proof, fetch_error) {
            (Ok(()), _) => Ok(()),
            (Err(why), None) => Err(TaskError::Unsaved(why)),
            (Err(why), Some(error)) => Err(TaskError::Unsaved(format!(
                "{why}, and its work cannot be fetched into the repository ({error})"
            ))),
        }
    }

    /// Its branch and its runs stay.
    pub async fn delete(self: Arc<Self>, slot: Arc<Slot>) -> Result<Cleanup, TaskError> {
        let _turn = self.take_turn(&slot).await?;
        let record = slot.record_if_idle()?;
        if record.has_checkout {
            return Err(TaskError::Invalid("this task still has its checkout; clean that up first".into()));
        }
        if !record.follow_ups.is_empty() {
            return Err(TaskError::FollowUpsWait);
        }
        self.remove_checkout(&slot).await?;
        self.forget(record.id).await?;
        Ok(DONE)
    }

    /// Stops and forgets the tasks of a tenant who is being deleted. Their checkouts go with its homes.
    pub async fn abandon_all(self: Arc<Self>, tenant: u32, by: &Caller) -> Result<usize, TaskError> {
        let slots = self.within(Some(tenant));
        for slot in &slots {
            match self.clone().stop(slot.clone(), by.clone()).await {
                Ok(_) | Err(TaskError::NotRunning) => {}
                Err(error) => return Err(error),
            }
            let _turn = slot.turn.lock().await;
            self.forget(slot.record().id).await?;
        }
        Ok(slots.len())
    }

    async fn forget(self: &Arc<Self>, id: TaskId) -> Result<(), TaskError> {
        tracing::info!("task {id} is removed");
        let tasks = self.clone();
        blocking(move || {
            tasks.values.remove(id.as_str())?;
            tasks.records.remove(id.as_str())?;
            if let Some(slot) = tasks.all.lock().remove(&id) {
                slot.changed.send_replace(());
            }
            Ok(())
        })
        .await
    }

    /// Removes the tasks within `scope` that nobody has touched for `older_than`, or for the retention age.
    pub async fn collect(
        self: Arc<Self>,
        scope: Option<u32>,
        older_than: Option<Span>,
        dry_run: bool,
    ) -> Result<Vec<TaskId>, TaskError> {
        let settings = self.runs.scheduler.settings();
        let Some(age) = older_than.or(settings.retention_age) else { return Ok(Vec::new()) };
        let age = age.max(settings.min_retention.unwrap_or_default());
        let (mut removed, mut failure) = (Vec::new(), None);
        for slot in self.within(scope) {
            let id = slot.record.lock().id.clone();
            match self.expire(&slot, age, dry_run).await {
                Ok(true) => removed.push(id),
                Ok(false) => {}
                Err(error) => failure = Some(TaskError::Uncollected { id, cause: error.to_string() }),
            }
        }
        match failure {
            Some(error) => Err(error),
            None => Ok(removed),
        }
    }

    /// Whether the task is old, at rest, and holds no unsaved work. Unless `dry_run`, it is then removed.
    async fn expire(self: &Arc<Self>, slot: &Slot, age: Span, dry_run: bool) -> Result<bool, TaskError> {
        let is_old = || Timestamp::now().since(slot.record.lock().updated_at) >= age.duration();
        if !is_old() {
            return Ok(false);
        }
        let Ok(_turn) = timeout(PATIENCE, slot.turn.lock()).await else { return Ok(false) };
        let Ok(record) = slot.record_if_idle() else { return Ok(false) };
        if !is_old() || !record.follow_ups.is_empty() || !self.all.lock().contains_key(&record.id) {
            return Ok(false);
        }
        let git = Git { runs: &self.runs, task: &record };
        if record.has_checkout && git.has_unsaved().await? {
            return Ok(false);
        }
        if !dry_run {
            self.remove_checkout(slot).await?;
            self.forget(record.id).await?;
        }
        Ok(true)
    }

    /// Never returns.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            if let Err(error) = self.clone().collect(None, None, false).await {
                tracing::error!("{error}");
            }
        }
    }
}
