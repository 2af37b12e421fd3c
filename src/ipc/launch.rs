//! How a daemon hands a run to a keeper: first a [`KeeperConfig`], and then, perhaps much later, a [`Launch`].

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{checkpoint::CheckpointJob, init::InitSetup};
use crate::{
    model::{
        Account, ApplyRequest, Backend, DailyBudgets, Price, Revision, RunId, SensitiveInputs, Spec,
        Upstream, printable,
    },
    sys::cgroup::Cgroup,
};

/// The subcommand of a keeper, and the name that it has in the process table.
pub const ROLE: &str = "__keeper";
pub const PROCESS_NAME: &std::ffi::CStr = c"pinfold-keeper";
/// A keeper's last argument, until it writes its run's id there for people who read the process table.
pub const NO_RUN: &str = "----------------";

/// All that a keeper can do before it knows its run.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct KeeperConfig {
    pub user: Account,
    /// Under a backend whose init does not depend on the run's paths, that is started too.
    pub init: Option<InitSetup>,
    pub chore: Option<Chore>,
}

/// What a keeper does as the user in place of a run.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Chore {
    /// Remove the [`temp_dir`] of this lost run.
    Clear(RunId),
    /// The answer is a `Result<HeldChanges, HeldRefusal>`.
    Held(HeldJob),
    Checkpoint(CheckpointJob),
    /// Remove a fresh workspace from below a tenant's `root`. The answer is a `Result<(), String>`.
    RemoveWorkspace {
        root: PathBuf,
        workspace: PathBuf,
    },
    /// Empty a tenant's `homes`, and remove the user's own of its `workspaces`. The answer is a `Result<(), String>`.
    Remove {
        homes: PathBuf,
        workspaces: Option<PathBuf>,
    },
}

/// Asks for the changes that are held for a run, and with a `request`, to apply or discard them.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct HeldJob {
    pub homes: PathBuf,
    pub run: RunId,
    /// Its paths are absolute.
    pub request: Option<ApplyRequest>,
}

#[derive(Serialize, Deserialize)]
pub enum HeldRefusal {
    Invalid(String),
    Conflict(String),
    Failed(String),
}

/// The run's `TMPDIR` under a backend that has no /tmp of its own. It is in /tmp, because sockets get made in it and
/// their paths must be short.
pub fn temp_dir(id: &RunId) -> PathBuf {
    format!("/tmp/pinfold-{id}").into()
}

/// How much of a keeper's stderr is kept.
pub const MAX_STDERR: usize = 2000;

/// The end of a keeper's stderr, as one line.
pub fn last_words(stderr: &File) -> io::Result<String> {
    let length = stderr.metadata()?.len();
    let start = length.saturating_sub(MAX_STDERR as u64);
    let mut bytes = vec![0; (length - start) as usize];
    stderr.read_exact_at(&mut bytes, start)?;
    Ok(format!("{}{}", if start > 0 { "… " } else { "" }, one_line(&bytes)))
}

pub fn one_line(bytes: &[u8]) -> String {
    printable(&String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Sent with descriptors: the locked log, the listening control socket, a file for stderr, and any files that must be synced before the
/// agent starts. Afterwards the same connection serves as a [`Watch`](super::control::Request::Watch).
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub spec: Spec,
    pub values: SensitiveInputs,
    pub backend: Backend,
    pub own: OwnPaths,
    /// Files of the host that not everyone may read.
    pub secrets: Vec<PathBuf>,
    /// A directory of the run's user, for their private homes.
    pub homes: PathBuf,
    /// The cgroup for the agent, with its limits already set.
    pub cgroup: Option<Cgroup>,
    pub upstream: Option<Upstream>,
    /// Certificate authorities to trust beside the system's, in DER.
    pub authorities: Vec<Vec<u8>>,
    /// The most bytes that a checkpoint may copy.
    pub checkpoint_room: u64,
    /// Those of config.toml.
    pub prices: std::collections::BTreeMap<String, Price>,
    pub daily: DailyBudgets,
    /// For a run that was accepted under an earlier config.
    pub revision: Option<Revision>,
    pub inspect: Option<Inspect>,
}

/// Asks for an [`Inspection`](crate::model::Inspection) or an error's sentence, in place of a run. No
/// descriptors come with such a launch.
#[derive(Serialize, Deserialize)]
pub struct Inspect {
    pub path: Option<String>,
}

/// Where pinfold keeps its own things.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnPaths {
    /// No policy can open these, or anything in them.
    pub sealed: Vec<PathBuf>,
    /// Directories that are hidden as a whole, so that a new socket or config file in one is hidden too.
    /// Other things in them can still be granted.
    pub masked: Vec<PathBuf>,
}
