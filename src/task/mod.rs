//! Tasks: each a durable sequence of runs on one checkout of a repository. This is a thin layer over runs, and
//! like them holds nothing in memory that a restart would lose.

mod checkout;
mod cleanup;
mod create;
pub(crate) mod diff;
mod events;
mod fields;
mod git;
mod keys;
mod record;
mod settle;
mod start;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};

use self::record::Record;
pub use self::{
    fields::Fields,
    keys::{Answer, Key},
};
use crate::{
    model::{Account, RunId, Span, Task, TaskId, TaskList, Timestamp},
    runs::{Caller, RunError, Runs, TokenBucket, blocking},
    store::{Folder, StoreError},
};

/// How long a request about many tasks waits for one that is busy. A list then shows that task as still at work,
/// and retention passes it over.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("{0}")]
    Invalid(String),
    #[error("there is no task {0:?}, or more than one starts so; `pinfold task list` lists yours")]
    NotFound(String),
    #[error("this task's run {0} is still live; stop it or wait for it, or send a follow-up")]
    Busy(RunId),
    #[error("no running agent for this task")]
    NotRunning,
    #[error("no worktree to clean up")]
    NoCheckout,
    #[error("this task is being started and stopped more than once a second; slow down")]
    TooFast,
    #[error("{0}")]
    Full(String),
    #[error(
        "the values in this task's `{0}` are never stored for good, and did not outlast a reboot; send that field again"
    )]
    ValuesLost(String),
    #[error(
        "the checkout is kept, since it may have the only copy of some commits: {0}; mend that, or force the clean-up to discard them"
    )]
    Unsaved(String),
    #[error("follow-ups still wait for this task; let them run, or drop them with `pinfold task stop`")]
    FollowUpsWait,
    #[error("this Idempotency-Key came with another request for task {0}; use a new key for a new request")]
    KeyReused(TaskId),
    #[error("retention went through all runs and tasks, but failed on task {id}: {cause}")]
    Uncollected { id: TaskId, cause: String },
    #[error("git failed: {0}")]
    Git(String),
}

impl From<StoreError> for TaskError {
    fn from(error: StoreError) -> Self {
        Self::Run(error.into())
    }
}

pub struct Tasks {
    runs: Arc<Runs>,
    records: Folder,
    /// Beside the values of queued runs: those of each task and each waiting follow-up.
    values: Folder,
    default_timeout: Option<Span>,
    all: Mutex<BTreeMap<TaskId, Arc<Slot>>>,
    /// Held while a new task is counted and stored, which keeps the count within its limit and keys unique.
    creation: tokio::sync::Mutex<()>,
}

/// One task.
pub struct Slot {
    record: Mutex<Record>,
    /// Held by whatever changes the task, for as long as that takes.
    turn: tokio::sync::Mutex<()>,
    /// Held by a diff, so that the checkout is not removed under it.
    reading: Arc<tokio::sync::Mutex<()>>,
    allowance: Mutex<TokenBucket>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

impl Slot {
    fn record(&self) -> Record {
        lock(&self.record).clone()
    }
}

impl Tasks {
    /// Takes up every stored task, and deals with the runs that have ended meanwhile.
    pub fn recover(runs: Arc<Runs>, default_timeout: Option<Span>) -> Result<Arc<Self>, StoreError> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let records = Folder::open(runs.launcher.state.path().join("tasks"))?;
        let values = Folder::open(runs.store.pending.path().join("tasks"))?;
        let tasks = Arc::new(Self {
            runs,
            records,
            values,
            default_timeout,
            all: Mutex::default(),
            creation: Default::default(),
        });
        for name in tasks.records.names()? {
            if let Ok(Some(Versioned { version })) = tasks.records.get(&name)
                && version > record::VERSION
            {
                return Err(StoreError::Newer {
                    path: tasks.records.path(&name),
                    found: version,
                    known: record::VERSION,
                });
            }
            match tasks.records.get::<Record>(&name) {
                Ok(Some(mut record)) => {
                    record.directory = tasks.directory_of(&record.user, &record.id);
                    tasks.list_new(record);
                }
                Ok(None) => {}
                Err(error) => tracing::error!("the task {name} is left as it is, and is not listed: {error}"),
            }
        }
        for slot in tasks.within(None) {
            tasks.watch(&slot);
        }
        if !lock(&tasks.all).is_empty() {
            tasks.runs.launcher.state.hold_task_room();
        }
        tokio::spawn(tasks.clone().finish_removals());
        Ok(tasks)
    }

    fn directory_of(&self, user: &Account, id: &TaskId) -> PathBuf {
        self.runs.launcher.state.homes_path(user).join(format!("task-{id}"))
    }

    fn list_new(&self, record: Record) -> Arc<Slot> {
        if let Some(run) = record.open_run() {
            self.runs.scheduler.pin(&run);
        }
        let id = record.id.clone();
        let slot = Arc::new(Slot {
            record: record.into(),
            turn: Default::default(),
            reading: Default::default(),
            allowance: Mutex::default(),
        });
        lock(&self.all).insert(id, slot.clone());
        slot
    }

    /// Those of one caller, or of all, newest first.
    fn within(&self, scope: Option<u32>) -> Vec<Arc<Slot>> {
        let mut found: Vec<_> = lock(&self.all).values().cloned().collect();
        found.retain(|slot| scope.is_none_or(|uid| uid == lock(&slot.record).caller.uid));
        found.sort_by_cached_key(|slot| std::cmp::Reverse(lock(&slot.record).created_at));
        found
    }

    /// `name` is an id, a unique prefix of one, or `last`.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Slot>, TaskError> {
        let mut found = self.within(if name == "last" { Some(caller.account.uid) } else { caller.scope() });
        match name {
            "last" => found.truncate(1),
            _ => found.retain(|slot| lock(&slot.record).id.as_str().starts_with(name)),
        }
        let slot = found
            .pop()
            .filter(|_| found.is_empty())
            .ok_or_else(|| TaskError::NotFound(name.chars().take(64).collect()))?;
        // Its runs have the groups that its owner has now.
        let mut record = lock(&slot.record);
        if record.caller.uid == caller.account.uid {
            record.caller = caller.account.clone();
        }
        drop(record);
        Ok(slot)
    }

    pub async fn list(self: &Arc<Self>, caller: &Caller, limit: usize) -> TaskList {
        let mut slots = self.within(caller.scope());
        slots.truncate(limit);
        let _ = tokio::time::timeout(PATIENCE, join_all(slots.iter().map(|slot| self.catch_up(slot)))).await;
        let mut tasks = Vec::new();
        for slot in &slots {
            tasks.push(self.glance(&slot.record()).await);
        }
        TaskList { tasks }
    }

    /// A task whose run has ended is shown as it is once that has been dealt with.
    pub async fn view(self: &Arc<Self>, slot: &Arc<Slot>) -> Task {
        self.catch_up(slot).await;
        self.glance(&slot.record()).await
    }

    async fn glance(&self, record: &Record) -> Task {
        let Some(id) = record.open_run() else { return record.view(None, false) };
        record.view(self.runs.reader.get(&id).await.ok().as_ref(), self.runs.reader.has_keeper(&id))
    }

    /// Puts a change on disk, and only then into effect. The caller has the task's turn.
    async fn save(&self, slot: &Slot, mut record: Record) -> Result<(), TaskError> {
        record.updated_at = Timestamp::now();
        let records = self.records.clone();
        *lock(&slot.record) =
            blocking(move || records.put(record.id.as_str(), &record).map(|()| record)).await?;
        Ok(())
    }

    /// The same for a change that must not wait for free space: the end of a run, or a step of a clean-up.
    async fn save_on_full_disk(&self, slot: &Slot, record: Record) -> Result<(), TaskError> {
        let _room = self.runs.launcher.state.lend_task_room();
        self.save(slot, record).await
    }
}
