//! What the resolver is given, and what it returns.

use std::{
    collections::HashMap,
    fs::File,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use crate::{
    home::{RunHome, setup::Setup},
    model::{Env, Plan, UsersLogin},
    workspace::{
        FileId, Shortfall,
        git_config::user::{Stored, signing::Signer},
        held::NewGitFiles,
        inferred::KnownTops,
    },
};

/// What pinfold has made for a run.
pub struct Provided {
    /// The private home.
    pub home: PathBuf,
    /// For an agent CLI whose files pinfold knows.
    pub run_home: Option<RunHome>,
    /// For a backend that has no temporary directory of its own.
    pub temp_dir: Option<PathBuf>,
}

impl Provided {
    /// What `HOME` is in the run.
    pub fn home_inside(&self) -> &Path {
        self.run_home.as_ref().map_or(&self.home, |home| &home.path)
    }

    /// The home that has the CLI's transcripts.
    pub fn history(&self) -> &Path {
        self.run_home.as_ref().map_or(&self.home, |home| &home.history)
    }
}

pub struct Resolved {
    pub plan: Plan,
    pub handles: HashMap<PathBuf, OwnedFd>,
    /// The grants that have no handle, because there are many. All are [in place](Plan::in_place).
    pub unheld: HashMap<PathBuf, FileId>,
    /// Where the search for protected files fell short. With any, `protect` is a gap.
    pub unprotected: Vec<Shortfall>,
    /// What to watch for tampering: each a directory and a pattern under it.
    pub protected: Vec<(PathBuf, PathBuf)>,
    pub known_tops: KnownTops,
    /// The denied directories that cannot be entered. The others look empty.
    pub closed: Vec<PathBuf>,
    /// The matches of `protect` that a run may change in a private copy.
    pub to_copy: Vec<ProtectedMatch>,
    pub new_git_files: NewGitFiles,
    /// Defaults for variables that the run's tools need.
    pub env: Env,
    /// What those tools must find in the private home, by paths from there.
    pub seeds: Vec<(PathBuf, Seed)>,
    /// For a run with a home of its own. An entry of its `files` is seen by this run alone, and ends with the run.
    pub setup: Setup,
    /// Keeps other runs from removing the links in the private home's `.ssh`.
    pub ssh_lock: Option<File>,
    /// The text of mise's global config.
    pub mise_config: Option<String>,
    pub warnings: Vec<String>,
    /// The user's own login, if the run borrows it.
    pub login: Option<UsersLogin>,
    /// Those about how an adapter's CLI signs in, which the command line always shows.
    pub login_warnings: Vec<String>,
    /// For a run of an adapter.
    pub program: Option<Program>,
    /// Where pinfold's binary is inside, for the helpers that git starts.
    pub helper: Option<PathBuf>,
    pub git: ResolvedGit,
}

/// The user's git settings, as the run gets them.
#[derive(Default)]
pub struct ResolvedGit {
    /// The generated file that git takes for the system's. The run can read its directory.
    pub system_config: Option<PathBuf>,
    /// Whether git must not read the private home's `.gitconfig`, which has another run's settings.
    pub is_home_unfit: bool,
    /// The user's global ignore patterns, as they apply to the workspace.
    pub ignore: Vec<u8>,
    pub warnings: Vec<String>,
    /// The warnings that a script gives, by their number, if git comes to run it.
    pub notices: Vec<String>,
    pub signers: Vec<Signer>,
    /// Where an agent may have written files and links.
    pub writable: Vec<PathBuf>,
    /// The workspace's repository, if the run cannot write it.
    pub read_only: Option<PathBuf>,
    /// The command of git-lfs's filter.
    pub lfs_process: Option<String>,
    pub _home_lock: Option<File>,
    pub _stored: Option<Stored>,
}

pub struct ProtectedMatch {
    pub path: PathBuf,
    /// Whether the run could write there without the protection.
    pub is_writable: bool,
    /// A directory inside that is not protected.
    pub open_inside: Option<PathBuf>,
}

pub struct Program {
    /// As it is to be started, which some CLIs look at.
    pub path: PathBuf,
    pub real: PathBuf,
}

/// An entry of the private home that stands for one of the user's.
pub enum Seed {
    /// A symbolic link. It replaces only another link.
    Link(PathBuf),
    /// It replaces any file.
    File(Vec<u8>),
    /// One line of a file: `key` and then `rest`. It replaces any line that starts with `key`, and the others stay.
    Setting {
        key: String,
        rest: String,
    },
    /// Several settings. They replace those with the same keys, and those that an earlier run got in this way.
    Settings(String),
    Directory,
}

impl Seed {
    /// The file beside `path` that has the last [`Self::Settings`].
    pub fn record_of(path: &Path) -> PathBuf {
        let mut record = path.as_os_str().to_owned();
        record.push(".pinfold");
        record.into()
    }
}
