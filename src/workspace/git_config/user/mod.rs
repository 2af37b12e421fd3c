//! Makes the git settings that a run gets from the user's own and the system's. docs/git.md has the rules.

mod condition;
mod drivers;
pub mod home_config;
mod hooks;
mod inputs;
mod keys;
mod lfs;
mod output;
mod read;
pub mod secret;
mod settings;
pub mod signing;
mod store;
mod translate;
pub mod view;

pub use self::{
    condition::Site,
    inputs::{Inputs, SYSTEM_CONFIG, WHOLE_CONFIG},
    lfs::read_only_lfs,
    output::{Config, place},
    read::global_files,
    secret::is_private_key,
    store::{Stored, store},
};
