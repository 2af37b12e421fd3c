//! Agent CLIs as callers see them: which there are, what they report, and what they cost.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Env, Mode, RunCounts, Timestamp};

/// The language in which a CLI reports on its stdout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stream {
    /// None: exit 0 is success, and the end of stdout is the result.
    #[default]
    Text,
    Claude,
    Codex,
    Gemini,
    Opencode,
    Copilot,
    /// The Agent Client Protocol.
    Acp,
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Those read from a cache are included.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    /// By the models' prices, or else as the CLI reports it.
    pub cost_usd: Option<f64>,
    /// A part of the input.
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    /// A part of the output.
    #[serde(skip_serializing_if = "is_zero")]
    pub thinking_tokens: u64,
    /// Some answer lacked its usage, so its tokens were estimated from its size.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// More may have been used than this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Some model has no price, so the cost lacks its tokens or is the CLI's own figure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unpriced: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| nearest_nano(a + b)),
            cache_write_tokens: self.cache_write_tokens.saturating_add(other.cache_write_tokens),
            thinking_tokens: self.thinking_tokens.saturating_add(other.thinking_tokens),
            estimated: self.estimated || other.estimated,
            partial: self.partial || other.partial,
            unpriced: self.unpriced || other.unpriced,
        }
    }
}

impl Usage {
    /// What a running total has grown by. One that has shrunk was started again, and all of it is new.
    pub(crate) fn since(self, before: Self) -> Self {
        let grown = |now: u64, before| now.checked_sub(before).unwrap_or(now);
        let paid =
            |now: f64| before.cost_usd.filter(|before| *before <= now).map_or(now, |before| now - before);
        Self {
            input_tokens: grown(self.input_tokens, before.input_tokens),
            cached_input_tokens: grown(self.cached_input_tokens, before.cached_input_tokens),
            output_tokens: grown(self.output_tokens, before.output_tokens),
            cost_usd: self.cost_usd.map(paid).map(nearest_nano),
            ..self
        }
    }
}

/// So that 0.8 less 0.5 reads as 0.3.
fn nearest_nano(dollars: f64) -> f64 {
    (dollars * 1e9).round() / 1e9
}

/// An entry of a request's `mcpServers`: a `command` for the agent to start, or a `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// `stdio`, `http` or `sse`. By default the first for a `command`, and the second for a `url`.
    #[serde(rename = "type")]
    pub transport: Option<McpTransport>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: Env,
    pub url: Option<String>,
    pub headers: Env,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum McpTransport {
    Stdio,
    Http,
    Sse,
}

/// The body of `POST /api/adapters`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProbeRequest {
    /// Its `PATH` is where the CLIs are looked for.
    pub caller_env: Env,
    pub user: Option<String>,
    /// Look again, whatever was found before.
    pub refresh: bool,
    /// Answer only when no adapter is `checking`.
    pub wait: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdapterState {
    Checking,
    NotFound,
    /// It is there, and did not tell its version.
    Broken,
    Ready,
}

impl fmt::Display for AdapterState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Capability {
    /// Its output becomes `message` and tool events.
    Events,
    Model,
    Resume,
    McpServers,
    /// With `openStdin`, it takes further prompts.
    Turns,
    Interactive,
    Login,
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdapterInfo {
    pub name: String,
    pub state: AdapterState,
    pub version: Option<String>,
    /// The program, with its links resolved.
    pub path: Option<PathBuf>,
    /// What is wrong, and how to mend it.
    pub message: Option<String>,
    pub checked_at: Option<Timestamp>,
    pub capabilities: Vec<Capability>,
    pub hosts: Vec<String>,
    /// The variables of which any one is a credential.
    pub keys: Vec<String>,
    /// Its private home, where its settings and sessions are.
    pub home: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdapterList {
    pub adapters: Vec<AdapterInfo>,
}

/// An `[agents.NAME]` of the config.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentInfo {
    pub name: String,
    pub adapter: String,
    pub model: Option<String>,
    pub mode: Option<Mode>,
    pub policies: Vec<String>,
    pub quiet_timeout_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
    pub runs: RunCounts,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentList {
    pub agents: Vec<AgentInfo>,
}

/// What the runs of one agent used on one day, in UTC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageDay {
    pub day: String,
    /// `None` for runs that named an adapter alone.
    pub agent: Option<String>,
    /// `command` for plain commands that reached a metered host.
    pub adapter: String,
    pub runs: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

/// `GET /api/usage`, the newest day first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    /// The caller's daily budgets, and those of the named agents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<super::DailyBudget>,
    pub days: Vec<UsageDay>,
    pub total: Usage,
}
