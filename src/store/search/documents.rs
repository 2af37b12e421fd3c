//! The queries of the full-text index. Only the indexer runs them.

use std::collections::HashSet;

use rusqlite::{Connection, Result, params};

use super::{
    protocol::{Document, MAX_SNIPPET},
    snippet,
    unspaced::{with_breaks, without_breaks},
};
use crate::{model::RunId, store::index::id_in};

/// A long removal commits as it goes, so that an indexer that runs out of time has still got further.
const REMOVALS_PER_COMMIT: usize = 256;

pub fn reached(database: &Connection) -> Result<u64> {
    database.query_row("SELECT cursor FROM reached", [], |row| row.get(0))
}

pub fn add(database: &mut Connection, documents: &[Document], reached: Option<u64>) -> Result<()> {
    let transaction = database.transaction()?;
    for Document { serial, id, caller, texts } in documents {
        let [prompt, command, result, messages, output] = texts.each_ref().map(|text| with_breaks(text));
        transaction
            .prepare_cached("INSERT OR REPLACE INTO documents (rowid, id, owner, prompt, command, result, messages, output) VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![serial, id.as_str(), format!("u{caller}"), prompt, command, result, messages, output])?;
    }
    transaction.execute("UPDATE reached SET cursor = coalesce(?, cursor)", [reached])?;
    transaction.commit()
}

pub fn remove(database: &mut Connection, serials: &[u64]) -> Result<()> {
    for batch in serials.chunks(REMOVALS_PER_COMMIT) {
        let transaction = database.transaction()?;
        for serial in batch {
            transaction.execute("DELETE FROM documents WHERE rowid = ?", [serial])?;
        }
        transaction.commit()?;
    }
    Ok(())
}

pub fn keep_only(database: &mut Connection, serials: &HashSet<u64>) -> Result<()> {
    // FTS5's own table of sizes has the same rowids, and no text to step over.
    let mut strays: Vec<u64> = database
        .prepare("SELECT id FROM documents_docsize")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_>>()?;
    strays.retain(|serial| !serials.contains(serial));
    remove(database, &strays)
}

pub fn find(
    database: &Connection,
    caller: Option<u32>,
    only: Option<Vec<u64>>,
    words: &[&str],
    limit: usize,
) -> Result<Vec<(RunId, String)>> {
    let phrase = |word: &&str| {
        format!("\"{}\"{}", word.replace(['"', '\0'], " "), if word.ends_with('*') { "*" } else { "" })
    };
    let all_of = |words: &[&str]| words.iter().map(phrase).collect::<Vec<_>>().join(" ");
    let broken: Vec<String> = words.iter().map(|word| with_breaks(word)).collect();
    let broken: Vec<&str> = broken.iter().map(String::as_str).collect();
    // An earlier version indexed its runs without the breaks.
    let phrases =
        if broken == words { all_of(words) } else { format!("({}) OR ({})", all_of(&broken), all_of(words)) };
    let owner = caller.map(|uid| format!(" AND owner : u{uid}")).unwrap_or_default();
    let sql = "SELECT id, prompt, result, messages, output, command
               FROM documents WHERE documents MATCH ?1 AND (?3 IS NULL OR +rowid IN (SELECT value FROM json_each(?3)))
               ORDER BY rowid DESC LIMIT ?2";
    let read = |row: &rusqlite::Row| {
        let texts = (1..=5).map(|column| row.get(column)).collect::<Result<Vec<String>>>()?;
        let snippet = without_breaks(&snippet::of(&texts, &broken));
        Ok((id_in(row, 0)?, snippet.trim().chars().take(MAX_SNIPPET).collect()))
    };
    let query = format!("- owner : ({phrases}){owner}");
    database
        .prepare_cached(sql)?
        .query_map(params![query, limit, only.map(|serials| format!("{serials:?}"))], read)?
        .collect()
}
