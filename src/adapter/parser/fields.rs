//! Reads the fields of a CLI's JSON, whatever their types, and makes the events that several parsers share.

use serde_json::Value;

use super::event::{AgentEvent, McpFailure};

pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub fn total(values: &[&Value]) -> u64 {
    values.iter().map(|value| count(value)).fold(0, u64::saturating_add)
}

pub fn dollars(value: &Value) -> Option<f64> {
    value.as_f64().filter(|cost| (0.0..1e9).contains(cost))
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A string as it is, the text in a list of content blocks, and anything else as JSON.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => ["text", "content", "message"]
            .iter()
            .find_map(|key| block.get(*key))
            .map_or_else(|| value.to_string(), text),
        other => other.to_string(),
    }
}

/// An error's message, with the HTTP status that the CLI gives beside it.
pub fn with_status(message: String, status: &Value) -> String {
    match status.as_u64() {
        Some(status) if !message.contains(&status.to_string()) => format!("{message} (HTTP {status})"),
        _ => message,
    }
}

pub fn started(id: &Value, name: &str, input: &Value) -> AgentEvent {
    started_in(&Value::Null, id, name, input)
}

pub fn started_in(scope: &Value, id: &Value, name: &str, input: &Value) -> AgentEvent {
    AgentEvent::ToolStarted { id: text(id), name: name.into(), input: input.clone(), scope: text(scope) }
}

/// From a server's entry in claude's or copilot's list of them.
pub fn mcp_failure(name: &Value, server: &Value) -> Option<AgentEvent> {
    let error = match word(&server["status"]) {
        "failed" => text(&server["error"]),
        "needs-auth" => "it needs a login".into(),
        _ => return None,
    };
    Some(AgentEvent::McpFailed(McpFailure { server: text(name), error }))
}

/// A value in a log line of `KEY=VALUE` pairs, up to its first space.
pub fn log_field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches('"'))
}

/// Some CLIs call a command a success if it could be started.
pub fn finished(id: &Value, ok: bool, exit_code: &Value, output: String) -> AgentEvent {
    let exit_code = exit_code.as_i64();
    AgentEvent::ToolFinished {
        id: text(id),
        ok: ok && exit_code.is_none_or(|code| code == 0),
        exit_code,
        output,
    }
}
