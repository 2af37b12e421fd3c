//! The names that a run may not take in /tmp. The user's own programs look for each there, and trust what they find:
//! a server's socket, cached code, or the settings for a project below /tmp. Pure.

use std::path::Path;

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::model::{Access, PathRule};

/// Hidden names are mostly settings, so only these are free: the JVM's, postgres's, and libraries' random ones.
const FREE_HIDDEN: [&str; 4] = [".attach_pid", ".java_pid", ".s.PGSQL.", ".tmp"];

/// How the names of sockets and caches begin.
const PREFIXES: [&str; 18] = [
    "bun-node",
    "bunx-",
    "claude-",
    "emacs",
    "hsperfdata_",
    "jest_",
    "krb5cc",
    "metro-cache",
    "node-compile-cache",
    "nvim.",
    "pinfold-",
    "pytest-of-",
    "tmux-",
    "torchinductor_",
    "tsx-",
    "uscreens",
    "v8-compile-cache",
    "vscode-",
];

/// What tools look for in each parent of a project, without its extensions.
const PROJECT_FILES: [&str; 10] = [
    "AGENTS",
    "CLAUDE",
    "Cargo",
    "Directory",
    "GEMINI",
    "Gemfile",
    "conftest",
    "mise",
    "node_modules",
    "rust-toolchain",
];
const PROJECT_ENDINGS: [&str; 9] = [
    ".config.cjs",
    ".config.js",
    ".config.mjs",
    ".config.ts",
    ".gradle",
    ".gradle.kts",
    "go.work",
    "package.json",
    "pyproject.toml",
];

pub fn is_reserved(name: &str) -> bool {
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if name.starts_with('.') {
        return !starts_with(&FREE_HIDDEN);
    }
    // An agent often names a log after the tool that wrote it.
    if [".log", ".txt", ".out"].iter().any(|end| name.ends_with(end)) {
        return false;
    }
    let stem = name.split_once('.').map_or(name, |(stem, _)| stem);
    starts_with(&PREFIXES)
        || PROJECT_FILES.contains(&stem)
        || PROJECT_ENDINGS.iter().any(|end| name.ends_with(end))
}

/// The names that a `deny` rule is on or inside. A plan lacks those rules, since no grant is above them.
pub fn denied_by(rules: &[PathRule]) -> Result<GlobSet, globset::Error> {
    let mut names = GlobSetBuilder::new();
    for rule in rules.iter().filter(|rule| rule.access == Access::Deny) {
        if let Ok(inside) = Path::new(&rule.path).strip_prefix("/tmp") {
            let name = inside.iter().next().map_or("*".into(), |name| name.to_string_lossy());
            // Braces that hold a slash have been cut in two, and could stand for any name.
            names.add(Glob::new(&name).or_else(|_| Glob::new("*"))?);
        }
    }
    names.build()
}
