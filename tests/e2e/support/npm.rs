//! The real agent CLIs at their pinned versions, and installing them. `cargo xtask agents` compiles this file too.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

/// Each adapter's name, and its CLI's package.
pub const PACKAGES: [(&str, &str); 5] = [
    ("claude", "@anthropic-ai/claude-code@2.1.358"),
    ("codex", "@openai/codex@0.177.3"),
    ("copilot", "@github/copilot@1.0.102"),
    ("gemini", "@google/gemini-cli@0.72.0"),
    ("opencode", "opencode-ai@1.19.5"),
];

pub fn package(adapter: &str) -> &'static str {
    PACKAGES.iter().find(|(name, _)| *name == adapter).expect("a built-in adapter").1
}

/// Returns the CLI's own directory under `agents`.
pub fn install(agents: &Path, adapter: &str) -> io::Result<PathBuf> {
    install_package(agents, package(adapter))
}

/// Returns the package's own directory under `top`. No script of any package is run.
pub fn install_package(top: &Path, package: &str) -> io::Result<PathBuf> {
    let prefix = top.join(package.replace(['@', '/'], "_"));
    let marker = prefix.join("installed");
    if marker.exists() {
        return Ok(prefix);
    }
    fs::create_dir_all(&prefix)?;
    // Several tests may want it at once.
    let turn = File::open(&prefix)?;
    turn.lock()?;
    if !marker.exists() {
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]);
        let done = npm.arg(&prefix).arg(package).output()?;
        if !done.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&done.stderr)));
        }
        fs::write(marker, "")?;
    }
    Ok(prefix)
}
