//! `cargo xtask upgrade` and `semver`: this version against the last release.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    host::{self, cargo, run},
    test,
};

/// The commit of the last release.
const RELEASE: &str = "1d78983";
const SEMVER_CHECKS: &str = "0.51.0";
/// A program that was written against that release.
const PROGRAM: &str = "tests/program_for_0_1.rs";

/// Builds the last release, and runs the tests in `tests/e2e/upgrade.rs` with it.
pub fn upgrade() -> Result<()> {
    host::install(&[("bwrap", "bubblewrap"), ("curl", "curl")])?;
    let source = release_source()?;
    run(&mut cargo_in_release(&source, &["build", "--locked", "--package", "pinfold"]))?;
    let release = source.join("target/debug/pinfold");
    run(Command::new(test::end_to_end_tests()?)
        .args(["--ignored", "upgrade::"])
        .env("PINFOLD_TEST_RELEASE", release))
}

/// Compiles the program against both versions, and has cargo-semver-checks compare their APIs.
pub fn semver() -> Result<()> {
    let tool = host::cargo_tool("cargo-semver-checks", SEMVER_CHECKS)?;
    let source = release_source()?;
    fs::copy(PROGRAM, source.join(PROGRAM))?;
    let check = ["check", "--locked", "--workspace", "--test", "program_for_0_1"];
    run(&mut cargo_in_release(&source, &check))?;
    run(cargo().args(check))?;

    // The tool could make these itself, but would build every dependency again for each.
    let describe = ["rustdoc", "--locked", "--lib"];
    let as_json = [
        "--",
        "-Z",
        "unstable-options",
        "--output-format=json",
        "--document-private-items",
        "--document-hidden-items",
        "--cap-lints=allow",
    ];
    run(cargo_in_release(&source, &describe).args(as_json).env("RUSTC_BOOTSTRAP", "pinfold"))?;
    run(cargo().args(describe).args(as_json).env("RUSTC_BOOTSTRAP", "pinfold"))?;
    run(Command::new(tool)
        .args(["semver-checks", "--release-type", "minor", "--baseline-rustdoc"])
        .arg(source.join("target/doc/pinfold.json"))
        .arg("--current-rustdoc")
        .arg(host::target_dir().join("doc/pinfold.json")))
}

/// The source of the last release, from this repository's history.
fn release_source() -> Result<PathBuf> {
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

/// It builds apart from today's version, since cargo would take the two packages for one.
fn cargo_in_release(source: &Path, arguments: &[&str]) -> Command {
    let mut cargo = cargo();
    cargo
        .args(arguments)
        .args(host::UNOPTIMISED)
        .current_dir(source)
        .env("CARGO_TARGET_DIR", source.join("target"));
    cargo
}
