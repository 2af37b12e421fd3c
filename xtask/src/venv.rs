//! Python tools, each in a virtual environment of its own under `target/`.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::host::{self, run};

/// Returns the environment that has `requirement`, which is `NAME==VERSION`, or several of those. Its Python is the system's, which every
/// user can run.
pub fn with(requirement: &str) -> Result<PathBuf> {
    let venv = host::target_dir().join("venv").join(requirement.replace("==", "-").replace([' ', '*'], "_"));
    let marker = venv.join("installed");
    if !marker.exists() {
        host::install(&[("/usr/share/doc/python3-venv", "python3-venv")])?;
        eprintln!("xtask: installing {requirement} in {}", venv.display());
        run(Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
        let mut pip = Command::new(venv.join("bin/pip"));
        run(pip
            .args(["install", "--quiet", "--no-compile", "--only-binary=:all:"])
            .args(requirement.split(' ')))?;
        fs::write(marker, "")?;
    }
    Ok(venv)
}
