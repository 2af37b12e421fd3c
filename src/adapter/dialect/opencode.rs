//! `opencode run --format json`. It has no first or last event, and tells of a tool call only once that is over.

use serde_json::Value;

use super::{Dialect, Sign, count, dollars, finished, started, text, total, with_status, word};
use crate::model::Usage;

#[derive(Default)]
pub struct Opencode {
    used: Usage,
}

impl Opencode {
    fn step(&mut self, part: &Value) -> Vec<Sign> {
        let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
        self.used = self.used
            + Usage {
                input_tokens: total(&[&tokens["input"], &cache["read"], &cache["write"]]),
                cached_input_tokens: count(&cache["read"]),
                output_tokens: total(&[&tokens["output"], &tokens["reasoning"]]),
                cost_usd: dollars(&part["cost"]),
            };
        let last =
            if part["reason"] == "stop" { Sign::Result { ok: true, text: None } } else { Sign::Progress };
        vec![Sign::Usage(self.used), last]
    }
}

impl Dialect for Opencode {
    fn hear(&mut self, line: &Value) -> Vec<Sign> {
        let (part, state, error) = (&line["part"], &line["part"]["state"], &line["error"]);
        let signs = match word(&line["type"]) {
            "text" => vec![Sign::Message(text(&part["text"]))],
            "tool_use" => {
                let (id, output) = (&part["callID"], text(&state["output"]) + &text(&state["error"]));
                vec![
                    started(id, word(&part["tool"]), &state["input"]),
                    finished(id, state["status"] == "completed", &state["metadata"]["exit"], output),
                ]
            }
            "step_finish" => self.step(part),
            "error" => {
                let said =
                    error["data"]["message"].as_str().map_or_else(|| text(&error["name"]), String::from);
                vec![Sign::Result { ok: false, text: Some(with_status(said, &error["data"]["statusCode"])) }]
            }
            _ => vec![Sign::Progress],
        };
        line["sessionID"].as_str().map(|id| Sign::Session(id.into())).into_iter().chain(signs).collect()
    }
}
