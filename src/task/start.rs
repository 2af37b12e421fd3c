//! Starts and stops a task's runs: afresh, as a follow-up, or as a round of rework.

use std::{sync::Arc, time::Instant};

use super::{
    Fields, Key, Slot, TaskError, TaskReply, Tasks, committing,
    record::{BeforeStart, FollowUp, HistoryEntry, RunRole, StartKind, TaskRecord},
};
use crate::{
    model::{ActivityKind, Run, RunId, RunRequest, Task, shell_words},
    runs::{Caller, Placement, RunError, blocking},
};

const MAX_REWORK_ROUNDS: u32 = 3;
const MAX_FOLLOW_UPS: usize = 16;
const MAX_RUNS: usize = 500;
/// Of `run` and `stop` on one task: so many at once, and then one a second.
const BURST: f64 = 8.0;

/// Why a run starts.
pub(super) enum StartReason {
    /// With a message for the agent, or for the commit.
    Now(StartKind, String),
    /// The first of the starts that wait.
    Waiting(FollowUp),
}

impl Slot {
    pub(super) fn is_repeat(&self, key: Option<&Key>) -> Result<bool, TaskError> {
        self.record.lock().is_repeat(key)
    }

    fn check_rate(&self) -> Result<(), TaskError> {
        if self.rate_limit.lock().take(1.0, BURST, Instant::now()) { Ok(()) } else { Err(TaskError::TooFast) }
    }

    /// The record, for a change that cannot be made under a live run.
    pub(super) fn record_if_idle(&self) -> Result<TaskRecord, TaskError> {
        let record = self.record();
        match record.open_run() {
            Some(live) => Err(TaskError::Busy(live)),
            None => Ok(record),
        }
    }
}

impl TaskRecord {
    /// A person has stepped in, so rework starts from nothing again.
    fn reset_rework(&mut self) {
        if self.needs_human {
            self.needs_human = false;
            self.rework_rounds = 0;
        }
    }
}

pub(super) fn new_id() -> Result<RunId, RunError> {
    Ok(RunId::random()?)
}

impl Tasks {
    /// A new conversation, on the checkout as it is. `fields` hold for this run alone.
    pub async fn run(
        self: Arc<Self>,
        slot: Arc<Slot>,
        fields: Fields,
        key: Option<Key>,
    ) -> Result<TaskReply, TaskError> {
        let within_rate = slot.check_rate();
        // A repeat gets its answer however fast it comes, and only the task's turn can tell one.
        if within_rate.is_err() && key.is_none() {
            return Err(TaskError::TooFast);
        }
        let _turn = self.take_turn(&slot).await?;
        if slot.is_repeat(key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&slot.record()).await));
        }
        within_rate?;
        slot.record_if_idle()?;
        let request = self.request(&slot, fields).await?;
        self.start(&slot, StartReason::Now(StartKind::NewConversation, String::new()), request, key.as_ref())
            .await?;
        Ok(TaskReply::new(self.snapshot(&slot.record()).await))
    }

    pub async fn stop(self: Arc<Self>, slot: Arc<Slot>, caller: Caller) -> Result<Task, TaskError> {
        // With the turn, so that a run which is just being started is the one that stops.
        let _turn = slot.turn.lock().await;
        let stopped = match slot.record().open_run() {
            Some(id) => self.runs.control.stop(&id, &caller.account.name).await.is_ok(),
            None => false,
        };
        let waited = !slot.record().follow_ups.is_empty();
        self.finalize(&slot, false).await?;
        if !stopped && !waited {
            slot.check_rate()?;
            return Err(TaskError::NotRunning);
        }
        Ok(self.snapshot(&slot.record()).await)
    }

    pub async fn follow_up(
        self: Arc<Self>,
        slot: Arc<Slot>,
        mut fields: Fields,
        key: Option<Key>,
    ) -> Result<TaskReply, TaskError> {
        let message = fields.take_text("message")?;
        let _turn = self.take_turn(&slot).await?;
        if slot.is_repeat(key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&slot.record()).await));
        }
        let request = self.request(&slot, fields.clone()).await?;
        if slot.record_if_idle().is_ok() {
            self.start(&slot, StartReason::Now(StartKind::FollowUp, message), request, key.as_ref()).await?;
        } else {
            self.enqueue(&slot, message, fields, key.as_ref()).await?;
        }
        Ok(TaskReply::new(self.snapshot(&slot.record()).await))
    }

    async fn enqueue(
        self: &Arc<Self>,
        slot: &Slot,
        message: String,
        fields: Fields,
        key: Option<&Key>,
    ) -> Result<(), TaskError> {
        let mut record = slot.record();
        if record.follow_ups.len() >= MAX_FOLLOW_UPS {
            return Err(TaskError::Full(format!(
                "{MAX_FOLLOW_UPS} follow-ups already wait for this task's run, which is the limit; send this follow-up when the run has ended"
            )));
        }
        let (tasks, run) = (self.clone(), new_id()?);
        record.follow_ups.push(FollowUp {
            run: run.clone(),
            message,
            has_fields: !fields.is_empty(),
            kind: StartKind::FollowUp,
        });
        record.remember(key, None);
        blocking(move || tasks.store_values(&run, &fields)).await?;
        self.save(slot, record).await
    }

    pub async fn request_changes(
        self: Arc<Self>,
        slot: Arc<Slot>,
        mut fields: Fields,
        key: Option<Key>,
    ) -> Result<TaskReply, TaskError> {
        let note = fields.take_text("note")?;
        let _turn = self.take_turn(&slot).await?;
        if slot.is_repeat(key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&slot.record()).await));
        }
        let mut record = slot.record_if_idle()?;
        let request = self.request(&slot, fields).await?;
        if record.rework_rounds < MAX_REWORK_ROUNDS {
            self.start(&slot, StartReason::Now(StartKind::Rework, note), request, key.as_ref()).await?;
        } else if !record.needs_human {
            let checkout = record.checkout();
            record.needs_human = true;
            record.reason = Some(format!("{MAX_REWORK_ROUNDS} rounds of rework were not enough"));
            record.note(ActivityKind::NeedsHuman, format!("{MAX_REWORK_ROUNDS} rounds of rework were not enough; the checkout is {}. The last note: {note}", checkout.display()));
            record.remember(key.as_ref(), None);
            self.save(&slot, record).await?;
        }
        Ok(TaskReply::new(self.snapshot(&slot.record()).await))
    }

    /// The request that tells the agent `message`: in its last session if there is one, and else after its prompt.
    async fn continuing(&self, record: &mut TaskRecord, request: RunRequest, message: String) -> RunRequest {
        if !request.command.is_empty() {
            return RunRequest { stdin: Some(message), ..request };
        }
        if let Some(run) = self.last_session(record, &request).await {
            let settings = self.runs.scheduler.settings();
            let adapter = settings.catalogue.adapter(run.adapter.as_deref().unwrap_or_default());
            if run.cwd == record.checkout() || adapter.is_ok_and(|adapter| adapter.resumes_after_move) {
                let resume = Some(run.id.to_string());
                return RunRequest { resume, prompt: Some(message), stdin: None, ..request };
            }
            record.note(
                ActivityKind::SystemRecovery,
                "the agent cannot find its conversation since the state directory moved, so it starts a new one \
                 with the task's prompt and this message",
            );
        }
        let prompt = format!("{}\n\n{message}", request.prompt.as_deref().unwrap_or_default());
        RunRequest { prompt: Some(prompt), ..request }
    }

    /// The task's last run that had a session, if that was of the agent that `request` names.
    async fn last_session(&self, record: &TaskRecord, request: &RunRequest) -> Option<Run> {
        let (id, _) = record.runs().rfind(|(_, settled)| settled.is_some_and(|it| it.has_session))?;
        let run = self.runs.reader.get(id).await.ok()?;
        let is_same = run.agent == request.agent && (run.agent.is_some() || run.adapter == request.adapter);
        is_same.then_some(run)
    }

    /// The task is stored with its run first, so that no crash leaves a run without its task. It is stored with the
    /// way back too, so that no crash loses a follow-up whose run was never accepted.
    pub(super) async fn start(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        reason: StartReason,
        request: RunRequest,
        key: Option<&Key>,
    ) -> Result<(), TaskError> {
        if slot.record().runs().count() >= MAX_RUNS {
            return Err(TaskError::Full(format!(
                "this task has had {MAX_RUNS} runs; make a new task, with this task's branch as the base"
            )));
        }
        self.make_checkout(slot, &request).await?;

        let mut record = slot.record();
        let mut before = BeforeStart {
            history_length: record.history.len(),
            rework_rounds: record.rework_rounds,
            needs_human: record.needs_human,
            follow_up: None,
            deferred: false,
        };
        let (mut id, kind, message) = match reason {
            StartReason::Now(kind, message) => (new_id()?, kind, message),
            StartReason::Waiting(FollowUp { run, kind, message, .. }) => {
                before.follow_up = Some(record.follow_ups.remove(0));
                (run, kind, message)
            }
        };
        let setup = record.options.setup.clone().map(|setup| setup.command).unwrap_or_default();
        let (role, request) = if record.needs_setup && !setup.is_empty() && kind != StartKind::Commit {
            // The start that was asked for waits for the set-up.
            let (tasks, run, fields) = (self.clone(), id.clone(), Fields::of(&request)?);
            blocking(move || tasks.store_values(&run, &fields)).await?;
            record.follow_ups.insert(0, FollowUp { run: id, message, has_fields: true, kind });
            before.deferred = true;
            id = new_id()?;
            record.note(ActivityKind::Command, format!("the set-up: {}", shell_words(&setup)));
            (RunRole::Setup, request.for_command(setup))
        } else {
            self.begin_round(&mut record, kind, message, request).await
        };
        let caller = record.caller();
        let (request, placement) = self.place(&record, request);
        record.history.push(HistoryEntry::Run { id: id.clone(), settled: None, role });
        record.remember(key, Some(&id));
        record.before_start = Some(before);
        self.save(slot, record).await?;

        self.runs.scheduler.pin(&id);
        let accepted = self
            .runs
            .admission
            .accept(caller, request, None, Placement { id: Some(id.clone()), ..placement })
            .await;
        let mut record = slot.record();
        let before = record.before_start.take();
        if let (Err(refusal), Some(before)) = (accepted, before) {
            record.undo_start(&id, before);
            self.save_on_full_disk(slot, record).await?;
            self.runs.scheduler.unpin(&id);
            return Err(refusal.into());
        }
        slot.record.lock().before_start = None;
        self.watch(slot);
        Ok(())
    }

    /// Notes the occasion in `record`, and returns the request that tells the agent of it.
    async fn begin_round(
        &self,
        record: &mut TaskRecord,
        kind: StartKind,
        message: String,
        request: RunRequest,
    ) -> (RunRole, RunRequest) {
        match kind {
            StartKind::NewConversation => {
                record.reset_rework();
                (RunRole::Work, request)
            }
            StartKind::FollowUp => {
                record.reset_rework();
                record.note(ActivityKind::FollowUp, &message);
                (RunRole::Work, self.continuing(record, request, message).await)
            }
            StartKind::Rework => {
                record.rework_rounds += 1;
                record.note(ActivityKind::ChangesRequested, &message);
                let message = if request.command.is_empty() {
                    format!("Your work was reviewed, and these changes are requested:\n\n{message}")
                } else {
                    message
                };
                (RunRole::Work, self.continuing(record, request, message).await)
            }
            StartKind::Commit => {
                record.note(ActivityKind::Command, format!("a commit: {message}"));
                (RunRole::Commit, committing::request(request, message))
            }
            StartKind::Command => {
                record.note(ActivityKind::Command, shell_words(&request.command));
                let command = request.command.clone();
                (RunRole::Command, request.for_command(command))
            }
        }
    }
}
