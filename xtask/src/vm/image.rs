//! A guest's kernel and disk, built once and kept under `target/vm/`.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::host;

const RECIPE: &str = include_str!("image.sh");

pub struct Image(PathBuf);

impl Image {
    pub fn of(suite: &str, cache: &Path) -> Result<Self> {
        let mut recipe = DefaultHasher::new();
        RECIPE.hash(&mut recipe);
        let directory = cache.join(format!("{suite}-{:016x}", recipe.finish()));
        if !directory.exists() {
            eprintln!("xtask: building the {suite} guest");
            // Renamed only when it is whole, so that an interrupted build is not taken for an image.
            let building = tempfile::tempdir_in(cache)?;
            let mut script = Command::new(if host::is_root() { "env" } else { "sudo" });
            host::run(
                script.args(["sh", "xtask/src/vm/image.sh", suite, &apt_source()?]).arg(building.path()),
            )?;
            fs::rename(building.path(), &directory)?;
        }
        Ok(Self(directory))
    }

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    /// Makes a disk in `directory` for one use, with that directory's `checks/` packed into it.
    pub fn disk_in(&self, directory: &Path) -> Result<PathBuf> {
        let disk = directory.join("disk");
        host::run(Command::new("cp").arg("--sparse=always").arg(self.0.join("disk")).arg(&disk))?;
        host::run(
            Command::new("tar")
                .args(["--owner=0", "--group=0", "--mode=a+rX", "-cf", "checks.tar", "checks"])
                .current_dir(directory),
        )?;
        let mut debugfs = Command::new("/usr/sbin/debugfs");
        let output = debugfs
            .args(["-w", "-R", "write checks.tar checks.tar", "disk"])
            .current_dir(directory)
            .output()?;
        // It exits 0 whatever happens, and has more to say than its version only when it fails.
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(said.lines().count() <= 1, "cannot write to the guest's disk: {said}");
        Ok(disk)
    }
}

/// The Debian archive that this machine's apt uses.
fn apt_source() -> Result<String> {
    let sources = host::read(Command::new("apt-get").args([
        "indextargets",
        "--format=$(REPO_URI)",
        "Identifier: Packages",
        "Label: Debian",
    ]))?;
    let source = sources.lines().next();
    Ok(source.context("guests are built from this machine's Debian apt source, and it has none")?.into())
}
