//! Sessions on a terminal, and in an editor.

use serde_json::json;

use super::rig::*;
use crate::support::*;

const SECOND: &str = "and a second prompt";

fn answer_the_trust_question(rig: &Rig, id: &str) {
    until("it asks", || String::from_utf8_lossy(&output_of(&rig.site.events(id))).contains("trust"));
    rig.site.post(&format!("/api/runs/{id}/stdin"), "\r");
}

pub fn resumes_an_interactive_session(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    rig.site.git("init -q");
    if cli.name == "codex" {
        let mut login = rig.site.pinfold(&["login", cli.name, "--", "--with-api-key"]);
        login.env("PATH", std::env::var_os("PATH").unwrap()).fed(b"dummy\n").ok();
    }
    let start = |fields| {
        let id = rig.start(fields);
        if cli.name == "copilot" {
            answer_the_trust_question(&rig, &id);
        }
        id
    };
    if cli.name == "claude" {
        let answered = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [KEY]},
            "projects": {rig.site.ws.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        rig.site.write("home/.claude.json", answered.to_string());
    }
    let id = start(json!({"tty": true, "settings": "user"}));
    until("its tool has run", || rig.site.read("made").is_some());
    until("the run has a session", || !rig.site.show(&id)["sessionId"].is_null());
    until("the turn has ended", || {
        String::from_utf8_lossy(&output_of(&rig.site.events(&id))).contains("DONE")
    });
    assert_eq!((&rig.site.show(&id)["title"], &rig.site.show(&id)["tampered"]), (&json!(PROMPT), &json!([])));
    rig.site.cli(&["stop", &id]).ok();

    let again = start(json!({"tty": true, "resume": id, "prompt": SECOND}));
    let has_both = |request: &serde_json::Value| {
        [PROMPT, SECOND].iter().all(|it| request["body"].to_string().contains(it))
    };
    until("the model gets both prompts", || rig.model.requests().iter().any(has_both));
    assert_eq!(rig.site.show(&again)["title"], PROMPT);
}

pub fn works_for_an_editor(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    let Some(mut editor) = rig.site.editor(&[&rig.site.ws], PROMPT) else { return };
    for (name, value) in rig.fields()["callerEnv"].as_object().unwrap() {
        editor.env(name, value.as_str().unwrap());
    }
    editor.env("COPILOT_MODEL", cli.model).arg(&rig.site.binary).args(["acp", cli.name]);
    if cli.name == "gemini" {
        editor.args(["--", "-m", cli.model]);
    }
    let out = editor.done().ok();
    assert!(
        out.contains("DONE") && out.contains("stopped for end_turn") && !out.contains("editor r"),
        "{out}"
    );
    assert_eq!(rig.site.read("made").as_deref(), Some("tool-42\n"));
}
