//! Closes the ways in which the protocol lets an agent have the editor act for it, outside the sandbox.

use serde_json::Value;

/// Each of these only shows something to the user, or asks them. Any other method is refused, since an extension can
/// do anything.
const HARMLESS: [&str; 7] = [
    "session/update",
    "session/request_permission",
    "elicitation/create",
    "elicitation/complete",
    "auth/status_update",
    "quota/status_update",
    "$/cancel_request",
];

pub fn may_call(method: &str) -> bool {
    HARMLESS.contains(&method)
}

/// For the parameters of `initialize`. An agent that is offered no files and no terminal uses its own.
pub fn hide_editors_services(params: &mut Value) {
    for (parent, key) in [
        ("/clientCapabilities", "fs"),
        ("/clientCapabilities", "terminal"),
        ("/clientCapabilities/auth", "terminal"),
        ("/clientCapabilities/_meta", "terminal-auth"),
        ("/capabilities/auth", "terminal"),
    ] {
        remove(params, parent, key);
    }
}

/// For the result of `initialize`. A way of signing in can be a command, or arguments and variables for pinfold itself,
/// which the editor would run. An MCP server over ACP runs its tools in the editor.
pub fn hide_agents_wishes(result: &mut Value) {
    if let Some(methods) = result.get_mut("authMethods").and_then(Value::as_array_mut) {
        methods.retain(|method| method.get("type").is_none_or(|kind| kind == "agent"));
        for method in methods.iter_mut().filter_map(Value::as_object_mut) {
            method.retain(|key, _| ["type", "id", "methodId", "name", "description"].contains(&key.as_str()));
        }
    }
    remove(result, "/agentCapabilities/mcpCapabilities", "acp");
    remove(result, "/capabilities/session/mcp", "acp");
}

fn remove(value: &mut Value, parent: &str, key: &str) {
    if let Some(parent) = value.pointer_mut(parent).and_then(Value::as_object_mut) {
        parent.remove(key);
    }
}
