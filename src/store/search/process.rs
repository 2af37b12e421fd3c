//! The daemon's hold on one indexer. The indexer is not trusted, so each answer is limited in time and in size.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
    process::{Child, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use serde::Serialize;

use super::protocol::{IndexerAnswer, IndexerFailure, IndexerReply, Open, ROLE};
use crate::{
    ipc::channel,
    model::Account,
    store::{
        StoreError,
        database::{self, JOURNALS, Sharing},
        migrations::SEARCH,
    },
    sys::{disk, socket, spawn, user},
};

const ANSWER_TIME: Duration = Duration::from_secs(30);
/// In bytes. A full page of the longest snippets fits.
const MAX_REPLY: usize = 1 << 20;
/// In characters.
const MAX_MESSAGE: usize = 500;
/// The usual uid and gid of `nobody`.
const NOBODY: u32 = 65534;

pub struct IndexerProcess {
    child: Child,
    stream: UnixStream,
    /// The indexer exits when this closes.
    lifeline: Option<PipeWriter>,
    pub is_in_memory: bool,
    /// The last cursor that this indexer has stored. No later answer can take the daemon back before it.
    pub reached: u64,
}

impl IndexerProcess {
    /// Starts one on the database at `path`, or with no `sharing` on a database in memory.
    pub fn start(path: &Path, sharing: Option<Sharing>) -> Result<Self, StoreError> {
        let mut files = Vec::new();
        if sharing.is_some() {
            for suffix in [""].into_iter().chain(JOURNALS) {
                files.push(open_file(&database::beside(path, suffix))?);
            }
        }
        let opened = Self::spawn(path, sharing, &files);
        // SQLite needs the rollback journal only until the database is in WAL mode.
        let journal = database::beside(path, "-journal");
        if fs::metadata(&journal).is_ok_and(|found| found.len() == 0) {
            let _ = disk::remove_file(&journal);
        }
        opened
    }

    fn spawn(path: &Path, sharing: Option<Sharing>, files: &[File]) -> Result<Self, StoreError> {
        let user = unprivileged_user();
        let (stream, theirs) = UnixStream::pair().map_err(StoreError::Indexer)?;
        let (their_lifeline, lifeline) = io::pipe().map_err(StoreError::Indexer)?;
        let child = spawn::own_role(ROLE)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(StoreError::Indexer)?;
        let mut process =
            Self { child, stream, lifeline: Some(lifeline), is_in_memory: sharing.is_none(), reached: 0 };
        let mut fds = vec![their_lifeline.as_fd()];
        fds.extend(files.iter().map(File::as_fd));
        let IndexerAnswer::Opened { gaps } = process.ask(path, &Open { user, sharing }, &fds)? else {
            return Err(wrong_answer());
        };
        log_gaps(&gaps);
        Ok(process)
    }

    /// After a [`StoreError::Indexer`], this indexer is of no more use.
    pub fn ask(
        &mut self,
        path: &Path,
        message: &impl Serialize,
        fds: &[BorrowedFd],
    ) -> Result<IndexerAnswer, StoreError> {
        let reply = match self.exchange(message, fds) {
            Ok(reply) => reply,
            Err(error) => return Err(StoreError::Indexer(self.explain(error))),
        };
        reply.map_err(|failure| match failure {
            IndexerFailure::Newer { found } => {
                StoreError::Newer { path: path.into(), found, known: SEARCH.len() as u32 }
            }
            IndexerFailure::Corrupt(cause) => StoreError::SearchCorrupt(printable(&cause)),
            IndexerFailure::DiskFull(cause) => StoreError::SearchDiskFull(printable(&cause)),
            IndexerFailure::Other(cause) => StoreError::Search(printable(&cause)),
        })
    }

    fn exchange(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<IndexerReply> {
        let bytes = channel::encode(message)?;
        let mut stream = TimedStream { stream: &self.stream, deadline: Instant::now() + ANSWER_TIME };
        // Only the first message has descriptors, and an empty socket has room for it.
        let sent = if fds.is_empty() { 0 } else { socket::send(&self.stream, &bytes, fds)? };
        stream.write_all(&bytes[sent..])?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_REPLY {
            return Err(io::Error::other(format!("its answer of {length} bytes is too long")));
        }
        let mut reply = vec![0; length];
        stream.read_exact(&mut reply)?;
        serde_json::from_slice(&reply).map_err(|_| io::Error::other("its answer cannot be read"))
    }

    fn explain(&mut self, error: io::Error) -> io::Error {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            WouldBlock | TimedOut => {
                io::Error::new(TimedOut, format!("it gave no answer in {} seconds", ANSWER_TIME.as_secs()))
            }
            BrokenPipe | ConnectionReset | UnexpectedEof => {
                let _ = self.child.kill();
                match self.child.wait() {
                    Ok(status) => io::Error::new(BrokenPipe, format!("it ended ({status})")),
                    Err(error) => error,
                }
            }
            _ => error,
        }
    }
}

/// Returns once the indexer has gone, so that nothing writes to its files any more.
impl Drop for IndexerProcess {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn wrong_answer() -> StoreError {
    StoreError::Indexer(io::Error::other("its answer does not fit the request"))
}

/// The file stays the daemon's, in a directory that the indexer cannot write to.
pub fn open_file(path: &Path) -> Result<File, StoreError> {
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    file.map_err(StoreError::during("open", path))
}

/// `None` unless the daemon is root.
fn unprivileged_user() -> Option<Account> {
    if !nix::unistd::geteuid().is_root() {
        return None;
    }
    let (uid, gid) = match user::find("nobody") {
        Ok(Some(found)) if found.uid != 0 && found.gid != 0 => (found.uid, found.gid),
        _ => (NOBODY, NOBODY),
    };
    Some(Account { name: "nobody".into(), uid, gid, groups: Vec::new(), home: None, tenant: None })
}

/// Every indexer on a host has the same gaps, so they are logged once.
fn log_gaps(gaps: &[String]) {
    static LOGGED: AtomicBool = AtomicBool::new(false);
    if !gaps.is_empty() && !LOGGED.swap(true, Ordering::Relaxed) {
        tracing::warn!("the search indexer is not fully confined: {}", printable(&gaps.join("; ")));
    }
}

fn printable(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(MAX_MESSAGE).collect()
}

/// A stream with one deadline for all of its reads and writes, so that a slow trickle cannot put it off.
struct TimedStream<'a> {
    stream: &'a UnixStream,
    deadline: Instant,
}

impl TimedStream<'_> {
    fn time_left(&self) -> io::Result<Duration> {
        match self.deadline.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(io::ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }
}

impl Read for TimedStream<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(bytes)
    }
}

impl Write for TimedStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        // The kernel applies the timeout afresh to each buffer of a long write.
        self.stream.write(&bytes[..bytes.len().min(32 << 10)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
