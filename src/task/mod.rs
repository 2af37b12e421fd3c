//! Tasks: each a durable sequence of runs on one checkout of a repository. This is a thin layer over runs, and
//! like them holds nothing in memory that a restart would lose.

mod cleanup;
mod create;
pub(crate) mod diff;
mod events;
mod fields;
mod git;
mod record;
mod settle;
mod start;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use self::fields::Fields;
use self::{git::Git, record::Record};
use crate::{
    model::{Diff, RunId, Span, Task, TaskId, TaskList, Timestamp},
    runs::{Allowance, Caller, RunError, Runs, blocking},
    store::{Folder, StoreError},
};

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
        "the checkout has commits that cannot be fetched into the repository ({0}); mend that, or force the clean-up"
    )]
    Unfetched(String),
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
}

/// One task.
pub struct Slot {
    record: Mutex<Record>,
    /// Held by whatever changes the task, for as long as that takes.
    turn: tokio::sync::Mutex<()>,
    allowance: Mutex<Allowance>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let records = Folder::open(runs.setup().launcher.state.path().join("tasks"))?;
        let values = Folder::open(runs.setup().pending.path().join("tasks"))?;
        let tasks = Arc::new(Self { runs, records, values, default_timeout, all: Mutex::default() });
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
            match tasks.records.get(&name) {
                Ok(record) => record.into_iter().for_each(|record| tasks.watch(&tasks.list_new(record))),
                Err(error) => tracing::error!("the task {name} is left as it is, and is not listed: {error}"),
            }
        }
        Ok(tasks)
    }

    fn list_new(&self, record: Record) -> Arc<Slot> {
        let id = record.id.clone();
        let slot =
            Arc::new(Slot { record: record.into(), turn: Default::default(), allowance: Mutex::default() });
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
        let mut tasks = Vec::new();
        for slot in self.within(caller.scope()).iter().take(limit) {
            tasks.push(self.view(slot).await);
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
        record.view(self.runs.get(&id).await.ok().as_ref(), self.runs.has_keeper(&id))
    }

    pub async fn diff(&self, slot: &Slot) -> Result<Diff, TaskError> {
        Git { runs: &self.runs, task: &slot.record() }.diff().await
    }

    /// Puts a change on disk, and only then into effect. The caller has the task's turn.
    async fn save(&self, slot: &Slot, mut record: Record) -> Result<(), TaskError> {
        record.updated_at = Timestamp::now();
        let records = self.records.clone();
        *lock(&slot.record) =
            blocking(move || records.put(record.id.as_str(), &record).map(|()| record)).await?;
        Ok(())
    }
}
