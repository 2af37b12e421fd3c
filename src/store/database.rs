//! Opens a SQLite file. Each only indexes what is in the runs' own files, so a damaged one is started afresh.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};

use super::{StoreError, migrations};
use crate::sys::disk;

/// `steps` build its schema. On a full disk it is made in memory, so that runs can still be listed, stopped and
/// removed.
pub fn open(path: &Path, steps: &[&str]) -> Result<Connection, StoreError> {
    match on_disk(path, steps) {
        Err(error) if error.is_corrupt() => {
            tracing::error!("{error}; it is built again from the runs");
            remove(path).and_then(|()| on_disk(path, steps))
        }
        Err(error) if error.is_disk_full() => {
            tracing::error!("the disk is full, so {} is kept in memory until the next start", path.display());
            Ok(prepare(Connection::open_in_memory()?, steps)?)
        }
        opened => opened,
    }
}

fn on_disk(path: &Path, steps: &[&str]) -> Result<Connection, StoreError> {
    let (failed, known) = (|cause| StoreError::Open { path: path.into(), cause }, steps.len() as u32);
    // SQLite would make the file readable by all, and gives its journal the same mode.
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(StoreError::during("open", path))?;
    // Read-only first: even closing a writable connection can change the file.
    let found = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY);
    match found.and_then(|database| migrations::version(&database)).map_err(failed)? {
        found if found > known => Err(StoreError::Newer { path: path.into(), found, known }),
        _ => Connection::open(path).and_then(|database| prepare(database, steps)).map_err(failed),
    }
}

fn prepare(mut database: Connection, steps: &[&str]) -> rusqlite::Result<Connection> {
    // A power cut may lose the last commits. Start-up finds those runs again in their files.
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;")?;
    migrations::apply(&mut database, steps).map(|()| database)
}

/// With its journal, which a new file of the same name would take for its own.
pub fn remove(path: &Path) -> Result<(), StoreError> {
    let file = |suffix| PathBuf::from(format!("{}{suffix}", path.display()));
    ["-wal", "-shm", ""]
        .into_iter()
        .try_for_each(|suffix| disk::remove_file(&file(suffix)))
        .map_err(StoreError::during("remove", path))
}

/// Closes `database`, which is at `path`, and opens in its place the closed one at `with`, or else an empty one.
pub fn replace(
    database: &mut Connection,
    path: &Path,
    with: Option<&Path>,
    steps: &[&str],
) -> Result<(), StoreError> {
    *database = prepare(Connection::open_in_memory()?, steps)?;
    remove(path)?;
    with.map_or(Ok(()), |with| fs::rename(with, path)).map_err(StoreError::during("replace", path))?;
    *database = open(path, steps)?;
    Ok(())
}
