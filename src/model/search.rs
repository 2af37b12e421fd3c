//! Searching the history, and rebuilding its index.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;

/// `GET /api/search`, newest first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SearchResults {
    pub results: Vec<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub run: Run,
    /// The words around a match, as plain text.
    pub snippet: String,
}

/// A line of `POST /api/reindex`. The last has `finished`, or else an `error`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// `runs`, and then `search`.
    pub stage: String,
    pub done: usize,
    pub total: usize,
    pub finished: bool,
    pub error: Option<String>,
}
