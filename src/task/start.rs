//! Starts and stops a task's runs: afresh, as a follow-up, or as a round of rework.

use std::{sync::Arc, time::Instant};

use futures_util::future::OptionFuture;

use super::{
    Fields, Slot, TaskError, Tasks,
    git::Git,
    lock,
    record::{Entry, FollowUp, Record},
};
use crate::{
    model::{ActivityKind, RunId, RunRequest, Task},
    runs::{Caller, Placement, RunError},
};

const MAX_REWORK_ROUNDS: u32 = 3;
const MAX_FOLLOW_UPS: usize = 16;
const MAX_RUNS: usize = 500;
/// Of `run` and `stop` on one task: so many at once, and then one a second.
const BURST: f64 = 8.0;

impl Slot {
    fn pace(&self) -> Result<(), TaskError> {
        lock(&self.allowance).take(1.0, BURST, Instant::now()).then_some(()).ok_or(TaskError::TooFast)
    }

    /// The record, for a change that cannot be made under a live run.
    pub(super) fn at_rest(&self) -> Result<Record, TaskError> {
        let record = self.record();
        record.open_run().map_or(Ok(record), |live| Err(TaskError::Busy(live)))
    }
}

impl Record {
    /// A person has stepped in, so rework starts from nothing again.
    fn hand_back(&mut self) {
        if std::mem::take(&mut self.needs_human) {
            self.rework_rounds = 0;
        }
    }
}

fn new_id() -> Result<RunId, RunError> {
    Ok(RunId::random()?)
}

impl Tasks {
    /// A new conversation, on the checkout as it is. `fields` hold for this run alone.
    pub async fn run(self: Arc<Self>, slot: Arc<Slot>, fields: Fields) -> Result<Task, TaskError> {
        slot.pace()?;
        let _turn = self.take_turn(&slot).await?;
        let mut record = slot.at_rest()?;
        let request = self.request(&record, &fields)?;
        record.hand_back();
        self.start(&slot, record, new_id()?, request).await
    }

    pub async fn stop(self: Arc<Self>, slot: Arc<Slot>, caller: Caller) -> Result<Task, TaskError> {
        // With the turn, so that a run which is just being started is the one that stops.
        let _turn = slot.turn.lock().await;
        let stopped = match slot.record().open_run() {
            Some(id) => self.runs.stop(&id, &caller.account.name).await.is_ok(),
            None => false,
        };
        let waited = !slot.record().follow_ups.is_empty();
        self.settle(&slot, false).await?;
        if !stopped && !waited {
            return slot.pace().and(Err(TaskError::NotRunning));
        }
        Ok(self.glance(&slot.record()).await)
    }

    pub async fn follow_up(self: Arc<Self>, slot: Arc<Slot>, mut fields: Fields) -> Result<Task, TaskError> {
        let message = fields.take_text("message")?;
        let _turn = self.take_turn(&slot).await?;
        let (mut record, run) = (slot.record(), new_id()?);
        let request = self.request(&record, &fields)?;
        if record.open_run().is_none() {
            return self.start_follow_up(&slot, record, FollowUp { run, message }, request).await;
        }
        if record.follow_ups.len() == MAX_FOLLOW_UPS {
            return Err(TaskError::Full(format!(
                "{MAX_FOLLOW_UPS} follow-ups already wait for this task's run, which is the most; send this one when the run has ended"
            )));
        }
        if !fields.is_empty() {
            self.values.put(run.as_str(), &fields)?;
        }
        record.follow_ups.push(FollowUp { run, message });
        self.save(&slot, record).await?;
        Ok(self.glance(&slot.record()).await)
    }

    pub(super) async fn start_follow_up(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        mut record: Record,
        follow_up: FollowUp,
        request: RunRequest,
    ) -> Result<Task, TaskError> {
        record.hand_back();
        record.note(ActivityKind::FollowUp, &follow_up.message);
        let request = self.continuing(&record, request, follow_up.message).await;
        self.start(slot, record, follow_up.run, request).await
    }

    pub async fn request_changes(
        self: Arc<Self>,
        slot: Arc<Slot>,
        mut fields: Fields,
    ) -> Result<Task, TaskError> {
        let note = fields.take_text("note")?;
        let _turn = self.take_turn(&slot).await?;
        let mut record = slot.at_rest()?;
        let request = self.request(&record, &fields)?;
        if record.rework_rounds == MAX_REWORK_ROUNDS {
            if !std::mem::replace(&mut record.needs_human, true) {
                let checkout = record.checkout();
                record.note(ActivityKind::NeedsHuman, format!("{MAX_REWORK_ROUNDS} rounds of rework were not enough; the checkout is {}. The last note: {note}", checkout.display()));
                self.save(&slot, record).await?;
            }
            return Ok(slot.record().view(None, false));
        }
        record.rework_rounds += 1;
        record.note(ActivityKind::ChangesRequested, &note);
        let message = match request.command.is_empty() {
            true => format!("Your work was reviewed, and these changes are requested:\n\n{note}"),
            false => note,
        };
        let request = self.continuing(&record, request, message).await;
        self.start(&slot, record, new_id()?, request).await
    }

    /// The request that tells the agent `message`: in its last session if there is one, and else after its prompt.
    async fn continuing(&self, record: &Record, request: RunRequest, message: String) -> RunRequest {
        if !request.command.is_empty() {
            return RunRequest { stdin: Some(message), ..request };
        }
        let last = record.runs().rfind(|(_, settled)| settled.is_some_and(|it| it.has_session));
        let last = OptionFuture::from(last.map(|(id, _)| self.runs.get(id))).await.and_then(Result::ok);
        match last.filter(|run| {
            run.agent == request.agent && (run.agent.is_some() || run.adapter == request.adapter)
        }) {
            Some(run) => {
                RunRequest { resume: Some(run.id.to_string()), prompt: Some(message), stdin: None, ..request }
            }
            None => RunRequest {
                prompt: Some(format!("{}\n\n{message}", request.prompt.as_deref().unwrap_or_default())),
                ..request
            },
        }
    }

    /// `record` becomes the task's only if the run is accepted.
    async fn start(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        mut record: Record,
        id: RunId,
        request: RunRequest,
    ) -> Result<Task, TaskError> {
        if record.runs().count() >= MAX_RUNS {
            return Err(TaskError::Full(format!(
                "this task has had {MAX_RUNS} runs; make a new one, with its branch as the base"
            )));
        }
        let mut before = slot.record();
        if !before.has_checkout {
            let start = Git { runs: &self.runs, task: &before }.prepare().await?;
            // The user may have added to the branch since the last checkout.
            before.head = before.head.take().map(|head| start.unwrap_or(head));
            before.has_checkout = true;
        }
        (record.has_checkout, record.head) = (true, before.head.clone());
        let (caller, (request, placement)) = (record.caller(), self.place(&record, request));
        record.history.push(Entry::Run { id: id.clone(), settled: None });
        self.save(slot, record).await?;
        if let Err(refusal) =
            self.runs.accept(caller, request, None, Placement { id: Some(id), ..placement }).await
        {
            self.save(slot, before).await?;
            return Err(refusal.into());
        }
        self.watch(slot);
        Ok(self.glance(&slot.record()).await)
    }
}
