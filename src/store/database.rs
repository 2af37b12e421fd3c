//! Opens and replaces a SQLite file. Each only indexes what is in the runs' own files, so a damaged one is started afresh.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::{
    StoreError,
    migrations::{self, Migration},
};
use crate::sys::disk;

/// What SQLite keeps beside a database, and a new file of the same name would take for its own.
pub const JOURNALS: [&str; 3] = ["-wal", "-shm", "-journal"];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Sharing {
    Shared,
    /// No other process can read it. It then needs no `-shm` file, and so opens on a full disk.
    Exclusive,
}

/// For a daemon that is starting, and will fill in whatever the database lacks. `steps` build its schema. On a disk
/// that is too full to hold one it is made in memory, so that runs can still be listed, stopped and removed.
pub fn open(path: &Path, steps: &[Migration]) -> Result<Connection, StoreError> {
    // What a reindex that was killed has left.
    discard_successor(path);
    let mut opened = existing(path, steps);
    if let Err(error) = &opened
        && error.is_corrupt()
    {
        tracing::error!("{error}; it is built again from the runs");
        remove(path)?;
        opened = existing(path, steps);
    }
    match opened {
        Err(error) if error.is_disk_full() => {
            tracing::error!("the disk is full, so {} is kept in memory until the next start", path.display());
            in_memory(steps)
        }
        opened => opened,
    }
}

pub fn in_memory(steps: &[Migration]) -> Result<Connection, StoreError> {
    Ok(prepare(Connection::open_in_memory()?, steps)?)
}

fn existing(path: &Path, steps: &[Migration]) -> Result<Connection, StoreError> {
    match on_disk(path, steps, Sharing::Shared) {
        Err(error) if error.is_disk_full() => on_disk(path, steps, Sharing::Exclusive),
        opened => opened,
    }
}

fn on_disk(path: &Path, steps: &[Migration], sharing: Sharing) -> Result<Connection, StoreError> {
    // SQLite would make the file readable by all, and gives its journal the same mode.
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(StoreError::during("open", path))?;
    refuse_newer(path, steps)?;
    connect(path, steps, sharing)
}

/// Opens a file that exists, and brings its schema up to date.
pub fn connect(path: &Path, steps: &[Migration], sharing: Sharing) -> Result<Connection, StoreError> {
    let failed = |cause| StoreError::Open { path: path.into(), cause };
    let database = Connection::open(path).map_err(failed)?;
    if sharing == Sharing::Exclusive {
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE").map_err(failed)?;
    }
    // Some can be read only by a writer: a kill leaves a journal that must be rolled back first.
    check_version(path, migrations::version(&database).map_err(failed)?, steps)?;
    prepare(database, steps).map_err(failed)
}

/// Looks through a read-only connection, since even closing a writable one can change the file.
pub fn refuse_newer(path: &Path, steps: &[Migration]) -> Result<(), StoreError> {
    match read_only(path).and_then(|database| migrations::version(&database)) {
        Ok(found) => check_version(path, found, steps),
        Err(_) => Ok(()),
    }
}

pub fn read_only(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

fn check_version(path: &Path, found: u32, steps: &[Migration]) -> Result<(), StoreError> {
    let known = steps.len() as u32;
    if found > known {
        return Err(StoreError::Newer { path: path.into(), found, known });
    }
    Ok(())
}

fn prepare(mut database: Connection, steps: &[Migration]) -> rusqlite::Result<Connection> {
    // A power cut may lose the last commits. Start-up finds those runs again in their files.
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")?;
    migrations::apply(&mut database, steps)?;
    Ok(database)
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The database goes before its journals. Without them it might be half written, and still open.
pub fn remove(path: &Path) -> Result<(), StoreError> {
    disk::remove_file(path).map_err(StoreError::during("remove", path))?;
    remove_journals(path)
}

pub fn remove_journals(path: &Path) -> Result<(), StoreError> {
    for suffix in JOURNALS {
        let journal = beside(path, suffix);
        disk::remove_file(&journal).map_err(StoreError::during("remove", journal))?;
    }
    Ok(())
}

/// Leaves in its place one without tables, so that a query fails and does not find nothing.
fn close(database: &mut Connection) -> Result<(), StoreError> {
    *database = Connection::open_in_memory()?;
    Ok(())
}

/// Throws away a damaged `database`, which is at `path`, and goes on as [`open`] does.
pub fn start_afresh(database: &mut Connection, path: &Path, steps: &[Migration]) -> Result<(), StoreError> {
    close(database)?;
    remove(path)?;
    *database = open(path, steps)?;
    Ok(())
}

pub fn successor_of(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// An empty database that is to replace the one at `path`. It is on disk, or it is an error.
pub fn successor(path: &Path, steps: &[Migration]) -> Result<Connection, StoreError> {
    let path = successor_of(path);
    remove(&path)?;
    on_disk(&path, steps, Sharing::Exclusive)
}

/// The successor is closed.
pub fn discard_successor(path: &Path) {
    if let Err(error) = remove(&successor_of(path)) {
        tracing::warn!("{error}");
    }
}

/// Moves all that is in the journal into the file, and syncs that. Closing would do so too, and not say if it failed.
pub fn flush(database: &Connection) -> Result<(), StoreError> {
    Ok(database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
}

/// Puts `successor` in the place of `database`, which is at `path`. A kill leaves the one, the other, or neither.
pub fn replace(
    database: &mut Connection,
    path: &Path,
    successor: Connection,
    steps: &[Migration],
) -> Result<(), StoreError> {
    flush(&successor)?;
    drop(successor);
    close(database)?;
    // Closing removes the journal, unless the file could not take what is in it.
    let cleared = if beside(path, "-wal").exists() { remove(path) } else { remove_journals(path) };
    let moved = cleared
        .and_then(|()| fs::rename(successor_of(path), path).map_err(StoreError::during("replace", path)));
    if path.exists() {
        *database = existing(path, steps)?;
    }
    moved
}
