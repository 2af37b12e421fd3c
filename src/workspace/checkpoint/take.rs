//! Takes a run's checkpoints, and adds each to the run's record.

use std::{
    io,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    compare::{Comparer, Selection},
    coverage::Coverage,
    record::Record,
    scan::{Purpose, Scan, Scanned},
    store::Store,
    sweep,
    tree::Tree,
};
use crate::model::{Checkpoint, CheckpointStage, RunId, SkippedPath, Timestamp};

const MAX_TURNS: usize = 1000;

/// Its methods block.
pub struct Checkpointer {
    homes: PathBuf,
    run: RunId,
    room: u64,
    cancelled: AtomicBool,
}

impl Checkpointer {
    /// `room` is the most bytes that one checkpoint may copy.
    pub fn new(homes: PathBuf, run: RunId, room: u64) -> Self {
        Self { homes, run, room, cancelled: false.into() }
    }

    /// Makes the checkpoint that is under way fail soon, and every later one.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn start(&self, coverage: Coverage) -> io::Result<Checkpoint> {
        let store = Store::open(&self.homes)?;
        let taken = self.start_in(&store, coverage);
        if taken.is_err() && store.added_bytes.load(Relaxed) > 0 {
            // What was copied may have filled the disk that the run needs. `gc` tries again.
            let _ = sweep::sweep(store);
        }
        taken
    }

    fn start_in(&self, store: &Store, coverage: Coverage) -> io::Result<Checkpoint> {
        let earlier = Record::latest(store, &coverage.workspace)?;
        let none = Tree::new();
        let started_at = Timestamp::now().as_millis() as u64;
        let scan = |purpose| Scan {
            store,
            coverage: &coverage,
            purpose,
            cache: earlier.as_ref().map_or(&none, Record::last),
            base: &none,
            ignored: b"",
            room: self.room,
            cancelled: &self.cancelled,
        };
        if earlier.is_none() {
            scan(Purpose::Measure).run()?;
        }
        let scanned = scan(Purpose::Start).run()?;
        let record = Record {
            coverage,
            temporary_name: format!(".pinfold-undo-{}", RunId::random()?).into(),
            started_at,
            start: scanned.tree.clone(),
            skipped: scanned.skipped.clone(),
            turns: Vec::new(),
            end: None,
            undos: Vec::new(),
        };
        record.save(store, &self.run)?;
        Ok(Checkpoint { first: earlier.is_none(), ..describe(CheckpointStage::Start, scanned, store) })
    }

    pub fn turn(&self, turn: u32) -> io::Result<Checkpoint> {
        let store = Store::open(&self.homes)?;
        let mut record = Record::load(&store, &self.run)?.ok_or_else(lost)?;
        if record.turns.len() == MAX_TURNS {
            return Err(io::Error::other(format!("a run keeps those of {MAX_TURNS} turns")));
        }
        let scanned = self.scan(&store, &record, Purpose::Live, record.last())?;
        record.turns.push((turn, scanned.tree.clone()));
        record.save(&store, &self.run)?;
        Ok(Checkpoint { turn: Some(turn), ..describe(CheckpointStage::Turn, scanned, &store) })
    }

    pub fn end(&self) -> io::Result<Checkpoint> {
        self.end_if_started()?.ok_or_else(lost)
    }

    pub(super) fn end_if_started(&self) -> io::Result<Option<Checkpoint>> {
        let store = Store::open(&self.homes)?;
        let Some(mut record) = Record::load(&store, &self.run)? else { return Ok(None) };
        // A write through a mapping need not change a stamp twice, so all that the run has touched is read again.
        let scanned = self.scan(&store, &record, Purpose::End, &record.start)?;
        let end = record.end.get_or_insert(scanned.tree.clone()).clone();
        record.save(&store, &self.run)?;
        let comparer =
            Comparer { store: &store, coverage: &record.coverage, selection: &Selection::default() };
        let changes = Some(comparer.list(&record.start, &end)?.counts);
        Ok(Some(Checkpoint { changes, ..describe(CheckpointStage::End, scanned, &store) }))
    }

    pub(super) fn scan(
        &self,
        store: &Store,
        record: &Record,
        purpose: Purpose,
        cache: &Tree,
    ) -> io::Result<Scanned> {
        self.scan_against(store, record, purpose, cache, &record.start)
    }

    pub(super) fn scan_against(
        &self,
        store: &Store,
        record: &Record,
        purpose: Purpose,
        cache: &Tree,
        base: &Tree,
    ) -> io::Result<Scanned> {
        let Record { coverage, temporary_name: ignored, .. } = record;
        Scan { store, coverage, purpose, cache, base, ignored, room: self.room, cancelled: &self.cancelled }
            .run()
    }
}

pub fn skipped_paths(skipped: impl IntoIterator<Item = (String, String)>) -> Vec<SkippedPath> {
    skipped
        .into_iter()
        .map(|(path, reason)| SkippedPath { path: crate::model::clip(&path, 1000), reason })
        .collect()
}

fn describe(stage: CheckpointStage, scanned: Scanned, store: &Store) -> Checkpoint {
    Checkpoint {
        stage,
        turn: None,
        files: scanned.files,
        bytes: scanned.bytes,
        added_bytes: store.added_bytes.load(Relaxed),
        first: false,
        skipped: skipped_paths(scanned.skipped),
        skipped_count: scanned.skipped_count,
        changes: None,
    }
}

fn lost() -> io::Error {
    io::Error::other("the run's first checkpoint has been removed")
}
