//! The full-text index. It is a database of its own, so that no launch ever waits for it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, params};

use super::{StoreError, database, index::id_in, migrations::SEARCH, snippet};
use crate::model::RunId;

pub struct SearchIndex(Mutex<Connection>, PathBuf);

/// The text of one run.
pub struct Document {
    pub serial: u64,
    pub id: RunId,
    pub caller: u32,
    /// Its prompt, its command, its result, its messages and tool calls, and its output.
    pub texts: [String; 5],
}

impl SearchIndex {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Ok(Self(database::open(path, &SEARCH)?.into(), path.into()))
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }

    pub fn release_memory(&self) {
        let _ = self.0.try_lock().map(|database| database.release_memory());
    }

    /// Empties one that is damaged. It fills again from the first run that is kept.
    pub fn start_afresh(&self) -> Result<(), StoreError> {
        database::start_afresh(&mut self.database(), &self.1, &SEARCH)
    }

    /// An empty one, to be filled and then to [`Self::adopt`].
    pub fn successor(&self) -> Result<Self, StoreError> {
        Ok(Self(database::successor(&self.1, &SEARCH)?.into(), self.1.clone()))
    }

    /// Removes the files of a successor that has been dropped.
    pub fn discard_successor(&self) {
        database::discard_successor(&self.1);
    }

    /// Afterwards, adopting this one takes no more room on the disk.
    pub fn flush(&self) -> Result<(), StoreError> {
        database::flush(&self.database())
    }

    pub fn adopt(&self, successor: Self) -> Result<(), StoreError> {
        let successor = successor.0.into_inner();
        database::replace(&mut self.database(), &self.1, successor, &SEARCH)
    }

    /// Removes the text of every run but these.
    pub fn keep_only(&self, serials: &HashSet<u64>) -> Result<(), StoreError> {
        // FTS5's own table of sizes has the same rowids, and no text to step over.
        let mut strays: Vec<u64> = self
            .database()
            .prepare("SELECT id FROM documents_docsize")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        strays.retain(|serial| !serials.contains(serial));
        self.remove(&strays)
    }

    pub fn reached(&self) -> Result<u64, StoreError> {
        Ok(self.database().query_row("SELECT cursor FROM reached", [], |row| row.get(0))?)
    }

    pub fn add(&self, documents: &[Document], reached: Option<u64>) -> Result<(), StoreError> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        for Document { serial, id, caller, texts: [prompt, command, result, messages, output] } in documents {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO documents (rowid, id, owner, prompt, command, result, messages, output) VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute(params![serial, id.as_str(), format!("u{caller}"), prompt, command, result, messages, output])?;
        }
        transaction.execute("UPDATE reached SET cursor = coalesce(?, cursor)", [reached])?;
        Ok(transaction.commit()?)
    }

    pub fn remove(&self, serials: &[u64]) -> Result<(), StoreError> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        serials.iter().try_for_each(|serial| {
            transaction.execute("DELETE FROM documents WHERE rowid = ?", [serial]).map(drop)
        })?;
        Ok(transaction.commit()?)
    }

    /// The newest runs that have all of `words`, each with a snippet. A word that ends in `*` is a prefix, and
    /// nothing else in one has a meaning.
    pub fn find(
        &self,
        caller: Option<u32>,
        words: &[&str],
        limit: usize,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let phrase = |word: &&str| {
            format!("\"{}\"{}", word.replace(['"', '\0'], " "), if word.ends_with('*') { "*" } else { "" })
        };
        let phrases = words.iter().map(phrase).collect::<Vec<_>>().join(" ");
        let owner = caller.map(|uid| format!(" AND owner : u{uid}")).unwrap_or_default();
        let sql = "SELECT id, prompt, result, messages, output, command
                   FROM documents WHERE documents MATCH ? ORDER BY rowid DESC LIMIT ?";
        let read = |row: &rusqlite::Row| {
            let texts = (1..=5).map(|column| row.get(column)).collect::<Result<Vec<String>, _>>()?;
            Ok((id_in(row, 0)?, snippet::of(&texts, words)))
        };
        let query = format!("- owner : ({phrases}){owner}");
        Ok(self
            .database()
            .prepare_cached(sql)?
            .query_map(params![query, limit], read)?
            .collect::<Result<_, _>>()?)
    }
}
