//! The real CLIs behind their shims, and the makers' SDKs with only the program's path set.

use std::process::Command;

use serde_json::{Value, json};

use super::rig::{Cli, PROMPT, Rig, answers, tokens};
use crate::support::*;

const NODE: [&str; 3] = ["node", "--input-type=module", "-e"];
/// A PNG of one pixel.
const IMAGE: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const WRITES: &str = "touch made ../extra/made ../outside/made ../ws/made";

/// Makes the repository `other` and the directory `extra`, and returns the path of the CLI's shim.
fn set_up(rig: &Rig) -> String {
    rig.site.git("init -q ../other");
    rig.site.write("extra/file", "");
    rig.site.cli(&["shim", "install", rig.cli.name]).ok().trim().into()
}

fn with_key(rig: &Rig, program: &str) -> Command {
    let mut command = rig.site.command(program);
    for (name, value) in rig.fields()["callerEnv"].as_object().unwrap() {
        command.env(name, value.as_str().unwrap());
    }
    command
}

/// The directories that [`WRITES`] reached.
fn written(rig: &Rig) -> Vec<&'static str> {
    let names = ["other", "extra", "outside", "ws"].into_iter();
    names.filter(|name| rig.site.root.join(name).join("made").exists()).collect()
}

/// Returns what the script printed, or `None` after skipping the test.
fn drive(rig: &Rig, sdk: &str, interpreter: &[&str], script: &str) -> Option<Value> {
    let mut command = with_key(rig, interpreter[0]);
    command.args(&interpreter[1..]).arg(script).arg(installed_sdk(sdk)?);
    Some(command.arg(set_up(rig)).arg(&rig.site.root).arg(IMAGE).done().json())
}

pub fn works_as_a_shim_on_what_its_arguments_name(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", WRITES]);
    let (directory, line) = match cli.name {
        "claude" => ("other", "--add-dir=../extra --allowedTools=Bash --output-format=json -p"),
        "codex" => ("ws", "exec --json -C ../other --add-dir ../extra -s workspace-write -o ../outside/last"),
        "gemini" => ("other", "--include-directories ../extra --yolo --skip-trust -o stream-json -p"),
        "opencode" => ("ws", "run --dir ../other --auto --format json --title t"),
        _ => (
            "ws",
            "-C ../other --add-dir ../extra --share=../outside/last --allow-all --output-format json -p",
        ),
    };
    let mut shim = with_key(&rig, &set_up(&rig));
    shim.current_dir(rig.site.root.join(directory))
        .args(line.split(' '))
        .args([PROMPT, "--model", cli.model]);
    assert_has(shim.done().ok(), "DONE");
    assert_eq!(written(&rig), if line.contains("extra") { &["other", "extra"][..] } else { &["other"] });
    if line.contains("last") {
        assert_has(rig.site.read("../outside/last").unwrap(), "MOCK DONE");
    }
    let run = rig.site.last();
    assert_eq!((outcome(&run), run["sessionId"].is_string()), ("succeeded/exited".into(), true));
}

pub fn serves_the_typescript_sdk(cli: &Cli) {
    serves_an_agent_sdk(cli, npm::CLAUDE_SDK, &NODE, include_str!("claude_sdk.mjs"));
}

pub fn serves_the_python_sdk(cli: &Cli) {
    serves_an_agent_sdk(cli, npm::PYTHON_SDK, &[PYTHON, "-c"], include_str!("claude_sdk.py"));
}

fn serves_an_agent_sdk(cli: &Cli, sdk: &str, interpreter: &[&str], script: &str) {
    let steps = json!([
        {"when": "first-turn", "tool": "Bash", "input": {"command": WRITES}},
        {"when": "first-turn", "tool": "Bash", "input": {"command": "touch refused"}},
        {"when": "first-turn", "tool": "mcp__own__answer", "input": {}},
        {"when": "second-turn", "tool": "mcp__own__wait", "input": {}},
        {"when": "third-turn", "tool": "StructuredOutput", "input": {"answer": 42}},
    ]);
    let rig = Rig::new(cli, &["--steps", &steps.to_string()]);
    let Some(seen) = drive(&rig, sdk, interpreter, script) else { return };
    let run = rig.site.last();
    let expected = json!({
        "asked": ["Bash", "Bash", "mcp__own__answer", "mcp__own__wait"],
        "results": ["success", "error_during_execution"],
        "session": run["sessionId"],
        "output": {"answer": 42},
    });
    assert_eq!(seen, expected);
    assert_eq!((written(&rig), rig.site.read("../other/refused")), (vec!["other", "extra"], None));
    for part in ["image/png", "from-the-program", "third-turn"] {
        assert_has(rig.request(1), part);
    }
    assert_eq!((outcome(&run), tokens(&run["usage"])[0] > 0), ("succeeded/exited".into(), true));
}

pub fn serves_its_sdk(cli: &Cli) {
    let steps = json!([{"when": "third-turn", "tool": "exec_command", "input": {"cmd": "sleep 300"}}]);
    let rig = Rig::new(cli, &["--command", WRITES, "--steps", &steps.to_string()]);
    let Some(seen) = drive(&rig, npm::CODEX_SDK, &NODE, include_str!("codex_sdk.mjs")) else { return };
    let interrupted = rig.site.wait("last");
    let results = ["MOCK DONE", "MOCK DONE", "AbortError"];
    assert_eq!(seen, json!({"session": interrupted["sessionId"], "results": results}));
    assert_eq!(written(&rig), ["other", "extra"]);
    for part in ["data:image/png", "from-the-schema", "second-turn"] {
        assert_has(rig.model.requests()[2].to_string(), part);
    }
    // The interrupted turn has had its answer too, which only the proxy has counted.
    assert_eq!(tokens(&rig.site.cli(&["usage", "--json"]).json()["total"]), answers(4));
}

pub fn gives_way_to_pinfolds_sandbox_under_landlock(cli: &Cli) {
    let call = |turn| json!({"when": turn, "tool": "exec_command", "input": {"cmd": format!("{WRITES}; expr 6111 + 6")}});
    let steps = json!([call("first-turn"), call("second-turn")]).to_string();
    let rig = Rig::configured(cli, &["--steps", &steps], "backend = 'landlock'", "");
    let shim = set_up(&rig);
    for (line, expected) in [("first-turn", vec![]), ("second-turn -s workspace-write", vec!["other"])] {
        let mut codex = with_key(&rig, &shim);
        codex.args(["exec", "--json", "-C", "../other", "-m", cli.model]).args(line.split(' '));
        assert_has(codex.done().ok(), "6117");
        assert_eq!(written(&rig), expected);
    }
}
