//! What callers send.

use std::{collections::BTreeMap, fmt, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{McpServer, Policy, Signal};

/// Environment variables. `Debug` shows the names alone, so that no value can reach a log.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Env(pub BTreeMap<String, String>);

impl Env {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The workspace is writable
    #[default]
    Edit,
    /// The workspace is read-only
    Plan,
    /// The workspace is read-only
    Review,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whether an agent gets the user's own instructions, settings, skills, hooks and MCP servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SettingsSource {
    /// The agent gets them. The run must be the caller's own
    User,
    /// The agent gets only what is in its private home
    None,
    /// As the resumed run had it, or else `user` if the run is the caller's own
    Auto,
}

impl SettingsSource {
    /// By these a user moves an agent CLI's files.
    pub(crate) const CONFIG_DIRS: [&str; 6] = [
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "COPILOT_HOME",
        "XDG_CONFIG_HOME",
        "XDG_CACHE_HOME",
    ];
}

/// An entry of a request's `policies`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum PolicyRef {
    /// A policy that the daemon has.
    Name(String),
    /// One that the client read from a file, and the name to call it by.
    Inline { name: String, policy: Box<Policy> },
}

impl PolicyRef {
    pub(crate) fn as_used_by(&self, run: &super::RunId) -> UsedPolicy {
        match self {
            Self::Name(name) => UsedPolicy { name: name.clone(), digest: None },
            Self::Inline { name, policy } => {
                let content = serde_json::to_vec(policy).expect("a policy is plain data");
                UsedPolicy {
                    name: name.clone(),
                    digest: Some(super::hex_digest(&[run.as_str().as_bytes(), &content])),
                }
            }
        }
    }
}

/// What a run keeps of an entry of its request's `policies`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsedPolicy {
    pub name: String,
    /// Of a policy that the client sent, salted with the run's id.
    pub digest: Option<String>,
}

// By hand, because an untagged enum would hide which key of an inline policy is wrong.
impl<'de> Deserialize<'de> for PolicyRef {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Inline {
            name: String,
            policy: Box<Policy>,
        }

        struct Visitor;
        impl<'de> serde::de::Visitor<'de> for Visitor {
            type Value = PolicyRef;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a policy's name, or an object with `name` and `policy`")
            }

            fn visit_str<E>(self, name: &str) -> Result<PolicyRef, E> {
                Ok(PolicyRef::Name(name.into()))
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<PolicyRef, A::Error> {
                let Inline { name, policy } =
                    Inline::deserialize(serde::de::value::MapAccessDeserializer::new(map))?;
                Ok(PolicyRef::Inline { name, policy })
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// The body of `POST /api/runs`. docs/api.md explains each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RunRequest {
    /// Where the command starts, as an absolute path. Required, except with `source`, `login` or `resume`.
    pub cwd: PathBuf,
    /// In place of `cwd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<super::WorkspaceSource>,
    /// The tree that the run works on, as an absolute path. `cwd` must lie inside it, and is its default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// The client chose `workspace`, a repository's top, for a user who named only `cwd`. Relative paths then start at
    /// `cwd`, and the keeper refuses a repository that is not plainly the user's own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub workspace_inferred: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_servers: BTreeMap<String, McpServer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<SettingsSource>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub login: bool,
    /// `args` are the CLI's whole command line, and the CLI's streams are the caller's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passthrough: bool,
    /// With `passthrough`: starts the agent so that it speaks ACP, with `args` after what that takes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub acp: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<PolicyRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    pub env: Env,
    pub caller_env: Env,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    pub open_stdin: bool,
    pub attached: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
    #[serde(skip_serializing_if = "Pipes::are_none")]
    pub pipes: Pipes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub umask: Option<u32>,
    /// Take checkpoints of the workspace, so that the run can be undone. The run is refused if that fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<bool>,
    /// Without `checkpoint`: take them if the run can write its workspace, and only warn if that fails.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checkpoint_by_default: bool,
    /// In place of a command: a sandbox that waits for commands and files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub idle: bool,
    /// Ends the run once nobody has followed its events for this long. A remote caller has this in place of `attached`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandon_after_ms: Option<u64>,
    /// With `attached` or `abandonAfterMs`: the caller follows the run's events, and so counts as its approver.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub answers_approvals: bool,
}

impl RunRequest {
    /// The policies that it carries whole, and does not only name.
    pub(crate) fn own_policies(&self) -> impl Iterator<Item = &Policy> {
        let inline = self.policies.iter().filter_map(|policy| match policy {
            PolicyRef::Inline { policy, .. } => Some(&**policy),
            PolicyRef::Name(_) => None,
        });
        inline.chain(&self.policy)
    }

    /// A request for a plain command, with the policies, variables, limits and user of this one.
    pub(crate) fn for_command(self, command: Vec<String>) -> Self {
        let Self {
            policies, policy, env, caller_env, quiet_timeout_ms, timeout_ms, user, labels, umask, ..
        } = self;
        Self {
            command,
            policies,
            policy,
            env,
            caller_env,
            quiet_timeout_ms,
            timeout_ms,
            user,
            labels,
            umask,
            ..Self::default()
        }
    }
}

/// The body of `POST /api/runs/ID/signal`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignalRequest {
    pub signal: Signal,
}

/// The milliseconds to add to each of a run's time limits. An [`Extension`](super::Extension) can add to its budget too.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExtendRequest {
    pub timeout_ms: u64,
    pub quiet_timeout_ms: u64,
}

/// The query of `GET /api/runs`.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Any of these states; empty for all.
    pub states: Vec<super::State>,
    /// All of these labels. Without a value, the label only has to be there.
    pub labels: Vec<(String, Option<String>)>,
    /// The user that the run ran as.
    pub user: Option<String>,
    /// A named agent, by its whole name.
    pub agent: Option<String>,
    pub adapter: Option<String>,
    pub limit: Option<usize>,
    /// Only runs that were live at this time or later.
    pub since: Option<super::Timestamp>,
    /// Only runs that were made before this time.
    pub until: Option<super::Timestamp>,
    /// A host that the run reached, with or without its port.
    pub host: Option<String>,
    /// One of the run's `secrets`.
    pub secret: Option<String>,
    /// The `next` of the page before.
    pub after: Option<u64>,
}

impl RunFilter {
    /// Each of `labels` is `NAME` or `NAME=VALUE`.
    pub(crate) fn labelled(labels: &[String]) -> Self {
        Self { labels: labels.iter().map(|label| Self::label(label)).collect(), ..Self::default() }
    }

    /// For `host` and `secret`: a run must have one of each list among its facts. A run that reached more hosts than it
    /// lists may have reached any.
    pub(crate) fn facts(&self) -> Vec<Vec<String>> {
        let hosts = self.host.iter().map(|host| vec![format!("host {host}"), "host other".into()]);
        hosts.chain(self.secret.iter().map(|name| vec![format!("secret {name}")])).collect()
    }

    pub(crate) fn has_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_there = |(name, value): &(String, Option<String>)| {
            labels.get(name).is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
        };
        self.labels.iter().all(is_there)
    }

    /// Reads `NAME` or `NAME=VALUE`.
    pub(crate) fn label(text: &str) -> (String, Option<String>) {
        text.split_once('=').map_or((text.into(), None), |(name, value)| (name.into(), Some(value.into())))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The body of `PUT /api/log-level`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogLevelRequest {
    pub level: LogLevel,
}

/// The streams that are pipes, although the run has a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pipes {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
}

impl Pipes {
    pub(crate) fn are_none(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn are_all(&self) -> bool {
        self.stdin && self.stdout && self.stderr
    }
}

/// The size of a run's terminal, and the body of `POST /api/runs/ID/resize`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    pub rows: NonZeroU16,
    #[serde(alias = "columns")]
    pub cols: NonZeroU16,
}

impl Default for TerminalSize {
    fn default() -> Self {
        const { Self { rows: NonZeroU16::new(24).unwrap(), cols: NonZeroU16::new(80).unwrap() } }
    }
}
