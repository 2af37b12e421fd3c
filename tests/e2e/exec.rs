//! Commands in a live run.

use std::{io::Write, process::Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn sh(script: &str, mut more: Value) -> Value {
    more["command"] = json!(["sh", "-c", script]);
    more
}

#[test]
fn a_command_has_the_runs_confinement_and_passes_its_bytes_and_code() {
    for site in Site::each_sandbox() {
        let secret = site.write("outside/secret", "marker");
        let run = site.idle(&["-e", "OF_RUN=1"]);
        let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
        let done = site.pinfold(&["exec", &run, "--", "sh", "-c", "cat; echo oops >&2; exit 3"]).fed(&bytes);
        assert_eq!((done.code, done.bytes == bytes, &*done.err), (3, true, "oops\n"));
        assert_eq!(
            site.exec(
                &run,
                &format!("cat {secret} || curl -s -o /dev/null -w '%{{http_code}}' http://no.test/")
            )
            .ok(),
            "403"
        );
        site.exec(&run, "mkdir sub; echo kept > $TMPDIR/note").ok();
        let script = "echo $OF_RUN $OWN ${PWD##*/}; cat $TMPDIR/note";
        assert_eq!(
            site.cli(&["exec", "-C", "sub", "-e", "OWN=2", "last", "sh", "-c", script]).ok(),
            "1 2 sub\nkept\n"
        );
        site.cli(&["exec", &run, "--", "no-such-program"]).fails(127, "command not found");
        site.cli(&["exec", "-C", "gone", &run, "--", "true"]).fails(125, "cannot enter");
        assert_eq!(site.exec(&run, "kill -TERM $$").code, 143);
        assert_eq!((&site.show(&run)["execs"], site.events_of(&run, "exec_ended").len()), (&json!(7), 7));
        assert_has(site.cli(&["why", &run]).ok(), &format!("pinfold allow {run} no.test:80"));
    }
    let site = Site::unconfined();
    let secret = site.write("outside/secret", "marker");
    assert_eq!(site.exec(&site.idle(&[]), &format!("cat {secret}")).ok(), "marker");
}

#[test]
fn the_api_answers_with_the_result_or_at_once() {
    let site = Site::served(&[]);
    let run = site.idle(&[]);
    let path = format!("/api/runs/{run}/exec");
    let done = site.post(&path, sh("cat; printf '\\377' >&2; exit 1", json!({"stdin": "hé"}))).json(200);
    let fields = ["id", "state", "exitCode", "signal", "stdout", "stderrBase64", "truncated"]
        .map(|name| done[name].clone());
    assert_eq!(json!(fields), json!([1, "failed", 1, null, "hé", "/w==", false]));
    let long = site.post(&path, sh("head -c 5000000 /dev/zero | tr '\\0' x", json!({}))).json(200);
    assert_eq!((long["stdout"].as_str().unwrap().len(), &long["truncated"]), (4 << 20, &json!(true)));
    assert_eq!(site.cli(&["logs", "--exec", "2", &run]).ok().len(), 5_000_000);

    let begun = site
        .post(&format!("{path}?wait=false"), sh("echo one; cat; sleep 300", json!({"openStdin": true})))
        .json(200);
    assert_eq!((&begun["id"], &begun["state"]), (&json!(3), &json!("running")));
    for _ in ["sent", "repeated"] {
        site.post(&format!("{path}/3/stdin?offset=0&close=true"), "two\n").json(200);
    }
    until("both lines are there", || site.get(&format!("{path}/3")).json(200)["stdout"] == "one\ntwo\n");
    site.post(&format!("{path}/3/signal"), json!({"signal": "SIGINT"})).json(200);
    assert_eq!(site.post(&format!("{path}/3/wait"), "").json(200)["signal"], "SIGINT");
    site.post(&format!("{path}/3/signal"), json!({"signal": "SIGINT"})).error(409, "exec_ended");
    site.get(&format!("{path}/9")).error(404, "exec_not_found");
    for bad in [
        json!({}),
        json!({"command": ["a\0"]}),
        json!({"command": ["a"], "timeoutMs": 0}),
        json!({"comand": ["a"]}),
    ] {
        site.post(&path, bad).error(400, "invalid_request");
    }

    site.cli(&["stop", &run]).ok();
    site.post(&path, sh("true", json!({}))).error(409, "run_ended");
    assert_eq!(site.get(&format!("{path}/1")).json(200), done);
    let page = site.get(&format!("{path}?limit=2")).json(200);
    assert_eq!((&page["execs"][1]["state"], &page["next"]), (&json!("succeeded"), &json!(2)));
}

#[test]
fn a_command_outlives_the_daemon_and_a_retry_runs_it_once() {
    let site = Site::served(&[]);
    let run = site.idle(&[]);
    let script =
        "echo ran >> count; echo before; until [ -e go ]; do sleep 0.02; done; seq 20000; touch printed";
    let client = site.pinfold(&["exec", &run, "--", "sh", "-c", script]).begin();
    let keyed = |script: &str| {
        let body = sh(script, json!({})).to_string();
        site.request("POST", &format!("/api/runs/{run}/exec"), &["Idempotency-Key: k"], body.as_bytes())
    };
    client.until_out("before");
    let first = keyed("echo keyed >> count; echo out").json(200);
    site.crash();
    site.write("ws/go", "");
    until("it has ended with no daemon", || site.read("printed").is_some());
    site.serve(&[]);
    let numbers: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    assert!(client.finish().ok() == format!("before\n{numbers}"));
    for _ in ["live", "ended"] {
        assert_eq!(keyed("echo keyed >> count; echo out").json(200), first);
        keyed("true").error(409, "idempotency_conflict");
        site.cli(&["stop", &run]);
    }
    assert_eq!(site.read("count").unwrap(), "ran\nkeyed\n");
}

#[test]
fn a_command_ends_with_its_timeout_its_client_or_its_run() {
    for site in Site::each_backend() {
        let run = site.idle(&[&site.policy("limits.grace = '200ms'")]);
        let sleeper = Sleeper::new();
        let stubborn = format!("trap '' TERM; setsid {sleeper} & {sleeper}");
        site.cli(&["exec", "--timeout", "300ms", &run, "sh", "-c", &stubborn]).fails(124, "timeout of 300ms");
        until("the timeout has ended all of it", || sleeper.count() == 0);

        for (signal, state) in [(Signal::SIGKILL, "stopped"), (Signal::SIGTERM, "failed")] {
            let client =
                site.pinfold(&["exec", &run, "sh", "-c", &format!("echo up; exec {sleeper}")]).begin();
            client.until_out("up");
            kill(client.pid(), signal);
            let id = &site.show(&run)["execs"];
            assert_eq!(site.post(&format!("/api/runs/{run}/exec/{id}/wait"), "").json(200)["state"], state);
        }

        // What a command leaves in the background goes on, and a later command can end it.
        site.exec(&run, &format!("{sleeper} & echo $! > pid; {sleeper} &")).ok();
        until("both sleep", || sleeper.count() == 2);
        site.exec(&run, "kill $(cat pid)").ok();
        until("one is left", || sleeper.count() == 1);
        let client = site
            .pinfold(&[
                "exec",
                &run,
                "sh",
                "-c",
                "trap 'touch saved; exit 0' TERM; echo up; sleep 300 & wait",
            ])
            .begin();
        client.until_out("up");
        site.cli(&["stop", &run]).ok();
        client.finish().fails(125, "the run ended");
        assert_eq!(
            (outcome(&site.show(&run)), sleeper.count(), site.read("saved").is_some()),
            ("stopped/stopped_by_user".into(), 0, true)
        );
    }
}

#[test]
fn a_command_whose_keeper_dies_is_lost() {
    let site = Site::served(&[]);
    let run = site.start("sleep 300");
    let client = site.pinfold(&["exec", &run, "sh", "-c", "echo up; sleep 300"]).begin();
    client.until_out("up");
    kill(ancestor(&site.show(&run), "pinfold-keeper"), Signal::SIGKILL);
    client.finish().fails(125, "no record");
    assert_eq!(site.get(&format!("/api/runs/{run}/exec")).json(200)["execs"][0]["state"], "lost");
}

#[test]
fn a_command_gets_a_terminal() {
    for site in Site::each_backend() {
        let run = site.idle(&[]);
        let script = "stty size > /dev/tty; echo err > /dev/stderr; read line; stty size; sleep 300";
        let mut client =
            site.pinfold(&["exec", "-t", &run, "sh", "-c", script]).stdin(Stdio::piped()).begin();
        let mut keys = client.stdin();
        client.until_out("24 80\r\nerr\r\n");
        site.post(&format!("/api/runs/{run}/exec/1/resize"), json!({"rows": 50, "cols": 132})).json(200);
        writeln!(keys).unwrap();
        client.until_out("50 132");
        keys.write_all(b"\x03").unwrap();
        assert_eq!(client.finish().code, 130);
    }
}

#[test]
fn commands_count_toward_the_runs_limits_and_keep_only_an_idle_run_alive() {
    let site = Site::served(&[]);
    for (limit, script, reason) in [
        ("output = '1MiB'", "head -c 2000000 /dev/zero", "failed/output_limit"),
        ("processes = 5", "for i in 1 2 3 4 5 6 7 8; do sleep 300 & done; wait", "failed/process_limit"),
    ] {
        let run = site.idle(&[&site.policy(format!("limits.{limit}"))]);
        site.exec(&run, script);
        assert_eq!(outcome(&site.wait(&run)), reason);
    }
    assert!(site.show(&site.idle(&[]))["limits"]["quietTimeoutMs"].is_null());
    let chatter = "for i in $(seq 30); do echo $i; sleep 0.1; done";
    let idle = site.idle(&["--quiet-timeout", "2s"]);
    site.exec(&idle, chatter).ok();
    let hung = site.start_with("sleep 300", json!({"quietTimeoutMs": 1000}));
    site.exec(&hung, "while echo .; do sleep 0.1; done");
    assert_eq!([idle, hung].map(|run| outcome(&site.wait(&run))), ["timed_out/quiet_timeout"; 2]);
}

#[test]
fn the_record_has_a_command_without_the_values_of_variables() {
    let site = Site::served(&[]);
    let run = site.idle(&["-e", "OF_RUN=first-value"]);
    site.cli(&["exec", "-e", "OWN=second-value", &run, "true", "first-value", "second-value"]).ok();
    assert_eq!(site.events_of(&run, "exec_started")[0]["command"], json!(["true", "$OF_RUN", "$OWN"]));
    assert_eq!(site.files_with(&site.base, "second-value"), "");
}

#[test]
fn output_that_outlasts_its_command_is_not_dropped_in_silence() {
    let site = Site::new();
    let run = site.idle(&[]);
    assert_has(site.exec(&run, "sleep 300 &").err, "only in the run's events");
    assert_eq!(site.exec(&run, "sleep 300 > /dev/null 2>&1 &").err, "");
}

#[test]
fn a_copy_keeps_the_modes_of_what_it_overwrites() {
    let site = Site::new();
    let run = site.idle(&[]);
    let make = "for d in ws/d outside/d; do mkdir -p $d/sub; echo $d | tee $d/one $d/sub/two $d/fixed; done
        chmod 600 ws/d/one ws/d/sub/two; chmod 400 ws/d/fixed; chmod 500 ws/d/sub";
    site.command("sh").args(["-ec", make]).current_dir(&site.root).done().ok();
    for (from, to) in [("../outside/d/one", format!("{run}:d/one")), ("../outside/d/.", format!("{run}:d"))] {
        site.cli(&["cp", from, &to]).ok();
    }
    let look = "cd d; stat -c %a one sub sub/two fixed; cat one sub/two fixed; chmod 700 sub";
    assert_eq!(site.exec(&run, look).ok(), "600\n500\n600\n400\n".to_owned() + &"outside/d\n".repeat(3));
}

#[test]
fn a_stream_that_starts_past_a_commands_end_still_ends() {
    let site = Site::served(&[]);
    let run = site.idle(&[]);
    let route = format!("/api/runs/{run}/exec?follow=true&after=1000000");
    assert_eq!(site.post(&route, sh("echo early", json!({}))).status, 200);
}
