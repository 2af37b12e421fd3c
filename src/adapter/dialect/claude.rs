//! `claude --output-format stream-json`.

use serde_json::{Value, json};

use super::{Dialect, Sign, count, dollars, finished, items, started, text, total, with_status, word};
use crate::model::Usage;

pub struct Claude {
    /// Its tokens are for each turn, and its cost is for the whole session.
    before: Usage,
    used: Usage,
}

impl Claude {
    pub fn new(before: Usage) -> Self {
        Self { before, used: Usage::default() }
    }

    fn result(&mut self, line: &Value) -> Vec<Sign> {
        let tokens = &line["usage"];
        let cached = &tokens["cache_read_input_tokens"];
        let turn = Usage {
            input_tokens: total(&[&tokens["input_tokens"], &tokens["cache_creation_input_tokens"], cached]),
            cached_input_tokens: count(cached),
            output_tokens: count(&tokens["output_tokens"]),
            cost_usd: None,
        };
        let cost =
            Usage { cost_usd: dollars(&line["total_cost_usd"]), ..Usage::default() }.since(self.before);
        self.used = Usage { cost_usd: cost.cost_usd.or(self.used.cost_usd), ..self.used + turn };
        // A failed call of the API has the subtype `success`.
        let ok = line["is_error"] != true && !word(&line["subtype"]).starts_with("error");
        let said = ["result", "errors", "terminal_reason", "subtype"].iter().take(if ok { 1 } else { 4 });
        let said = said.map(|key| text(&line[key])).find(|said| !said.is_empty());
        vec![
            Sign::Usage(self.used),
            Sign::Result { ok, text: said.map(|said| with_status(said, &line["api_error_status"])) },
        ]
    }
}

impl Dialect for Claude {
    fn hear(&mut self, line: &Value) -> Vec<Sign> {
        let session = line["session_id"].as_str().map(|id| Sign::Session(id.into()));
        let blocks = items(&line["message"]["content"]);
        match (word(&line["type"]), word(&line["subtype"])) {
            ("system", "init") => session.into_iter().chain([Sign::Progress]).collect(),
            ("system", "api_retry") => {
                vec![Sign::Trouble(with_status(text(&line["error"]), &line["error_status"]))]
            }
            ("system", "model_fallback") => vec![Sign::Trouble(text(&line["content"]))],
            ("system" | "tool_progress" | "rate_limit_event" | "keep_alive" | "auth_status", _) => Vec::new(),
            ("assistant", _) => blocks.map(said).collect(),
            ("user", _) => blocks.filter(|block| block["type"] == "tool_result").map(tool_result).collect(),
            ("result", _) => session.into_iter().chain(self.result(line)).collect(),
            _ => vec![Sign::Progress],
        }
    }

    fn ask(&mut self, prompt: &str) -> Vec<Sign> {
        // A caller who speaks claude's own format is not translated.
        let own = prompt.parse().ok().filter(|line: &Value| line["type"] == "user");
        vec![Sign::Send(
            own.unwrap_or_else(|| json!({"type": "user", "message": {"role": "user", "content": prompt}})),
        )]
    }
}

fn said(block: &Value) -> Sign {
    match word(&block["type"]) {
        "text" => Sign::Message(text(&block["text"])),
        "tool_use" => started(&block["id"], word(&block["name"]), &block["input"]),
        _ => Sign::Progress,
    }
}

fn tool_result(block: &Value) -> Sign {
    let (output, failed) = (text(&block["content"]), block["is_error"] == true);
    let code = output.strip_prefix("Exit code ").and_then(|rest| rest.lines().next()?.parse::<i64>().ok());
    finished(&block["tool_use_id"], !failed, &code.filter(|_| failed).into(), output)
}
