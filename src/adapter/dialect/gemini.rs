//! `gemini -o stream-json`.

use serde_json::Value;

use super::{Dialect, Sign, count, finished, started, text, word};
use crate::model::Usage;

pub struct Gemini;

impl Dialect for Gemini {
    fn hear(&mut self, line: &Value) -> Vec<Sign> {
        let ok = line["status"] == "success";
        match word(&line["type"]) {
            "init" => vec![Sign::Session(text(&line["session_id"])), Sign::Progress],
            "message" if line["role"] != "assistant" => vec![Sign::Progress],
            "message" if line["delta"] == true => vec![Sign::Fragment(text(&line["content"]))],
            "message" => vec![Sign::Message(text(&line["content"]))],
            "tool_use" => vec![started(&line["tool_id"], word(&line["tool_name"]), &line["parameters"])],
            "tool_result" => {
                let output = if line["output"].is_null() { &line["error"] } else { &line["output"] };
                vec![finished(&line["tool_id"], ok, &Value::Null, text(output))]
            }
            "error" if word(&line["message"]).starts_with("Loop detected") => vec![Sign::Looped],
            "error" => vec![Sign::Trouble(text(&line["message"]))],
            "result" => {
                let stats = &line["stats"];
                let usage = Usage {
                    input_tokens: count(&stats["input_tokens"]),
                    cached_input_tokens: count(&stats["cached"]),
                    output_tokens: count(&stats["output_tokens"]),
                    cost_usd: None,
                };
                vec![Sign::Usage(usage), Sign::Result { ok, text: (!ok).then(|| text(&line["error"])) }]
            }
            _ => vec![Sign::Progress],
        }
    }
}
