//! Gives a request's MCP servers to a CLI in its own format. Their variables and headers may be secret, so they
//! go in a file in the run's `TMPDIR` or in its environment, and never in an argument.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::error::InvocationError;
use crate::{
    model::{Env, McpServer, McpTransport, Stream},
    policy::is_policy_name,
};

pub const FILE: &str = "pinfold-mcp.json";
const PATH: &str = "$TMPDIR/pinfold-mcp.json";
pub const LOG_VARIABLE: &str = "RUST_LOG";
const MAX_SERVERS: usize = 64;

#[derive(Default)]
pub struct Rendered {
    pub args: Vec<String>,
    pub env: Env,
    pub files: Env,
}

pub fn render(stream: Stream, servers: &BTreeMap<String, McpServer>) -> Result<Rendered, InvocationError> {
    let mut rendered = Rendered::default();
    for (count, (name, server)) in servers.iter().enumerate() {
        let mut problem = problem_of(name, server);
        if problem.is_none() && count == MAX_SERVERS {
            problem = Some("is over the limit; a run takes 64 MCP servers at most");
        }
        if let Some(problem) = problem {
            return Err(InvocationError::Mcp(name.chars().take(64).collect(), problem));
        }
    }
    let each = |entry: fn(&McpServer) -> Value| -> Map<_, _> {
        servers.iter().map(|(name, server)| (name.clone(), entry(server))).collect()
    };
    let file = match stream {
        _ if servers.is_empty() => return Ok(rendered),
        Stream::Codex => {
            for (name, server) in servers {
                for_codex(name, server, &mut rendered)?;
            }
            return Ok(rendered);
        }
        Stream::Claude => {
            // In one word, since the flag would otherwise take all that follow.
            rendered.args.push(format!("--mcp-config={PATH}"));
            json!({"mcpServers": each(usual)})
        }
        Stream::Copilot => {
            rendered.args.push(format!("--additional-mcp-config=@{PATH}"));
            json!({"mcpServers": each(for_copilot)})
        }
        Stream::Opencode => {
            rendered.env.set("OPENCODE_CONFIG", PATH);
            json!({"mcp": each(for_opencode)})
        }
        // The keeper reads this one itself, and sends it with the session.
        Stream::Acp | Stream::Gemini | Stream::Text => servers.iter().map(for_acp).collect(),
    };
    rendered.files.set(FILE, file.to_string());
    Ok(rendered)
}

/// Codex tells of a server that failed only in its log, and only if asked. Its tools must not inherit the variable.
pub fn ask_codex_for_failures(rendered: &mut Rendered) {
    rendered.env.set(LOG_VARIABLE, "error,codex_mcp=warn");
    rendered
        .args
        .extend(["-c".into(), format!("shell_environment_policy.filters.{LOG_VARIABLE}=\"exclude\"")]);
}

fn transport(server: &McpServer) -> McpTransport {
    server.transport.unwrap_or(if server.url.is_some() { McpTransport::Http } else { McpTransport::Stdio })
}

fn problem_of(name: &str, server: &McpServer) -> Option<&'static str> {
    if !is_policy_name(name) {
        return Some("needs a name of up to 64 letters, digits, hyphens and underscores");
    }
    let local = server.command.is_some() && server.url.is_none() && server.headers.0.is_empty();
    let remote =
        server.url.is_some() && server.command.is_none() && server.args.is_empty() && server.env.0.is_empty();
    match transport(server) {
        McpTransport::Stdio if local => None,
        McpTransport::Http | McpTransport::Sse if remote => None,
        _ => Some("needs either `command`, with any `args` and `env`, or `url`, with any `headers`"),
    }
}

fn usual(server: &McpServer) -> Value {
    match &server.url {
        Some(url) => json!({"type": transport(server), "url": url, "headers": server.headers}),
        None => json!({"type": "stdio", "command": server.command, "args": server.args, "env": server.env}),
    }
}

fn for_copilot(server: &McpServer) -> Value {
    let mut entry = usual(server);
    entry["tools"] = json!(["*"]);
    entry
}

fn for_opencode(server: &McpServer) -> Value {
    let command: Vec<_> = server.command.iter().chain(&server.args).collect();
    match &server.url {
        Some(url) => json!({"type": "remote", "url": url, "headers": server.headers}),
        None => json!({"type": "local", "command": command, "environment": server.env}),
    }
}

fn for_acp((name, server): (&String, &McpServer)) -> Value {
    let pairs = |env: &Env| {
        env.0.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()
    };
    match &server.url {
        Some(url) => {
            json!({"name": name, "type": transport(server), "url": url, "headers": pairs(&server.headers)})
        }
        None => {
            json!({"name": name, "command": server.command, "args": server.args, "env": pairs(&server.env)})
        }
    }
}

/// Codex takes settings only as arguments, and there it can be told to take a value from its environment.
fn for_codex(name: &str, server: &McpServer, rendered: &mut Rendered) -> Result<(), InvocationError> {
    let refuse = |problem| Err(InvocationError::Mcp(name.into(), problem));
    if transport(server) == McpTransport::Sse {
        return refuse("uses sse, which codex does not speak; use http");
    }
    let mut table = toml::Table::new();
    if let Some(url) = &server.url {
        let mut headers = toml::Table::new();
        for (header, value) in &server.headers.0 {
            let variable = format!("PINFOLD_MCP_{}", rendered.env.0.len());
            rendered.env.set(&variable, value);
            headers.insert(header.clone(), variable.into());
        }
        table.extend([("url".into(), url.clone().into()), ("env_http_headers".into(), headers.into())]);
    }
    if let Some(command) = &server.command {
        for (variable, value) in &server.env.0 {
            if rendered.env.0.insert(variable.clone(), value.clone()).is_some_and(|other| other != *value) {
                return refuse(
                    "sets a variable to a different value than an earlier server does, which codex does not support",
                );
            }
        }
        let names: Vec<_> = server.env.0.keys().cloned().collect();
        table.insert("command".into(), command.clone().into());
        table.extend([("args".into(), server.args.clone().into()), ("env_vars".into(), names.into())]);
    }
    rendered.args.extend(["-c".into(), format!("mcp_servers.{name}={}", toml::Value::from(table))]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(json: Value) -> BTreeMap<String, McpServer> {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn no_value_is_put_in_an_argument() {
        let servers = servers(json!({
            "local": {"command": "srv", "args": ["a\"b"], "env": {"KEY": "hunter2"}},
            "far": {"url": "https://mcp.test/", "headers": {"Authorization": "hunter3"}},
        }));
        for stream in [Stream::Claude, Stream::Codex, Stream::Opencode, Stream::Copilot, Stream::Acp] {
            let Rendered { args, env, files } = render(stream, &servers).unwrap();
            let hidden = format!("{:?}{:?}", env.0, files.0);
            assert!(
                !args.concat().contains("hunter") && hidden.contains("hunter2") && hidden.contains("hunter3")
            );
        }
    }

    #[test]
    fn a_server_is_local_or_remote() {
        for server in [json!({}), json!({"command": "c", "url": "u"}), json!({"type": "sse", "command": "c"})]
        {
            let error = render(Stream::Claude, &servers(json!({"s": server}))).err().unwrap();
            assert!(error.to_string().starts_with("mcpServers.s needs either"));
        }
        assert!(render(Stream::Codex, &servers(json!({"a.b": {"command": "c"}}))).is_err());
    }
}
