//! The full-text index. It is a database of its own, so that no launch ever waits for it.
//!
//! SQLite is C code and the text is the agents', so the daemon never opens this database with SQLite. A confined
//! process, the indexer, does that. The daemon opens the files and hands over their descriptors.

mod documents;
mod index;
pub mod indexer;
mod process;
mod protocol;
mod snippet;
pub mod unspaced;

pub use index::SearchIndex;
pub use protocol::Document;
