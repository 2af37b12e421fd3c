//! Telling an agent that works from one that is stuck.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn retries_and_heartbeats_are_not_progress() {
    let site = Site::with_claude("");
    let limits = json!({"quietTimeoutMs": 3000, "timeoutMs": 6000});
    let cases = [
        (
            r#"retry; say '{"type":"tool_progress","heartbeat":true}'; echo Retrying >&2"#,
            "timed_out/quiet_timeout",
        ),
        ("words thinking", "timed_out/wall_timeout"),
    ];
    for (line, expected) in cases {
        let id = site.ask_claude(&format!("init; while :; do {line}; sleep 0.1; done"), limits.clone());
        assert_eq!(outcome(&site.wait(&id)), expected);
    }
}

#[test]
fn an_open_tool_call_moves_the_run_to_its_busy_limit() {
    let site = Site::with_claude("");
    let cases = [
        ("call t1 make; sleep 300", Some("4s"), "busy limit"),
        ("call t1 make; sleep 0.1; answer t1 false ok; sleep 300", Some("1h"), "quiet limit"),
        ("call t1 make; sleep 300", None, "quiet limit"),
    ];
    for (script, busy, limit) in cases {
        let run =
            site.wait(&site.ask_claude(script, json!({"policy": {"limits": {"quiet": "2s", "busy": busy}}})));
        assert_has(run["message"].as_str().unwrap(), limit);
    }
}

#[test]
fn the_quiet_limit_rests_between_turns() {
    let site = Site::with_claude("");
    let script = r#"init; while read -r line; do say "$line" >> heard; case $line in *hang*) sleep 300;; esac; result ok; done"#;
    let open = json!({"openStdin": true, "quietTimeoutMs": 2000});
    let [resting, hanging] = [(); 2].map(|()| site.ask_claude(script, open.clone()));
    until("both have answered", || {
        [&resting, &hanging].iter().all(|id| !site.events_of(id, "result").is_empty())
    });
    site.post(&format!("/api/runs/{hanging}/stdin"), "hang\n").json(200);
    assert_eq!(outcome(&site.wait(&hanging)), "timed_out/quiet_timeout");

    // The other has now been silent for longer than that.
    site.post(&format!("/api/runs/{resting}/stdin?close=true"), "second\n\"third\\nline\"").json(200);
    let run = site.wait(&resting);
    assert_eq!((&*outcome(&run), &run["usage"]["outputTokens"]), ("succeeded/exited", &json!(21)));
    let heard: Value = site.read("heard").unwrap().lines().last().unwrap().parse().unwrap();
    assert_eq!(heard["message"]["content"], "third\nline");
}

#[test]
fn the_same_call_with_the_same_result_is_warned_of_and_then_ended() {
    let site = Site::with_claude("");
    let repeat = |times: u32, answer: &str| {
        format!("for i in $(seq {times}); do call t$i ls; answer t$i false {answer}; done; result ok")
    };
    let cases = [
        (repeat(10, "same"), Value::Null, "failed/loop", 1),
        (repeat(9, "same"), Value::Null, "succeeded/exited", 1),
        (repeat(30, "$i"), Value::Null, "succeeded/exited", 0),
        (repeat(3, "same") + "; sleep 300", json!(3), "failed/loop", 1),
        (repeat(30, "same"), json!("none"), "succeeded/exited", 0),
    ];
    for (script, limit, expected, warnings) in cases {
        let id = site.ask_claude(&script, json!({"policy": {"limits": {"loop": limit}}}));
        assert_eq!(
            (&*outcome(&site.wait(&id)), site.events_of(&id, "warning").len()),
            (expected, warnings),
            "{script}"
        );
    }
}

#[test]
fn noise_hides_no_loop_and_polling_that_shows_progress_is_none() {
    let site = Site::with_claude("");
    let cases = [
        (
            "true",
            "see /home/a/.npm/_logs/$(date +%FT%H_%M_%S_%3NZ)-debug-0.log",
            Some("same result 10 times"),
        ),
        ("false", "$(date -Ins) pid $i: nothing in $(mktemp -u) after 0.${i}s", Some("same result 10 times")),
        ("true", "seed $((i * 7919)) is bad", Some("saw it fail 30 times")),
        ("true", "$(date +%T) building: $i%", None),
        ("false", "$(date +%T) $i files built", None),
    ];
    for (failed, output, looped) in cases {
        let script = format!(
            "for i in $(seq 50); do call t$i check; answer t$i {failed} \"{output}\"; done; result ok"
        );
        let id = site.ask_claude(&script, Value::Null);
        let run = site.wait(&id);
        assert_eq!(
            outcome(&run),
            if looped.is_some() { "failed/loop" } else { "succeeded/exited" },
            "{output}"
        );
        assert_eq!(site.events_of(&id, "warning").is_empty(), looped.is_none(), "{output}");
        assert_has(run["message"].to_string(), looped.unwrap_or("null"));
    }
}

#[test]
fn an_agent_that_waits_for_background_work_is_not_ended_as_a_success() {
    let site = Site::with_claude("");
    let script =
        "init; tasks server; result early; until [ -e go ]; do sleep 0.1; done; tasks; init; result late";
    let limits = |busy| json!({"policy": {"limits": {"quiet": "3s", "busy": busy}}});
    let [patient, limited] = ["1h", "7s"].map(|busy| site.ask_claude(script, limits(busy)));
    assert_eq!(outcome(&site.wait(&limited)), "timed_out/quiet_timeout");
    assert_has(site.cli(&["why", &limited]).ok(), "waits for background work: server");

    // The other has now waited for longer than its quiet limit, and than a CLI has to exit after its last result.
    site.write("ws/go", "");
    let run = site.wait(&patient);
    assert_eq!(
        (&*outcome(&run), &run["result"], &run["message"]),
        ("succeeded/exited", &json!("late"), &Value::Null)
    );

    site.claude_does("init; tasks server; result early");
    assert_has(site.cli(&["run", "claude", "go"]).err, "left background work unfinished: server");
}

#[test]
fn an_agent_that_goes_back_to_work_as_it_is_ended_has_not_succeeded() {
    let site = Site::with_claude("");
    let script = "trap 'call t1 make; exit' TERM; init; result ok; while :; do sleep 0.1; done";
    assert_eq!(outcome(&site.wait(&site.ask_claude(script, Value::Null))), "failed/no_result");
}

#[test]
fn an_open_stdin_is_refused_for_a_cli_that_would_wait_for_its_end() {
    let site = Site::served(&[]);
    for adapter in ["codex", "copilot", "gemini", "opencode"] {
        let request = json!({"adapter": adapter, "prompt": "go", "cwd": site.ws, "openStdin": true});
        assert_has(site.post("/api/runs", request).json(400).to_string(), "cannot take openStdin");
    }
}

#[test]
fn a_snapshot_shows_what_each_process_was_blocked_on() {
    for site in Site::each_backend() {
        let script = "sleep 301 & sh -c 'while :; do :; done' & cat - hunter2";
        let id =
            site.start_with(script, json!({"openStdin": true, "timeoutMs": 3000, "env": {"KEY": "hunter2"}}));
        site.wait(&id);
        let processes = site.events_of(&id, "snapshot")[0]["processes"].as_array().unwrap().clone();
        let of = |command: Value| {
            processes.iter().find(|it| it["command"] == command).unwrap_or_else(|| panic!("{processes:?}"))
        };
        assert_eq!(of(json!(["sleep", "301"]))["blockedOn"], "a timer");
        assert_eq!(of(json!(["cat", "-", "$KEY"]))["blockedOn"], "reading stdin (a pipe)");
        let spinning = of(json!(["sh", "-c", "while :; do :; done"]));
        assert!(spinning["state"] == "running" && spinning["cpuTimeMs"].as_u64() > Some(0), "{spinning}");
    }
}
