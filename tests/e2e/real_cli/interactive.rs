//! Sessions on a terminal, and in an editor.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

const SECOND: &str = "and a second prompt";

fn until_shown(rig: &Rig, id: &str, word: &str) {
    // A CLI may draw a word in pieces, as they arrive.
    until(word, || {
        let (output, mut terminal) = (output_of(&rig.site.events(id)), vt100::Parser::default());
        terminal.process(&output);
        String::from_utf8_lossy(&output).contains(word) || terminal.screen().contents().contains(word)
    });
}

fn press(rig: &Rig, id: &str, keys: &str) {
    rig.site.post(&format!("/api/runs/{id}/stdin"), keys).json(200);
}

/// Starts the CLI on a terminal, for a user who has been through its first screens.
pub fn open(rig: &Rig, mut fields: Value) -> String {
    if rig.cli.name == "codex" {
        let mut login = rig.site.pinfold(&["login", "codex", "--", "--with-api-key"]);
        login.env("PATH", std::env::var_os("PATH").unwrap()).fed(b"dummy\n").ok();
    }
    let answered = json!({
        "hasCompletedOnboarding": true,
        "projects": {rig.site.ws.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    rig.site.write("home/.claude.json", answered.to_string());
    fields["callerEnv"] = rig.fields()["callerEnv"].take();
    fields["callerEnv"]["HOME"] = json!(rig.site.home);
    if rig.cli.name == "claude" {
        // It asks before it uses an API key.
        fields["callerEnv"]["ANTHROPIC_AUTH_TOKEN"] = fields["callerEnv"]["ANTHROPIC_API_KEY"].take();
        fields["callerEnv"].as_object_mut().unwrap().remove("ANTHROPIC_API_KEY");
    }
    (fields["tty"], fields["settings"]) = (true.into(), "user".into());
    let id = rig.start(fields);
    if rig.cli.name == "copilot" {
        until_shown(rig, &id, "trust");
        press(rig, &id, "\r");
    }
    id
}

pub fn resumes_an_interactive_session(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    rig.site.git("init -q");
    let id = open(&rig, json!({}));
    until("the model has the tool's output", || {
        rig.model.requests().iter().any(|it| it["body"].to_string().contains("tool-42"))
    });
    until_shown(&rig, &id, "DONE");
    until("the run has a session", || !rig.site.show(&id)["sessionId"].is_null());
    let run = rig.site.show(&id);
    assert_eq!((&run["title"], &run["tampered"]), (&json!(PROMPT), &json!([])));
    rig.site.cli(&["stop", &id]).ok();

    let again = open(&rig, json!({"resume": id, "prompt": null}));
    until_shown(&rig, &again, "DONE");
    assert_eq!(rig.site.show(&again)["title"], PROMPT);
    rig.site.cli(&["stop", &again]).ok();

    let (_, unattended) = rig.run(json!({"resume": again, "prompt": SECOND}), "succeeded/exited");
    assert_eq!(unattended["sessionId"], run["sessionId"]);
    assert!([PROMPT, SECOND].iter().all(|prompt| rig.request(1).contains(prompt)));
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
