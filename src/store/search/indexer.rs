//! The indexer: the process that holds the full-text index. It confines itself before it reads any agent's text.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
    process,
    sync::mpsc,
    thread,
};

use rusqlite::Connection;

pub use super::protocol::ROLE;
use super::{
    documents,
    protocol::{IndexerAnswer, IndexerFailure, IndexerReply, IndexerRequest, Open},
};
use crate::{
    ipc::channel::Channel,
    model::Account,
    store::{
        StoreError,
        database::{self, JOURNALS, Sharing},
        migrations::SEARCH,
    },
    sys::{confine, privilege, sqlite, tree},
};

/// What SQLite calls the database here. No file has this path.
const NAME: &str = "/search.db";

pub fn main() -> io::Result<()> {
    tree::set_name(c"pinfold-indexer")?;
    let channel = Channel::from_stdin()?;
    let (open, attached) = channel.receive::<Open>()?;
    let mut files = attached.fds.into_iter();
    let lifeline = files.next().ok_or_else(|| io::Error::other("only the daemon starts the indexer"))?;
    let gaps = match confine_self(open.user.as_ref(), lifeline) {
        Ok(gaps) => gaps,
        Err(error) => {
            let failure = IndexerFailure::Other(format!("the indexer cannot confine itself: {error}"));
            return channel.send(&IndexerReply::Err(failure), &[]);
        }
    };
    let mut database = match open_database(open.sharing, files) {
        Ok(database) => database,
        Err(error) => return channel.send(&IndexerReply::Err(failure(error)), &[]),
    };
    channel.send(&IndexerReply::Ok(IndexerAnswer::Opened { gaps }), &[])?;
    while let Ok((request, _)) = channel.receive() {
        let reply: IndexerReply = answer(&mut database, request).map_err(failure);
        if channel.send(&reply, &[]).is_err() {
            break;
        }
    }
    // Closing the database would write to files that may be the next daemon's by now.
    process::exit(0)
}

/// Returns each protection that the host could not enforce.
fn confine_self(user: Option<&Account>, lifeline: OwnedFd) -> io::Result<Vec<String>> {
    let changed_user = match user {
        Some(user) => privilege::become_user(user),
        None => Ok(()),
    };
    confine::drop_privileges()?;
    privilege::set_non_dumpable()?;
    let landlock = confine::deny_files();
    exit_with_daemon(lifeline)?;
    let seccomp = confine::deny_system_calls();

    let mut gaps = Vec::new();
    if let Err(error) = changed_user {
        // A user namespace may have no user but root. Only the filter makes that harmless.
        if seccomp.is_err() {
            return Err(io::Error::other(format!("it can neither leave root nor use seccomp: {error}")));
        }
        gaps.push(format!("it keeps uid 0, without capabilities, since it cannot change its user: {error}"));
    }
    if let Err(error) = landlock {
        gaps.push(format!("Landlock does not keep it from files: {error}"));
    }
    if let Err(error) = seccomp {
        gaps.push(format!("seccomp does not keep it from the network and from other processes: {error}"));
    }
    Ok(gaps)
}

/// Ends this process when the daemon ends, even in the middle of a query.
fn exit_with_daemon(lifeline: OwnedFd) -> io::Result<()> {
    let (started, has_started) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let _ = started.send(());
        let _ = File::from(lifeline).read_exact(&mut [0]);
        process::exit(0)
    })?;
    // A thread that is still starting makes system calls that the filter would refuse.
    has_started.recv().map_err(io::Error::other)
}

fn open_database(
    sharing: Option<Sharing>,
    files: impl Iterator<Item = OwnedFd>,
) -> Result<Connection, StoreError> {
    let hand_over = || {
        let mut named = Vec::new();
        for (suffix, file) in [""].into_iter().chain(JOURNALS).zip(files) {
            named.push((CString::new(format!("{NAME}{suffix}"))?, file));
        }
        sqlite::use_only(named)
    };
    hand_over().map_err(StoreError::during("open", "the search index"))?;
    let database = match sharing {
        Some(sharing) => database::connect(Path::new(NAME), &SEARCH, sharing)?,
        None => database::in_memory(&SEARCH)?,
    };
    // SQLite can make no temporary file here.
    database.execute_batch("PRAGMA temp_store = MEMORY")?;
    Ok(database)
}

fn answer(database: &mut Connection, request: IndexerRequest) -> Result<IndexerAnswer, StoreError> {
    match request {
        IndexerRequest::Reached => return Ok(IndexerAnswer::Reached(documents::reached(database)?)),
        IndexerRequest::Find { caller, only, words, limit } => {
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            return Ok(IndexerAnswer::Found(documents::find(database, caller, only, &words, limit)?));
        }
        IndexerRequest::Add { documents, reached } => documents::add(database, &documents, reached)?,
        IndexerRequest::Remove(serials) => documents::remove(database, &serials)?,
        IndexerRequest::KeepOnly(serials) => documents::keep_only(database, &serials.into_iter().collect())?,
        IndexerRequest::Purge => {
            database.execute_batch("INSERT INTO documents (documents) VALUES ('optimize')")?;
            database::flush(database)?;
        }
        IndexerRequest::Flush => database::flush(database)?,
    }
    Ok(IndexerAnswer::Done)
}

fn failure(error: StoreError) -> IndexerFailure {
    let cause = match &error {
        StoreError::Newer { found, .. } => return IndexerFailure::Newer { found: *found },
        StoreError::Open { cause, .. } | StoreError::Index(cause) => cause.to_string(),
        other => other.to_string(),
    };
    if error.is_corrupt() {
        IndexerFailure::Corrupt(cause)
    } else if error.is_disk_full() {
        IndexerFailure::DiskFull(cause)
    } else {
        IndexerFailure::Other(cause)
    }
}
