//! What a run's spec says of its agent CLI.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{RunId, SettingsSource, Stream, Usage};

/// What a CLI is started for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To work on a prompt, unattended.
    #[default]
    Work,
    Interactive,
    Login,
    /// To tell its version.
    Probe,
}

/// A CLI of which pinfold knows where it keeps its settings and its history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cli {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Copilot,
}

/// The part of a spec that says how a keeper is to deal with an adapter's CLI.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentSpec {
    pub adapter: String,
    pub agent: Option<String>,
    pub purpose: Purpose,
    pub stream: Stream,
    /// Whether the caller wrote the whole command line and talks to the CLI, while the keeper only watches.
    pub passthrough: bool,
    /// Whether prompts go to it one by one, each as a message.
    pub takes_turns: bool,
    pub model: Option<String>,
    pub prompt: Option<String>,
    pub resume: Option<Resume>,
    /// What the session that a passthrough run's arguments name has used so far.
    pub named_session_usage: Option<Usage>,
    /// The id that the CLI was told to give its session.
    pub new_session: Option<String>,
    /// Of the session that is resumed.
    pub title: Option<String>,
    pub prompt_logs: Vec<PromptLog>,
    /// Whether the CLI is inside pinfold's sandbox. Its own prompts and sandbox are then off, unless `passthrough`.
    pub unguarded: bool,
    /// Variables, and files in the private home, of which any one is a credential.
    pub keys: Vec<String>,
    pub logins: Vec<String>,
    /// Protected paths in the private home, each with what it holds at first. A directory ends in a slash.
    pub settings: BTreeMap<String, String>,
    /// With this, the run has a home of its own over the private home.
    pub layout: Option<Cli>,
    /// Never `Auto`.
    pub settings_from: Option<SettingsSource>,
    /// Why the run lacks the set-up that its user would expect.
    pub settings_warning: Option<String>,
    /// The workspace in which a resumed session began, and whose history the run gets.
    pub project: Option<PathBuf>,
    pub side_hosts: Vec<String>,
    pub install: Option<String>,
    pub refuses_root: bool,
}

impl AgentSpec {
    /// What the run's session had used before the run, which some CLIs report again.
    pub fn used_before(&self) -> Usage {
        self.resume.as_ref().map(|resume| resume.usage).or(self.named_session_usage).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resume {
    pub run: RunId,
    pub session_id: String,
    /// What the session has used so far, which some CLIs report again.
    pub usage: Usage,
}

/// Files in which an interactive CLI notes each prompt, on a line of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromptLog {
    /// A glob in the private home.
    pub files: String,
    /// A regular expression for such a line. Its group, if it has one, is the prompt as a JSON string.
    pub line: String,
    /// One whose group is the session's id: in that line, or else in the file's path or first line.
    pub session: Option<String>,
}
