//! Each CLI's lines of JSON, translated into the few things that pinfold needs to know. An agent wrote them, so
//! any field may be missing or of the wrong type.

mod acp;
mod claude;
mod claude_tasks;
mod codex;
mod copilot;
mod gemini;
mod opencode;

use serde_json::Value;

pub use self::opencode::is_routine_log;
use crate::model::{AgentSpec, Env, Stream, Usage};

#[derive(Debug, PartialEq)]
pub enum AgentEvent {
    /// The agent is at work, and there is no more to say of it. A line with no sign at all is not progress.
    Progress,
    Session(String),
    Message(String),
    /// Part of a message.
    Fragment(String),
    ToolStarted {
        id: String,
        name: String,
        /// A later sign for the same call may give more of it.
        input: Value,
        /// Calls in different scopes never count as repeats of each other.
        scope: String,
    },
    ToolFinished {
        id: String,
        ok: bool,
        exit_code: Option<i64>,
        output: String,
    },
    /// What the run has used so far, in all.
    Usage(Usage),
    /// Something failed, and the CLI is trying again.
    Trouble(String),
    /// The CLI has found a loop, and is about to end the turn as if it were done.
    Looped,
    /// The end of a turn. With no `text`, the result is the last message.
    Result {
        ok: bool,
        text: Option<String>,
    },
    /// The agent goes on, so any result so far was not its last.
    Resumed,
    /// Whether the CLI expects to do more, whatever result it has given.
    Busy(bool),
    /// Whether a call is under way that the CLI will tell of only when it is over.
    InCall(bool),
    /// All the background work that the CLI now waits for.
    WaitsFor(Vec<String>),
    /// The CLI has stopped this background work before it was done.
    CutShort(String),
    /// The agent has to do without an MCP server.
    McpFailed(McpFailure),
    /// For the CLI's stdin.
    Send(Value),
}

impl AgentEvent {
    pub fn is_progress(&self) -> bool {
        match self {
            Self::Progress
            | Self::Message(_)
            | Self::Fragment(_)
            | Self::ToolStarted { .. }
            | Self::ToolFinished { .. }
            | Self::Looped
            | Self::Result { .. }
            | Self::Resumed
            | Self::CutShort(_) => true,
            Self::Session(_)
            | Self::Usage(_)
            | Self::Trouble(_)
            | Self::Busy(_)
            | Self::InCall(_)
            | Self::WaitsFor(_)
            | Self::McpFailed(_)
            | Self::Send(_) => false,
        }
    }
}

/// Either field is empty if the CLI does not tell it.
#[derive(Debug, Default, PartialEq)]
pub struct McpFailure {
    pub server: String,
    pub error: String,
}

pub trait StreamParser {
    /// What to send before anything else.
    fn greet(&mut self) -> Vec<AgentEvent> {
        Vec::new()
    }

    fn hear(&mut self, line: &Value) -> Vec<AgentEvent>;

    /// Reads a line of the CLI's stderr.
    fn hear_stderr(&mut self, _line: &str) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// What the end of the output settles.
    fn finish(&mut self) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// Starts a turn, for a CLI that takes turns. The one before has had its result.
    fn ask(&mut self, _prompt: &str) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// Reads the file that the CLI leaves when it exits.
    fn review(&mut self, _report: &Value) -> Vec<AgentEvent> {
        Vec::new()
    }
}

/// `None` for a CLI that only prints text.
pub fn of(assignment: &AgentSpec, cwd: &str, files: &Env) -> Option<Box<dyn StreamParser>> {
    let before = assignment.resume.as_ref().map(|resume| resume.usage).unwrap_or_default();
    Some(match assignment.stream {
        Stream::Text => return None,
        Stream::Claude => Box::new(claude::Claude::new(before)),
        Stream::Codex => Box::new(codex::Codex::new(before)),
        Stream::Gemini => Box::new(gemini::Gemini::default()),
        Stream::Opencode => Box::new(opencode::Opencode::default()),
        Stream::Copilot => Box::new(copilot::Copilot::new(before)),
        Stream::Acp => Box::new(acp::Acp::new(assignment, cwd, files.get(super::mcp::FILE))),
    })
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn total(values: &[&Value]) -> u64 {
    values.iter().map(|value| count(value)).fold(0, u64::saturating_add)
}

fn dollars(value: &Value) -> Option<f64> {
    value.as_f64().filter(|cost| (0.0..1e9).contains(cost))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A string as it is, the text in a list of content blocks, and anything else as JSON.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => ["text", "content", "message"]
            .iter()
            .find_map(|key| block.get(*key))
            .map_or_else(|| value.to_string(), text),
        other => other.to_string(),
    }
}

/// An error's message, with the HTTP status that the CLI gives beside it.
fn with_status(message: String, status: &Value) -> String {
    match status.as_u64() {
        Some(status) if !message.contains(&status.to_string()) => format!("{message} (HTTP {status})"),
        _ => message,
    }
}

fn started(id: &Value, name: &str, input: &Value) -> AgentEvent {
    started_in(&Value::Null, id, name, input)
}

fn started_in(scope: &Value, id: &Value, name: &str, input: &Value) -> AgentEvent {
    AgentEvent::ToolStarted { id: text(id), name: name.into(), input: input.clone(), scope: text(scope) }
}

/// From a server's entry in claude's or copilot's list of them.
fn mcp_failure(name: &Value, server: &Value) -> Option<AgentEvent> {
    let error = match word(&server["status"]) {
        "failed" => text(&server["error"]),
        "needs-auth" => "it needs a login".into(),
        _ => return None,
    };
    Some(AgentEvent::McpFailed(McpFailure { server: text(name), error }))
}

/// A value in a log line of `KEY=VALUE` pairs, up to its first space.
fn log_field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches('"'))
}

/// Some CLIs call a command a success if it could be started.
fn finished(id: &Value, ok: bool, exit_code: &Value, output: String) -> AgentEvent {
    let exit_code = exit_code.as_i64();
    AgentEvent::ToolFinished {
        id: text(id),
        ok: ok && exit_code.is_none_or(|code| code == 0),
        exit_code,
        output,
    }
}
