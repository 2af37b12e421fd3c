//! `opencode run --format json`. It has no first or last event, and tells of a tool call only once that is over.
//!
//! A step that ends with `stop` is usually the last. But opencode goes on if the step had tool calls, or if it must
//! compact the session. Only its log shows for certain that it has left its loop.

use serde_json::Value;

use super::{
    AgentEvent, McpFailure, StreamParser,
    fields::{count, dollars, finished, log_field, started, text, total, with_status, word},
};
use crate::model::Usage;

#[derive(Default)]
pub struct Opencode {
    used: Usage,
    /// Whether the model has yet to see the results of this step's calls.
    has_calls: bool,
    /// The error that it is compacting the session for.
    overflow: Option<String>,
    /// The first session in its log. The others are subagents'.
    main_session: Option<String>,
}

impl Opencode {
    fn step(&mut self, part: &Value) -> Vec<AgentEvent> {
        let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
        self.used = self.used
            + Usage {
                input_tokens: total(&[&tokens["input"], &cache["read"], &cache["write"]]),
                cached_input_tokens: count(&cache["read"]),
                output_tokens: total(&[&tokens["output"], &tokens["reasoning"]]),
                cost_usd: dollars(&part["cost"]),
                ..Usage::default()
            };
        let has_calls = std::mem::take(&mut self.has_calls);
        let was_summary = self.overflow.take().is_some();
        let is_last = part["reason"] == "stop" && !has_calls && !was_summary;
        let last = if is_last { AgentEvent::Result { ok: true, text: None } } else { AgentEvent::Progress };
        vec![AgentEvent::Usage(self.used), last]
    }

    fn error(&mut self, error: &Value) -> Vec<AgentEvent> {
        let message = error["data"]["message"].as_str().map_or_else(|| text(&error["name"]), String::from);
        let message = with_status(message, &error["data"]["statusCode"]);
        if error["name"] != "ContextOverflowError" {
            self.overflow = None;
            return vec![AgentEvent::Result { ok: false, text: Some(message) }];
        }
        let message = format!("the context window overflowed: {message}");
        self.overflow = Some(message.clone());
        vec![AgentEvent::Resumed, AgentEvent::Trouble(message)]
    }
}

impl StreamParser for Opencode {
    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let (part, state, error) = (&line["part"], &line["part"]["state"], &line["error"]);
        let events = match word(&line["type"]) {
            "step_start" => vec![AgentEvent::Resumed],
            // Its own prompt to go on after a compaction.
            "text" if part["synthetic"] == true => vec![AgentEvent::Resumed],
            "text" => vec![AgentEvent::Message(text(&part["text"]))],
            "tool_use" => {
                self.has_calls |=
                    part["metadata"]["providerExecuted"] != true && state["metadata"]["interrupted"] != true;
                let (id, output) = (&part["callID"], text(&state["output"]) + &text(&state["error"]));
                vec![
                    started(id, word(&part["tool"]), &state["input"]),
                    finished(id, state["status"] == "completed", &state["metadata"]["exit"], output),
                ]
            }
            "step_finish" => self.step(part),
            "error" => self.error(error),
            _ => vec![AgentEvent::Progress],
        };
        line["sessionID"]
            .as_str()
            .map(|id| AgentEvent::Session(id.into()))
            .into_iter()
            .chain(events)
            .collect()
    }

    fn parse_stderr_line(&mut self, line: &str) -> Vec<AgentEvent> {
        let Some((_, message)) =
            line.strip_prefix("timestamp=").and_then(|rest| rest.split_once(" message="))
        else {
            return Vec::new();
        };
        if message.starts_with("\"server unavailable\"") {
            let server = log_field(message, "key").unwrap_or_default().into();
            return vec![AgentEvent::McpFailed(McpFailure { server, ..McpFailure::default() })];
        }
        // It checks each call's permission just before the call.
        if message.starts_with("evaluated permission=") {
            return vec![AgentEvent::Progress, AgentEvent::InCall(true)];
        }
        let (loops, exits) = (message.starts_with("loop "), message.starts_with("\"exiting loop\""));
        match log_field(message, "session.id") {
            Some(session) if loops || exits => {
                let main_session = self.main_session.get_or_insert_with(|| session.into());
                if main_session == session {
                    vec![AgentEvent::InCall(false), AgentEvent::Busy(loops)]
                } else {
                    // Nothing else shows that a subagent is at work.
                    vec![AgentEvent::InCall(false), AgentEvent::Progress]
                }
            }
            // A retry may follow, within the same step.
            Some(_) if line.contains(" level=ERROR ") => vec![AgentEvent::InCall(false)],
            _ if message.starts_with("\"disposing instance\"") => {
                vec![AgentEvent::InCall(false), AgentEvent::Busy(false)]
            }
            _ => Vec::new(),
        }
    }

    fn finish(&mut self) -> Vec<AgentEvent> {
        match self.overflow.take() {
            Some(error) => vec![AgentEvent::Result { ok: false, text: Some(error) }],
            None => Vec::new(),
        }
    }
}
