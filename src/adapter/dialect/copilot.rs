//! `copilot --output-format json`, and the file in which it leaves its usage.

use serde_json::Value;

use super::{Dialect, Sign, count, finished, started, text, with_status, word};
use crate::model::Usage;

pub struct Copilot {
    /// It counts tokens for the whole session.
    before: Usage,
    /// The result has only an exit code, and this came before it.
    error: Option<String>,
}

impl Copilot {
    pub fn new(before: Usage) -> Self {
        Self { before, error: None }
    }
}

/// The last line of a command's output numbers the shell, and so would make each result a new one.
pub fn without_shell_id(output: String) -> String {
    match output.rsplit_once("<shellId: ") {
        Some((own, note)) if note.contains(" completed with ") => own.into(),
        _ => output,
    }
}

impl Dialect for Copilot {
    fn hear(&mut self, line: &Value) -> Vec<Sign> {
        let data = &line["data"];
        match word(&line["type"]) {
            "assistant.message" => vec![Sign::Message(text(&data["content"]))],
            "tool.execution_start" => {
                vec![started(&data["toolCallId"], word(&data["toolName"]), &data["arguments"])]
            }
            "tool.execution_complete" => {
                let output = without_shell_id(text(&data["result"]) + &text(&data["error"]));
                vec![finished(
                    &data["toolCallId"],
                    data["success"] == true,
                    &data["shellExecution"]["exitCode"],
                    output,
                )]
            }
            "model.call_failure" => {
                vec![Sign::Trouble(with_status(text(&data["errorMessage"]), &data["statusCode"]))]
            }
            "session.error" => {
                self.error = Some(with_status(text(&data["message"]), &data["statusCode"]));
                Vec::new()
            }
            "result" => {
                let ok = line["exitCode"] == 0;
                let text = (!ok).then(|| self.error.take().unwrap_or_default());
                vec![Sign::Session(super::text(&line["sessionId"])), Sign::Result { ok, text }]
            }
            // These come with each retry too.
            "assistant.turn_start" | "assistant.turn_end" | "assistant.turn_retry" | "assistant.idle" => {
                Vec::new()
            }
            kind if kind.starts_with("session.") || kind.starts_with("model.") => Vec::new(),
            _ => vec![Sign::Progress],
        }
    }

    fn review(&mut self, report: &Value) -> Vec<Sign> {
        let of_model = |model: &Value| Usage {
            input_tokens: count(&model["usage"]["inputTokens"]),
            cached_input_tokens: count(&model["usage"]["cacheReadTokens"]),
            output_tokens: count(&model["usage"]["outputTokens"]),
            cost_usd: None,
        };
        let models = report["modelMetrics"].as_object().into_iter().flat_map(|models| models.values());
        models
            .map(of_model)
            .reduce(|a, b| a + b)
            .map(|session| Sign::Usage(session.since(self.before)))
            .into_iter()
            .collect()
    }
}
