//! `codex exec --json`.

use serde_json::{Value, json};

use super::{Dialect, Sign, count, finished, started, text, word};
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

impl Dialect for Codex {
    fn hear(&mut self, line: &Value) -> Vec<Sign> {
        match word(&line["type"]) {
            "thread.started" => vec![Sign::Session(text(&line["thread_id"])), Sign::Progress],
            "item.started" => item(&line["item"], false),
            "item.completed" => item(&line["item"], true),
            "turn.completed" => {
                let tokens = &line["usage"];
                let session = Usage {
                    input_tokens: count(&tokens["input_tokens"]),
                    cached_input_tokens: count(&tokens["cached_input_tokens"]),
                    output_tokens: count(&tokens["output_tokens"]),
                    cost_usd: None,
                };
                vec![Sign::Usage(session.since(self.before)), Sign::Result { ok: true, text: None }]
            }
            "turn.failed" => vec![Sign::Result { ok: false, text: Some(text(&line["error"])) }],
            "error" => vec![Sign::Trouble(text(&line["message"]))],
            _ => vec![Sign::Progress],
        }
    }
}

fn item(item: &Value, completed: bool) -> Vec<Sign> {
    let (id, kind) = (&item["id"], word(&item["type"]));
    let (name, input, output) = match kind {
        "agent_message" if completed => return vec![Sign::Message(text(&item["text"]))],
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
        "web_search" => (kind.into(), json!({"query": item["query"]}), String::new()),
        _ => return vec![Sign::Progress],
    };
    let ok = !matches!(word(&item["status"]), "failed" | "declined");
    let end = completed.then(|| finished(id, ok, &item["exit_code"], output));
    [started(id, &name, &input)].into_iter().chain(end).collect()
}
