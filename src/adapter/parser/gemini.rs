//! `gemini -o stream-json`.

use serde_json::Value;

use super::{
    AgentEvent, McpFailure, StreamParser,
    fields::{count, finished, started, text, word},
};
use crate::model::Usage;

#[derive(Default)]
pub struct Gemini {
    /// An error that no work has followed. Its result may still claim a success, or give no reason.
    error: Option<String>,
}

/// It names the server only in its interactive mode.
pub fn mcp_failure_in(stderr: &str) -> Vec<AgentEvent> {
    if stderr.contains("MCP issues detected") {
        vec![AgentEvent::McpFailed(McpFailure::default())]
    } else {
        Vec::new()
    }
}

impl StreamParser for Gemini {
    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let ok = line["status"] == "success";
        if line["type"] == "tool_use" || line["role"] == "assistant" {
            self.error = None;
        }
        match word(&line["type"]) {
            "init" => vec![AgentEvent::Session(text(&line["session_id"])), AgentEvent::Progress],
            "message" if line["role"] != "assistant" => vec![AgentEvent::Progress],
            "message" if line["delta"] == true => vec![AgentEvent::Fragment(text(&line["content"]))],
            "message" => vec![AgentEvent::Message(text(&line["content"]))],
            "tool_use" => vec![started(&line["tool_id"], word(&line["tool_name"]), &line["parameters"])],
            "tool_result" => {
                let output = if line["output"].is_null() { &line["error"] } else { &line["output"] };
                vec![finished(&line["tool_id"], ok, &Value::Null, text(output))]
            }
            "error" if word(&line["message"]).starts_with("Loop detected") => vec![AgentEvent::Looped],
            "error" => {
                if line["severity"] == "error" {
                    self.error = Some(text(&line["message"]));
                }
                vec![AgentEvent::Trouble(text(&line["message"]))]
            }
            "result" => {
                let stats = &line["stats"];
                let usage = Usage {
                    input_tokens: count(&stats["input_tokens"]),
                    cached_input_tokens: count(&stats["cached"]),
                    output_tokens: count(&stats["output_tokens"]),
                    cost_usd: None,
                    ..Usage::default()
                };
                let error = match self.error.take() {
                    Some(earlier) if line["error"].is_null() => Some(earlier),
                    _ if ok => None,
                    _ => Some(text(&line["error"])),
                };
                vec![AgentEvent::Usage(usage), AgentEvent::Result { ok: error.is_none(), text: error }]
            }
            _ => vec![AgentEvent::Progress],
        }
    }

    fn parse_stderr_line(&mut self, line: &str) -> Vec<AgentEvent> {
        mcp_failure_in(line)
    }
}
