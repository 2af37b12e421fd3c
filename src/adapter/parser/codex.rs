//! `codex exec --json`.

use serde_json::{Value, json};

use super::{
    AgentEvent, McpFailure, StreamParser,
    fields::{count, finished, log_field, started, started_in, text, word},
};
use crate::model::Usage;

pub struct Codex {
    /// It counts tokens for the whole session.
    before: Usage,
}

impl Codex {
    pub fn new(before: Usage) -> Self {
        Self { before }
    }
}

impl StreamParser for Codex {
    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        match word(&line["type"]) {
            "thread.started" => vec![AgentEvent::Session(text(&line["thread_id"])), AgentEvent::Progress],
            "turn.started" => vec![AgentEvent::Resumed],
            "item.started" => item(&line["item"], false),
            "item.completed" => item(&line["item"], true),
            "turn.completed" => {
                let tokens = &line["usage"];
                let session = Usage {
                    input_tokens: count(&tokens["input_tokens"]),
                    cached_input_tokens: count(&tokens["cached_input_tokens"]),
                    output_tokens: count(&tokens["output_tokens"]),
                    cost_usd: None,
                    ..Usage::default()
                };
                vec![
                    AgentEvent::Usage(session.since(self.before)),
                    AgentEvent::Result { ok: true, text: None },
                ]
            }
            "turn.failed" => vec![AgentEvent::Result { ok: false, text: Some(text(&line["error"])) }],
            "error" => vec![AgentEvent::Trouble(text(&line["message"]))],
            _ => vec![AgentEvent::Progress],
        }
    }

    fn parse_stderr_line(&mut self, line: &str) -> Vec<AgentEvent> {
        let Some((_, fields)) = line.split_once("MCP server startup failed ") else { return Vec::new() };
        let server = log_field(fields, "server_name").unwrap_or_default().into();
        // The start of its error is a list of Rust types.
        let error =
            fields.rsplit_once("error: ").or(fields.split_once("error=")).map_or("", |(_, said)| said);
        vec![AgentEvent::McpFailed(McpFailure { server, error: error.into() })]
    }
}

fn item(item: &Value, completed: bool) -> Vec<AgentEvent> {
    let (id, kind) = (&item["id"], word(&item["type"]));
    let (name, input, output) = match kind {
        "agent_message" if completed => return vec![AgentEvent::Message(text(&item["text"]))],
        "error"
            if word(&item["message"]).starts_with("MCP ") && word(&item["message"]).contains("failed") =>
        {
            return vec![AgentEvent::McpFailed(McpFailure {
                error: text(&item["message"]),
                ..McpFailure::default()
            })];
        }
        // Only a warning, such as that it knows nothing of the model.
        "error" => return Vec::new(),
        "command_execution" => {
            ("shell".into(), json!({"command": item["command"]}), text(&item["aggregated_output"]))
        }
        "mcp_tool_call" => {
            let name = format!("{}.{}", word(&item["server"]), word(&item["tool"]));
            (name, item["arguments"].clone(), text(&item["result"]) + &text(&item["error"]))
        }
        // It names the files and not the changes, so the id keeps two edits of one file from seeming the same.
        "file_change" => (kind.into(), json!({"changes": item["changes"], "id": id}), String::new()),
        // What it searches for comes only with its end.
        "web_search" if !completed && word(&item["query"]).is_empty() => return vec![AgentEvent::Progress],
        "web_search" => {
            (kind.into(), json!({"query": item["query"], "action": item["action"]}), String::new())
        }
        "collab_tool_call" => {
            let input = json!({"agents": item["receiver_thread_ids"], "prompt": item["prompt"]});
            (text(&item["tool"]), input, text(&item["agents_states"]))
        }
        _ => return vec![AgentEvent::Progress],
    };
    let ok = !matches!(word(&item["status"]), "failed" | "declined");
    // A subagent's work is not in the stream, so one wait for it looks like the next.
    let is_wait = kind == "collab_tool_call" && name == "wait" && ok;
    let start = if is_wait { started_in(id, id, &name, &input) } else { started(id, &name, &input) };
    let mut events = vec![start];
    if completed {
        events.push(finished(id, ok, &item["exit_code"], output));
    }
    events
}
