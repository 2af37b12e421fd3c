//! Waits for a task, and manages the follow-ups that wait in it.

use std::sync::Arc;

use super::{Slot, TaskError, Tasks, record::StartKind};
use crate::{
    model::{FollowUpList, Task, clip},
    runs::blocking,
};

impl Tasks {
    /// Answers once no run is live, and none waits to start.
    pub async fn wait(self: &Arc<Self>, slot: &Arc<Slot>) -> Task {
        let mut changes = slot.changed.subscribe();
        loop {
            // A run that is just being started has the turn.
            drop(slot.turn.lock().await);
            let record = slot.record();
            if record.is_at_rest() {
                return self.snapshot(&record).await;
            }
            let _ = changes.changed().await;
        }
    }

    pub fn follow_ups(&self, slot: &Slot) -> FollowUpList {
        FollowUpList { follow_ups: slot.record.lock().waiting() }
    }

    /// `id` is a follow-up's id, or a unique prefix of one.
    pub async fn cancel_follow_up(self: Arc<Self>, slot: Arc<Slot>, id: String) -> Result<Task, TaskError> {
        let _turn = self.take_turn(&slot).await?;
        let mut record = slot.record();
        let named = record
            .follow_ups
            .extract_if(.., |it| it.kind == StartKind::FollowUp && it.run.as_str().starts_with(&id));
        let [cancelled] = named.collect::<Vec<_>>().try_into().map_err(|_| TaskError::NoFollowUp)?;
        // Nothing can come after an open run in the history, since that would move the `seq` of its events.
        record.cancelled.push(clip(&cancelled.message, 1000));
        if record.open_run().is_none() {
            record.note_cancelled();
        }
        self.save(&slot, record).await?;
        let values = self.values.clone();
        blocking(move || values.remove(cancelled.run.as_str())).await?;
        Ok(self.snapshot(&slot.record()).await)
    }
}
