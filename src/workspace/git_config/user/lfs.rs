//! Lets git-lfs work in a repository that the run cannot write. Pure.

use std::path::Path;

use super::{
    condition,
    drivers::bytes_of,
    output::{Config, shell_word},
};

/// The conditions that select the repository, and a config for it. git-lfs stores each
/// file that it hashes, even for `git status`, so it gets `storage`, and reads the repository's objects as alternates.
pub fn read_only_lfs(common: &Path, process: Option<&str>, storage: &Path) -> ([String; 2], String) {
    let mut config = Config::default();
    config.set("lfs.storage", bytes_of(storage));
    if let Some(process) = process {
        let objects = shell_word(bytes_of(&common.join("objects")));
        config.set(
            "filter.lfs.process",
            &[b"GIT_ALTERNATE_OBJECT_DIRECTORIES=", &objects[..], b" ", process.as_bytes()].concat(),
        );
    }
    let pattern = String::from_utf8_lossy(&condition::literal(common)).into_owned();
    (
        [format!("gitdir:{pattern}"), format!("gitdir:{pattern}/")],
        String::from_utf8_lossy(&config.text).into(),
    )
}
