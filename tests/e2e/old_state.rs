//! This version opens the state that earlier ones wrote. See `tests/fixtures/README.md`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const STATE_0_1: &[u8] = include_bytes!("../fixtures/state-0.1.tar");
const OWNER: &str = "4242";

const SUCCEEDED: &str = "b75c0d7a6fe353e0";
const FAILED: &str = "2fccabfbf1678f55";
const OF_ADAPTER: &str = "2b4f53d1330d7a0f";
const OF_TASK: &str = "19c2cfbd375e3a4a";
const UNFINISHED: &str = "d533081f97837cf0";
const TASK: &str = "590d903d5574b525";

/// In the daemon's user namespace, whoever runs the test is the fixture's owner, so its bytes need no change.
fn serving(archive: &[u8], without: &[&str]) -> Site {
    let site = Site::new();
    site.command("tar").args(["-x", "--no-same-owner", "-f", "-", "-C"]).arg(&site.base).fed(archive).ok();
    without.iter().for_each(|name| fs::remove_file(site.base.join("state").join(name)).unwrap());
    let mut bwrap = site.command("bwrap");
    bwrap.args([
        "--dev-bind",
        "/",
        "/",
        "--die-with-parent",
        "--unshare-user",
        "--uid",
        OWNER,
        "--gid",
        OWNER,
    ]);
    site.serve_with(bwrap.arg(&site.binary).args(["serve", "--sandbox", "off"]));
    site
}

fn each(list: &Value, pointer: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it.pointer(pointer).unwrap().as_str().unwrap().into()).collect()
}

/// Only the fields that are named, since a later version may add others.
#[track_caller]
fn assert_fields(found: Value, expected: Value) {
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(found.pointer(pointer), Some(value), "{pointer} of {found}");
    }
}

fn check_runs(site: &Site) {
    site.wait(UNFINISHED);
    let listed =
        |flags: &[&str]| each(&site.cli(&[&["ps", "-a", "--json"], flags].concat()).json()["runs"], "/id");
    assert_eq!(listed(&[]), [UNFINISHED, OF_TASK, OF_ADAPTER, FAILED, SUCCEEDED]);
    assert_eq!(listed(&["--label", "job=one"]), [SUCCEEDED]);

    let runs = [
        (
            SUCCEEDED,
            "started stdout ended",
            json!({"/state": "succeeded", "/command": ["cat"], "/limits/timeoutMs": 5_400_000}),
        ),
        (
            FAILED,
            "started denied stdout stderr ended",
            json!({"/state": "failed", "/exitCode": 3, "/endedAt": "2026-12-25T11:35:38.319Z", "/denials/0/target": "no.test:80"}),
        ),
        (
            OF_ADAPTER,
            "started stdout session tool_started tool_finished message usage result ended",
            json!({"/agent": "helper", "/prompt": "count the birds", "/sessionId": "session-1", "/result": "one pelican"}),
        ),
        (OF_TASK, "started stdout ended", json!({"/task": TASK, "/sandbox/backend": "bwrap"})),
        (UNFINISHED, "started stdout ended", json!({"/state": "lost", "/reason": "host_restart"})),
    ];
    for (id, events, fields) in runs {
        assert_fields(site.cli(&["show", id, "--json"]).json(), fields);
        assert_eq!(each(&site.events(id).into(), "/type").join(" "), events);
    }
    assert_eq!(
        [SUCCEEDED, UNFINISHED].map(|id| site.cli(&["logs", id]).ok()),
        ["héllo walrus\n", "halfway\n"]
    );
    let failed = site.cli(&["logs", FAILED]);
    assert_eq!((&*failed.bytes, &*failed.err), (&b"\xff\0\xfe"[..], "broken\n"));
    assert_has(site.cli(&["why", FAILED]).ok(), "--allow-host no.test");

    let repeat = r#"{"cwd": "/var/tmp/example/ws", "command": ["cat"], "stdin": "héllo walrus\n", "policies": ["team"], "labels": {"job": "one"}}"#;
    let replayed = site.request("POST", "/api/runs", &["Idempotency-Key: job-1"], repeat.as_bytes());
    assert_eq!(replayed.json(201)["id"], SUCCEEDED);
}

fn check_the_rest(site: &Site) {
    for (word, id) in [("walrus", SUCCEEDED), ("pelicans", OF_ADAPTER), ("halfway", UNFINISHED)] {
        assert_eq!(each(&site.cli(&["search", word, "--json"]).json()["results"], "/run/id"), [id]);
    }
    assert_fields(
        site.cli(&["usage", "--json"]).json(),
        json!({"/days/0/day": "2026-12-25", "/days/0/agent": "helper", "/total/inputTokens": 100, "/total/costUsd": 0.25}),
    );
    assert_fields(
        site.cli(&["task", "status", TASK, "--json"]).json(),
        json!({"/agentStatus": "complete", "/runs": [OF_TASK], "/head": "8461e787d5b3be7edfb73cd3f7f5daf0c2d820b0"}),
    );
    let events = site.get(&format!("/api/tasks/{TASK}/events")).json(200);
    assert_eq!(each(&events["events"], "/type").join(" "), "activity started stdout ended activity activity");

    assert_eq!(site.get("/healthz").json(200)["serverId"], "5f4f2cf097cec27e");
    assert_eq!(site.get("/api/host").json(200)["limits"]["maxRuns"], 3);
    assert_eq!(site.sh(&["--policy", "team"], "echo $TEAM").ok(), "blue\n");
    assert!(!site.daemon_log().contains("ERROR"), "{}", site.daemon_log());
}

#[test]
fn the_state_of_0_1_opens_with_its_own_indexes() {
    let site = serving(STATE_0_1, &[]);
    check_runs(&site);
    check_the_rest(&site);
    // An index that had been given up and built again would have other cursors.
    assert_eq!(site.get("/api/events").json(200)["events"][0]["cursor"], 1_798_198_537_634_000u64);

    // That version kept each run as JSON, with its agent's text in it.
    let index = rusqlite::Connection::open(site.base.join("state/index.db")).unwrap();
    let count = |sql: &str| index.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(count("SELECT count(*) FROM runs WHERE run GLOB '*[^A-Za-z0-9+/]*'"), 0);
    assert_eq!(count("SELECT count(*) FROM runs WHERE length(session) != 43"), 0);
    assert!(count("SELECT count(*) FROM runs WHERE session IS NOT NULL AND input_tokens > 0") > 0);
}

#[test]
fn the_state_of_0_1_opens_from_its_specs_and_logs_alone() {
    let site = serving(STATE_0_1, &["index.db", "search.db"]);
    check_runs(&site);
    check_the_rest(&site);
}
