//! One user's saved contents, each under its hash, and the record of each run.
//!
//! Directories and small files are rows in SQLite, which takes thousands in one sync. A large file is a file of its own,
//! so that the file system can share its blocks with the original.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use super::tree::{Hash, Node, Tree};
use crate::{ipc::checkpoint::TIME_LIMIT, model::RunId, sys::disk};

const VERSION: u32 = 1;
/// `key` is the start of `hash`, and keeps the index small.
const TABLES: &str = "
    CREATE TABLE objects (key INTEGER NOT NULL, hash BLOB NOT NULL, data BLOB NOT NULL) STRICT;
    CREATE INDEX objects_by_key ON objects (key);
    CREATE TABLE records (run TEXT NOT NULL UNIQUE, workspace BLOB NOT NULL, record BLOB NOT NULL) STRICT;
    CREATE INDEX records_by_workspace ON records (workspace);
";
pub const DATABASE: &str = "store.db";
pub const LARGE: &str = "large";
const MAX_SMALL: u64 = 256 << 10;
/// How much waits in memory for one transaction.
const BATCH: usize = 24 << 20;
const ROW_OVERHEAD: usize = 128;

pub struct Store {
    pub directory: PathBuf,
    database: Mutex<Connection>,
    pending: Mutex<Pending>,
    has_new_files: AtomicBool,
    pub added_bytes: AtomicU64,
    /// Shared while contents are written that no record names yet. A sweep needs it alone.
    pub lock: File,
}

#[derive(Default)]
struct Pending {
    objects: IndexMap<Hash, Vec<u8>>,
    bytes: usize,
}

impl Store {
    pub fn open(homes: &Path) -> io::Result<Self> {
        let directory = homes.join("checkpoints");
        disk::make_dirs(&directory.join(LARGE), 0o700)?;
        let lock = open_lock(&directory.join("lock"))?;
        lock.lock_shared()?;
        let path = directory.join(DATABASE);
        let (database, version) = open_database(&path).map_err(|error| explain(&path, error))?;
        if version != VERSION {
            return Err(io::Error::other(format!("{path:?} is from a newer version of pinfold; upgrade")));
        }
        Ok(Self {
            directory,
            database: database.into(),
            pending: Mutex::default(),
            has_new_files: false.into(),
            added_bytes: 0.into(),
            lock,
        })
    }

    pub fn with_database<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> io::Result<T> {
        work(&mut self.database.lock()).map_err(|error| explain(&self.directory.join(DATABASE), error))
    }

    /// `known` is a tree that the store has.
    pub fn put_tree(&self, tree: &Tree, known: Option<&Hash>) -> io::Result<Hash> {
        let bytes = borsh::to_vec(tree)?;
        let hash = hash_of(&bytes);
        if known != Some(&hash) {
            self.put_small(hash, bytes)?;
        }
        Ok(hash)
    }

    /// Saves up to `size` bytes of a file, and returns their hash and how many there were.
    pub fn put_file(&self, file: File, size: u64) -> io::Result<(Hash, u64)> {
        let mut source = file.take(size);
        if size <= MAX_SMALL {
            let mut bytes = Vec::with_capacity(size as usize);
            source.read_to_end(&mut bytes)?;
            let (hash, size) = (hash_of(&bytes), bytes.len() as u64);
            self.put_small(hash, bytes)?;
            return Ok((hash, size));
        }
        let temporary = self.directory.join(LARGE).join(format!("new-{}", RunId::random()?));
        let saved = self.put_large(&mut source, &temporary);
        disk::remove_file(&temporary)?;
        saved
    }

    /// The copy is hashed, and not the original, which may change meanwhile.
    fn put_large(&self, source: &mut io::Take<File>, temporary: &Path) -> io::Result<(Hash, u64)> {
        let mut copy = File::options().read(true).write(true).create_new(true).mode(0o600).open(temporary)?;
        // On Linux this is `copy_file_range`, which makes a reflink where it can.
        let size = io::copy(source, &mut copy)?;
        if size <= MAX_SMALL {
            copy.rewind()?;
            return self.put_file(copy, size);
        }
        let hash = hash_file(&mut copy)?;
        let path = self.large_path(&hash);
        if !path.try_exists()? {
            copy.sync_all()?;
            fs::rename(temporary, path)?;
            self.has_new_files.store(true, Relaxed);
            self.added_bytes.fetch_add(size, Relaxed);
        }
        Ok((hash, size))
    }

    fn put_small(&self, hash: Hash, bytes: Vec<u8>) -> io::Result<()> {
        let mut pending = self.pending.lock();
        pending.bytes += bytes.len() + ROW_OVERHEAD;
        pending.objects.insert(hash, bytes);
        if pending.bytes < BATCH {
            return Ok(());
        }
        drop(pending);
        self.commit(|_| Ok(()))
    }

    /// Writes what is pending, and makes `change` in the same transaction. All of it then outlasts a power cut.
    pub fn commit(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> io::Result<()> {
        if self.has_new_files.swap(false, Relaxed) {
            File::open(self.directory.join(LARGE))?.sync_all()?;
        }
        self.with_database(|database| {
            let Pending { objects, .. } = std::mem::take(&mut *self.pending.lock());
            let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            {
                let mut find = transaction.prepare("SELECT 1 FROM objects WHERE key = ? AND hash = ?")?;
                let mut insert = transaction.prepare("INSERT INTO objects VALUES (?, ?, ?)")?;
                for (hash, bytes) in objects {
                    if !find.exists(params![key_of(&hash), hash])? {
                        insert.execute(params![key_of(&hash), hash, bytes])?;
                        self.added_bytes.fetch_add(bytes.len() as u64, Relaxed);
                    }
                }
            }
            change(&transaction)?;
            transaction.commit()
        })
    }

    /// The entries of a directory, and none for anything else.
    pub fn children(&self, node: Option<&Node>) -> io::Result<Tree> {
        match node.and_then(Node::tree) {
            Some(hash) => borsh::from_slice(&self.read_small(hash)?),
            None => Ok(Tree::new()),
        }
    }

    pub fn read(&self, hash: &Hash, size: u64) -> io::Result<Vec<u8>> {
        if size <= MAX_SMALL { self.read_small(hash) } else { fs::read(self.large_path(hash)) }
    }

    /// Fills an empty file that is open for reading too, and checks what it then holds.
    pub fn copy_out(&self, hash: &Hash, size: u64, file: &mut File) -> io::Result<()> {
        if size <= MAX_SMALL {
            return file.write_all(&self.read_small(hash)?);
        }
        io::copy(&mut File::open(self.large_path(hash))?, file)?;
        if hash_file(file)? == *hash { Ok(()) } else { Err(self.damaged()) }
    }

    fn read_small(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        if let Some(bytes) = self.pending.lock().objects.get(hash) {
            return Ok(bytes.clone());
        }
        let found: Option<Vec<u8>> = self.with_database(|database| {
            let mut select =
                database.prepare_cached("SELECT data FROM objects WHERE key = ? AND hash = ?")?;
            select.query_row(params![key_of(hash), hash], |row| row.get(0)).optional()
        })?;
        found.filter(|bytes| hash_of(bytes) == *hash).ok_or_else(|| self.damaged())
    }

    fn large_path(&self, hash: &Hash) -> PathBuf {
        self.directory.join(LARGE).join(hex::encode(hash))
    }

    fn damaged(&self) -> io::Error {
        io::Error::other(format!("the checkpoints in {:?} are damaged; move them away", self.directory))
    }
}

pub fn open_lock(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Returns its version too. It has a rollback journal, so a new row is written once, and reading needs no free space.
fn open_database(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let mut database = Connection::open(path)?;
    database.busy_timeout(TIME_LIMIT)?;
    database.execute_batch(
        "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = FAST; PRAGMA cache_size = -16384",
    )?;
    let version = |database: &Connection| database.pragma_query_value(None, "user_version", |row| row.get(0));
    if version(&database)? == 0 {
        database.execute_batch("PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL")?;
        let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another keeper may have been first.
        if version(&transaction)? == 0 {
            transaction.execute_batch(TABLES)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        transaction.commit()?;
    }
    let version = version(&database)?;
    Ok((database, version))
}

fn explain(database: &Path, error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::Error::new(
            io::ErrorKind::StorageFull,
            format!("the disk of {database:?} is full; free some space"),
        ),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            io::Error::other(format!("{database:?} is damaged; move its directory away"))
        }
        _ => io::Error::other(format!("cannot use {database:?}: {error}")),
    }
}

pub fn key_of(hash: &Hash) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|at| hash[at]))
}

fn hash_of(bytes: &[u8]) -> Hash {
    let mut context = Context::new(&SHA256);
    context.update(bytes);
    finish(context)
}

fn hash_file(file: &mut File) -> io::Result<Hash> {
    file.rewind()?;
    let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; 128 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(finish(context)),
            length => context.update(&buffer[..length]),
        }
    }
}

fn finish(context: Context) -> Hash {
    context.finish().as_ref().try_into().expect("a SHA-256 digest has 32 bytes")
}
