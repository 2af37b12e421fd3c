//! Makes a task, and changes what its runs are asked.

use std::{path::PathBuf, sync::Arc};

use super::{
    Fields, Slot, TaskError, Tasks,
    git::Git,
    record::{self, Record},
};
use crate::{
    model::{ActivityKind, RunRequest, Span, Task, TaskId, Timestamp},
    runs::{Caller, Placement, RunError, blocking},
};

/// For each caller.
const MAX_TASKS: usize = 1000;
const MAX_BASE: usize = 500;
const MAX_REPO: usize = 4095;

impl Tasks {
    pub async fn create(self: Arc<Self>, caller: Caller, mut fields: Fields) -> Result<Task, TaskError> {
        let invalid = |sentence: &str| TaskError::Invalid(sentence.into());
        let repo = fields
            .take::<PathBuf>("repo")?
            .filter(|repo| repo.is_absolute() && repo.as_os_str().len() <= MAX_REPO);
        let repo = repo.ok_or_else(|| {
            invalid("`repo` must be the absolute path of a git repository, in up to 4095 bytes")
        })?;
        let base = fields.take("base")?.unwrap_or("HEAD".to_owned());
        if base.len() > MAX_BASE || base.contains(['\0', '\n']) {
            return Err(invalid("`base` must be a branch, a tag or a commit, in up to 500 bytes"));
        }
        if self.within(Some(caller.account.uid)).len() >= MAX_TASKS {
            return Err(TaskError::Full(format!(
                "you have {MAX_TASKS} tasks, which is the most; remove some with `pinfold task rm`"
            )));
        }
        let request = fields.over(&RunRequest::default())?;
        let (id, user) = (TaskId::random().map_err(RunError::from)?, request.user.as_deref());
        let user = self.runs.user_for(&self.runs.settings(), &caller, user)?;
        let mut record = Record {
            version: record::VERSION,
            directory: self.runs.place_for(&user, &format!("task-{id}"))?,
            id,
            caller: caller.account,
            user,
            created_at: Timestamp::now(),
            updated_at: Timestamp::now(),
            repo,
            base,
            base_commit: String::new(),
            head: None,
            has_checkout: false,
            request: RunRequest::default(),
            withheld: Vec::new(),
            search_path: request.caller_env.get("PATH").unwrap_or_default().into(),
            real_home: request.caller_env.get("HOME").map(String::from),
            timeout_ms: None,
            history: Vec::new(),
            follow_ups: Vec::new(),
            rework_rounds: 0,
            needs_human: false,
        };
        record.base_commit = Git { runs: &self.runs, task: &record }.resolve().await?;
        self.adopt(&mut record, request).await?;
        record
            .note(ActivityKind::Created, format!("from {} of {}", record.base_commit, record.repo.display()));
        let records = self.records.clone();
        let record = blocking(move || records.put(record.id.as_str(), &record).map(|()| record)).await?;
        Ok(self.list_new(record).record().view(None, false))
    }

    /// A live run goes on as it was.
    pub async fn update(self: Arc<Self>, slot: Arc<Slot>, fields: Fields) -> Result<Task, TaskError> {
        if let Some(fixed) = ["repo", "base", "user"].into_iter().find(|name| fields.has(name)) {
            return Err(TaskError::Invalid(format!("a task's `{fixed}` cannot change; make a new task")));
        }
        let _turn = self.take_turn(&slot).await?;
        let mut record = slot.record();
        let request = self.request(&record, &fields)?;
        self.adopt(&mut record, request).await?;
        self.save(&slot, record).await?;
        Ok(self.glance(&slot.record()).await)
    }

    /// Makes `request` the task's, if a run could be made of it.
    async fn adopt(&self, record: &mut Record, request: RunRequest) -> Result<(), TaskError> {
        let (stored, withheld) = Fields::withhold(&request)?;
        let (runs, caller, (request, placement)) =
            (self.runs.clone(), record.caller(), self.place(record, request));
        let (spec, ..) = blocking(move || runs.draft(&runs.settings(), &caller, request, placement)).await?;
        (record.request, record.withheld, record.timeout_ms) =
            (stored, withheld.names(), spec.rules.limits.wall.map(Span::as_millis));
        // A prefix of an agent's name may come to mean another.
        record.request.agent = spec.assignment.and_then(|it| it.agent);
        let (values, id) = (self.values.clone(), record.id.clone());
        Ok(blocking(move || {
            if withheld.is_empty() { values.remove(id.as_str()) } else { values.put(id.as_str(), &withheld) }
        })
        .await?)
    }

    /// The task's whole request, with `fields` over it.
    pub(super) fn request(&self, record: &Record, fields: &Fields) -> Result<RunRequest, TaskError> {
        let withheld: Fields = self.values.get(record.id.as_str())?.unwrap_or_default();
        match record.withheld.iter().find(|name| !withheld.has(name) && !fields.has(name)) {
            Some(lost) => Err(TaskError::ValuesLost(lost.clone())),
            None => fields.over(&withheld.over(&record.request)?),
        }
    }

    pub(super) fn place(&self, record: &Record, request: RunRequest) -> (RunRequest, Placement) {
        let (lent, task) = (Some(record.directory.clone()), Some(record.id.clone()));
        let request = RunRequest { cwd: record.checkout(), user: Some(record.user.name.clone()), ..request };
        (request, Placement { lent, task, default_wall: self.default_timeout, ..Placement::default() })
    }
}
