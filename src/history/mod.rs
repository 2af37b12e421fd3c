//! What the daemon does with runs that have ended: search, retention, diagnosis and telemetry.

pub mod diagnose;
mod evidence;
mod reindex;
mod retention;
mod search;
mod spans;
mod telemetry;
mod text;

pub use self::{evidence::notable_events, retention::Retention, search::SearchIndexer, telemetry::Telemetry};
