//! What the store keeps for one run: its checkpoints, and the undos that were made of it.

use std::io;

use borsh::{BorshDeserialize, BorshSerialize};
use rusqlite::{OptionalExtension, params};

use super::{
    coverage::Coverage,
    store::Store,
    tree::{Name, Tree},
};
use crate::model::RunId;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Record {
    pub coverage: Coverage,
    /// Under this name an undo writes each file, before it renames the file into place.
    pub temporary_name: Name,
    /// When the first checkpoint was begun, in milliseconds since 1970.
    pub started_at: u64,
    pub start: Tree,
    /// The first paths that `start` does not cover, each with the reason.
    pub skipped: Vec<(String, String)>,
    /// Each with the number of its turn.
    pub turns: Vec<(u32, Tree)>,
    pub end: Option<Tree>,
    /// An undo's number is its place here, from 1.
    pub undos: Vec<Undo>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Undo {
    pub before: Tree,
    pub after: Tree,
    pub is_finished: bool,
    /// The number of the undo that this one takes back.
    pub takes_back: Option<u32>,
}

impl Record {
    pub fn load(store: &Store, run: &RunId) -> io::Result<Option<Self>> {
        Self::find(store, "SELECT record FROM records WHERE run = ?", run.as_str())
    }

    /// That of the run which started last in a workspace.
    pub fn latest(store: &Store, workspace: &Name) -> io::Result<Option<Self>> {
        Self::find(
            store,
            "SELECT record FROM records WHERE workspace = ? ORDER BY rowid DESC LIMIT 1",
            workspace,
        )
    }

    fn find(store: &Store, sql: &str, value: impl rusqlite::ToSql) -> io::Result<Option<Self>> {
        let found: Option<Vec<u8>> =
            store.with_database(|database| database.query_row(sql, [value], |row| row.get(0)).optional())?;
        found.map(|bytes| borsh::from_slice(&bytes)).transpose()
    }

    pub fn runs(store: &Store) -> io::Result<Vec<RunId>> {
        let names: Vec<String> = store.with_database(|database| {
            database.prepare("SELECT run FROM records")?.query_map([], |row| row.get(0))?.collect()
        })?;
        names.iter().map(|name| name.parse().map_err(io::Error::other)).collect()
    }

    /// Together with all the contents that it names.
    pub fn save(&self, store: &Store, run: &RunId) -> io::Result<()> {
        let sql =
            "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (run) DO UPDATE SET record = excluded.record";
        let bytes = borsh::to_vec(self)?;
        store.commit(|database| {
            database.execute(sql, params![run.as_str(), self.coverage.workspace, bytes]).map(drop)
        })
    }

    /// The last checkpoint of the run so far.
    pub fn last(&self) -> &Tree {
        self.end.as_ref().or(self.turns.last().map(|(_, tree)| tree)).unwrap_or(&self.start)
    }

    /// The checkpoint after a turn. Turn 0 is the start.
    pub fn after_turn(&self, turn: u32) -> Result<&Tree, String> {
        if turn == 0 {
            return Ok(&self.start);
        }
        match (self.turns.iter().find(|(number, _)| *number == turn), self.turns.last()) {
            (Some((_, tree)), _) => Ok(tree),
            (None, Some((last, _))) => {
                Err(format!("turn {turn} has no checkpoint; the last that has one is {last}"))
            }
            (None, None) => Err("the run has no checkpoint of a turn, since its output showed none".into()),
        }
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        let of_turns = self.turns.iter().map(|(_, tree)| tree);
        let of_undos = self.undos.iter().flat_map(|undo| [&undo.before, &undo.after]);
        [&self.start].into_iter().chain(of_turns).chain(&self.end).chain(of_undos)
    }
}
