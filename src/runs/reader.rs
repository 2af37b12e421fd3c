//! Finds runs for a caller, who is never told of anyone else's.

use std::{cmp::Reverse, sync::Arc};

use super::{Caller, RunError, RunStore, Scheduler, blocking, bookmarks::Bookmarks};
use crate::{
    model::{LifecyclePage, Policy, Run, RunFilter, RunId, RunPage},
    policy::describe::policy_of,
    store::IndexRow,
};

pub const MAX_PAGE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
const DEFAULT_PAGE: usize = 100;

pub struct RunReader {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
    pub(super) bookmarks: Bookmarks,
}

impl RunReader {
    pub fn new(scheduler: Arc<Scheduler>, store: Arc<RunStore>) -> Self {
        Self { scheduler, store, bookmarks: Bookmarks::default() }
    }

    /// `name` is an id, a unique prefix of one, or `last`.
    pub async fn resolve(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<RunId, RunError> {
        let live = name.parse().ok().and_then(|id| self.scheduler.live(&id));
        if let Some(live) = live.filter(|live| live.is_visible_to(caller.scope())) {
            return Ok(live.spec.id.clone());
        }
        let this = self.clone();
        let caller = caller.clone();
        let name = name.to_owned();
        blocking(move || this.find(&caller, &name)).await
    }

    /// The same, for work that may block. On a full disk a run may be among the live ones, and not in the index.
    pub(super) fn find(&self, caller: &Caller, name: &str) -> Result<RunId, RunError> {
        let mut found = match name.to_ascii_lowercase().as_str() {
            "last" => {
                let live = self.scheduler.all_live(Some(caller.account.uid));
                let live = live.iter().map(|live| (live.spec.serial, live.spec.id.clone()));
                let newest = live.chain(self.store.index.newest_of(caller.account.uid)?).max();
                Vec::from_iter(newest.map(|(_, id)| id))
            }
            prefix if RunId::could_start_with(prefix) => {
                let mut ids: Vec<_> =
                    self.scheduler.all_live(caller.scope()).iter().map(|live| live.spec.id.clone()).collect();
                ids.retain(|id| id.as_str().starts_with(prefix));
                ids.extend(self.store.index.ids_starting(prefix, caller.scope())?);
                ids.sort();
                ids.dedup();
                ids.truncate(5);
                ids
            }
            _ => Vec::new(),
        };
        if found.len() > 1 {
            let candidates = found.iter().map(RunId::as_str).collect::<Vec<_>>().join(", ");
            return Err(RunError::Ambiguous { prefix: name.into(), candidates });
        }
        found.pop().ok_or_else(|| RunError::NotFound(name.chars().take(64).collect()))
    }

    pub async fn get(self: &Arc<Self>, id: &RunId) -> Result<Run, RunError> {
        if let Some(live) = self.scheduler.live(id) {
            return Ok(live.run());
        }
        let (this, id) = (self.clone(), id.clone());
        blocking(move || this.store.index.get(&id)?.ok_or_else(|| RunError::NotFound(id.to_string()))).await
    }

    /// `None` if the run's spec is lost.
    pub async fn policy(self: &Arc<Self>, id: RunId) -> Option<Box<Policy>> {
        if let Some(live) = self.scheduler.live(&id) {
            return Some(policy_of(&live.spec).into());
        }
        let this = self.clone();
        blocking(move || Some(policy_of(&this.store.files.spec(&id).ok()??).into())).await
    }

    /// Whether a keeper holds the run's lock at this moment. Blocks.
    pub fn has_keeper(&self, id: &RunId) -> bool {
        self.store.files.is_locked(id)
    }

    /// Whether the run has any file, or that cannot be told. Blocks.
    pub fn has_files(&self, id: &RunId) -> bool {
        self.store.files.ids().map_or(true, |ids| ids.contains(id))
    }

    pub async fn wait(self: &Arc<Self>, id: &RunId) -> Result<Run, RunError> {
        match self.scheduler.live(id) {
            Some(live) => Ok(live.ended().await),
            None => self.get(id).await,
        }
    }

    pub async fn list(self: &Arc<Self>, caller: &Caller, filter: RunFilter) -> Result<RunPage, RunError> {
        let this = self.clone();
        let scope = caller.scope();
        let limit = filter.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
        blocking(move || {
            // Live runs first: one that ends in between is then in both lists, and not in neither.
            let mut live = this.scheduler.all_live(scope);
            live.sort_by_key(|live| Reverse(live.spec.serial));
            let live = live.iter().map(|live| IndexRow { serial: live.spec.serial, run: live.run() });
            let (live, more_live) = page(live.filter(|row| passes(row, &filter)), limit);
            let mut rows = this.store.index.list_ended(scope, &filter, limit + 1, PAGE_BYTES)?;
            rows.extend(live.into_iter().chain(more_live));
            rows.sort_by_key(|row| Reverse(row.serial));
            rows.dedup_by_key(|row| row.serial);
            let (rows, more) = page(rows.into_iter(), limit);
            let next = more.and(rows.last()).map(|last| last.serial);
            Ok(RunPage { runs: rows.into_iter().map(|row| row.run).collect(), next })
        })
        .await
    }

    pub async fn lifecycle(
        self: &Arc<Self>,
        scope: Option<u32>,
        labels: Vec<(String, Option<String>)>,
        after: u64,
        limit: usize,
    ) -> Result<LifecyclePage, RunError> {
        let this = self.clone();
        let events =
            blocking(move || this.store.index.lifecycle(scope, &labels, after, limit.min(MAX_PAGE))).await?;
        Ok(LifecyclePage { next: events.last().map_or(after, |event| event.cursor), events })
    }
}

/// As many as fit on a page, and the first that does not.
fn page(rows: impl Iterator<Item = IndexRow>, limit: usize) -> (Vec<IndexRow>, Option<IndexRow>) {
    let (mut page, mut used) = (Vec::new(), 0);
    for row in rows {
        if page.len() == limit || used > PAGE_BYTES {
            return (page, Some(row));
        }
        used += row.run.weight();
        page.push(row);
    }
    (page, None)
}

fn passes(IndexRow { serial, run }: &IndexRow, filter: &RunFilter) -> bool {
    filter.after.is_none_or(|after| *serial < after)
        && (filter.states.is_empty() || filter.states.contains(&run.state))
        && filter.user.as_ref().is_none_or(|user| *user == run.user)
        && (filter.agent.is_none() || filter.agent == run.agent)
        && (filter.adapter.is_none() || filter.adapter == run.adapter)
        && filter.has_labels(&run.labels)
        && filter.since.is_none_or(|since| run.ended_at.is_none_or(|end| end >= since))
        && filter.until.is_none_or(|until| run.created_at < until)
        && filter.facts().iter().all(|wanted| run.facts().iter().any(|fact| wanted.contains(fact)))
}
