//! What the tools on a run's `PATH` need in order to work, although its `HOME` is not the one they were
//! installed in. Only parts that hold programs are named, never a whole directory that may hold tokens too.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{model::Env, workspace::walk::walk};

/// Bound the work that a caller's `PATH` can cause.
const MAX_ENTRIES: usize = 64;
const MAX_LINKS: usize = 256;

/// Beside `bin`, in an installation's prefix: nvm, conda, Homebrew, a venv, a JDK, Go.
const PREFIX: [&str; 14] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "ssl",
    "conf",
    "jmods",
    "pkg",
    "src",
    "go.env",
    "pyvenv.cfg",
    "Cellar",
    "opt",
];
/// Directories on a `PATH` that also hold what is no tool.
const SHARED: [&str; 9] =
    ["/", "/tmp", "/var/tmp", "/run", "/var", "/private", "/private/tmp", "/private/var/tmp", "/private/var"];

/// A program that keeps toolchains, and nothing else, in a directory away from itself.
struct Manager {
    program: &'static str,
    /// Names that directory, which is otherwise `in_home`.
    variable: &'static str,
    in_home: &'static str,
    /// A directory in it, by which it is known.
    holds: &'static str,
}

const MANAGERS: [Manager; 2] = [
    Manager { program: "rustup", variable: "RUSTUP_HOME", in_home: ".rustup", holds: "toolchains" },
    Manager {
        program: "uv",
        variable: "UV_PYTHON_INSTALL_DIR",
        in_home: ".local/share/uv/python",
        holds: "",
    },
];

#[derive(Default)]
pub struct Needs {
    pub paths: Vec<PathBuf>,
    /// Variables that tell a tool where it would have looked under the real home.
    pub env: Env,
}

struct Search<'a> {
    env: &'a Env,
    real_homes: &'a [PathBuf],
    writable: &'a [PathBuf],
    is_decided: &'a dyn Fn(&Path) -> bool,
    seen: Vec<PathBuf>,
    needs: Needs,
}

/// `is_decided` says that a rule already decides a directory, which is then not looked into. An agent may have
/// made whatever is under one of `writable`.
pub fn needs(
    env: &Env,
    real_homes: &[PathBuf],
    writable: &[PathBuf],
    is_decided: &dyn Fn(&Path) -> bool,
) -> Needs {
    let mut search =
        Search { env, real_homes, writable, is_decided, seen: Vec::new(), needs: Needs::default() };
    let entries =
        env.get("PATH").unwrap_or_default().split(':').map(Path::new).filter(|entry| entry.is_absolute());
    for entry in entries.take(MAX_ENTRIES) {
        search.directory(entry);
    }
    search.needs
}

pub fn is_too_wide(path: &Path, real_homes: &[PathBuf]) -> bool {
    real_homes.iter().any(|home| home.starts_with(path))
        || SHARED.iter().any(|shared| path == Path::new(shared))
}

impl Search<'_> {
    fn is_too_wide(&self, path: &Path) -> bool {
        is_too_wide(path, self.real_homes)
    }

    fn directory(&mut self, entry: &Path) {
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
        if !self.writable.iter().any(|top| real.starts_with(top)) {
            for manager in MANAGERS.iter() {
                if real.join(manager.program).exists() {
                    self.manager(manager);
                }
            }
        }
        if (self.is_decided)(&real) || self.seen.contains(&real) {
            return;
        }
        self.seen.push(real.clone());
        let (Some(prefix), name) = (real.parent(), real.file_name().and_then(|name| name.to_str())) else {
            return;
        };
        let parts: &[&str] = match name {
            _ if self.is_too_wide(prefix) => &[],
            // The root of pyenv, rbenv, nodenv, asdf or mise, which holds nothing else.
            Some("shims") if ["versions", "installs"].iter().any(|part| prefix.join(part).is_dir()) => &[""],
            // ~/.local/share is where programs keep the user's data.
            Some("bin") if prefix.ends_with(".local") => &["lib"],
            Some("bin") => &PREFIX,
            _ => &[],
        };
        self.needs.paths.extend(parts.iter().map(|part| prefix.join(part)));
        if name == Some("shims") && prefix.join("installs").is_dir() {
            self.point("ASDF_DATA_DIR", prefix.into());
        }
        self.linked_programs(&real);
    }

    fn manager(&mut self, Manager { variable, in_home, holds, .. }: &Manager) {
        let given = self.env.get(variable).map(PathBuf::from);
        let place = given.or(self.real_homes.first().map(|home| home.join(in_home)));
        if let Some(place) = place.filter(|place| place.is_absolute() && place.join(holds).is_dir()) {
            self.needs.paths.push(place.clone());
            self.point(variable, place);
        }
    }

    fn point(&mut self, variable: &str, place: PathBuf) {
        self.needs.env.set(variable, place.to_string_lossy());
    }

    /// pipx, uv and a venv put links in `bin`, which lead to the `bin` of another installation.
    fn linked_programs(&mut self, bin: &Path) {
        let entries = fs::read_dir(bin).into_iter().flatten().flatten();
        for link in
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).take(MAX_LINKS)
        {
            let program = walk(&link.path()).real;
            match program.parent().filter(|parent| *parent != bin && parent.ends_with("bin")) {
                Some(other) => self.directory(other),
                None if nix::unistd::access(&program, nix::unistd::AccessFlags::X_OK).is_ok()
                    && program.is_file() =>
                {
                    self.needs.paths.push(link.path());
                }
                None => {}
            }
        }
    }
}
