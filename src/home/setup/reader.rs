//! The state of one reading of a run's settings, and the ways in which it opens the user's files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

use crate::{
    home::{OwnEntry, RunHome, layout},
    ipc::launch::Launch,
    model::{AgentSpec, Credential, Env, HostPattern, SettingsSource},
    workspace::{
        Workspace,
        git_config::user::view::{HostFile, View},
    },
};

pub const MAX_FILE: u64 = 4 << 20;
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Setup {
    /// The run's own entries of its home, by paths from there.
    pub files: BTreeMap<PathBuf, OwnEntry>,
    /// To grant for reading.
    pub grants: Vec<PathBuf>,
    /// Files among those to hide again, since they hold a secret.
    pub hidden: Vec<PathBuf>,
    /// Directories of programs that need the rest of their installation.
    pub program_directories: Vec<PathBuf>,
    /// Each with its value, which the proxy is to hold.
    pub credentials: Vec<(Credential, String)>,
    /// Where the settings send the CLI's own keys.
    pub provider_hosts: Vec<HostPattern>,
    /// Whether the settings give the CLI a key, or a provider that may need none.
    pub has_credential: bool,
    pub env: Env,
    pub warnings: Vec<String>,
}

/// A file that the run cannot have, and why.
pub struct Unread(pub PathBuf, pub String);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot apply {path:?}, because {why}. It may forbid something, so the agent does not start without it; mend \
     it, or leave out all of your own set-up with `--settings none`"
)]
pub struct UnreadableRules {
    path: PathBuf,
    why: String,
}

impl From<Unread> for UnreadableRules {
    fn from(Unread(path, why): Unread) -> Self {
        Self { path, why }
    }
}

/// A path that one of the user's configs names.
pub struct Mention {
    pub written: String,
    pub role: Role,
    /// The config, as the user has it and as the run does.
    pub config: PathBuf,
    pub in_home: PathBuf,
    pub is_trusted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A word of a command.
    Word,
    /// The directory of a program's sources.
    Package,
    /// Text for the model.
    Document,
}

pub struct Reader<'a> {
    pub(super) launch: &'a Launch,
    pub(super) agent: &'a AgentSpec,
    pub(super) workspace: &'a Workspace,
    pub(super) home: &'a RunHome,
    pub(super) view: View<'a>,
    /// Whether a directory holds too much to be granted, as the user's home does.
    pub(super) is_too_wide: &'a dyn Fn(&Path) -> bool,
    /// The variables that the user's settings give the CLI.
    pub(super) variables: Env,
    pub(super) mentions: Vec<Mention>,
    /// How many entries of the user's directories have been looked at.
    pub(super) surveyed: usize,
    pub(super) setup: Setup,
}

impl<'a> Reader<'a> {
    pub fn new(
        launch: &'a Launch,
        agent: &'a AgentSpec,
        workspace: &'a Workspace,
        home: &'a RunHome,
        view: View<'a>,
        is_too_wide: &'a dyn Fn(&Path) -> bool,
    ) -> Self {
        let (variables, mentions, setup) = Default::default();
        Self { launch, agent, workspace, home, view, is_too_wide, variables, mentions, surveyed: 0, setup }
    }

    /// Where the CLI looks for `path` outside a run.
    pub(super) fn users_path(&self, path: &Path) -> PathBuf {
        for (variable, start, then) in layout::of(self.home.cli).moved_by {
            if let Ok(rest) = path.strip_prefix(start)
                && let Some(value) = self.launch.values.config_dirs.get(variable).filter(|it| !it.is_empty())
            {
                let moved = format!("{value}{then}");
                let top = match in_home(&moved) {
                    Some(rest) => self.view.real_home.join(rest),
                    None => self.workspace.cwd.join(moved),
                };
                return top.join(rest).components().collect();
            }
        }
        self.view.real_home.join(path).components().collect()
    }

    /// The user's version of `path`, if they have one and the run is to get it.
    pub(super) fn users(&self, path: &Path) -> Result<Option<HostFile>, Unread> {
        if self.agent.settings_from != Some(SettingsSource::User) {
            return Ok(None);
        }
        let path = self.users_path(path);
        let found = self.find(&path, true)?;
        // To the search above, a broken link or a closed directory is nothing there.
        match fs::metadata(&path) {
            Err(error) if found.is_none() && path.is_symlink() => {
                Err(Unread(path, format!("it is a link that leads nowhere: {error}")))
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                Err(Unread(path, error.to_string()))
            }
            _ => Ok(found),
        }
    }

    /// The private home's version of `path`, if no run can have written it.
    pub(super) fn private(&self, path: &Path) -> Result<Option<HostFile>, Unread> {
        if self.agent.settings.keys().any(|setting| Path::new(setting) == path) {
            self.find(&self.home.shared.join(path), false)
        } else {
            Ok(None)
        }
    }

    pub(super) fn find(&self, path: &Path, is_users_choice: bool) -> Result<Option<HostFile>, Unread> {
        match self.view.find(path, is_users_choice) {
            Some(HostFile { withheld: Some(why), .. }) => Err(Unread(path.into(), why.into())),
            found => Ok(found),
        }
    }

    /// The path itself, or with a `*` in its name, each of the user's files that matches.
    pub(super) fn matches(&self, pattern: &str) -> Vec<PathBuf> {
        let Some((directory, end)) = pattern.split_once('*') else { return vec![pattern.into()] };
        let entries = fs::read_dir(self.users_path(directory.as_ref())).into_iter().flatten().flatten();
        let names =
            entries.map(|entry| entry.file_name()).filter(|name| name.to_string_lossy().ends_with(end));
        names.map(|name| Path::new(directory).join(name)).collect()
    }

    pub(super) fn put(&mut self, path: &Path, entry: OwnEntry) {
        self.setup.files.insert(path.components().collect(), entry);
    }

    pub(super) fn warn(&mut self, warning: String) {
        let warnings = &mut self.setup.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        } else if warnings.len() == MAX_WARNINGS {
            warnings.push("more of your own set-up does not apply, for reasons like those above".into());
        }
    }

    pub(super) fn warn_of(&mut self, Unread(path, why): Unread) {
        self.warn(format!("the agent does not get {path:?}, because {why}"));
    }
}

pub fn read(file: &HostFile, limit: u64) -> Result<Vec<u8>, Unread> {
    file.read(limit).map_err(|why| Unread(file.path().into(), why))
}

/// The rest of a path that starts at the home, as a shell or a CLI spells that.
pub fn in_home(written: &str) -> Option<&str> {
    ["~/", "$HOME/", "${HOME}/", "{env:HOME}/"].iter().find_map(|start| written.strip_prefix(start))
}

/// `path` without `.` and `..`, unless it leaves the directory that it starts in.
pub fn inside(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    plain.file_name().is_some().then_some(plain)
}
