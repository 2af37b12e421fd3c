//! The daemon: its start-up, its reloads and its end.

pub mod doctor;
mod error;
mod health;
mod housekeeping;
mod lifetime;
mod listen;
mod sandbox;
mod startup;

pub use self::{error::StartError, startup::serve};
use crate::{config, store::RunFiles};

/// How many runs of the daemon that the command line starts still have their keepers.
pub fn left_running() -> usize {
    let config = config::Config::load(&config::Options::default());
    config.map_or(0, |config| RunFiles::count_live(&config.fixed.state_dir.join(RunFiles::DIRECTORY)))
}
