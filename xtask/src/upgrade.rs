//! `cargo xtask upgrade`: builds the last release, and runs the tests in `tests/e2e/upgrade.rs` with it.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};

use crate::{
    host::{self, cargo, run},
    test,
};

/// The commit of the last release.
const RELEASE: &str = "1d78983";

pub fn main() -> Result<()> {
    host::install(&[("bwrap", "bubblewrap"), ("curl", "curl")])?;
    let release = build_release()?;
    run(Command::new(test::end_to_end_tests()?)
        .args(["--ignored", "upgrade::"])
        .env("PINFOLD_TEST_RELEASE", release))
}

/// The source of the last release, from this repository's history.
pub fn release_source() -> Result<PathBuf> {
    let source = host::target_dir().join(format!("released-{RELEASE}"));
    if !source.exists() {
        fs::create_dir_all(host::target_dir())?;
        let unpacked = tempfile::tempdir_in(host::target_dir())?;
        let archive = unpacked.path().join("source.tar");
        run(Command::new("git").args(["archive", "--output"]).arg(&archive).arg(RELEASE))
            .context("the last release is not in this clone; fetch the whole history")?;
        run(Command::new("tar").arg("-xf").arg(&archive).current_dir(unpacked.path()))?;
        fs::rename(unpacked.keep(), &source)?;
    }
    Ok(source)
}

fn build_release() -> Result<PathBuf> {
    let source = release_source()?;
    // Apart from today's build, since cargo would take the two packages for one.
    let target = source.join("target");
    run(cargo()
        .args([
            "build",
            "--locked",
            "--package",
            "pinfold",
            "--config",
            "profile.dev.package.'*'.opt-level=0",
        ])
        .arg("--target-dir")
        .arg(&target)
        .current_dir(&source))?;
    Ok(target.join("debug/pinfold"))
}
