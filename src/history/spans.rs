//! An ended run and its tool calls as OTLP spans, in JSON, named by OpenTelemetry's conventions for agents. Pure.

use serde_json::{Value, json};

use crate::model::{Event, EventKind, Run, State, Timestamp, Trace, clip, hex_digest};

const INTERNAL: u8 = 1;
const ERROR: u8 = 2;

fn nanos(time: Timestamp) -> String {
    format!("{}000000", time.as_millis())
}

/// One without a value is left out.
fn attributes(pairs: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let attribute = |(key, value): (_, Value)| {
        let value = match value {
            Value::Null => return None,
            Value::String(text) => json!({"stringValue": text}),
            Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
            Value::Number(number) => json!({"intValue": number.as_i64().unwrap_or(i64::MAX).to_string()}),
            other => json!({"stringValue": other.to_string()}),
        };
        Some(json!({"key": key, "value": value}))
    };
    pairs.into_iter().filter_map(attribute).collect()
}

pub fn request(spans: Vec<Value>) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let resource = attributes([("service.name", json!("pinfold")), ("service.version", json!(version))]);
    json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"scope": {"name": "pinfold", "version": version}, "spans": spans}]}]})
}

/// `calls` are the run's tool events. Without `content`, nothing that a user or an agent wrote is in the spans but
/// the names of the model and the tools.
pub fn of(run: &Run, trace: &Trace, calls: &[Event], content: bool) -> Vec<Value> {
    let (ended, words) =
        (run.ended_at.unwrap_or(run.created_at), |value: Value| if content { value } else { Value::Null });
    let span = |id: &str,
                parent: Option<&str>,
                name: String,
                times: [Timestamp; 2],
                ok: bool,
                attributes: Value| {
        json!({
            "traceId": trace.id, "spanId": id, "parentSpanId": parent.unwrap_or_default(), "traceState": trace.state.as_deref().unwrap_or_default(),
            "name": name, "kind": INTERNAL, "startTimeUnixNano": nanos(times[0]), "endTimeUnixNano": nanos(times[1]),
            "attributes": attributes, "status": if ok { json!({}) } else { json!({"code": ERROR}) },
        })
    };
    let (agent, ok) = (run.agent.as_ref().or(run.adapter.as_ref()), run.state == State::Succeeded);
    let own = attributes([
        ("pinfold.run.id", json!(run.id)),
        ("pinfold.run.state", json!(run.state)),
        ("pinfold.run.reason", json!(run.reason)),
        ("pinfold.task.id", json!(run.task)),
        ("pinfold.sandbox.backend", json!(run.sandbox.backend)),
        ("pinfold.denials", json!(run.denials.len())),
        ("pinfold.adapter", json!(run.adapter)),
        ("pinfold.cost_usd", json!(run.usage.and_then(|usage| usage.cost_usd))),
        ("process.exit.code", json!(run.exit_code)),
        ("user.name", json!(run.user)),
        ("error.type", json!(run.reason.filter(|_| !ok))),
        ("gen_ai.operation.name", json!(agent.map(|_| "invoke_agent"))),
        ("gen_ai.agent.name", json!(agent)),
        ("gen_ai.request.model", json!(run.model)),
        ("gen_ai.conversation.id", json!(run.session_id)),
        ("gen_ai.usage.input_tokens", json!(run.usage.map(|usage| usage.input_tokens))),
        ("gen_ai.usage.output_tokens", json!(run.usage.map(|usage| usage.output_tokens))),
        ("process.command_line", words(json!(clip(&run.command.join(" "), 4096)))),
        ("pinfold.prompt", words(json!(run.prompt))),
        ("pinfold.result", words(json!(run.result))),
    ]);
    let name = agent.map_or("run".into(), |agent| format!("invoke_agent {agent}"));
    let mut spans =
        vec![span(run.id.as_str(), trace.parent.as_deref(), name, [run.created_at, ended], ok, own)];
    for (at, event) in calls.iter().enumerate() {
        let EventKind::ToolStarted { tool_id, name, input } = &event.kind else { continue };
        let end = calls[at..].iter().find_map(|end| match &end.kind {
            EventKind::ToolFinished { tool_id: id, ok, output, .. } if id == tool_id => {
                Some((end.time, *ok, Some(output)))
            }
            _ => None,
        });
        let (until, ok, output) = end.unwrap_or((ended, false, None));
        let own = attributes([
            ("gen_ai.operation.name", json!("execute_tool")),
            ("gen_ai.tool.name", json!(name)),
            ("gen_ai.tool.call.id", json!(tool_id)),
            ("gen_ai.tool.call.arguments", words(input.clone())),
            ("gen_ai.tool.call.result", words(json!(output))),
        ]);
        let id = hex_digest(&[run.id.as_str().as_bytes(), &event.seq.to_le_bytes()]);
        spans.push(span(
            &id[..16],
            Some(run.id.as_str()),
            format!("execute_tool {name}"),
            [event.time, until],
            ok,
            own,
        ));
    }
    spans
}
