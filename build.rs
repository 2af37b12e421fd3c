//! Records the commit that the binary is built from, for `/healthz`.

use std::{path::Path, process::Command};

fn main() {
    // Outside a checkout of its own, git would report whatever repository the sources were unpacked into.
    let checkout = Path::new(".git").exists();
    let git = checkout
        .then(|| Command::new("git").args(["rev-parse", "--short=12", "HEAD"]).output().ok())
        .flatten();
    let sha = git.filter(|git| git.status.success()).and_then(|git| String::from_utf8(git.stdout).ok());
    println!("cargo::rustc-env=PINFOLD_GIT_SHA={}", sha.as_deref().map_or("unknown", str::trim));
    let moves_with_head = ".git/logs/HEAD";
    println!(
        "cargo::rerun-if-changed={}",
        if Path::new(moves_with_head).exists() { moves_with_head } else { "build.rs" }
    );
}
