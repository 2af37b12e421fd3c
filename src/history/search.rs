//! Keeps the full-text index up with the runs that end, and searches it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::text;
use crate::{
    model::{Found, RunId, SearchResults, clip},
    runs::{Admission, CallerPermits, RunError, RunReader, RunStore, Runs, Scheduler, blocking},
    store::{Index, SearchIndex, StoreError, unspaced},
};

/// Runs that end close together are indexed together, and after whoever waits for them has been told.
const PAUSE: Duration = Duration::from_secs(2);
const BATCH: usize = 32;
/// How long a search waits for the index to catch up, before it answers from what is there.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
const MAX_WORDS: usize = 32;
const MAX_PARTS: usize = 64;
const MAX_REPEATS: usize = 6;
const MAX_QUERY: usize = 1000;
const MAX_RESULTS: usize = 100;
const MAX_LIVE: usize = 100;
const MAX_SNIPPET: usize = 300;
/// A shorter start of an id is too often an ordinary word or number.
const MIN_ID_PREFIX: usize = 6;

pub struct SearchIndexer {
    pub(super) search: Arc<SearchIndex>,
    pub(super) store: Arc<RunStore>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) admission: Arc<Admission>,
    reader: Arc<RunReader>,
    permits: Arc<CallerPermits>,
    /// Held by whoever adds to the full-text index, or rebuilds either index.
    pub(super) indexing: tokio::sync::Mutex<()>,
}

impl SearchIndexer {
    pub fn new(runs: &Runs, search: Arc<SearchIndex>) -> Self {
        Self {
            search,
            store: runs.store.clone(),
            scheduler: runs.scheduler.clone(),
            admission: runs.admission.clone(),
            reader: runs.reader.clone(),
            permits: runs.permits.clone(),
            indexing: tokio::sync::Mutex::default(),
        }
    }

    /// Takes out the text that a killed gc has left, or starts a damaged search index afresh. Blocks.
    pub fn repair(&self) -> Result<(), StoreError> {
        let serials = self.store.index.serials()?;
        match self.search.reached().and_then(|_| self.search.keep_only(&serials)) {
            Err(error) if error.is_corrupt() => self.search.start_afresh(),
            repaired => repaired,
        }
    }

    /// Never returns.
    pub async fn keep_searchable(self: Arc<Self>) {
        let mut changes = self.scheduler.changes();
        loop {
            tokio::time::sleep(PAUSE).await;
            changes.mark_unchanged();
            if let Err(error) = self.index_ended().await {
                tracing::error!("cannot bring the search index up to date: {error}");
            }
            let _ = changes.changed().await;
        }
    }

    async fn index_ended(self: &Arc<Self>) -> Result<(), StoreError> {
        loop {
            let indexer = self.clone();
            let batch = move || {
                let _turn = indexer.indexing.blocking_lock();
                indexer.index_batch(&indexer.store.index, &indexer.search)
            };
            if blocking(batch).await? < BATCH {
                return Ok(());
            }
        }
    }

    /// Returns how many there were. The caller holds `indexing`. Blocks.
    pub(super) fn index_batch(&self, index: &Index, search: &SearchIndex) -> Result<usize, StoreError> {
        let ended = index.ended_after(search.reached()?, BATCH)?;
        // One that has been removed meanwhile has no log.
        let documents: Vec<_> = ended
            .iter()
            .filter_map(|it| text::document(&self.store.files, it.serial, it.caller, &it.run).ok())
            .collect();
        if let Some(last) = ended.last() {
            search.add(&documents, Some(last.cursor))?;
        }
        Ok(ended.len())
    }

    pub async fn search(
        self: &Arc<Self>,
        scope: Option<u32>,
        query: String,
        labels: Vec<(String, Option<String>)>,
        limit: usize,
    ) -> Result<SearchResults, RunError> {
        if query.len() > MAX_QUERY || !(1..=MAX_WORDS).contains(&query.split_whitespace().count()) {
            return Err(RunError::Invalid(format!(
                "give 1 to {MAX_WORDS} words to search for, as q, in {MAX_QUERY} bytes at most"
            )));
        }
        if is_too_costly(&query) {
            return Err(RunError::Invalid(format!(
                "a search may have {MAX_PARTS} parts between spaces and punctuation, and the same part {MAX_REPEATS} times"
            )));
        }
        let _permit = self.permits.acquire(scope.unwrap_or(0)).await;
        let indexer = self.clone();
        // Live runs first: one that ends in between is then indexed twice, and not never.
        let live = blocking(move || {
            let _turn = indexer.indexing.blocking_lock();
            let live = indexer.scheduler.all_live(scope).into_iter().take(MAX_LIVE);
            let documents: Vec<_> = live
                .filter_map(|it| {
                    text::document(&indexer.store.files, it.spec.serial, it.spec.caller_uid, &it.run()).ok()
                })
                .collect();
            indexer.search.add(&documents, None)
        });
        let caught_up =
            tokio::time::timeout(CATCH_UP_TIME, async { live.await.and(self.index_ended().await) }).await;
        if let Ok(Err(error)) = caught_up {
            // On a full disk, what is already there can still be searched.
            if !error.is_disk_full() {
                return Err(error.into());
            }
            tracing::error!("cannot bring the search index up to date: {error}");
        }
        let indexer = self.clone();
        let find = move || -> Result<Vec<_>, StoreError> {
            let words = Vec::from_iter(query.split_whitespace().collect::<BTreeSet<_>>());
            let mut visible = indexer.named_by(&query, scope, &labels)?;
            let only =
                if labels.is_empty() { None } else { Some(indexer.store.index.labelled(scope, &labels)?) };
            for (id, snippet) in indexer.search.find(scope, only, &words, limit.min(MAX_RESULTS))? {
                // The indexer is not trusted to say whose run it is.
                if indexer.store.index.is_visible_to(&id, scope)?
                    && visible.iter().all(|(known, _)| *known != id)
                {
                    visible.push((id, snippet));
                }
            }
            visible.truncate(limit.min(MAX_RESULTS));
            Ok(visible)
        };
        let mut results = Vec::new();
        for (id, snippet) in blocking(find).await? {
            results.extend(
                self.reader
                    .get(&id)
                    .await
                    .ok()
                    .map(|run| Found { run, snippet: clip(snippet.trim(), MAX_SNIPPET) }),
            );
        }
        Ok(SearchResults { results })
    }

    /// The runs whose ids start with the whole query, each with its id as the snippet. Blocks.
    fn named_by(
        &self,
        query: &str,
        scope: Option<u32>,
        labels: &[(String, Option<String>)],
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let prefix = query.trim().trim_end_matches('*').to_ascii_lowercase();
        if prefix.len() < MIN_ID_PREFIX || !RunId::could_start_with(&prefix) {
            return Ok(Vec::new());
        }
        let mut ids = self.store.index.ids_starting(&prefix, scope)?;
        let has_labels = |id: &RunId| {
            let Ok(Some(spec)) = self.store.files.spec(id) else { return false };
            labels.iter().all(|(name, wanted)| {
                spec.labels.get(name).is_some_and(|value| wanted.as_ref().is_none_or(|it| it == value))
            })
        };
        ids.retain(|id| labels.is_empty() || has_labels(id));
        Ok(ids.into_iter().map(|id| (id.clone(), id.to_string())).collect())
    }
}

/// `a-a-a` is a phrase of three parts, and the index goes through all the places of `a` for each of them.
fn is_too_costly(query: &str) -> bool {
    let query = unspaced::with_breaks(&query.to_lowercase());
    let words: BTreeSet<&str> = query.split_whitespace().collect();
    let parts = words.iter().flat_map(|word| word.split(|c: char| !c.is_alphanumeric()));
    let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
    let repeats = |part: &&str| parts.iter().filter(|other| *other == part).count();
    parts.len() > MAX_PARTS || parts.iter().any(|part| repeats(part) > MAX_REPEATS)
}
