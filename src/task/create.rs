//! Makes a task, and changes what its runs are asked.

use std::{path::PathBuf, sync::Arc};

use super::{
    Fields, Key, Slot, TaskError, TaskReply, Tasks,
    git::Git,
    options,
    record::{self, TaskRecord},
};
use crate::{
    model::{ActivityKind, GitInputs, RunId, RunRequest, Span, Task, TaskId, Timestamp},
    runs::{Caller, Placement, RunError, blocking},
    {model::WorkspaceSource, runs::clone_source},
};

/// For each caller.
const MAX_TASKS: usize = 1000;
const MAX_BASE: usize = 500;
const MAX_REPO: usize = 4095;

pub(super) fn take_base(fields: &mut Fields) -> Result<Option<String>, TaskError> {
    let base = fields.take::<String>("base")?;
    if base.as_ref().is_some_and(|base| base.len() > MAX_BASE || base.contains(['\0', '\n'])) {
        return Err(TaskError::Invalid(
            "`base` must be a branch, a tag or a commit, in up to 500 bytes".into(),
        ));
    }
    Ok(base)
}

impl Tasks {
    pub async fn create(
        self: Arc<Self>,
        caller: Caller,
        mut fields: Fields,
        key: Option<Key>,
    ) -> Result<TaskReply, TaskError> {
        let uid = caller.account.uid;
        if let Some(earlier) = self.admit(uid, key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&earlier).await));
        }
        let (repo, is_cloned) = self.take_repo(&caller, &mut fields, key.as_ref()).await?;
        let tasks = self.clone();
        let (mut record, withheld) = blocking(move || tasks.new_record(caller, repo, fields)).await?;
        record.is_cloned = is_cloned;
        (record.base_commit, record.base_branch) =
            Git { runs: &self.runs, task: &record }.resolve(&record.base).await?;
        record
            .note(ActivityKind::Created, format!("from {} of {}", record.base_commit, record.repo.display()));
        record.remember(key.as_ref(), None);

        // Others may have made tasks while git was at work.
        let _creating = self.creation.lock().await;
        if let Some(earlier) = self.admit(uid, key.as_ref())? {
            return Ok(TaskReply::replayed(self.snapshot(&earlier).await));
        }
        self.check_name_is_free(&record)?;
        let tasks = self.clone();
        let record = blocking(move || tasks.store_new(&record, &withheld).map(|()| record)).await?;
        Ok(TaskReply::new(self.list_new(record).record().view(None, false)))
    }

    /// The task that this request has already made, if it is a repeat. Otherwise checks that there is room for one.
    fn admit(&self, caller: u32, key: Option<&Key>) -> Result<Option<TaskRecord>, TaskError> {
        let own = self.within(Some(caller));
        for slot in &own {
            let record = slot.record.lock();
            if record.is_repeat(key)? {
                return Ok(Some(record.clone()));
            }
        }
        if own.len() >= MAX_TASKS {
            return Err(TaskError::Full(format!(
                "you have {MAX_TASKS} tasks, which is the limit; remove some with `pinfold task rm`"
            )));
        }
        Ok(None)
    }

    /// The caller holds `creation`.
    fn check_name_is_free(&self, record: &TaskRecord) -> Result<(), TaskError> {
        let Some(name) = &record.options.name else { return Ok(()) };
        for slot in self.within(Some(record.caller.uid)) {
            let other = slot.record.lock();
            if other.id != record.id && other.options.name.as_ref() == Some(name) {
                return Err(TaskError::NameTaken(name.clone(), other.id.clone()));
            }
        }
        Ok(())
    }

    /// Blocks.
    fn store_new(&self, record: &TaskRecord, withheld: &Fields) -> Result<(), TaskError> {
        self.store_values(&record.id, withheld)?;
        if let Err(error) = self.records.put(record.id.as_str(), record) {
            self.values.remove(record.id.as_str())?;
            return Err(error.into());
        }
        self.runs.launcher.state.hold_task_room();
        Ok(())
    }

    /// The `repo` of a request, or the workspace that its `source` gives, and whether that is a new clone.
    async fn take_repo(
        &self,
        caller: &Caller,
        fields: &mut Fields,
        key: Option<&Key>,
    ) -> Result<(PathBuf, bool), TaskError> {
        let mut source = match (fields.take::<PathBuf>("repo")?, fields.take::<WorkspaceSource>("source")?) {
            (Some(repo), None) if repo.is_absolute() && repo.as_os_str().len() <= MAX_REPO => {
                return Ok((repo, false));
            }
            (None, Some(source)) if source != WorkspaceSource::default() => source,
            _ => {
                return Err(TaskError::Invalid(
                    "`repo` must be the absolute path of a git repository, in up to 4095 bytes; in its place, `source` can have `git` or `run`".into(),
                ));
            }
        };
        let mut of_runs = fields.clone();
        let base = take_base(&mut of_runs)?;
        let is_cloned = source.git.is_some();
        // A new clone has only one branch of its own.
        if is_cloned && source.git_ref.is_none() {
            source.git_ref = base;
        }
        options::take(&mut of_runs, Default::default())?;
        let (request, key) =
            (of_runs.over(&RunRequest::default())?, key.map(|key| format!("task {}", key.text)));
        let source = clone_source(&self.runs, caller, source, &request, key.as_deref()).await?;
        let run = self.runs.reader.resolve(caller, &source.run.unwrap_or_default()).await?;
        Ok((self.runs.reader.get(&run).await?.workspace().into(), is_cloned))
    }

    /// A task that still lacks its base commit, and the fields of its request that hold values. Blocks.
    fn new_record(
        &self,
        caller: Caller,
        repo: PathBuf,
        mut fields: Fields,
    ) -> Result<(TaskRecord, Fields), TaskError> {
        let base = take_base(&mut fields)?.unwrap_or("HEAD".into());
        let options = options::take(&mut fields, Default::default())?;
        let request = fields.over(&RunRequest::default())?;
        let (id, user) = (TaskId::random().map_err(RunError::from)?, request.user.as_deref());
        let user = self.runs.specs.user_for(&self.runs.scheduler.settings(), &caller, user)?;
        let mut record = TaskRecord {
            version: record::VERSION,
            directory: self.directory_of(&user, &id),
            id,
            caller: caller.account,
            user,
            created_at: Timestamp::now(),
            updated_at: Timestamp::now(),
            repo,
            base,
            base_commit: String::new(),
            head: None,
            former_checkout: None,
            has_checkout: false,
            has_leftovers: false,
            request: RunRequest::default(),
            withheld: Vec::new(),
            search_path: request.caller_env.get("PATH").unwrap_or_default().into(),
            real_home: request.caller_env.get("HOME").map(String::from),
            git_variables: GitInputs::pick(&request.caller_env, &GitInputs::FOR_CONFIG).0,
            timeout_ms: None,
            history: Vec::new(),
            follow_ups: Vec::new(),
            spent: Default::default(),
            rework_rounds: 0,
            needs_human: false,
            keys: Vec::new(),
            before_start: None,
            options,
            base_branch: None,
            needs_setup: false,
            is_cloned: false,
            branch_lacks: None,
            reason: None,
            cancelled: Vec::new(),
        };
        let withheld = self.adopt(&mut record, request)?;
        Ok((record, withheld))
    }

    /// A live run goes on as it was.
    pub async fn update(self: Arc<Self>, slot: Arc<Slot>, mut fields: Fields) -> Result<Task, TaskError> {
        if let Some(fixed) = ["repo", "base", "user"].into_iter().find(|name| fields.has(name)) {
            return Err(TaskError::Invalid(format!("a task's `{fixed}` cannot change; make a new task")));
        }
        let _turn = self.take_turn(&slot).await?;
        let (tasks, mut record) = (self.clone(), slot.record());
        let options = options::take(&mut fields, record.options.clone())?;
        record.needs_setup |= options.setup != record.options.setup;
        record.options = options;
        let request = self.request(&slot, fields).await?;
        let _naming = self.creation.lock().await;
        self.check_name_is_free(&record)?;
        let record = blocking(move || {
            let withheld = tasks.adopt(&mut record, request)?;
            tasks.store_values(&record.id, &withheld).map(|()| record)
        })
        .await?;
        self.save(&slot, record).await?;
        Ok(self.snapshot(&slot.record()).await)
    }

    /// Makes `request` the task's, if a run could be made of it. Returns its fields that hold values. Blocks.
    fn adopt(&self, record: &mut TaskRecord, request: RunRequest) -> Result<Fields, TaskError> {
        let (stored, withheld) = Fields::withhold(&request)?;
        let (request, placement) = self.place(record, request);
        let (spec, ..) =
            self.runs.specs.draft(&self.runs.scheduler.settings(), &record.caller(), request, placement)?;
        record.request = stored;
        record.withheld = withheld.names();
        record.timeout_ms = spec.rules.limits.wall.map(Span::as_millis);
        // A prefix of an agent's name may come to mean another.
        record.request.agent = spec.assignment.and_then(|it| it.agent);
        Ok(withheld)
    }

    /// `id` is a task's, or that of a waiting follow-up's run. Blocks.
    pub(super) fn store_values(&self, id: &RunId, values: &Fields) -> Result<(), TaskError> {
        if values.is_empty() {
            self.values.remove(id.as_str())?;
        } else {
            self.values.put(id.as_str(), values)?;
        }
        Ok(())
    }

    /// The task's whole request, with `fields` over it.
    pub(super) async fn request(&self, slot: &Slot, fields: Fields) -> Result<RunRequest, TaskError> {
        let (values, record) = (self.values.clone(), slot.record());
        blocking(move || {
            let withheld: Fields = values.get(record.id.as_str())?.unwrap_or_default();
            match record.withheld.iter().find(|name| !withheld.has(name) && !fields.has(name)) {
                Some(lost) => Err(TaskError::ValuesLost(lost.clone())),
                None => fields.over(&withheld.over(&record.request)?),
            }
        })
        .await
    }

    pub(super) fn place(&self, record: &TaskRecord, request: RunRequest) -> (RunRequest, Placement) {
        let (lent, task) = (Some(record.directory.clone()), Some(record.id.clone()));
        let request = RunRequest { cwd: record.checkout(), user: Some(record.user.name.clone()), ..request };
        let former_cwd = record.former_checkout.clone();
        (
            request,
            Placement {
                lent,
                former_cwd,
                task,
                default_wall: self.default_timeout,
                spent_before: Some(record.spent),
                ..Placement::default()
            },
        )
    }
}
