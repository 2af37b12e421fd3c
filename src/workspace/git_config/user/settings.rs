//! What comes of the user's settings for one run.

use std::{collections::BTreeSet, path::PathBuf};

use super::{output::Files, signing::Signer};

#[derive(Default)]
pub struct RunSettings {
    pub files: Files,
    /// False if the files have nothing of the user's or the system's.
    pub is_needed: bool,
    /// The config for the private home, which is yet to be [placed](super::place).
    pub global: Vec<u8>,
    /// The user's global ignore patterns, as they apply to the workspace.
    pub ignore: Vec<u8>,
    pub warnings: Vec<String>,
    /// The warnings that a script gives, by their number, if git comes to run it.
    pub notices: Vec<String>,
    /// Config files of the system that hold a secret, and that the run could read.
    pub to_hide: BTreeSet<PathBuf>,
    pub signers: Vec<Signer>,
    /// The command of git-lfs's filter.
    pub lfs_process: Option<String>,
    pub(super) refused_filters: BTreeSet<Vec<u8>>,
}
