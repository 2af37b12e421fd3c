//! Why a run went wrong, and what to do about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FaultClass {
    /// Something that the run needed was blocked, missing or used up.
    Environment,
    /// The agent's tool calls failed, or were malformed.
    ToolMisuse,
    /// The agent went in circles, or gave no result.
    Reasoning,
    Unknown,
    /// Nothing is wrong.
    None,
}

impl fmt::Display for FaultClass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// `GET /api/runs/ID/why`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub class: FaultClass,
    pub summary: String,
    /// The events that show it.
    pub evidence: Vec<Event>,
    pub remedy: Option<String>,
    /// Whether it rests on what the agent printed, and not on what pinfold saw.
    pub inferred: bool,
    /// The smallest policy that would have let the run through, as TOML, where one would.
    pub policy: Option<String>,
}

/// One value for one key of a policy, such as `example.com:443` for `network.allow`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PolicyLine {
    pub key: String,
    pub value: String,
}

impl PolicyLine {
    pub(crate) fn new(key: &str, value: impl ToString) -> Self {
        Self { key: key.into(), value: value.to_string() }
    }

    /// The command that adds the line to a live run, if one can.
    pub(crate) fn live_command(&self, run: &super::RunId) -> Option<String> {
        let (flag, value) = match &*self.key {
            "network.allow" => ("", self.value.clone()),
            "files.read" => ("--read ", globset::escape(&self.value)),
            "files.write" => ("--write ", globset::escape(&self.value)),
            _ => return None,
        };
        Some(format!("pinfold allow {run} {flag}{}", super::shell_words(&[value])))
    }
}

/// A process in a `snapshot` event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProcessState {
    /// As the host sees it, as is the next.
    pub pid: i32,
    pub parent: i32,
    pub command: Vec<String>,
    /// `running`, `sleeping`, `uninterruptible`, `stopped` or `zombie`.
    pub state: String,
    pub cpu_time_ms: u64,
    pub age_ms: u64,
    pub blocked_on: Option<String>,
}
