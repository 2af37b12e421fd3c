//! Policy: reading it, merging its layers, and deciding by it. Everything here is a pure function.

mod address;
pub mod env;
mod layer;
pub mod network;
pub mod parse;
pub mod tighten;

pub use layer::{Layer, LayerError, Library, is_policy_name, layers, merge, mode_of};
