//! `cargo xtask upgrade` and `semver`: this version against the last release.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    host::{self, cargo, run},
    test,
};

/// The commit of the last release.
const RELEASE: &str = "1d78983";
const SEMVER_CHECKS: &str = "0.51.0";
/// The one lint that Cargo.toml allows.
const NEW_FIELD: &str = "constructible_struct_adds_field:";
/// A program that was written against that release.
const PROGRAM: &str = "tests/program_for_0_1.rs";

/// Builds the last release, and runs the tests in `tests/e2e/upgrade.rs` with it.
pub fn upgrade() -> Result<()> {
    host::install(&[("bwrap", "bubblewrap"), ("curl", "curl")])?;
    let source = release_source()?;
    run(&mut cargo_in(&source, &source.join("target"), &["build", "--locked", "--package", "pinfold"]))?;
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
    let old = describe_api(&source, &source.join("target/api"))?;
    let new = describe_api(host::root(), &host::target_dir().join("api"))?;
    let checked = Command::new(tool)
        .args(["semver-checks", "--release-type", "minor", "--color", "never", "--baseline-rustdoc"])
        .arg(old)
        .arg("--current-rustdoc")
        .arg(new)
        .stderr(Stdio::inherit())
        .output()?;
    let report = String::from_utf8(checked.stdout)?;
    print!("{report}");
    // Given descriptions in place of a manifest, the tool does not read the manifest's list of allowed lints.
    let failures: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("--- failure ")).collect();
    let has_only_new_fields = matches!(failures[..], [only] if only.starts_with(NEW_FIELD));
    ensure!(checked.status.success() || has_only_new_fields, "the library's API has changed since {RELEASE}");
    println!("xtask: the API is the release's, with additions");
    Ok(())
}

/// Checks the program in `source`, and returns rustdoc's description of the library there. The tool could make that
/// itself, but would build every dependency once more.
fn describe_api(source: &Path, target: &Path) -> Result<PathBuf> {
    let in_source = |arguments: &[&str]| {
        let mut cargo = cargo_in(source, target, arguments);
        cargo.env("RUSTC_BOOTSTRAP", "pinfold");
        cargo
    };
    run(&mut in_source(&["check", "--locked", "--test", "program_for_0_1"]))?;
    run(in_source(&["rustdoc", "--locked", "--lib"]).args([
        "--",
        "-Z",
        "unstable-options",
        "--output-format=json",
        "--document-private-items",
        "--document-hidden-items",
        "--cap-lints=allow",
    ]))?;
    Ok(target.join("doc/pinfold.json"))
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

/// Each version needs a `target` of its own, since cargo would take the two packages for one.
fn cargo_in(source: &Path, target: &Path, arguments: &[&str]) -> Command {
    let mut cargo = cargo();
    cargo.args(arguments).args(host::UNOPTIMISED).current_dir(source).env("CARGO_TARGET_DIR", target);
    cargo
}
