//! Looks through a state directory for what would stop a daemon from starting on it, and repairs nothing.

use std::{collections::HashSet, fs, io, os::unix::fs::MetadataExt, path::Path};

use nix::unistd::{AccessFlags, access};

use super::{RunFiles, StoreError, database, index::id_in, migrations};
use crate::model::RunId;

/// Returns why each run that a daemon would leave unlisted cannot be read. `owner` is the daemon's user.
pub fn state(path: &Path, owner: u32) -> Result<Vec<StoreError>, StoreError> {
    usable_directory(path)?;
    let Ok(found) = fs::metadata(path) else { return Ok(Vec::new()) };
    if found.uid() != owner || found.mode() & 0o002 != 0 {
        return Err(StoreError::NotOurs { path: path.into(), owner: found.uid() });
    }
    usable_file(&path.join("lock"))?;
    if !fs::read_to_string(path.join("server-id")).is_ok_and(|id| !id.is_empty()) {
        usable_file(&path.join("server-id"))?;
    }
    for name in ["index.db", "search.db"] {
        let file = path.join(name);
        usable_file(&file)?;
        for suffix in database::JOURNALS {
            usable_file(&database::beside(&file, suffix))?;
        }
    }
    database::refuse_newer(&path.join("index.db"), &migrations::INDEX)?;
    unreadable_runs(path)
}

fn unreadable_runs(state: &Path) -> Result<Vec<StoreError>, StoreError> {
    let directory = state.join(RunFiles::DIRECTORY);
    usable_directory(&directory)?;
    if !directory.exists() {
        return Ok(Vec::new());
    }
    let files = RunFiles::at(&directory);
    // A daemon reads every spec if it cannot read the index.
    let ended = ended_runs(&state.join("index.db")).unwrap_or_default();
    let mut unreadable = Vec::new();
    for id in files.ids()? {
        if ended.contains(&id) {
            continue;
        }
        match files.spec(&id) {
            Ok(_) => {}
            Err(newer @ StoreError::Newer { .. }) => return Err(newer),
            Err(error) => unreadable.push(error),
        }
    }
    Ok(unreadable)
}

fn ended_runs(index: &Path) -> rusqlite::Result<HashSet<RunId>> {
    let database = database::read_only(index)?;
    let mut query = database.prepare("SELECT id FROM runs WHERE ended_at IS NOT NULL")?;
    query.query_map([], |row| id_in(row, 0))?.collect()
}

/// A folder of JSON files, none of which may have a `version` above `known`.
pub fn folder(path: &Path, known: u32) -> Result<(), StoreError> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    usable_directory(path)?;
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|extension| extension == "json")
            && let Ok(bytes) = fs::read(&path)
            && let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
            && version > known
        {
            return Err(StoreError::Newer { path, found: version, known });
        }
    }
    Ok(())
}

/// One that this user can write in, or could make.
pub fn usable_directory(path: &Path) -> Result<(), StoreError> {
    let nearest = path.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(path);
    let usable = if nearest.is_dir() {
        access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).map_err(io::Error::from)
    } else {
        Err(io::ErrorKind::NotADirectory.into())
    };
    usable.map_err(StoreError::during("use", nearest))
}

/// One that this user can read and write, or that is not there.
fn usable_file(path: &Path) -> Result<(), StoreError> {
    let usable = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(_) => access(path, AccessFlags::R_OK | AccessFlags::W_OK).map_err(io::Error::from),
    };
    usable.map_err(StoreError::during("open", path))
}
