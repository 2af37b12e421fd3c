//! The real agent CLIs and their SDKs at their pinned versions, and installing them. `cargo xtask agents` compiles this file too.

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

pub const CLAUDE_SDK: &str = "@anthropic-ai/claude-agent-sdk@0.3.358";
pub const PYTHON_SDK: &str = "claude-agent-sdk==0.2.205";
pub const CODEX_SDK: &str = "@openai/codex-sdk@0.169.0";

const NPM: &str = "npm install --ignore-scripts --no-audit --no-fund --prefix";
const PIP: &str = "/usr/bin/python3 -m pip install --only-binary=:all: --target";

pub fn package(adapter: &str) -> &'static str {
    PACKAGES.iter().find(|(name, _)| *name == adapter).expect("a built-in adapter").1
}

/// Returns the CLI's own directory under `agents`.
pub fn install(agents: &Path, adapter: &str) -> io::Result<PathBuf> {
    install_package(agents, package(adapter))
}

/// Returns the package's own directory under `top`. No script of any package is run.
pub fn install_package(top: &Path, package: &str) -> io::Result<PathBuf> {
    install_with(top, package, NPM)
}

/// An SDK without the CLI that it brings along, where its package lets that be left out.
pub fn install_sdk(top: &Path, package: &str) -> io::Result<PathBuf> {
    if package == PYTHON_SDK {
        install_with(top, package, PIP)
    } else {
        install_with(top, package, &NPM.replace("install", "install --omit=optional"))
    }
}

fn install_with(top: &Path, package: &str, installer: &str) -> io::Result<PathBuf> {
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
        let words: Vec<_> = installer.split(' ').collect();
        let done = Command::new(words[0]).args(&words[1..]).arg(&prefix).arg(package).output()?;
        if !done.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&done.stderr)));
        }
        fs::write(marker, "")?;
    }
    Ok(prefix)
}
