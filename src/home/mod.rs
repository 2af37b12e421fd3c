//! The home that an agent CLI sees: the run's own settings, its project's history, and the rest of the private home.
//! All of this runs in the keeper, as the run's user. docs/settings.md describes it.

mod document;
mod earlier;
pub mod entries;
mod layout;
mod run_home;
pub mod setup;

pub use self::{entries::OwnEntry, run_home::RunHome};
