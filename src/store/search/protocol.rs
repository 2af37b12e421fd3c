//! What the daemon and the indexer say to each other. The indexer answers each message with one [`IndexerReply`].

use serde::{Deserialize, Serialize};

use crate::{
    model::{Account, RunId},
    store::database::Sharing,
};

pub const ROLE: &str = "__indexer";

/// In characters.
pub const MAX_SNIPPET: usize = 1000;

/// The text of one run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    pub serial: u64,
    pub id: RunId,
    pub caller: u32,
    /// Its prompt, its command, its result, its messages and tool calls, and its output.
    pub texts: [String; 5],
}

/// The first message. It carries a pipe that closes with the daemon, then the database and each of its journals.
#[derive(Serialize, Deserialize)]
pub struct Open {
    /// Whom to become, if the daemon is root.
    pub user: Option<Account>,
    /// `None` for a database in memory, which has no files.
    pub sharing: Option<Sharing>,
}

/// Each of these may be repeated without harm.
#[derive(Serialize, Deserialize)]
pub enum IndexerRequest {
    Reached,
    Add {
        documents: Vec<Document>,
        reached: Option<u64>,
    },
    Remove(Vec<u64>),
    KeepOnly(Vec<u64>),
    /// With `only`, among the runs with those serials.
    Find {
        caller: Option<u32>,
        only: Option<Vec<u64>>,
        words: Vec<String>,
        limit: usize,
    },
    Flush,
    /// Drops the words of removed runs, which the index otherwise keeps until it next merges its parts.
    Purge,
}

pub type IndexerReply = Result<IndexerAnswer, IndexerFailure>;

#[derive(Serialize, Deserialize)]
pub enum IndexerAnswer {
    /// With each protection that the host could not enforce.
    Opened {
        gaps: Vec<String>,
    },
    Done,
    Reached(u64),
    Found(Vec<(RunId, String)>),
}

#[derive(Serialize, Deserialize)]
pub enum IndexerFailure {
    Newer { found: u32 },
    Corrupt(String),
    DiskFull(String),
    Other(String),
}
