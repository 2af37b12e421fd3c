//! Scripts that stand in for claude, where a test needs a CLI to do what the real one does only by accident.

use serde_json::{Value, json};

use super::Site;

/// `say JSON`, `call ID COMMAND`, `answer ID FAILED TEXT`, `words TEXT` and `result TEXT [COST]` print claude's lines.
/// `tasks [ID]` lists its background task, or none.
const PRELUDE: &str = r#"#!/bin/sh
say() { printf '%s\n' "$1"; }
init() { say '{"type":"system","subtype":"init","session_id":"'"${1:-s1}"'"}'; }
call() { say '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"'"$1"'","name":"Bash","input":{"command":"'"$2"'"}}]}}'; }
answer() { say '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"'"$1"'","is_error":'"$2"',"content":"'"$3"'"}]}}'; }
words() { say '{"type":"assistant","message":{"content":[{"type":"text","text":"'"$1"'"}]}}'; }
result() { say '{"type":"result","is_error":false,"result":"'"$1"'","total_cost_usd":'"${2:-0.5}"',"usage":{"input_tokens":100,"output_tokens":7}}'; }
error() { say '{"type":"result","subtype":"success","is_error":true,"result":"'"$1"'"}'; }
tasks() { say '{"type":"system","subtype":"background_tasks_changed","tasks":['"${1:+"{\"task_id\":\"$1\"}"}"']}'; }
retry() { say '{"type":"system","subtype":"api_retry","error":"server_error","error_status":500}'; }
"#;

impl Site {
    /// A site whose `claude` is [`Site::claude_does`]'s script, and whose config goes on with `more`.
    pub fn with_claude(more: &str) -> Self {
        let site = Self::new();
        site.configure_claude("", more);
        site
    }

    pub fn configure_claude(&self, before: &str, more: &str) {
        let program = self.root.join("cli/claude");
        self.configure(&format!(
            "{before}\n[adapters.claude]\nprogram = {program:?}\nenv.ANTHROPIC_API_KEY = 'dummy'\n{more}"
        ));
    }

    pub fn claude_does(&self, script: &str) {
        self.script("cli/claude", &format!("{PRELUDE}{script}"));
    }

    /// Starts a run of it through the API, with `more` fields, and returns the id.
    #[track_caller]
    pub fn ask_claude(&self, script: &str, more: Value) -> String {
        self.claude_does(script);
        self.cli(&["status"]).ok();
        let mut body = json!({"adapter": "claude", "prompt": "go", "cwd": self.ws});
        body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.post("/api/runs", body).json(201)["id"].as_str().unwrap().into()
    }
}
