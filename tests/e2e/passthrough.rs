//! Adapter runs whose caller writes the command line and talks to the CLI.

use serde_json::json;

use crate::support::*;

#[test]
fn the_keeper_records_a_session_and_leaves_its_input_to_the_caller() {
    let site = Site::with_claude("");
    let script = r#"printf '[%s]' "$@"; echo; while read -r line; do init; result "$line"; done; exit 3"#;
    let fields = json!({"passthrough": true, "prompt": null, "args": ["a b", ""], "openStdin": true});
    let id = site.ask_claude(script, fields);
    for (turn, prompt) in ["one\n", "two\n"].into_iter().enumerate() {
        site.post(&format!("/api/runs/{id}/stdin"), prompt).json(200);
        until("the turn ends", || site.events_of(&id, "result").len() > turn);
    }
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
    let run = site.wait(&id);
    assert!(output_of(&site.events(&id)).starts_with(b"[a b][]\n"));
    assert_eq!(
        json!([run["exitCode"], run["sessionId"], run["result"], run["usage"]["inputTokens"]]),
        json!([3, "s1", "two", 200])
    );
    assert!(run["limits"]["timeoutMs"].is_null() && run["limits"]["quietTimeoutMs"].is_null());
}

#[test]
fn the_record_blames_only_a_turn_that_the_output_shows() {
    let site = Site::with_claude("");
    let cases = [("echo text", "exited"), ("init", "no_result"), ("init; error no", "agent_error")];
    for (script, reason) in cases {
        let id = site.ask_claude(script, json!({"passthrough": true, "prompt": null}));
        assert_eq!(site.wait(&id)["reason"], reason);
    }
}

#[test]
fn each_stream_is_a_pipe_or_the_terminal() {
    let script = "for n in 0 1 2; do test -t $n && seen=${seen}t || seen=${seen}p; done; printf $seen";
    for site in Site::bwrap_and_landlock() {
        for (stream, seen) in [("stdin", "ptt"), ("stdout", "tpt"), ("stderr", "ttp")] {
            let id = site.start_with(script, json!({"tty": true, "pipes": {stream: true}}));
            site.wait(&id);
            assert_eq!(output_of(&site.events(&id)), seen.as_bytes());
        }
    }
}

#[test]
fn a_field_that_pinfold_would_have_to_spell_is_refused() {
    let site = Site::served(&[]);
    let faults = [
        json!({"cwd": site.ws, "adapter": "claude", "passthrough": true, "model": "m"}),
        json!({"cwd": site.ws, "command": ["true"], "passthrough": true}),
        json!({"cwd": site.ws, "command": ["true"], "pipes": {"stdin": true}}),
    ];
    for body in faults {
        site.post("/api/runs", body).error(400, "invalid_request");
    }
}
