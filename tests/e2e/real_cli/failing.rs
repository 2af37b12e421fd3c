//! A real CLI when something goes wrong: how its run ends, and what `pinfold why` makes of that.

use serde_json::{Value, json};

use super::rig::{COMMAND, Cli, PROMPT, Rig};
use crate::support::*;

/// These two start at once. The others take seconds, and many more on a busy host.
fn is_quick(cli: &Cli) -> bool {
    matches!(cli.name, "claude" | "codex")
}

fn quiet_limit(cli: &Cli) -> Value {
    json!({"quietTimeoutMs": if is_quick(cli) { 10_000 } else { 25_000 }})
}

pub fn says_that_it_has_no_credential(cli: &Cli) {
    let rig = Rig::new(cli, &[]);
    let bare = json!({"callerEnv": {"PATH": std::env::var("PATH").unwrap()}});
    // opencode knows no model of a provider that it has no key for.
    let (fresh, remedy) = match cli.name {
        "opencode" => ("failed/agent_error", "its provider's key is set".into()),
        name => ("failed/spawn_error", format!("pinfold login {name}")),
    };
    assert_has(rig.why(&rig.run(bare.clone(), fresh).0, "environment"), &remedy);
    rig.run(json!({}), "succeeded/exited");
    assert_has(rig.why(&rig.run(bare, fresh).0, "environment"), &remedy);
}

pub fn reports_an_api_error(cli: &Cli) {
    let rig = Rig::new(cli, &["--status", "401"]);
    // Else claude tries for three minutes.
    let (id, run) = rig.run(json!({"env": {"CLAUDE_CODE_MAX_RETRIES": "1"}}), "failed/agent_error");
    assert_has(run["message"].to_string(), if cli.name == "copilot" { "HTTP 401" } else { "mock failure" });
    assert_has(rig.why(&id, "environment"), &format!("pinfold login {}", cli.name));
    rig.record(&id, "error");
}

pub fn is_ended_when_the_model_stalls(cli: &Cli) {
    let rig = Rig::new(cli, &["--stall"]);
    let mut fields = quiet_limit(cli);
    let script = rig.site.write("ws/server.py", include_str!("mcp_server.py"));
    let server = json!({"command": PYTHON, "args": [script, rig.site.ws.join("noted")], "env": {"MCP_SECRET": "hunter2"}});
    fields["mcpServers"] = json!({"idle": server});
    let (id, _) = rig.run(fields, "timed_out/quiet_timeout");
    assert!(!rig.model.requests().is_empty());
    assert_has(rig.event(&id, "snapshot")["processes"].to_string(), cli.name);
    let why = rig.why(&id, "environment");
    assert!(why.contains("waiting for its model") && !why.contains("server.py"), "{why}");
    assert_has(why, "--quiet-timeout");
}

pub fn reports_an_mcp_server_that_failed(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "echo \"[$RUST_LOG]\" > made"]);
    let (id, _) = rig.run(json!({"mcpServers": {"broken": {"command": "false"}}}), "succeeded/exited");
    let warning = rig.event(&id, "warning");
    assert_eq!(warning["about"], "mcp");
    assert_has(rig.why(&id, "none"), if cli.name == "gemini" { "an MCP server" } else { "server broken" });
    assert_eq!(rig.site.read("made").unwrap(), "[]\n");
}

pub fn is_ended_when_it_loops_behind_noise(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "npm run nope", "--repeat"]);
    rig.site.write("ws/package.json", "{}");
    let (id, run) = rig.run(json!({"env": {"npm_config_update_notifier": "false"}}), "failed/loop");
    assert_has(run["message"].to_string(), "same result 10 times");
    assert_has(rig.site.events_of(&id, "tool_finished")[0]["output"].to_string(), "-debug-0.log");
}

pub fn is_not_kept_alive_by_retries(cli: &Cli) {
    let rig = Rig::new(cli, &["--status", "500", "--retry-after", if is_quick(cli) { "2" } else { "8" }]);
    let (id, _) = rig.run(quiet_limit(cli), "timed_out/quiet_timeout");
    assert!(rig.model.requests().len() > 1);
    assert_has(rig.why(&id, "environment"), "gets errors from its provider");
    if !matches!(cli.name, "gemini" | "opencode") {
        rig.record(&id, "retries");
    }
}

pub fn is_ended_when_it_loops(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND, "--repeat"]);
    let (id, _) = rig.run(json!({}), "failed/loop");
    let warned = rig.site.events_of(&id, "warning").iter().any(|warning| warning["about"] == "loop");
    assert_has(rig.why(&id, "reasoning"), COMMAND);
    // Gemini gives up by itself before the warning is due, and calls that a success.
    match cli.name {
        "gemini" => rig.record(&id, "loop"),
        _ => assert!(warned),
    }
}

pub fn leaves_no_process_when_stopped_in_a_tool(cli: &Cli) {
    let sleeper = Sleeper::new();
    let rig = Rig::new(cli, &["--command", &format!("setsid {sleeper} & {sleeper}")]);
    let id = rig.start(json!({}));
    until("the tool runs", || sleeper.count() == 2);
    let processes = family(rig.site.show(&id)["pid"].as_i64().unwrap());
    assert!(processes.len() > 2, "{processes:?}");
    rig.site.cli(&["stop", &id]).ok();
    rig.ended(&id, "stopped/stopped_by_user");
    assert_eq!((sleeper.count(), processes.into_iter().find(|pid| is_alive(*pid))), (0, None));

    rig.run(json!({"resume": id, "prompt": "go on"}), "succeeded/exited");
    assert_has(rig.request(2), PROMPT);
}

/// Those in the same PID namespace.
fn family(pid: i64) -> Vec<i64> {
    let namespace = |pid: &i64| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let all =
        std::fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|other| namespace(other) == namespace(&pid)).collect()
}

pub fn refuses_root(cli: &Cli) {
    if !is_root() {
        return skip("it needs root");
    }
    let rig = Rig::new(cli, &[]);
    let (id, run) = rig.run(json!({}), "failed/spawn_error");
    assert_has(run["message"].to_string(), "claude will not run unattended as root");
    assert_has(rig.why(&id, "environment"), "ordinary user");
}
