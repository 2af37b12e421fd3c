//! `copilot --output-format json`, and the file in which it leaves its usage.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    AgentEvent, StreamParser,
    fields::{count, finished, items, mcp_failure, started_in, text, with_status, word},
};
use crate::model::{Usage, clip};

const MAX_BACKGROUND: usize = 256;
/// A read that blocks for this many seconds is a wait for background work, however little that prints.
const LONG_READ: u64 = 10;

pub struct Copilot {
    /// It counts tokens for the whole session.
    before: Usage,
    /// The result has only an exit code, and this came before it.
    error: Option<String>,
    /// The shells and subagents that went on after their call had ended.
    background: BTreeSet<String>,
}

impl Copilot {
    pub fn new(before: Usage) -> Self {
        Self { before, error: None, background: BTreeSet::new() }
    }

    fn start_call(&mut self, call: &Value) -> AgentEvent {
        let (id, name, input) = (&call["toolCallId"], word(&call["toolName"]), &call["arguments"]);
        let work = background_work(input);
        if name.starts_with("stop_") {
            self.background.remove(&work);
        }
        let is_wait = self.background.contains(&work) && count(&input["delay"]) >= LONG_READ;
        started_in(if is_wait { id } else { &call["parentToolCallId"] }, id, name, input)
    }

    /// Only the text of a call's result tells whether its work goes on.
    fn follow_background(&mut self, output: &str) {
        let note = output.trim_end().lines().last().unwrap_or_default();
        let id_after = |label: &str| {
            let (_, rest) = note.split_once(label)?;
            Some(clip(rest.split([' ', '>', '.', ',']).next()?, 100))
        };
        let shell = id_after("shellId: ").map(|id| format!("shell {id}"));
        let Some(work) = shell.or(id_after("agent_id: ").map(|id| format!("agent {id}"))) else { return };
        if !note.contains("in background") && !note.contains("still running") {
            self.background.remove(&work);
        } else if self.background.len() < MAX_BACKGROUND {
            self.background.insert(work);
        }
    }
}

/// What a call's arguments or a notification are about.
fn background_work(fields: &Value) -> String {
    match fields["agentId"].as_str().or(fields["agent_id"].as_str()) {
        Some(id) => format!("agent {id}"),
        None => format!("shell {}", text(&fields["shellId"])),
    }
}

/// The last line of a command's output numbers the shell, and so would make each result a new one.
pub fn without_shell_id(output: String) -> String {
    match output.rsplit_once("<shellId: ") {
        Some((own, note)) if note.contains(" completed with ") => own.into(),
        _ => output,
    }
}

impl StreamParser for Copilot {
    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let data = &line["data"];
        match word(&line["type"]) {
            "assistant.message" => vec![AgentEvent::Message(text(&data["content"]))],
            "tool.execution_start" => vec![self.start_call(data)],
            "tool.execution_complete" => {
                self.follow_background(&text(&data["result"]));
                let output = without_shell_id(text(&data["result"]) + &text(&data["error"]));
                vec![finished(
                    &data["toolCallId"],
                    data["success"] == true,
                    &data["shellExecution"]["exitCode"],
                    output,
                )]
            }
            "model.call_failure" => {
                vec![AgentEvent::Trouble(with_status(text(&data["errorMessage"]), &data["statusCode"]))]
            }
            "session.error" => {
                self.error = Some(with_status(text(&data["message"]), &data["statusCode"]));
                Vec::new()
            }
            "result" => {
                let ok = line["exitCode"] == 0;
                let text = if ok { None } else { Some(self.error.take().unwrap_or_default()) };
                let mut events = vec![
                    AgentEvent::Session(super::fields::text(&line["sessionId"])),
                    AgentEvent::Result { ok, text },
                ];
                // Its result is its last line, and comes when it waits no longer.
                events.push(AgentEvent::WaitsFor(Vec::new()));
                events.extend(std::mem::take(&mut self.background).into_iter().map(AgentEvent::CutShort));
                events
            }
            "session.mcp_server_status_changed" => {
                mcp_failure(&data["serverName"], data).into_iter().collect()
            }
            "session.mcp_servers_loaded" => {
                items(&data["servers"]).filter_map(|server| mcp_failure(&server["name"], server)).collect()
            }
            "session.compaction_complete" if data["success"] == true => vec![AgentEvent::Progress],
            "system.notification" => {
                self.background.remove(&background_work(&data["kind"]));
                vec![AgentEvent::Progress, AgentEvent::WaitsFor(Vec::new())]
            }
            // These come with each retry too, so they are not progress.
            "assistant.idle" => vec![AgentEvent::WaitsFor(self.background.iter().cloned().collect())],
            "assistant.turn_start" => vec![AgentEvent::WaitsFor(Vec::new())],
            "assistant.turn_end" | "assistant.turn_retry" => Vec::new(),
            kind if kind.starts_with("session.") || kind.starts_with("model.") => Vec::new(),
            _ => vec![AgentEvent::Progress],
        }
    }

    fn parse_report(&mut self, report: &Value) -> Vec<AgentEvent> {
        let of_model = |model: &Value| Usage {
            input_tokens: count(&model["usage"]["inputTokens"]),
            cached_input_tokens: count(&model["usage"]["cacheReadTokens"]),
            output_tokens: count(&model["usage"]["outputTokens"]),
            cost_usd: None,
            ..Usage::default()
        };
        let models = report["modelMetrics"].as_object().into_iter().flat_map(|models| models.values());
        models
            .map(of_model)
            .reduce(|a, b| a + b)
            .map(|session| AgentEvent::Usage(session.since(self.before)))
            .into_iter()
            .collect()
    }
}
