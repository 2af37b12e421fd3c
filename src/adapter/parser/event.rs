//! What a parser is, and the events that it makes of a CLI's output.

use serde_json::Value;

use crate::model::Usage;

#[derive(Debug, PartialEq)]
pub enum AgentEvent {
    /// The agent is at work, and there is no more to say of it. A line with no event at all is not progress.
    Progress,
    Session(String),
    Message(String),
    /// Part of a message.
    Fragment(String),
    ToolStarted {
        id: String,
        name: String,
        /// A later event for the same call may give more of it.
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

    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent>;

    /// Reads a line of the CLI's stderr.
    fn parse_stderr_line(&mut self, _line: &str) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// The events that follow from the end of the output.
    fn finish(&mut self) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// Starts a turn, for a CLI that takes turns. The one before has had its result.
    fn ask(&mut self, _prompt: &str) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// Has a CLI that takes turns end this one early. It still gives a result.
    fn interrupt(&mut self) -> Vec<AgentEvent> {
        Vec::new()
    }

    /// Reads the file that the CLI leaves when it exits.
    fn parse_report(&mut self, _report: &Value) -> Vec<AgentEvent> {
        Vec::new()
    }
}
