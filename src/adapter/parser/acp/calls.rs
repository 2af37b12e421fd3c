//! An ACP agent's tool calls. A message on a call has only the fields that changed, so the rest is kept here.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    adapter::parser::{
        AgentEvent,
        copilot::without_shell_id,
        fields::{finished, started, text, word},
    },
    model::clip,
};

pub const MAX_ID: usize = 200;
const MAX_CALLS: usize = 256;
const MAX_OUTPUT: usize = 16 << 10;

enum CallState {
    Open { output: String, has_input: bool },
    Ended,
}

#[derive(Default)]
pub struct ToolCalls(HashMap<String, CallState>);

impl ToolCalls {
    /// Any message on a call may be the first, and its input may come only with a later one.
    pub fn parse_line(&mut self, call: &Value) -> Vec<AgentEvent> {
        let (id, status) = (&call["toolCallId"], word(&call["status"]));
        let input = match &call["rawInput"] {
            Value::Null => json!({"title": call["title"]}),
            // The model has yet to give the arguments. Without them, all calls of one tool would seem the same.
            Value::Object(fields) if status == "pending" && fields.keys().all(|key| key == "cwd") => {
                return vec![AgentEvent::Progress];
            }
            input => input.clone(),
        };
        let key = clip(&text(id), MAX_ID);
        let (earlier, had_input) = match self.0.get(&key) {
            // Such as a better title. No end would follow if this opened the call again.
            Some(CallState::Ended) if status.is_empty() && call["sessionUpdate"] == "tool_call_update" => {
                return vec![AgentEvent::Progress];
            }
            Some(CallState::Open { output, has_input }) => (output.clone(), Some(*has_input)),
            _ => (String::new(), None),
        };
        let gives_input = !call["rawInput"].is_null() && call["rawInput"] != json!({});
        // A title stands in for the input only until that comes.
        let start = match had_input {
            Some(had_input) if !gives_input && (had_input || call["title"].is_null()) => AgentEvent::Progress,
            _ => started(id, call["kind"].as_str().unwrap_or("tool"), &input),
        };
        let has_input = gives_input || had_input == Some(true);
        let raw = &call["rawOutput"];
        let output = [&call["content"], raw].into_iter().find(|it| !it.is_null()).map_or(earlier, text);
        let is_over = matches!(status, "completed" | "failed");
        self.keep(
            key,
            if is_over {
                CallState::Ended
            } else {
                CallState::Open { output: clip(&output, MAX_OUTPUT), has_input }
            },
        );
        // The protocol has no place for an exit code. These are opencode's and copilot's.
        let code = raw.pointer("/metadata/exit").unwrap_or(&raw["contents"][0]["exitCode"]);
        let mut events = vec![start];
        if is_over {
            events.push(finished(id, status == "completed", code, without_shell_id(output)));
        }
        events
    }

    fn keep(&mut self, key: String, call: CallState) {
        if self.0.len() == MAX_CALLS {
            self.0.retain(|_, call| matches!(call, CallState::Open { .. }));
        }
        if self.0.len() < MAX_CALLS || self.0.contains_key(&key) {
            self.0.insert(key, call);
        }
    }
}
