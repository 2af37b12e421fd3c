//! Sessions on a terminal, and in an editor.

use serde_json::json;

use super::rig::*;
use crate::support::*;

const SECOND: &str = "and a second prompt";

/// Presses the keys that get past a CLI's first screens, until `is_done`.
fn press_on_until(rig: &Rig, id: &str, mut is_done: impl FnMut() -> bool) {
    let mut seen = 0;
    until("the CLI is at work", || {
        let screen = String::from_utf8_lossy(&output_of(&rig.site.events(id))).into_owned();
        // Each of claude's questions ends so, and has no as its first answer or as none.
        let questions = screen.matches("continue…").count() + screen.matches("confirm").count();
        if rig.cli.name == "claude" && questions > seen {
            seen = questions;
            rig.site.post(&format!("/api/runs/{id}/stdin"), "\r");
        }
        is_done()
    });
}

pub fn resumes_an_interactive_session(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", COMMAND]);
    rig.site.git("init -q");
    if cli.name == "codex" {
        let mut login = rig.site.pinfold(&["login", cli.name, "--", "--with-api-key"]);
        login.env("PATH", std::env::var_os("PATH").unwrap()).fed(b"dummy\n").ok();
    }
    let id = rig.start(json!({"tty": true}));
    press_on_until(&rig, &id, || rig.site.read("made").is_some());
    until("the run has a session", || !rig.site.show(&id)["sessionId"].is_null());
    until("the turn has ended", || {
        String::from_utf8_lossy(&output_of(&rig.site.events(&id))).contains("DONE")
    });
    assert_eq!((&rig.site.show(&id)["title"], &rig.site.show(&id)["tampered"]), (&json!(PROMPT), &json!([])));
    rig.site.cli(&["stop", &id]).ok();

    let again = rig.start(json!({"tty": true, "resume": id, "prompt": SECOND}));
    let has_both = |request: &serde_json::Value| {
        [PROMPT, SECOND].iter().all(|it| request["body"].to_string().contains(it))
    };
    press_on_until(&rig, &again, || rig.model.requests().iter().any(has_both));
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
