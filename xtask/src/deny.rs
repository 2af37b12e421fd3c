//! `cargo xtask deny`: holds every dependency to the licences and sources in `deny.toml`.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::host::{self, run};

const CARGO_DENY: &str = "0.19.0";

pub fn main() -> Result<()> {
    // Building it takes minutes, and conda-forge has it ready.
    let tool =
        if host::has("micromamba") { from_conda()? } else { host::cargo_tool("cargo-deny", CARGO_DENY)? };
    run(Command::new(tool).args(["--locked", "--workspace", "check", "licenses", "sources"]))
}

fn from_conda() -> Result<PathBuf> {
    let prefix = host::target_dir().join(format!("tools/conda-cargo-deny-{CARGO_DENY}"));
    host::conda_install(&prefix, [format!("cargo-deny={CARGO_DENY}")])?;
    Ok(prefix.join("bin/cargo-deny"))
}
