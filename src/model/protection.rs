//! The names by which a run says what held it, and what did not.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A name in `enforced`, `gaps` or `sandbox.require`. docs/backends.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protection {
    Files,
    Deny,
    Protect,
    Network,
    Processes,
    Seccomp,
    NoPrivileges,
    Environment,
    TreeKill,
    CpuLimit,
    // These appear only as gaps: each is a way in which one of the above falls short.
    RootUser,
    AbsentPath,
    ReplacedByHost,
    GlobAtLaunch,
    LinkedPath,
    SharedProc,
    SharedShm,
    SharedLoopback,
    Metadata,
    Signals,
    TrustService,
    HostPorts,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What confined a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SandboxReport {
    pub backend: String,
    pub enforced: BTreeSet<Protection>,
    pub gaps: BTreeSet<Protection>,
}
