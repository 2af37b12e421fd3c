//! What happens in a run, as callers read it.

use std::{borrow::Cow, collections::BTreeMap, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ActivityKind, Approval, Budget, ChangeKind, Checkpoint, Enforcement, HostTraffic, Outcome, PolicyLine,
    ProcessState, Reason, Resources, RunId, SandboxReport, Signal, State, Timestamp, Usage,
    {ExecEnd, ExecStart, Grants, PublishedPort},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Counts from 1, with no gaps.
    pub seq: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum EventKind {
    Started {
        pid: i32,
        sandbox: SandboxReport,
        limits_enforced_by: Enforcement,
        /// Where an adapter's CLI was found.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        program: Option<PathBuf>,
    },
    Stdout(Chunk),
    Stderr(Chunk),
    Warning {
        message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        about: Option<Concern>,
    },
    Denied(Denial),
    Approval(Approval),
    /// Only among a task's events.
    Activity {
        kind: ActivityKind,
        message: String,
    },
    /// What has passed so far between the run and each of these hosts.
    Traffic {
        hosts: Vec<HostTraffic>,
    },
    /// The run's processes, just before a time limit ends them.
    Snapshot {
        processes: Vec<ProcessState>,
    },
    Session {
        session_id: String,
    },
    /// What an interactive session is about.
    Title {
        title: String,
    },
    Message {
        text: String,
    },
    ToolStarted {
        tool_id: String,
        name: String,
        input: serde_json::Value,
    },
    ToolFinished {
        tool_id: String,
        name: String,
        ok: bool,
        exit_code: Option<i64>,
        output: String,
    },
    /// What the run has used so far.
    Usage(Usage),
    /// The agent's own word on how a turn ended.
    Result {
        ok: bool,
        text: String,
    },
    /// A protected file appeared, changed or went.
    Tampered {
        path: String,
    },
    /// The keeper has signed a commit or a tag with the user's key.
    Signed {
        /// `commit` or `tag`.
        object: String,
        /// The id of a commit's tree, or of what a tag points at.
        target: String,
        /// `ssh`, `openpgp` or `x509`.
        format: String,
    },
    /// The limits now in force, after `/extend`.
    Extended {
        timeout_ms: Option<u64>,
        quiet_timeout_ms: Option<u64>,
        busy_timeout_ms: Option<u64>,
    },
    Ended {
        state: State,
        #[serde(flatten)]
        outcome: Outcome,
        duration_ms: Option<u64>,
        resources: Option<Resources>,
    },
    /// The run changed a protected file in its private copy. The host's file is as it was until the change is applied.
    Held {
        path: String,
        kind: ChangeKind,
    },
    /// The workspace has been saved. The first comes before `started`.
    Checkpoint(Checkpoint),
    Request(ProxiedRequest),
    /// What a caller sent to an agent's stdin.
    Prompt {
        text: String,
    },
    /// The run's budget, after `/extend`.
    Budget(Budget),
    /// A caller has started a command in the run.
    ExecStarted(ExecStart),
    ExecStdout {
        exec_id: u32,
        #[serde(flatten)]
        chunk: Chunk,
    },
    ExecStderr {
        exec_id: u32,
        #[serde(flatten)]
        chunk: Chunk,
    },
    ExecEnded(ExecEnd),
    /// A caller has moved a file or a directory, or has tried to.
    Transfer {
        path: String,
        /// Into the run, and not out of it.
        upload: bool,
        ok: bool,
        by: String,
    },
    /// A caller has changed what the run may reach.
    Granted {
        grants: Grants,
        by: String,
    },
    /// A reload of the config has changed the run's hosts or secrets.
    Revised {
        changes: Vec<String>,
    },
    /// All the ports of the run that are now seen on the host.
    Published {
        ports: Vec<PublishedPort>,
    },
    /// A caller has asked the agent to give up its turn.
    Interrupted {
        by: String,
    },
    /// An event from a later version of pinfold.
    #[serde(other)]
    Unknown,
}

impl EventKind {
    pub(crate) fn warning(message: impl ToString) -> Self {
        Self::Warning { message: message.to_string(), about: None }
    }

    pub(crate) fn concern(about: Concern, message: String) -> Self {
        Self::Warning { message, about: Some(about) }
    }

    /// What it quotes of the agent, its tools or pinfold.
    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Stdout(Chunk(bytes)) | Self::Stderr(Chunk(bytes)) => String::from_utf8_lossy(bytes),
            Self::ToolStarted { input, .. } => input.to_string().into(),
            Self::ExecStarted(start) => start.command.join(" ").into(),
            Self::ToolFinished { output: text, .. }
            | Self::Message { text }
            | Self::Prompt { text }
            | Self::Result { text, .. }
            | Self::Warning { message: text, .. } => text.into(),
            _ => return None,
        })
    }

    /// For `tool_started`: the tool's name, and the one of its arguments that says most.
    pub(crate) fn call_in_brief(&self) -> Option<String> {
        let Self::ToolStarted { name, input, .. } = self else { return None };
        let telling = [
            "command",
            "cmd",
            "file_path",
            "filePath",
            "path",
            "pattern",
            "url",
            "query",
            "title",
            "description",
        ];
        let argument = telling
            .iter()
            .find_map(|key| input[key].as_str())
            .map_or_else(|| input.to_string(), String::from);
        Some(format!("{name}: {argument}"))
    }

    /// The end of a run that nobody timed or measured.
    pub(crate) fn ended(outcome: Outcome) -> Self {
        Self::Ended { state: outcome.state(), outcome, duration_ms: None, resources: None }
    }
}

/// What a warning is about, where a program may want to act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Concern {
    /// The run is near its quiet or busy limit.
    Quiet,
    /// The agent repeats itself.
    Loop,
    /// The CLI met an error, and is trying again.
    Retry,
    /// The CLI waits for work in the background, or has stopped some that had not finished.
    Background = 4,
    /// An MCP server did not start, and the agent works without its tools.
    Mcp,
    /// Part of the run's log is lost, so its events are not all there.
    Damaged,
    /// Some of the run's processes may have outlived it.
    Survivors,
    /// The run goes on from held changes, or some of its own could not be held.
    Held,
    /// git in the run lacks one of the user's settings, hooks or keys, and may give another result than outside.
    Git,
    /// The CLI may not reach its model as it does outside, or the agent can read what the CLI signs in with.
    Login,
    /// Under Landlock, the run's new entries in /tmp are symbolic links.
    Tmp,
    /// The agent lacks a part of the user's own set-up.
    Settings,
    /// A client in the run does not trust the certificate that the proxy shows for a credential's host.
    Certificate,
    /// Under Landlock, a program is not dumpable, so the keeper cannot make its socket calls.
    Dumpable,
    /// A checkpoint is slow, leaves something out, or could not be taken.
    Checkpoint,
    /// 80% of a budget is spent.
    Budget,
    // serde needs this variant last. Its number is the one that was released.
    #[serde(other)]
    Other = 3,
}

/// An HTTP request that the proxy judged. It has no query, header or body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProxiedRequest {
    pub method: String,
    pub host: String,
    pub port: u16,
    pub path: String,
    /// The server's, or the proxy's own if it refused. `None` if no answer came.
    pub status: Option<u16>,
    /// The name of the credential whose placeholder it had, or `login` for the user's own login.
    pub credential: Option<String>,
}

/// Some of a run's output: `text` where it is UTF-8, and `base64` where not.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "Encoded<'static>", inline)]
pub struct Chunk(pub Vec<u8>);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoded<'a> {
    Text(Cow<'a, str>),
    Base64(String),
}

impl Serialize for Chunk {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => Encoded::Text(text.into()),
            Err(_) => Encoded::Base64(BASE64_STANDARD.encode(&self.0)),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Chunk {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Either {
            text: Option<String>,
            base64: Option<String>,
        }
        match Either::deserialize(deserializer)? {
            Either { text: Some(text), .. } => Ok(Self(text.into_bytes())),
            Either { base64: Some(code), .. } => {
                BASE64_STANDARD.decode(code).map(Self).map_err(serde::de::Error::custom)
            }
            _ => Err(serde::de::Error::missing_field("text")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DenialKind {
    Network,
    File,
    Push,
}

impl std::fmt::Display for DenialKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Denial {
    pub kind: DenialKind,
    pub target: String,
    /// The process that asked; empty if it was gone before it could be named.
    pub command: Vec<String>,
    pub rule: String,
    /// What would allow it.
    pub remedy: String,
    /// The same as a line of policy, where adding one would do.
    #[serde(default)]
    pub allowed_by: Option<PolicyLine>,
    /// It was read from the agent's error output, and found to be what the policy would do.
    #[serde(default)]
    pub inferred: bool,
    /// The adapter's CLI is known to try this host, and to do without it.
    #[serde(default)]
    pub incidental: bool,
    /// The command that allows it while the run is live, where one can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live_remedy: Option<String>,
}

impl Denial {
    /// How the rule begins in a denial that pinfold inferred from one of git's complaints.
    pub(crate) const OF_GIT: &str = "git ";

    /// How it begins when a mount point of the sandbox refused a removal or a rename.
    pub(crate) const OF_MOUNT: &str = "the sandbox makes a mount point of ";

    /// And when pinfold inferred it from one of ssh's errors.
    pub(crate) const OF_SSH: &str = "ssh ";

    /// And when nobody allowed a host that the policy asks about.
    pub(crate) const OF_ASK: &str = "network.ask has ";

    pub(crate) fn is_sshs(&self) -> bool {
        self.kind == DenialKind::File && self.rule.starts_with(Self::OF_SSH)
    }

    pub(crate) fn is_mounts(&self) -> bool {
        self.kind == DenialKind::File && self.rule.starts_with(Self::OF_MOUNT)
    }

    pub(crate) fn is_gits(&self) -> bool {
        self.kind == DenialKind::File && self.rule.starts_with(Self::OF_GIT)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The `after` that continues from here.
    pub next: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Queued,
    Started,
    Ended,
}

/// An entry of `GET /api/events`: one run reached one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle<C = u64> {
    pub cursor: C,
    pub time: Timestamp,
    #[serde(rename = "type")]
    pub stage: Stage,
    pub run_id: RunId,
    pub state: State,
    pub reason: Option<Reason>,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub task: Option<super::TaskId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LifecyclePage<C = u64> {
    pub events: Vec<Lifecycle<C>>,
    pub next: C,
}

/// A place in `GET /api/events`. One host counts its entries, and a cluster has a text with a position for each node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cursor {
    Host(u64),
    Cluster(String),
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn output_is_text_where_it_can_be() {
        for (bytes, field, value) in [(&b"h\xc3\xa9"[..], "text", "hé"), (b"\xff\0", "base64", "/wA=")] {
            let event = Event {
                seq: 1,
                time: Timestamp::from_millis(0),
                kind: EventKind::Stdout(Chunk(bytes.into())),
            };
            let written =
                json!({"seq": 1, "time": "1970-01-01T00:00:00.000Z", "type": "stdout", field: value});
            assert_eq!(serde_json::to_value(&event).unwrap(), written);
            assert_eq!(serde_json::from_value::<Event>(written).unwrap(), event);
        }
    }

    #[test]
    fn a_later_versions_event_is_not_an_error() {
        let event = json!({"seq": 1, "time": "1970-01-01T00:00:00Z", "type": "novel", "x": 1});
        assert_eq!(serde_json::from_value::<Event>(event).unwrap().kind, EventKind::Unknown);
    }
}
