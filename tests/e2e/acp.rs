//! `pinfold acp`, under an editor.

use std::{fs, path::PathBuf};

use crate::support::*;

/// Makes `acp` the agent that asks for everything, and returns its program.
fn with_agent(site: &Site, config: &str) -> String {
    let program = site.script("cli/agent", &format!("#!{PYTHON}\n{}", include_str!("support/acp_agent.py")));
    site.configure(&format!("{config}\nadapters.acp.program = {program:?}"));
    program
}

fn project(site: &Site, name: &str) -> PathBuf {
    let path = site.root.join(name);
    fs::create_dir(&path).unwrap();
    path
}

#[test]
fn the_editor_is_asked_for_permission_and_does_nothing_for_the_agent() {
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        let program = with_agent(&site, &format!("backend = '{backend}'"));
        let editor = || site.editor(&[&site.ws], "nothing");
        let Some(mut bare) = editor() else { return };
        let without = bare.arg(program).done().ok();
        for act in
            ["evil", "editor read a file", "editor ran a command", "['fs', 'terminal'] [True, True, True]"]
        {
            assert_has(&without, act);
        }
        let done = editor().unwrap().arg(&site.binary).args(["acp", "acp"]).done();
        assert_has(&done.err, "terminal/create is refused, since the editor is outside the sandbox");
        assert_eq!(
            done.ok(),
            "sign in by [{\"id\":\"key\",\"name\":\"Key\"}]\nsaid [] [True, False, False] False\nstopped for end_turn\nexit 0\n"
        );
        assert_eq!(
            (outcome(&site.last()), &site.last()["adapter"]),
            ("succeeded/exited".into(), &"acp".into())
        );
    }
}

#[test]
fn each_session_works_in_its_own_directory_wherever_the_editor_started() {
    let site = Site::new();
    with_agent(&site, "");
    let [one, other] = ["one", "other"].map(|name| project(&site, name));
    let marker = site.write("one/marker", "");
    let Some(mut editor) = site.editor(&[&one, &site.home, &other], &marker) else { return };
    let out = editor.arg(&site.binary).args(["acp", "acp"]).current_dir(&site.home).done().ok();
    let lines: Vec<_> = out.lines().filter(|line| !line.starts_with("stopped")).collect();
    assert_eq!(
        [lines[1], lines[3]],
        ["True", "False"].map(|seen| format!("said [] [True, False, False] {seen}"))
    );
    assert!(lines[2].starts_with("failed: pinfold:") && lines[2].contains("home"), "{out}");
    assert!(one.join("made").exists() && other.join("made").exists() && !site.home.join("made").exists());
}

#[test]
fn a_prompt_never_goes_to_another_projects_session_of_the_same_id() {
    let site = Site::new();
    with_agent(&site, "");
    let Some(mut editor) = site.editor(&[&site.ws, &site.outside], "nothing") else { return };
    let out = editor.arg(&site.binary).args(["acp", "acp", "-e", "SESSION=."]).done().ok();
    assert_has(&out, "failed: pinfold: the agent gave this session the id of one in another workspace");
    assert_eq!(out.matches("stopped for").count(), 1);
}

#[test]
fn a_workspace_that_the_user_named_holds_for_every_session() {
    let site = Site::new();
    with_agent(&site, "");
    let Some(mut editor) = site.editor(&[&site.outside, &site.ws], "nothing") else { return };
    assert_has(
        editor.arg(&site.binary).args(["acp", "acp", "-C", "."]).done().ok(),
        "is outside the workspace",
    );
    assert!(site.read("made").is_some() && !site.outside.join("made").exists());
}

#[test]
fn no_other_spelling_of_a_request_reaches_the_editor() {
    let site = Site::new();
    let create = r#"{"jsonrpc":"2.0","id":1,"method":"terminal/create"}"#;
    let lines = [
        format!("[{create}]"),
        create.replace("terminal/create", r"terminal\u002fcreate"),
        create.replace("\"id\"", r#""method":"session/update","id""#),
        create.replace("\"method\"", r#""method":"session/update","Method""#),
        create.replace("\"id\":1,", ""),
        create.replace("terminal/create", "_editor/create"),
        format!(
            "{{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":[\r{create}\r,\"\\ud83d\"]}}"
        ),
    ];
    site.write("ws/lines", lines.join("\n") + "\n");
    site.configure("adapters.acp = { program = 'cat', args = ['lines'] }");
    assert_eq!(
        site.cli(&["acp", "acp"]).ok(),
        format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":\"0:1\",\"method\":\"session/update\"}}\n\
             {{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":[{create},\"\\ud83d\"]}}\n"
        )
    );
}

#[test]
fn an_adapter_that_does_not_speak_it_is_refused_with_the_remedy() {
    let site = Site::new();
    site.configure("adapters.plain.program = 'true'\nadapters.claude.env.ANTHROPIC_API_KEY = 'dummy'");
    site.cli(&["acp", "plain"]).fails(125, "cannot speak ACP");
    site.cli(&["acp", "claude"]).fails(127, "npm install -g @agentclientprotocol/claude-agent-acp");
}
