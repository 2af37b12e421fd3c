//! A private pinfold in a temporary directory.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use tempfile::TempDir;

/// Dropping it shuts its daemon down and removes it.
pub struct Scratch {
    binary: PathBuf,
    directory: TempDir,
}

impl Scratch {
    pub fn new(binary: &Path) -> Result<Self> {
        // On a disk, as a real daemon's state is: /tmp may be in memory, where a sync costs nothing.
        let scratch = Self {
            binary: binary.into(),
            directory: tempfile::Builder::new().prefix("pinfold").tempdir_in("/var/tmp")?,
        };
        [scratch.home(), scratch.workspace()].into_iter().try_for_each(fs::create_dir)?;
        Ok(scratch)
    }

    /// `PINFOLD_HOME`.
    pub fn home(&self) -> PathBuf {
        self.directory.path().join("pinfold")
    }

    pub fn socket(&self) -> PathBuf {
        self.home().join("pinfold.sock")
    }

    /// Leaves the directory in place, for a look at what went wrong.
    pub fn keep(&mut self) -> &Path {
        self.directory.disable_cleanup(true);
        self.directory.path()
    }

    pub fn workspace(&self) -> PathBuf {
        self.directory.path().join("workspace")
    }

    /// The binary, in the workspace, with an environment that leads to this daemon alone.
    pub fn pinfold(&self) -> Command {
        self.command(&self.binary)
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("PINFOLD_HOME", self.home());
        command.current_dir(self.workspace()).stdin(Stdio::null());
        command
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.pinfold().arg("shutdown").output();
    }
}
