//! A task's runs that are not its agent's: a commit of what the checkout holds, and a caller's own command.

use std::sync::Arc;

use super::{
    Fields, Key, Slot, TaskError, TaskReply, Tasks,
    record::{RunRole, StartKind, TaskRecord},
    start::StartReason,
};
use crate::model::{State, Task};

impl TaskRecord {
    pub(super) fn default_commit_message(&self) -> String {
        let asked = self.request.prompt.as_deref().and_then(|prompt| prompt.trim().lines().next());
        match asked.or(self.options.name.as_deref()) {
            Some(subject) => subject.chars().filter(|c| !c.is_control()).take(72).collect(),
            None => format!("The work of task {}", self.id),
        }
    }
}

impl Tasks {
    /// Answers once the branch has the commit.
    pub async fn commit(self: Arc<Self>, slot: Arc<Slot>, mut fields: Fields) -> Result<Task, TaskError> {
        let message = fields.take::<String>("message")?;
        if message.as_ref().is_some_and(|text| text.trim().is_empty() || text.len() > 64 << 10) {
            return Err(TaskError::Invalid("a commit's `message` has 1 byte to 64 KiB".into()));
        }
        let turn = self.take_turn(&slot).await?;
        let record = slot.record_if_idle()?;
        if !record.has_checkout {
            return Err(TaskError::Invalid("this task has no checkout, and so nothing to commit".into()));
        }
        let request = self.request(&slot, fields).await?;
        let message = message.unwrap_or_else(|| record.default_commit_message());
        self.start(&slot, StartReason::Now(StartKind::Commit, message), request, None).await?;
        let Some(id) = slot.record().last_run(&[RunRole::Commit]).map(|(id, _)| id.clone()) else {
            return Err(TaskError::NotRunning);
        };
        drop(turn);
        let run = self.runs.reader.wait(&id).await?;
        let task = self.view(&slot).await;
        if run.state != State::Succeeded {
            return Err(TaskError::Git(self.failure_of(&run).await));
        }
        match &task.branch_lacks {
            Some(lacks)
                if lacks.starts_with(super::finalize::NOT_FETCHED)
                    || lacks.contains(super::git::IN_SUBMODULES) =>
            {
                Err(TaskError::Git(format!("the branch lacks {lacks}")))
            }
            _ => Ok(task),
        }
    }

    /// Why a run did not succeed, with the end of what a plain command wrote to stderr.
    pub(super) async fn failure_of(&self, run: &crate::model::Run) -> String {
        if let Some(message) = &run.message {
            return message.clone();
        }
        let mut sentence = match (run.exit_code, run.signal) {
            (Some(code), _) => format!("run {} exited with {code}", run.id),
            (None, signal) => {
                format!("run {} died of {}", run.id, signal.map_or("a signal".into(), |it| it.to_string()))
            }
        };
        if let Some(said) = self.runs.reader.last_complaint(&run.id).await {
            sentence += &format!(": {said}");
        }
        sentence
    }

    /// Starts `command` of `fields` in the checkout. How it ends does not change the task's status.
    pub async fn exec(
        self: Arc<Self>,
        slot: Arc<Slot>,
        fields: Fields,
        key: Option<Key>,
    ) -> Result<TaskReply, TaskError> {
        if fields.clone().take::<Vec<String>>("command")?.is_none_or(|command| command.is_empty()) {
            return Err(TaskError::Invalid(
                "give a `command`: an array that starts with the program to run".into(),
            ));
        }
        let _turn = self.take_turn(&slot).await?;
        if slot.is_repeat(key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&slot.record()).await));
        }
        slot.record_if_idle()?;
        let request = self.request(&slot, fields).await?;
        self.start(&slot, StartReason::Now(StartKind::Command, String::new()), request, key.as_ref()).await?;
        Ok(TaskReply::new(self.snapshot(&slot.record()).await))
    }
}
