//! What a run would get on this host, without running it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NetworkMode, SandboxReport};

/// `POST /api/policy`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub user: String,
    pub workspace: PathBuf,
    /// Where the command would start. An older daemon leaves it out.
    #[serde(default)]
    pub cwd: PathBuf,
    pub sandbox: SandboxReport,
    /// Each is `read`, `write`, `deny` or `device`. The most specific applies.
    pub paths: Vec<Setting>,
    pub network_mode: NetworkMode,
    /// Each is `allow`, `deny`, or the address that it is pinned to.
    pub hosts: Vec<Setting>,
    /// The rules of each credential. Each has the key that lists it, such as `credentials.forge.allow`.
    #[serde(default)]
    pub credentials: Vec<Setting>,
    /// Each is `pass` or `set`. Their values are never shown.
    pub variables: Vec<Setting>,
    pub limits: Vec<Setting>,
    /// The keys of `[git]`.
    #[serde(default)]
    pub git: Vec<Setting>,
    /// The keys of `[checkpoint]`.
    #[serde(default)]
    pub checkpoint: Vec<Setting>,
    pub warnings: Vec<String>,
    /// On the path or host that was asked about.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    pub name: String,
    pub value: String,
    /// The layer that it came from.
    pub layer: String,
}

impl Setting {
    pub(crate) fn new(name: impl ToString, value: impl ToString, layer: impl ToString) -> Self {
        Self { name: name.to_string(), value: value.to_string(), layer: layer.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub subject: String,
    /// `read`, `write` or `deny` for a path; `allow` or `deny` for a host.
    pub access: String,
    pub rule: String,
}
