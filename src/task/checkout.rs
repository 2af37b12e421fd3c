//! Makes, reads and removes a task's checkout.
//!
//! The task is stored with `has_leftovers` before its directory is filled or emptied, and without it afterwards.
//! So a checkout that is half made or half removed is never run on, and the next daemon finishes the removal.

use std::sync::Arc;

use super::{Slot, TaskError, Tasks, git::Git};
use crate::{
    model::{ActivityKind, Diff, RunRequest},
    runs::RunError,
};

impl Tasks {
    /// Unless the task has one. The caller has the task's turn.
    pub(super) async fn make_checkout(&self, slot: &Slot, request: &RunRequest) -> Result<(), TaskError> {
        if slot.record().has_checkout {
            return Ok(());
        }
        self.remove_leftovers(slot).await?;
        let mut record = slot.record();
        record.has_leftovers = true;
        self.save(slot, record.clone()).await?;

        let prepared = Git { runs: &self.runs, task: &record }.prepare(request).await;
        let made = match prepared {
            Ok((start, remarks)) => {
                for remark in remarks {
                    record.note(ActivityKind::Setup, remark);
                }
                record.needs_setup = true;
                if start.as_ref() == Some(&record.base_commit) && record.saved() != record.base_commit {
                    let message = format!(
                        "the new checkout starts from the base, since {} no longer has the task's commit {}",
                        record.branch(),
                        record.saved()
                    );
                    record.note(ActivityKind::SystemRecovery, message);
                }
                // The user may have added to the branch since the last checkout.
                if record.head.is_some() && start.is_some() {
                    record.head = start;
                }
                record.has_checkout = true;
                record.has_leftovers = false;
                self.save(slot, record).await
            }
            Err(error) => Err(error),
        };
        if made.is_err()
            && let Err(error) = self.remove_leftovers(slot).await
        {
            tracing::error!("cannot remove a checkout that was not finished: {error}");
        }
        made
    }

    /// The caller has the task's turn, and has proved that the work is saved or been told to discard it.
    pub(super) async fn remove_checkout(&self, slot: &Slot) -> Result<(), TaskError> {
        let mut record = slot.record();
        if record.has_checkout {
            record.has_checkout = false;
            record.has_leftovers = true;
            record.note(ActivityKind::CleanedUp, "the checkout was removed");
            let _no_diff = slot.reading.lock().await;
            self.save_on_full_disk(slot, record).await?;
        }
        self.remove_leftovers(slot).await
    }

    async fn remove_leftovers(&self, slot: &Slot) -> Result<(), TaskError> {
        let mut record = slot.record();
        if !record.has_leftovers {
            return Ok(());
        }
        Git { runs: &self.runs, task: &record }.remove().await?;
        record.has_leftovers = false;
        self.save_on_full_disk(slot, record).await
    }

    /// Goes on from where the last daemon was interrupted.
    pub(super) async fn finish_removals(self: Arc<Self>) {
        if let Err(error) = self.runs.internal.end_abandoned().await {
            tracing::error!("{error}");
        }
        for slot in self.within(None) {
            if !slot.record.lock().has_leftovers {
                continue;
            }
            let removed = match self.take_turn(&slot).await {
                Ok(_turn) => self.remove_leftovers(&slot).await,
                Err(TaskError::NotFound(_)) => Ok(()),
                Err(error) => Err(error),
            };
            if let Err(error) = removed {
                tracing::error!(
                    "cannot remove what is left of the checkout of task {}: {error}",
                    slot.record().id
                );
            }
        }
    }

    /// A task has one diff made at a time, so polling it cannot crowd out the steps of other tasks.
    pub async fn diff(self: Arc<Self>, slot: Arc<Slot>) -> Result<Diff, TaskError> {
        let reading = slot.reading.clone().lock_owned().await;
        // The step goes on if the caller hangs up, and so must the hold on the checkout.
        let diff = tokio::spawn(async move {
            let _reading = reading;
            Git { runs: &self.runs, task: &slot.record() }.diff().await
        });
        diff.await.map_err(|error| RunError::Io(error.into()))?
    }
}
