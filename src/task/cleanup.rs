//! Removes checkouts and tasks: when asked, and when they are old and hold nothing that is not also elsewhere.

use std::{sync::Arc, time::Duration};

use super::{Slot, TaskError, Tasks, git::Git, lock, record::Record};
use crate::model::{ActivityKind, Cleanup, Span, TaskId, Timestamp};

const SWEEP: Duration = Duration::from_secs(3600);

impl Tasks {
    /// Uncommitted work goes with the checkout. With `force`, so do commits that the repository will not take.
    pub async fn clean_up(
        self: Arc<Self>,
        slot: Arc<Slot>,
        dry_run: bool,
        force: bool,
    ) -> Result<Cleanup, TaskError> {
        let _turn = self.take_turn(&slot).await?;
        let mut record =
            Some(slot.at_rest()?).filter(|record| record.has_checkout).ok_or(TaskError::NoCheckout)?;
        if dry_run {
            return Ok(Cleanup {
                success: true,
                unsaved: Some(Git { runs: &self.runs, task: &record }.has_unsaved().await?),
            });
        }
        // The user may have committed there since the last run. A branch that they have deleted stays so.
        if let (Err(unfetched @ TaskError::Unfetched(_)), false) =
            (self.fetch_back(&mut record, false).await, force)
        {
            return Err(unfetched);
        }
        Git { runs: &self.runs, task: &record }.remove().await?;
        record.has_checkout = false;
        record.note(ActivityKind::CleanedUp, "the checkout was removed");
        self.save(&slot, record).await.map(|()| Cleanup { success: true, unsaved: None })
    }

    /// Its branch and its runs stay.
    pub async fn delete(self: Arc<Self>, slot: Arc<Slot>) -> Result<Cleanup, TaskError> {
        let _turn = self.take_turn(&slot).await?;
        match slot.at_rest()? {
            record if record.has_checkout => {
                Err(TaskError::Invalid("this task still has its checkout; clean that up first".into()))
            }
            record => self.forget(&record).map(|()| Cleanup { success: true, unsaved: None }),
        }
    }

    fn forget(&self, record: &Record) -> Result<(), TaskError> {
        record.follow_ups.iter().try_for_each(|waiting| self.values.remove(waiting.run.as_str()))?;
        [&self.values, &self.records].into_iter().try_for_each(|folder| folder.remove(record.id.as_str()))?;
        lock(&self.all).remove(&record.id);
        Ok(())
    }

    /// Removes the tasks within `scope` that nobody has touched for `older_than`, or for the retention age.
    pub async fn collect(
        self: Arc<Self>,
        scope: Option<u32>,
        older_than: Option<Span>,
        dry_run: bool,
    ) -> Vec<TaskId> {
        let age = older_than.or(self.runs.settings().retention_age);
        let is_old = |slot: &Arc<Slot>| {
            age.is_some_and(|age| Timestamp::now().since(lock(&slot.record).updated_at) >= age.duration())
        };
        let mut removed = Vec::new();
        for slot in self.within(scope).into_iter().filter(is_old) {
            let expire = async {
                let _turn = self.take_turn(&slot).await?;
                let Some(record) = slot.at_rest().ok().filter(|_| is_old(&slot)) else { return Ok(None) };
                let git = Git { runs: &self.runs, task: &record };
                if record.has_checkout && git.has_unsaved().await? {
                    return Ok(None);
                }
                if !dry_run {
                    if record.has_checkout {
                        git.remove().await?;
                    }
                    self.forget(&record)?;
                }
                Ok::<_, TaskError>(Some(record.id))
            };
            removed.extend(
                expire
                    .await
                    .inspect_err(|error| tracing::error!("retention of a task failed: {error}"))
                    .ok()
                    .flatten(),
            );
        }
        removed
    }

    /// Never returns.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP).await;
            self.clone().collect(None, None, false).await;
        }
    }
}
