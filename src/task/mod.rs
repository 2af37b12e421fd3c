//! Tasks: each a durable sequence of runs on one checkout of a repository. This is a thin layer over runs, and
//! like them holds nothing in memory that a restart would lose.

mod checkout;
mod cleanup;
mod commands;
mod committing;
mod create;
pub(crate) mod diff;
mod error;
mod events;
mod fields;
mod finalize;
mod git;
mod keys;
mod options;
mod record;
mod start;
mod syncing;
mod waiting;

use std::{collections::BTreeMap, path::Path, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;

use self::record::TaskRecord;
pub use self::{
    error::TaskError,
    fields::Fields,
    keys::{Key, TaskReply},
};
use crate::{
    model::{Account, RunFilter, Span, Task, TaskId, TaskList, Timestamp},
    runs::{Caller, Runs, TokenBucket, blocking},
    store::{Folder, StoreError},
};

/// How long a request about many tasks waits for one that is busy. A list then shows that task as still at work,
/// and retention passes it over.
const PATIENCE: Duration = Duration::from_secs(1);

const DEFAULT_LIST: usize = 100;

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
    record: Mutex<TaskRecord>,
    /// Held by whatever changes the task, for as long as that takes.
    turn: tokio::sync::Mutex<()>,
    /// Held by a diff, so that the checkout is not removed under it.
    reading: Arc<tokio::sync::Mutex<()>>,
    rate_limit: Mutex<TokenBucket>,
    /// Ticks when the record changes, or the task is removed.
    changed: tokio::sync::watch::Sender<()>,
}

impl Slot {
    fn record(&self) -> TaskRecord {
        self.record.lock().clone()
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
            match tasks.records.get::<TaskRecord>(&name) {
                Ok(Some(mut record)) => {
                    let directory = tasks.directory_of(&record.user, &record.id);
                    if directory != record.directory && record.former_checkout.is_none() {
                        record.former_checkout = Some(record.checkout());
                    }
                    record.directory = directory;
                    tasks.list_new(record);
                }
                Ok(None) => {}
                Err(error) => tracing::error!("the task {name} is left as it is, and is not listed: {error}"),
            }
        }
        for slot in tasks.within(None) {
            tasks.watch(&slot);
        }
        if !tasks.all.lock().is_empty() {
            tasks.runs.launcher.state.hold_task_room();
        }
        tokio::spawn(tasks.clone().finish_removals());
        Ok(tasks)
    }

    fn directory_of(&self, user: &Account, id: &TaskId) -> PathBuf {
        self.runs.launcher.state.homes_path(user).join(format!("task-{id}"))
    }

    fn list_new(&self, record: TaskRecord) -> Arc<Slot> {
        if let Some(run) = record.open_run() {
            self.runs.scheduler.pin(&run);
        }
        let id = record.id.clone();
        let slot = Arc::new(Slot {
            record: record.into(),
            turn: Default::default(),
            reading: Default::default(),
            rate_limit: Mutex::default(),
            changed: Default::default(),
        });
        self.all.lock().insert(id, slot.clone());
        slot
    }

    /// Those of one caller, or of all, newest first.
    fn within(&self, scope: Option<u32>) -> Vec<Arc<Slot>> {
        let mut found: Vec<_> = self.all.lock().values().cloned().collect();
        found.retain(|slot| scope.is_none_or(|uid| uid == slot.record.lock().caller.uid));
        found.sort_by_cached_key(|slot| std::cmp::Reverse(slot.record.lock().created_at));
        found
    }

    /// `name` is a name, an id, a unique prefix of one, or `last`.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Slot>, TaskError> {
        let mut found = self.within(Some(caller.account.uid));
        match name {
            "last" => found.truncate(1),
            _ => found.retain(|slot| slot.record.lock().options.name.as_deref() == Some(name)),
        }
        if found.is_empty() && name != "last" {
            found = self.within(caller.scope());
            found.retain(|slot| slot.record.lock().id.as_str().starts_with(name));
        }
        if found.len() != 1 {
            return Err(TaskError::NotFound(name.chars().take(64).collect()));
        }
        let slot = found.remove(0);
        // Its runs have the groups that its owner has now.
        let mut record = slot.record.lock();
        if record.caller.uid == caller.account.uid {
            record.caller = caller.account.clone();
        }
        drop(record);
        Ok(slot)
    }

    /// A task whose repository is in `directory`, if there is one.
    pub fn based_in(&self, directory: &Path) -> Option<TaskId> {
        let mut records = self.within(None).into_iter().map(|slot| slot.record());
        records.find(|record| record.repo.starts_with(directory)).map(|record| record.id)
    }

    /// `filter` may have `labels`, `after` and `limit`.
    pub async fn list(self: &Arc<Self>, caller: &Caller, filter: &RunFilter) -> TaskList {
        let cursor = |slot: &Arc<Slot>| slot.record.lock().created_at.as_millis() as u64;
        let mut slots = self.within(caller.scope());
        slots.retain(|slot| {
            filter.after.is_none_or(|after| cursor(slot) < after)
                && filter.has_labels(&slot.record.lock().request.labels)
        });
        let mut count = filter.limit.unwrap_or(DEFAULT_LIST).clamp(1, slots.len().max(1));
        // Tasks of one millisecond stay on one page.
        while slots.get(count).is_some_and(|next| cursor(next) == cursor(&slots[count - 1])) {
            count += 1;
        }
        let next = slots.get(count).map(|_| cursor(&slots[count - 1]));
        slots.truncate(count);
        let _ = tokio::time::timeout(PATIENCE, join_all(slots.iter().map(|slot| self.catch_up(slot)))).await;
        let mut tasks = Vec::new();
        for slot in &slots {
            tasks.push(self.snapshot(&slot.record()).await);
        }
        TaskList { tasks, next }
    }

    /// A task whose run has ended is shown as it is once that has been dealt with.
    pub async fn view(self: &Arc<Self>, slot: &Arc<Slot>) -> Task {
        self.catch_up(slot).await;
        self.snapshot(&slot.record()).await
    }

    async fn snapshot(&self, record: &TaskRecord) -> Task {
        let Some(id) = record.open_run() else { return record.view(None, false) };
        let run = self.runs.reader.get(&id).await.ok();
        let reader = self.runs.reader.clone();
        let has_keeper = blocking(move || reader.has_keeper(&id)).await;
        record.view(run.as_ref(), has_keeper)
    }

    /// Puts a change on disk, and only then into effect. The caller has the task's turn.
    async fn save(&self, slot: &Slot, mut record: TaskRecord) -> Result<(), TaskError> {
        record.updated_at = Timestamp::now();
        let records = self.records.clone();
        *slot.record.lock() =
            blocking(move || records.put(record.id.as_str(), &record).map(|()| record)).await?;
        slot.changed.send_replace(());
        Ok(())
    }

    /// The same for a change that must not wait for free space: the end of a run, or a step of a clean-up.
    async fn save_on_full_disk(&self, slot: &Slot, record: TaskRecord) -> Result<(), TaskError> {
        let _room = self.runs.launcher.state.lend_task_room();
        self.save(slot, record).await
    }
}
