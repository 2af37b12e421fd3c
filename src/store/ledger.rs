//! What each run has spent today. It is kept apart from the runs, so removing a run gives nothing back.
//!
//! `spending/DAY.jsonl` has a line for each run that has ended. A live run's spending is read from its log.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::StoreError;
use crate::{
    model::{DailySpend, Day, RunId, Spec, Spend},
    sys::disk,
};

pub struct Ledger {
    directory: PathBuf,
    today: Mutex<Today>,
}

#[derive(Default)]
struct Today {
    day: Day,
    entries: HashMap<RunId, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub run: RunId,
    pub caller: u32,
    pub agent: Option<String>,
    spent: Spend,
    #[serde(skip)]
    is_stored: bool,
}

impl Ledger {
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        let ledger = Self { directory, today: Mutex::default() };
        let path = ledger.path(Day::today());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(StoreError::during("read", &path))?,
        };
        // A line that a crash has cut short was written again, since its run had not been indexed.
        for line in bytes.split(|byte| *byte == b'\n') {
            if let Ok(entry) = serde_json::from_slice::<Entry>(line) {
                ledger.today().insert(entry.run.clone(), Entry { is_stored: true, ..entry });
            }
        }
        Ok(ledger)
    }

    fn path(&self, day: Day) -> PathBuf {
        self.directory.join(format!("{day}.jsonl"))
    }

    fn today(&self) -> MappedMutexGuard<'_, HashMap<RunId, Entry>> {
        let mut today = self.today.lock();
        if today.day < Day::today() {
            *today = Today { day: Day::today(), entries: HashMap::new() };
        }
        MutexGuard::map(today, |today| &mut today.entries)
    }

    /// Counts a run, in memory.
    pub fn note(&self, spec: &Spec, spending: DailySpend) {
        let spent = spending.on(Day::today());
        let mut entries = self.today();
        if spent != Spend::default()
            && entries.get(&spec.id).is_none_or(|it| !it.is_stored && it.spent != spent)
        {
            let agent = spec.assignment.as_ref().and_then(|it| it.agent.clone());
            let entry =
                Entry { run: spec.id.clone(), caller: spec.caller_uid, agent, spent, is_stored: false };
            entries.insert(spec.id.clone(), entry);
        }
    }

    /// Puts what was noted of a run that has ended on disk. Blocks.
    pub fn store(&self, run: &RunId) -> Result<(), StoreError> {
        let Some(entry) = self.today().get(run).filter(|it| !it.is_stored).cloned() else { return Ok(()) };
        let path = self.path(Day::today());
        let append = || -> io::Result<()> {
            disk::make_dirs(&self.directory, 0o700)?;
            let mut file = File::options().append(true).create(true).open(&path)?;
            file.write_all(format!("\n{}", serde_json::to_string(&entry)?).as_bytes())?;
            file.sync_data()?;
            for old in fs::read_dir(&self.directory)? {
                let old = old?.path();
                if old < self.path(Day(Day::today().0 - 1)) {
                    disk::remove_file(&old)?;
                }
            }
            Ok(())
        };
        append().map_err(StoreError::during("write", &path))?;
        self.today().insert(run.clone(), Entry { is_stored: true, ..entry });
        Ok(())
    }

    pub fn total(&self, counts: impl Fn(&Entry) -> bool) -> Spend {
        self.today()
            .values()
            .filter(|entry| counts(entry))
            .fold(Spend::default(), |sum, entry| sum + entry.spent)
    }
}
