//! `cargo xtask darwin`: clippy for the systems that the tests do not run on. Nothing is linked or run.

use std::{env, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::host::{self, run};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "aarch64-unknown-linux-gnu"];
/// The newest for which conda-forge has both targets.
const CONDA_RUST: &str = "1.94.0";

pub fn main() -> Result<()> {
    // Apart from the usual build, which may be by another compiler.
    let cache = host::target_dir().join("cross");
    let mut cargo = if host::has("micromamba") { from_conda(&cache)? } else { from_rustup()? };
    // xtask itself is for Linux alone.
    cargo.args(["clippy", "--package", "pinfold", "--all-targets", "--locked"]);
    // With optimised macros, the check would take twice as long.
    cargo.args(host::UNOPTIMISED).arg("--target-dir").arg(cache.join("build"));
    for target in TARGETS {
        // SQLite's C is not needed for a check, so `true` stands in for the target's compiler.
        let tools = ["CC", "AR"].map(|tool| (format!("{tool}_{}", target.replace('-', "_")), "true"));
        cargo.args(["--target", target]).envs(tools);
    }
    run(cargo.args(["--", "--deny", "warnings"]))
}

fn from_rustup() -> Result<Command> {
    run(Command::new("rustup").args(["target", "add"]).args(TARGETS))
        .context("this task needs micromamba or rustup")?;
    Ok(host::cargo())
}

fn from_conda(cache: &Path) -> Result<Command> {
    let prefix = cache.join(format!("rust-{CONDA_RUST}"));
    let parts = TARGETS.iter().chain(&[HOST]).map(|target| format!("rust-std-{target}"));
    let packages = parts.chain(["rust".into()]).map(|package| format!("{package}={CONDA_RUST}"));
    host::conda_install(&prefix, packages)?;
    let bin = prefix.join("bin");
    let search = env::var_os("PATH").unwrap_or_default();
    // Not `cargo clippy`, which would prefer rustup's.
    let mut cargo = Command::new(bin.join("cargo-clippy"));
    cargo.env("PATH", env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&search)))?);
    cargo.env("CARGO", bin.join("cargo")).env("RUSTC", bin.join("rustc"));
    cargo.env(format!("CARGO_TARGET_{}_LINKER", HOST.to_uppercase().replace('-', "_")), "cc");
    Ok(cargo)
}

const HOST: &str =
    if cfg!(target_arch = "aarch64") { "aarch64-unknown-linux-gnu" } else { "x86_64-unknown-linux-gnu" };
