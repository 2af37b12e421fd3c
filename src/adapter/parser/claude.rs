//! `claude --output-format stream-json`.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::{
    AgentEvent, StreamParser,
    claude_tasks::BackgroundTasks,
    fields::{count, dollars, finished, items, mcp_failure, started_in, text, total, with_status, word},
};
use crate::model::{Usage, clip};

/// A message comes a block at a time, each with the message's tokens, and subagents' messages come in between.
const RECENT_MESSAGES: usize = 64;

pub struct Claude {
    /// Its tokens are for each turn, and its cost is for the whole session.
    before: Usage,
    used: Usage,
    /// The turn so far, for a run that is ended before its result.
    turn: Usage,
    counted: VecDeque<String>,
    tasks: BackgroundTasks,
}

impl Claude {
    pub fn new(before: Usage) -> Self {
        Self {
            before,
            used: Usage::default(),
            turn: Usage::default(),
            counted: VecDeque::new(),
            tasks: BackgroundTasks::default(),
        }
    }

    fn count_message(&mut self, message: &Value) -> Option<AgentEvent> {
        let (id, used) = (clip(message["id"].as_str()?, 200), tokens(&message["usage"], API_FIELDS));
        if used.input_tokens == 0 || self.counted.contains(&id) {
            return None;
        }
        self.counted.truncate(RECENT_MESSAGES);
        self.counted.push_front(id);
        self.turn = self.turn + used;
        Some(AgentEvent::Usage(self.used + self.turn))
    }

    fn result(&mut self, line: &Value) -> Vec<AgentEvent> {
        // Only the count by model has subagents in it, and only later versions give that for a turn.
        let by_model = line["model_usage_since_last_result"].as_object().map(|models| {
            models.values().fold(Usage::default(), |sum, model| sum + tokens(model, MODEL_FIELDS))
        });
        let counted = std::mem::take(&mut self.turn);
        let reported = tokens(&line["usage"], API_FIELDS);
        let turn =
            by_model.unwrap_or(if counted.input_tokens > reported.input_tokens { counted } else { reported });
        let cost =
            Usage { cost_usd: dollars(&line["total_cost_usd"]), ..Usage::default() }.since(self.before);
        self.used = Usage { cost_usd: cost.cost_usd.or(self.used.cost_usd), ..self.used + turn };
        // A failed call of the API has the subtype `success`.
        let ok = line["is_error"] != true
            && !word(&line["subtype"]).starts_with("error")
            && !word(&line["terminal_reason"]).starts_with("aborted");
        let message = ["result", "errors", "terminal_reason", "subtype"].iter().take(if ok { 1 } else { 4 });
        let message = message.map(|key| text(&line[key])).find(|message| !message.is_empty());
        vec![
            AgentEvent::Usage(self.used),
            AgentEvent::Result {
                ok,
                text: message.map(|message| with_status(message, &line["api_error_status"])),
            },
        ]
    }

    fn translate(&mut self, line: &Value) -> Vec<AgentEvent> {
        let session = line["session_id"].as_str().map(|id| AgentEvent::Session(id.into()));
        let blocks = items(&line["message"]["content"]);
        match (word(&line["type"]), word(&line["subtype"])) {
            ("system", "init") => {
                let failed = items(&line["mcp_servers"]).filter_map(|it| mcp_failure(&it["name"], it));
                session.into_iter().chain([AgentEvent::Resumed]).chain(failed).collect()
            }
            ("system", "task_progress" | "compact_boundary") => vec![AgentEvent::Progress],
            ("system", "api_retry") if line["error"] == "unknown" && line["error_status"].is_null() => {
                vec![AgentEvent::Trouble("connection error; it tries again".into())]
            }
            ("system", "api_retry") => {
                vec![AgentEvent::Trouble(with_status(text(&line["error"]), &line["error_status"]))]
            }
            ("system", "model_fallback") => vec![AgentEvent::Trouble(text(&line["content"]))],
            ("system" | "tool_progress" | "rate_limit_event" | "keep_alive" | "auth_status", _) => Vec::new(),
            ("assistant", _) => {
                let mut events: Vec<_> =
                    blocks.map(|block| assistant_event(block, &line["parent_tool_use_id"])).collect();
                events.extend(self.count_message(&line["message"]));
                events
            }
            ("user", _) => blocks.filter(|block| block["type"] == "tool_result").map(tool_result).collect(),
            ("result", _) => session.into_iter().chain(self.result(line)).collect(),
            _ => vec![AgentEvent::Progress],
        }
    }
}

impl StreamParser for Claude {
    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let mut events = self.translate(line);
        events.extend(self.tasks.parse_line(line));
        events
    }

    fn interrupt(&mut self) -> Vec<AgentEvent> {
        let request = json!({"subtype": "interrupt"});
        vec![AgentEvent::Send(
            json!({"type": "control_request", "request_id": "interrupt", "request": request}),
        )]
    }

    fn ask(&mut self, prompt: &str) -> Vec<AgentEvent> {
        // A caller who speaks claude's own format is not translated.
        let own = prompt.parse().ok().filter(|line: &Value| line["type"] == "user");
        vec![AgentEvent::Send(
            own.unwrap_or_else(|| json!({"type": "user", "message": {"role": "user", "content": prompt}})),
        )]
    }
}

/// The names for fresh input, input put into the cache, input read from it, and output.
type TokenFields = [&'static str; 4];
const API_FIELDS: TokenFields =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
const MODEL_FIELDS: TokenFields =
    ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];

fn tokens(usage: &Value, names: TokenFields) -> Usage {
    let [fresh, stored, cached, output] = names.map(|name| &usage[name]);
    Usage {
        input_tokens: total(&[fresh, stored, cached]),
        cached_input_tokens: count(cached),
        output_tokens: count(output),
        cost_usd: None,
        ..Usage::default()
    }
}

/// Many subagents may each make the same call once.
fn assistant_event(block: &Value, subagent: &Value) -> AgentEvent {
    match word(&block["type"]) {
        "text" => AgentEvent::Message(text(&block["text"])),
        "tool_use" => started_in(subagent, &block["id"], word(&block["name"]), &block["input"]),
        _ => AgentEvent::Progress,
    }
}

fn tool_result(block: &Value) -> AgentEvent {
    let (output, failed) = (text(&block["content"]), block["is_error"] == true);
    let code = output.strip_prefix("Exit code ").and_then(|rest| rest.lines().next()?.parse::<i64>().ok());
    let code = if failed { code } else { None };
    finished(&block["tool_use_id"], !failed, &code.into(), output)
}
