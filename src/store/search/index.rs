//! The daemon's side of the full-text index. It looks after the files, and starts an indexer when it needs one.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    process::{IndexerProcess, open_file, wrong_answer},
    protocol::{Document, IndexerAnswer, IndexerRequest},
};
use crate::{
    model::RunId,
    store::{
        StoreError,
        database::{self, Sharing},
    },
};

/// A request takes documents until it has this many bytes of text.
const TEXT_PER_REQUEST: usize = 2 << 20;
const REMOVALS_PER_REQUEST: usize = 256;

pub struct SearchIndex {
    path: PathBuf,
    /// A successor is on disk and whole, or it is an error.
    is_successor: bool,
    state: Mutex<IndexerState>,
}

#[derive(Default)]
struct IndexerState {
    process: Option<IndexerProcess>,
    /// Whether there was a request since the last [`SearchIndex::release_memory`].
    was_used: bool,
    /// When and why an indexer last left a request undone.
    last_failure: Option<(Instant, String)>,
}

impl SearchIndex {
    /// Starts no indexer yet. An indexer wrote the file, so nothing in it may keep the daemon from starting.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        // What a reindex that was killed has left.
        database::discard_successor(path);
        if let Err(error) = open_file(path)
            && !error.is_disk_full()
        {
            return Err(error);
        }
        Ok(Self { path: path.into(), is_successor: false, state: Mutex::default() })
    }

    /// Ends an indexer that has been idle since the last call.
    pub fn release_memory(&self) {
        let Some(mut state) = self.state.try_lock() else { return };
        if !state.was_used && state.process.as_ref().is_some_and(|process| !process.is_in_memory) {
            state.process = None;
        }
        state.was_used = false;
    }

    /// Empties one that is damaged. It fills again from the first run that is kept.
    pub fn start_afresh(&self) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        state.process = None;
        database::remove(&self.path)
    }

    /// An empty one, to be filled and then to [`Self::adopt`].
    pub fn successor(&self) -> Result<Self, StoreError> {
        let path = database::successor_of(&self.path);
        database::remove(&path)?;
        Ok(Self { path, is_successor: true, state: Mutex::default() })
    }

    /// Removes the files of a successor that has been dropped.
    pub fn discard_successor(&self) {
        database::discard_successor(&self.path);
    }

    /// Afterwards, adopting this one takes no more room on the disk.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.perform(&IndexerRequest::Flush)
    }

    /// Leaves no text of a removed run in the files.
    pub fn purge(&self) -> Result<(), StoreError> {
        if self.is_unwritten() { Ok(()) } else { self.perform(&IndexerRequest::Purge) }
    }

    /// A kill leaves the old database, the new one, or neither.
    pub fn adopt(&self, successor: Self) -> Result<(), StoreError> {
        successor.flush()?;
        let new_path = successor.path.clone();
        drop(successor);
        database::remove_journals(&new_path)?;
        let mut state = self.state.lock();
        state.process = None;
        database::remove(&self.path)?;
        fs::rename(new_path, &self.path).map_err(StoreError::during("replace", &self.path))
    }

    /// Removes the text of every run but these.
    pub fn keep_only(&self, serials: &HashSet<u64>) -> Result<(), StoreError> {
        if self.is_unwritten() {
            return Ok(());
        }
        self.perform(&IndexerRequest::KeepOnly(serials.iter().copied().collect()))
    }

    pub fn reached(&self) -> Result<u64, StoreError> {
        if self.is_unwritten() {
            return Ok(0);
        }
        match self.ask(&IndexerRequest::Reached)? {
            IndexerAnswer::Reached(cursor) => Ok(cursor),
            _ => Err(self.dismiss()),
        }
    }

    pub fn add(&self, documents: &[Document], reached: Option<u64>) -> Result<(), StoreError> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for document in documents {
            if bytes >= TEXT_PER_REQUEST {
                self.perform(&IndexerRequest::Add { documents: std::mem::take(&mut batch), reached: None })?;
                bytes = 0;
            }
            bytes += document.texts.iter().map(String::len).sum::<usize>();
            batch.push(document.clone());
        }
        if batch.is_empty() && reached.is_none() {
            return Ok(());
        }
        self.perform(&IndexerRequest::Add { documents: batch, reached })
    }

    pub fn remove(&self, serials: &[u64]) -> Result<(), StoreError> {
        if self.is_unwritten() {
            return Ok(());
        }
        for batch in serials.chunks(REMOVALS_PER_REQUEST) {
            self.perform(&IndexerRequest::Remove(batch.into()))?;
        }
        Ok(())
    }

    /// The newest runs that have all of `words`, each with a snippet. A word that ends in `*` is a prefix, and
    /// nothing else in one has a meaning. Only the indexer vouches that the runs are `caller`'s, so check that.
    pub fn find(
        &self,
        caller: Option<u32>,
        only: Option<Vec<u64>>,
        words: &[&str],
        limit: usize,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let words = words.iter().map(|word| word.to_string()).collect();
        match self.ask(&IndexerRequest::Find { caller, only, words, limit })? {
            IndexerAnswer::Found(found) if found.len() <= limit => Ok(found),
            _ => Err(self.dismiss()),
        }
    }

    /// Whether the index certainly has nothing in it, which needs no indexer to tell.
    fn is_unwritten(&self) -> bool {
        let state = self.state.lock();
        state.process.is_none() && fs::metadata(&self.path).is_ok_and(|found| found.len() == 0)
    }

    /// Ends an indexer that has given a wrong answer.
    fn dismiss(&self) -> StoreError {
        self.state.lock().process = None;
        wrong_answer()
    }

    fn perform(&self, request: &IndexerRequest) -> Result<(), StoreError> {
        match self.ask(request)? {
            IndexerAnswer::Done => Ok(()),
            _ => Err(self.dismiss()),
        }
    }

    /// If the indexer turns out to have died, a new one gets the request, unless the index has died with it.
    fn ask(&self, request: &IndexerRequest) -> Result<IndexerAnswer, StoreError> {
        let asked_at = Instant::now();
        let mut state = self.state.lock();
        // The request that this search has waited for may have held the text that the search is looking for.
        if let IndexerRequest::Find { .. } = request
            && let Some((failed_at, cause)) = &state.last_failure
            && *failed_at >= asked_at
        {
            return Err(StoreError::Indexer(io::Error::other(cause.clone())));
        }
        state.was_used = true;
        let can_repeat = state.process.as_ref().is_some_and(|process| !process.is_in_memory);
        let answered = match self.ask_once(&mut state, request) {
            Err(StoreError::Indexer(cause)) if can_repeat && cause.kind() == io::ErrorKind::BrokenPipe => {
                tracing::warn!("the search indexer is started again, since {cause}");
                self.ask_once(&mut state, request)
            }
            answered => answered,
        };
        if let Err(StoreError::Indexer(cause)) = &answered {
            state.last_failure = Some((Instant::now(), cause.to_string()));
        }
        answered
    }

    fn ask_once(
        &self,
        state: &mut IndexerState,
        request: &IndexerRequest,
    ) -> Result<IndexerAnswer, StoreError> {
        let mut process = match state.process.take() {
            Some(process) => process,
            None => self.start()?,
        };
        let mut answered = process.ask(&self.path, request, &[]);
        match (request, &mut answered) {
            (_, Err(StoreError::Indexer(_))) => return answered,
            (IndexerRequest::Add { reached: Some(cursor), .. }, Ok(_)) => process.reached = *cursor,
            (_, Ok(IndexerAnswer::Reached(cursor))) => *cursor = process.reached.max(*cursor),
            _ => {}
        }
        state.process = Some(process);
        answered
    }

    /// A damaged database is started afresh. On a disk that is too full for one, the indexer keeps it in memory.
    fn start(&self) -> Result<IndexerProcess, StoreError> {
        if self.is_successor {
            return IndexerProcess::start(&self.path, Some(Sharing::Exclusive));
        }
        let mut started = self.start_on_disk();
        if let Err(error) = &started
            && error.is_corrupt()
        {
            tracing::error!("{} is damaged, and is built again from the runs", self.path.display());
            database::remove(&self.path)?;
            started = self.start_on_disk();
        }
        match started {
            Err(error) if error.is_disk_full() => {
                tracing::error!(
                    "the disk is full, so {} is kept in memory until the next start",
                    self.path.display()
                );
                IndexerProcess::start(&self.path, None)
            }
            started => started,
        }
    }

    fn start_on_disk(&self) -> Result<IndexerProcess, StoreError> {
        match IndexerProcess::start(&self.path, Some(Sharing::Shared)) {
            Err(error) if error.is_disk_full() => IndexerProcess::start(&self.path, Some(Sharing::Exclusive)),
            started => started,
        }
    }
}
