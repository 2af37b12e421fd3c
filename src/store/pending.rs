//! The environment values of runs that wait for a keeper. They lie beside the socket, which on most hosts is
//! in memory, and only until the keeper has them.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::StoreError;
use crate::{
    model::{RunId, SensitiveInputs},
    sys::disk,
};

pub struct Pending {
    directory: PathBuf,
}

impl Pending {
    pub fn beside(socket: &Path) -> Result<Self, StoreError> {
        let directory = socket.with_extension("pending");
        disk::make_dirs(&directory, 0o700).map_err(StoreError::during("create", &directory))?;
        Self::check_beside(socket)?;
        Ok(Self { directory })
    }

    /// The socket may be in a directory such as /tmp, where someone else could have been first.
    pub fn check_beside(socket: &Path) -> Result<(), StoreError> {
        let directory = socket.with_extension("pending");
        let Ok(found) = fs::symlink_metadata(&directory) else {
            return super::check::usable_directory(&directory);
        };
        if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & 0o077 != 0 {
            let cause = io::Error::other("it is not a directory of the daemon's alone; remove it");
            return Err(StoreError::during("use", directory)(cause));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.directory
    }

    pub fn put(&self, id: &RunId, values: &SensitiveInputs) -> Result<(), StoreError> {
        let path = self.directory.join(id.as_str());
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(&serde_json::to_vec(values)?))
            .map_err(StoreError::during("write", path))
    }

    pub fn get(&self, id: &RunId) -> Option<SensitiveInputs> {
        serde_json::from_slice(&fs::read(self.directory.join(id.as_str())).ok()?).ok()
    }

    pub fn size(&self, id: &RunId) -> u64 {
        fs::metadata(self.directory.join(id.as_str())).map_or(0, |file| file.len())
    }

    pub fn remove(&self, id: &RunId) {
        if let Err(error) = disk::remove_file(&self.directory.join(id.as_str())) {
            tracing::warn!(run_id = %id, "cannot remove the run's pending values: {error}");
        }
    }

    pub fn ids(&self) -> Vec<RunId> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }
}
