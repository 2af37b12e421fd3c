//! The state of one search for what tools need, and the ways in which it looks at the user's files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    model::Env,
    sandbox::resolve::Seed,
    workspace::{
        Workspace,
        git_config::user::view::{View, Visibility, is_in_reach},
        walk::walk,
    },
};

/// Of one pattern, such as a manager's versions or the user's gems.
const MAX_MATCHES: usize = 4096;
const MAX_FILE: u64 = 1 << 20;

/// Directories on a `PATH` that also hold what is no tool.
const SHARED: [&str; 9] =
    ["/", "/tmp", "/var/tmp", "/run", "/var", "/private", "/private/tmp", "/private/var/tmp", "/private/var"];

/// The variables that move a part of the home.
const XDG: [(&str, &str); 4] = [
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
    (".cache", "XDG_CACHE_HOME"),
];

#[derive(Default)]
pub struct Needs {
    /// To grant for reading.
    pub paths: Vec<PathBuf>,
    /// Files among those to hide again.
    pub secrets: Vec<PathBuf>,
    /// Variables that tell a tool where it would have looked under the real home.
    pub env: Env,
    /// For what no variable can say.
    pub seeds: Vec<(PathBuf, Seed)>,
    pub mise_config: Option<String>,
    pub has_uv: bool,
    /// Where pnpm keeps its store outside a run, if the run has pnpm.
    pub pnpm_store: Option<PathBuf>,
    /// Files that the host runs code from without asking, each a directory and a pattern under it.
    pub trusted_configs: Vec<(PathBuf, &'static Path)>,
    pub warnings: Vec<String>,
}

pub struct Search<'a> {
    pub env: &'a Env,
    /// The caller's variables that say where tools are. The run does not get them as they are.
    pub offered: &'a Env,
    pub workspace: &'a Workspace,
    /// An agent may have made whatever is under one of these.
    pub writable: &'a [PathBuf],
    /// Says that a rule already decides a directory, which is then not looked into.
    pub is_decided: &'a dyn Fn(&Path) -> bool,
    pub visibility: &'a dyn Fn(&Path) -> Visibility,
    /// The real directories of programs that no agent could have written.
    pub on_path: Vec<PathBuf>,
    pub seen: Vec<PathBuf>,
    pub needs: Needs,
}

pub fn is_too_wide(path: &Path, real_homes: &[PathBuf]) -> bool {
    real_homes.iter().any(|home| home.starts_with(path))
        || SHARED.iter().any(|shared| path == Path::new(shared))
}

impl<'a> Search<'a> {
    pub fn is_too_wide(&self, path: &Path) -> bool {
        is_too_wide(path, &self.workspace.real_homes)
    }

    pub fn real_home(&self) -> Option<&'a Path> {
        self.workspace.real_homes.first().map(PathBuf::as_path)
    }

    /// The run's own value, or else the caller's.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.env.get(name).or(self.offered.get(name)).filter(|value| !value.is_empty())
    }

    /// An absolute path, or one that starts with `~`.
    pub fn path(&self, written: &str) -> Option<PathBuf> {
        match Path::new(written).strip_prefix("~") {
            Ok(rest) => Some(self.real_home()?.join(rest)),
            Err(_) => Path::new(written).is_absolute().then(|| written.into()),
        }
    }

    /// Where a tool looks outside a run: where `variable` says, or else at `usual`, a path from the home.
    pub fn place(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        if let Some(named) = self.variable(variable) {
            return self.path(named);
        }
        for (part, variable) in XDG {
            if let Ok(rest) = Path::new(usual).strip_prefix(part)
                && let Some(moved) = self.variable(variable).and_then(|named| self.path(named))
            {
                return Some(moved.join(rest));
            }
        }
        Some(self.real_home()?.join(usual))
    }

    /// Whether `directory` exists, is one that only the user has chosen and filled, and is not denied.
    pub fn is_users(&self, directory: &Path) -> bool {
        let walked = walk(directory);
        walked.found.as_ref().is_ok_and(|found| found.is_dir)
            && !is_in_reach(&walked, self.writable)
            && !self.is_too_wide(&walked.real)
            && (self.visibility)(&walked.real) != Visibility::Denied
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.on_path.iter().any(|directory| directory.join(name).exists())
    }

    pub fn point(&mut self, variable: &str, place: &Path) {
        self.needs.env.set(variable, place.to_string_lossy());
    }

    /// The paths under `top` that match `pattern`, in order. A part of it is a name, or ends with `*`.
    pub fn matches(&mut self, top: &Path, pattern: &str) -> Vec<PathBuf> {
        let mut found = vec![top.to_owned()];
        for part in pattern.split('/') {
            let Some(start) = part.strip_suffix('*') else {
                found = found.iter().map(|path| path.join(part)).filter(|path| path.exists()).collect();
                continue;
            };
            let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
            let is_match = |entry: &fs::DirEntry| {
                entry
                    .file_name()
                    .to_str()
                    .is_some_and(|name| name.starts_with(start) && !name.starts_with('.'))
            };
            found = entries.filter(is_match).map(|entry| entry.path()).take(MAX_MATCHES + 1).collect();
            if found.len() > MAX_MATCHES {
                found.pop();
                self.needs.warnings.push(format!(
                    "{top:?} has more than {MAX_MATCHES} of {pattern}, so the run's tools may miss some; remove those \
                     that you do not use"
                ));
            }
        }
        found.sort();
        found
    }

    /// The text of one of the user's files, or why the run cannot have it. `None` if there is no such file.
    pub fn read(&self, path: &Path) -> Option<Result<String, String>> {
        let real_home = self.real_home().unwrap_or("/".as_ref());
        let file =
            View { real_home, visibility: self.visibility, writable: self.writable }.find(path, true)?;
        let bytes = file.withheld.map_or_else(|| file.read(MAX_FILE), |why| Err(why.into()));
        Some(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()))
    }

    /// As [`Self::read`], with a warning in place of an error.
    pub fn read_or_warn(&mut self, path: &Path) -> Option<String> {
        self.read(path)?.map_err(|why| self.warn_of(path, &why)).ok()
    }

    pub fn warn_of(&mut self, path: &Path, why: &str) {
        self.needs.warnings.push(format!(
            "the run's tools do not get {path:?}, and may work differently than outside, because {why}"
        ));
    }

    /// The directories above the workspace, from the top down. Managers look in each for a file that names a version.
    pub fn above_workspace(&self) -> Vec<&'a Path> {
        let mut above: Vec<_> = self.workspace.path.ancestors().skip(1).collect();
        above.reverse();
        above
    }

    /// An earlier run with a wider workspace could have made such a file a link to any other.
    pub fn is_version_file(&mut self, path: &Path) -> bool {
        if !path.is_file() {
            return false;
        }
        let name = |path: &Path| Some(path.file_name()?.to_str()?.trim_start_matches('.').to_owned());
        let is_plain = name(&walk(path).real) == name(path);
        if !is_plain {
            self.warn_of(path, "it is a link to a file of another name");
        }
        is_plain
    }
}
