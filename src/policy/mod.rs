//! Policy: reading it, merging its layers, and deciding by it. Everything here is a pure function.

mod address;
pub mod credential;
pub mod describe;
pub mod env;
pub mod explain;
pub mod graphql;
mod layer;
pub mod live;
mod merge;
pub mod names;
pub mod network;
pub mod parse;
pub mod prices;
pub mod request;
mod shape;
pub mod srt;
pub mod tighten;

pub use layer::{Layer, LayerError, Library, is_policy_name, layers, mode_of};
pub use merge::{lift_default_deadlines, lift_default_silence, merge};
