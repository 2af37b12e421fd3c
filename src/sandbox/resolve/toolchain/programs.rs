//! Follows `PATH` to the installations that its programs belong to.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use super::search::Search;
use crate::workspace::walk::walk;

/// Bound the work that a caller's `PATH` can cause.
const MAX_ENTRIES: usize = 64;
const MAX_LINKS: usize = 256;

/// Beside `bin`, in an installation's prefix: nvm, conda, Homebrew, a venv, a JDK, Maven.
const PREFIX: [&str; 16] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "ssl",
    "conf",
    "jmods",
    "jre",
    "release",
    "boot",
    "pyvenv.cfg",
    "conda-meta",
    "Cellar",
    "opt",
    "plugins",
];
/// Beside Go's own `bin`. Beside the one that `go install` fills, `src` and `pkg` hold the user's sources.
const GO_ROOT: [&str; 4] = ["pkg", "src", "go.env", "VERSION"];
/// In a prefix.
const SECRETS: [&str; 5] =
    ["etc/npmrc", "pip.conf", ".condarc", "conda-meta/state", "etc/conda/activate.d/env_vars.sh"];

pub fn is_program(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok() && path.is_file()
}

impl Search<'_> {
    pub fn programs(&mut self) {
        let entries = self.env.get("PATH").unwrap_or_default().split(':').map(Path::new);
        for entry in entries.filter(|entry| entry.is_absolute()).take(MAX_ENTRIES) {
            self.directory(entry);
        }
        // Maven and Gradle prefer this to the `java` on `PATH`.
        if let Some(home) = self.env.get("JAVA_HOME").and_then(|home| self.path(home))
            && is_program(&home.join("bin/java"))
        {
            self.directory(&home.join("bin"));
        }
    }

    /// Grants a directory of programs, and the rest of their installations.
    pub fn directory(&mut self, entry: &Path) {
        let real = walk(entry).real;
        // Version managers link `current` to a version. A `bin` that leads to `.ssh` is an agent's doing.
        if real.file_name() != entry.file_name()
            || self.is_too_wide(&real)
            || !real.is_dir()
            || self.seen.len() == 2 * MAX_ENTRIES
        {
            return;
        }
        self.needs.paths.push(entry.into());
        if !self.writable.iter().any(|top| real.starts_with(top)) && !self.on_path.contains(&real) {
            self.on_path.push(real.clone());
        }
        if (self.is_decided)(&real) || self.seen.contains(&real) {
            return;
        }
        self.seen.push(real.clone());
        let (Some(prefix), name) = (real.parent(), real.file_name().and_then(|name| name.to_str())) else {
            return;
        };
        match name {
            _ if self.is_too_wide(prefix) => {}
            // The root of pyenv, rbenv, nodenv, asdf or mise, which holds nothing else.
            Some("shims") if ["versions", "installs"].iter().any(|part| prefix.join(part).is_dir()) => {
                self.needs.paths.push(prefix.into());
                self.versions(
                    prefix,
                    if prefix.join("installs").is_dir() { "installs/*/*" } else { "versions/*" },
                );
            }
            // ~/.local/share is where programs keep the user's data.
            Some("bin") if prefix.ends_with(".local") => self.needs.paths.push(prefix.join("lib")),
            Some("bin") => {
                let go_root: &[&str] = if prefix.join("pkg/tool").is_dir() { &GO_ROOT } else { &[] };
                self.needs.paths.extend(PREFIX.iter().chain(go_root).map(|part| prefix.join(part)));
                self.hide_secrets(prefix);
            }
            // With an environment active, or none, this is all that `PATH` has of conda's base.
            Some("condabin") if prefix.join("conda-meta").is_dir() => {
                self.directory(&prefix.join("bin"));
                self.needs.paths.extend(["envs", "etc/profile.d"].map(|part| prefix.join(part)));
                self.versions(prefix, "envs/*");
            }
            _ => {}
        }
        self.linked_programs(&real);
    }

    /// For the prefixes that match `pattern` in a manager's `root`. One may be a link to an installation elsewhere.
    pub fn versions(&mut self, root: &Path, pattern: &str) {
        if !self.is_users(root) {
            return;
        }
        let real_root = walk(root).real;
        for version in self.matches(root, pattern) {
            if !version.is_symlink() {
                self.hide_secrets(&version);
                continue;
            }
            let real = walk(&version).real;
            if real.starts_with(&real_root) {
                continue;
            }
            let mut entries = fs::read_dir(&real).into_iter().flatten().flatten().take(MAX_LINKS);
            if real.join("bin").is_dir() {
                self.directory(&version.join("bin"));
            } else if !self.is_too_wide(&real) && entries.any(|entry| is_program(&entry.path())) {
                self.needs.paths.push(version);
            }
        }
    }

    fn hide_secrets(&mut self, prefix: &Path) {
        self.needs.secrets.extend(SECRETS.iter().map(|file| prefix.join(file)).filter(|file| file.is_file()));
    }

    /// pipx, uv and a venv put links in `bin`, which lead to the `bin` of another installation. Those of npm, Yarn
    /// and Bun lead to a package, which needs the packages beside it.
    fn linked_programs(&mut self, bin: &Path) {
        let entries = fs::read_dir(bin).into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let is_users = self.on_path.iter().any(|directory| directory == bin);
        let mut followed: Vec<PathBuf> = Vec::new();
        for link in links.take(MAX_LINKS) {
            let program = walk(&link.path()).real;
            let packages = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
            if let Some(packages) = packages.filter(|_| is_users) {
                self.needs.paths.extend([packages.into(), link.path()]);
                continue;
            }
            match program.parent().filter(|parent| *parent != bin && parent.ends_with("bin")) {
                Some(other) => {
                    if !followed.iter().any(|known| known == other) {
                        followed.push(other.into());
                        self.directory(other);
                    }
                    // For the links on the way, such as `current` or uv's `cpython-3.12`.
                    if is_users && is_program(&program) {
                        self.needs.paths.push(link.path());
                    }
                }
                None if is_program(&program) => self.needs.paths.push(link.path()),
                None => {}
            }
        }
    }
}
