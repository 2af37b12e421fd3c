//! `cargo xtask types`: type checks of what is not Rust. `cargo xtask sdk` checks the client packages.

use std::process::Command;

use anyhow::Result;

use crate::{
    agents,
    host::{self, run},
    venv,
};

const MYPY: &str = "mypy==2.5.0";
/// Checked together, so no two of their files can have the same name.
const PYTHON: [&str; 3] = ["xtask/src/bench", "xtask/src/conformance", "xtask/src/vm/guest"];
const TYPESCRIPT: &str = "typescript@5.9.3";

pub fn check() -> Result<()> {
    host::install(&[("node", "nodejs"), ("npm", "npm")])?;
    python()?;
    console()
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
