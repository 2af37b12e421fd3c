//! A real CLI when all goes well.

use std::fs;

use serde_json::{Value, json};

use super::rig::{COMMAND, Cli, PROMPT, Rig, answers, tokens};
use crate::support::*;

const SUCCESS: &str = "succeeded/exited";
const NEXT_PROMPT: &str = "the second prompt";

/// One turn with a call of `COMMAND`, and all that pinfold is to make of it.
#[track_caller]
fn turn(rig: &Rig) -> (String, Value) {
    let (id, run) = rig.run(json!({}), SUCCESS);
    let [started, finished, message, result] =
        ["tool_started", "tool_finished", "message", "result"].map(|kind| rig.event(&id, kind));
    assert!([&started, &finished, &message, &result].is_sorted_by_key(|event| event["seq"].as_u64()));
    assert_has(started["input"].to_string(), COMMAND);
    assert_eq!((&finished["toolId"], &finished["ok"]), (&started["toolId"], &json!(true)));
    assert_has(finished["output"].to_string(), "tool-42");
    assert_eq!([&message["text"], &result["text"], &run["result"]], ["MOCK DONE"; 3]);
    assert_eq!(run["sessionId"], rig.event(&id, "session")["sessionId"]);
    for sent in [PROMPT, "tool-42", rig.cli.model.trim_start_matches("mock/")] {
        assert_has(rig.request(2), sent);
    }

    assert_eq!((&run["tampered"], &run["message"]), (&json!([]), &Value::Null));
    assert_eq!(rig.site.events_of(&id, "warning"), [Value::Null; 0]);
    for denial in run["denials"].as_array().unwrap() {
        assert_eq!(denial["incidental"], true, "{denial}");
    }
    let files: Vec<_> = fs::read_dir(&rig.site.ws).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(files, ["made"]);
    (id, run)
}

/// A further turn in the session of `first`, which the model answers at once.
#[track_caller]
fn resume(rig: &Rig, first: &Value) -> (String, Value) {
    let asked = rig.model.requests().len();
    let (id, run) = rig.run(json!({"resume": first["id"], "prompt": NEXT_PROMPT, "model": null}), SUCCESS);
    assert_eq!((&run["sessionId"], &run["tampered"]), (&first["sessionId"], &json!([])));
    assert_eq!(rig.event(&id, "message")["text"], "MOCK DONE");
    assert_eq!(rig.site.events_of(&id, "tool_started"), [Value::Null; 0]);
    for history in [PROMPT, "tool-42", "MOCK DONE", NEXT_PROMPT] {
        assert_has(rig.request(asked + 1), history);
    }
    (id, run)
}

pub fn tells_its_version_and_path(cli: &Cli) {
    let rig = Rig::new(cli, &[]);
    let mut adapters = rig.site.pinfold(&["adapters", "--json"]);
    let found = adapters.env("PATH", std::env::var_os("PATH").unwrap()).done().json();
    let found = found["adapters"].as_array().unwrap().iter().find(|it| it["name"] == cli.name).unwrap();
    assert_eq!(found["state"], "ready", "{found}");
    assert_eq!(found["version"], npm::package(cli.name).rsplit('@').next().unwrap());
    assert_eq!(found["path"], json!(cli.program.canonicalize().unwrap()));
}

pub fn finishes_a_turn_with_a_tool_call(cli: &Cli) {
    let (_, run) = turn(&Rig::new(cli, &["--command", COMMAND]));
    assert_eq!(tokens(&run["usage"]), answers(2));
}

pub fn finishes_a_turn_under_landlock(cli: &Cli) {
    let (_, run) = turn(&Rig::configured(cli, &["--command", COMMAND], "backend = 'landlock'", ""));
    assert_eq!(run["sandbox"]["backend"], "landlock");
}

pub fn resumes_without_counting_tokens_twice(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    let (id, first) = turn(&rig);
    rig.record(&id, "turn");
    let (id, second) = resume(&rig, &first);
    rig.record(&id, "resume");
    let (_, third) = resume(&rig, &first);
    assert_eq!([&first, &second, &third].map(|run| tokens(&run["usage"])), [2, 1, 1].map(answers));
    let total = &rig.site.cli(&["usage", "--json"]).json()["total"];
    assert_eq!(tokens(total), answers(4));
    let cost = |usage: &Value| usage["costUsd"].as_f64().unwrap_or(0.0);
    assert!((cost(total) - 2.0 * cost(&first["usage"])).abs() < 1e-8, "{total} after {}", first["usage"]);
}

pub fn starts_an_mcp_server_with_its_secret(cli: &Cli) {
    // Some CLIs do not wait for their servers before they ask the model.
    let rig = Rig::new(cli, &["--command", "until test -s noted; do sleep 0.1; done"]);
    let script = rig.site.write("ws/server.py", include_str!("mcp_server.py"));
    let server = json!({"command": PYTHON, "args": [script, rig.site.ws.join("noted")], "env": {"MCP_SECRET": "hunter2"}});
    let (_, run) = rig.run(json!({"mcpServers": {"tiny": server}}), SUCCESS);
    let noted: Value = rig.site.read("noted").unwrap().parse().unwrap();
    assert_eq!(noted, json!({"secret": "hunter2", "exposed": []}));
    assert!(!run.to_string().contains("hunter2"), "{run}");
    assert_eq!(run["tampered"], json!([]));
    assert_has(rig.request(2), "tiny_tool");
}

pub fn takes_turns_on_an_open_stdin(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    let id = rig.start(json!({"openStdin": true}));
    let stdin = format!("/api/runs/{id}/stdin");
    until("the first turn ends", || !rig.site.events_of(&id, "result").is_empty());
    assert_eq!(tokens(&rig.site.show(&id)["usage"]), answers(2));
    rig.site.post(&stdin, format!("{NEXT_PROMPT}\n"));
    until("the second turn ends", || rig.site.events_of(&id, "result").len() == 2);
    assert_eq!(rig.site.show(&id)["state"], "running");
    rig.site.post(&format!("{stdin}?close=true"), "");
    let run = rig.ended(&id, SUCCESS);
    assert_eq!((tokens(&run["usage"]), &run["message"]), (answers(3), &Value::Null));
    assert!([PROMPT, NEXT_PROMPT].iter().all(|prompt| rig.request(3).contains(prompt)));
    rig.record(&id, "turns");
}

pub fn speaks_acp(cli: &Cli) {
    let own = match cli.name {
        "copilot" => {
            "args = ['--acp']\npass = ['COPILOT_PROVIDER_*']\nenv.COPILOT_MODEL = 'other'\nside_hosts = ['api.github.com']"
        }
        "gemini" => {
            r#"args = ['--acp']
               pass = ['GEMINI_API_KEY', 'GOOGLE_GEMINI_BASE_URL']
               settings.'.gemini/settings.json' = '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'
               side_hosts = ['play.googleapis.com']"#
        }
        _ => {
            "args = ['acp']\npass = ['OPENCODE_CONFIG_CONTENT']\nside_hosts = ['registry.*', 'models.opencode.ai']"
        }
    };
    let rig = Rig::configured(
        cli,
        &["--command", COMMAND],
        "backend = 'bwrap'",
        &format!("extends = 'acp'\n{own}"),
    );
    let (id, first) = turn(&rig);
    assert_eq!(first["stream"], "acp");
    rig.record(&id, "acp-turn");
    let (id, second) = resume(&rig, &first);
    rig.record(&id, "acp-resume");
    // opencode also asks the model for a new session's title.
    let of_new = if cli.name == "opencode" { 3 } else { 2 };
    assert_eq!([&first, &second].map(|run| tokens(&run["usage"])), [of_new, 1].map(answers));

    let id = rig.start(json!({"openStdin": true}));
    rig.site.post(&format!("/api/runs/{id}/stdin?close=true"), format!("{NEXT_PROMPT}\n"));
    let run = rig.ended(&id, SUCCESS);
    assert_eq!((rig.site.events_of(&id, "result").len(), tokens(&run["usage"])), (2, answers(of_new)));
}
