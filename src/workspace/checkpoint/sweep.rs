//! Removes checkpoints, and then the contents that no other checkpoint needs.
//!
//! A record goes before its contents, and a sweep runs only while nobody writes. So a kill at any step leaves at worst
//! some contents for the next sweep.

use std::{
    collections::HashSet,
    fs::{self, TryLockError},
    io,
};

use hex::FromHex;

use super::{
    record::Record,
    store::{DATABASE, LARGE, Store, key_of},
    tree::{Hash, Node, Tree},
};
use crate::{model::RunId, sys::disk};

/// Rows in one transaction. Its journal needs free space, so on a full disk the second is used.
const BATCHES: [usize; 2] = [10_000, 8];

pub fn forget(store: &Store, runs: &[RunId]) -> io::Result<()> {
    delete(store, "DELETE FROM records WHERE run = ?", &Vec::from_iter(runs.iter().map(RunId::as_str)))
}

/// Returns `false`, and does nothing, while another process has the store open.
pub fn sweep(store: Store) -> io::Result<bool> {
    match store.lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(false),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    let mut marks = Marks::default();
    let runs = Record::runs(&store)?;
    for run in &runs {
        for tree in Record::load(&store, run)?.iter().flat_map(Record::trees) {
            marks.add(&store, tree)?;
        }
    }
    // These first, since their removal needs no room.
    for entry in fs::read_dir(store.directory.join(LARGE))? {
        let entry = entry?;
        let hash = Hash::from_hex(entry.file_name().as_encoded_bytes());
        if !hash.is_ok_and(|hash| marks.keys.contains(&key_of(&hash))) {
            fs::remove_file(entry.path())?;
        }
    }
    if runs.is_empty() {
        disk::remove_file(&store.directory.join(DATABASE))?;
        return Ok(true);
    }
    let mut unneeded: Vec<i64> = Vec::new();
    store.with_database(|database| {
        let mut select = database.prepare("SELECT key, rowid FROM objects")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            if !marks.keys.contains(&row.get(0)?) {
                unneeded.push(row.get(1)?);
            }
        }
        Ok(())
    })?;
    unneeded.sort();
    delete(&store, "DELETE FROM objects WHERE rowid = ?", &unneeded)?;
    Ok(true)
}

#[derive(Default)]
struct Marks {
    /// Two contents with one key only keep each other.
    keys: HashSet<i64>,
    trees: HashSet<Hash>,
}

impl Marks {
    fn add(&mut self, store: &Store, tree: &Tree) -> io::Result<()> {
        for node in tree.values() {
            match node {
                Node::File { content, .. } => {
                    self.keys.insert(key_of(content));
                }
                Node::Directory { tree, .. } => {
                    if self.trees.insert(*tree) {
                        self.keys.insert(key_of(tree));
                        self.add(store, &store.children(Some(node))?)?;
                    }
                }
                Node::Link { .. } | Node::Skipped { .. } => {}
            }
        }
        Ok(())
    }
}

fn delete(store: &Store, sql: &str, values: &[impl rusqlite::ToSql]) -> io::Result<()> {
    let in_batches = |size| {
        for batch in values.chunks(size) {
            store.commit(|database| {
                for value in batch {
                    database.prepare_cached(sql)?.execute([value])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    };
    match in_batches(BATCHES[0]) {
        Err(error) if disk::is_full(&error) => in_batches(BATCHES[1]),
        done => done,
    }
}
