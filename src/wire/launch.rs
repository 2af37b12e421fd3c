//! How a daemon hands a run to a keeper: first a [`Prelude`], and then, perhaps much later, a [`Launch`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::init::Setup;
use crate::{
    model::{Account, Backend, Spec, Upstream, Values},
    sys::cgroup::Cgroup,
};

/// The subcommand of a keeper, and the name that it has in the process table.
pub const ROLE: &str = "__keeper";
pub const PROCESS_NAME: &std::ffi::CStr = c"pinfold-keeper";
/// A keeper's last argument, until it writes its run's id there for people who read the process table.
pub const NO_RUN: &str = "----------------";

/// All that a keeper can do before it knows its run.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Prelude {
    pub user: Account,
    /// Under a backend whose init does not depend on the run's paths, that is started too.
    pub init: Option<Setup>,
}

/// Sent with descriptors: the locked log, the listening control socket, and any files that must be synced before the
/// agent starts. Afterwards the same connection serves as a [`Watch`](super::control::Request::Watch).
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub spec: Spec,
    pub values: Values,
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
