//! The daemon's state on disk. Specs and logs are the truth about runs; the SQLite index can be made again
//! from them.

pub mod check;
mod database;
mod files;
mod folder;
mod index;
mod ledger;
mod listing;
mod migrations;
mod pending;
mod saved_hosts;
mod search;
mod standin;
mod state;
mod summary;
mod tenants;
mod usage;

use std::{io, path::PathBuf};

pub use files::RunFiles;
pub use folder::Folder;
pub use index::{Index, IndexRow, Kept};
pub use ledger::Ledger;
pub use migrations::SCHEMA_VERSION;
pub use pending::Pending;
pub use saved_hosts::SavedHostStore;
pub use search::{Document, SearchIndex, indexer, unspaced};
pub use state::StateDir;
pub use tenants::{MAX_TENANTS, TENANT_IDS, TenantIds};

/// The format of the files in `tasks/`.
pub const TASK_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("another pinfold daemon{holder} is already using {}; use its socket (the usual one depends on XDG_RUNTIME_DIR), stop it, or give this one another --state-dir", path.display())]
    InUse { path: PathBuf, holder: String },
    #[error("{} belongs to uid {owner}, or others can write to it; the state directory must be the daemon's alone", path.display())]
    NotOurs { path: PathBuf, owner: u32 },
    #[error(
        "{} was written by a newer pinfold (version {found} of its format; this one knows {known}) and was left untouched; upgrade pinfold",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error("cannot open the index {}: {cause}", path.display())]
    Open { path: PathBuf, cause: rusqlite::Error },
    #[error("the index failed: {0}; {remedy}", remedy = remedy(.0))]
    Index(#[from] rusqlite::Error),
    #[error("the search indexer failed: {0}; the next search starts a new indexer")]
    Indexer(io::Error),
    #[error("the search index failed: {0}")]
    Search(String),
    #[error("the search index failed: {0}; `pinfold reindex` builds it again")]
    SearchCorrupt(String),
    #[error("the search index failed: {0}; free some space, as with `pinfold gc`")]
    SearchDiskFull(String),
}

fn remedy(cause: &rusqlite::Error) -> &'static str {
    match cause.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => "free some space, as with `pinfold gc`",
        _ => "`pinfold reindex` builds it again",
    }
}

impl StoreError {
    /// For `map_err`: says what was being done, and to what.
    fn during(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub fn is_corrupt(&self) -> bool {
        use rusqlite::{Error::FromSqlConversionFailure, ErrorCode::*};
        let (Self::Open { cause, .. } | Self::Index(cause)) = self else {
            return matches!(self, Self::SearchCorrupt(_));
        };
        // `Unknown` is a table that is missing, or one that is there too soon.
        matches!(cause.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase | Unknown))
            || matches!(cause, FromSqlConversionFailure(..))
    }

    /// Whether a system call failed, as against a file's contents being wrong.
    pub fn is_from_the_system(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.raw_os_error().is_some())
    }

    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Io { cause, .. } => crate::sys::disk::is_full(cause),
            Self::Open { cause, .. } | Self::Index(cause) => cause.sqlite_error().is_some_and(|error| {
                error.code == rusqlite::ErrorCode::DiskFull
                    || error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE
            }),
            Self::SearchDiskFull(_) => true,
            _ => false,
        }
    }
}
