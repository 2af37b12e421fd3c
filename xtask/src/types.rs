//! `cargo xtask types`: type checks of what is not Rust.

use std::{fs, process::Command};

use anyhow::Result;

use crate::{
    agents,
    host::{self, run},
    venv,
};

const MYPY: &str = "mypy==2.5.0";
/// Checked together, so no two of their files can have the same name.
const PYTHON: [&str; 4] =
    ["examples/python", "xtask/src/bench", "xtask/src/conformance", "xtask/src/vm/guest"];
const TYPESCRIPT: &str = "typescript@5.9.3";
const EXAMPLE: &str = "examples/typescript";

pub fn check() -> Result<()> {
    host::install(&[("node", "nodejs"), ("npm", "npm")])?;
    python()?;
    console()?;
    typescript_example()
}

fn python() -> Result<()> {
    run(Command::new(venv::with(MYPY)?.join("bin/python"))
        .args(["-m", "mypy", "--strict", "--cache-dir"])
        .arg(host::target_dir().join("tmp/mypy"))
        .args(PYTHON))
}

/// The console's scripts are served as they are written, with their types in comments.
fn console() -> Result<()> {
    let prefix = agents::npm::install_package(&host::target_dir().join("tmp"), TYPESCRIPT)?;
    run(Command::new("node")
        .arg(prefix.join("node_modules/typescript/bin/tsc"))
        .args(["--noEmit", "--allowJs", "--checkJs", "--strict", "--noUnusedLocals", "--project"])
        .arg(host::root().join("src/ui/assets")))
}

/// In a copy, with the example's own lock file and settings.
fn typescript_example() -> Result<()> {
    let copy = host::target_dir().join("tmp/example");
    fs::create_dir_all(&copy)?;
    for name in ["package.json", "package-lock.json", "tsconfig.json", "server.ts"] {
        fs::copy(host::root().join(EXAMPLE).join(name), copy.join(name))?;
    }
    let quietly = ["--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"];
    host::read(Command::new("npm").args(["ci", "--ignore-scripts"]).args(quietly).current_dir(&copy))?;
    run(Command::new("node").args(["node_modules/typescript/bin/tsc", "--noEmit"]).current_dir(&copy))
}
