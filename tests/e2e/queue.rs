//! The queue, and what happens when a caller asks for too much.

use std::{io::Write, os::unix::net::UnixStream};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const HOLD: &str = "echo up; until test -e go; do sleep 0.05; done";

#[test]
fn queued_runs_survive_a_crash_and_start_once_in_order() {
    let site = Site::served(&["--max-runs", "1"]);
    site.up(&site.start(HOLD));
    let ids: Vec<_> = (0..4)
        .map(|n| site.start_with("echo $N >> order", json!({"env": {"N": format!("turn-{n}")}})))
        .collect();
    assert!(
        site.show(&ids[0])["state"] == "queued"
            && site.files_with(&site.base.join("state"), "turn-").is_empty()
    );
    site.crash();
    site.serve(&["--max-runs", "1"]);
    assert_eq!(site.get("/api/host").json(200)["runs"], json!({"running": 1, "queued": 4}));
    site.write("ws/go", "");
    assert!(ids.iter().all(|id| site.wait(id)["state"] == "succeeded"));
    assert_eq!(
        (&*site.read("order").unwrap(), &*site.files_with(&site.base, "turn-")),
        ("turn-0\nturn-1\nturn-2\nturn-3\n", "")
    );
}

#[test]
fn a_run_that_was_promised_a_sandbox_never_starts_without_one() {
    let site = Site::served(&["--max-runs", "1"]);
    site.up(&site.start(HOLD));
    let id = site.start("touch ran");
    site.crash();
    site.serve(&["--sandbox", "off"]);
    site.cli(&["wait", &id]).fails(125, "the sandbox is now off");
    assert_eq!(site.read("ran"), None);
}

#[test]
fn a_run_whose_spec_cannot_be_synced_never_starts() {
    let site = Site::served(&["--max-runs", "1"]);
    site.up(&site.start(HOLD));
    let id = site.start("touch ran");
    let spec = site.run_file(&id, "json");
    // A device opens, and refuses to sync.
    std::fs::remove_file(&spec).unwrap();
    std::os::unix::fs::symlink("/dev/null", &spec).unwrap();
    site.write("ws/go", "");
    site.cli(&["wait", &id]).fails(125, "cannot sync its spec");
    assert_eq!(site.read("ran"), None);
}

#[test]
fn a_queued_foreground_run_keeps_its_input_and_goes_with_its_client() {
    let site = Site::served(&["--max-runs", "1"]);
    site.start(HOLD);
    let queued = || site.get("/api/host").json(200)["runs"]["queued"].as_u64().unwrap();
    let leaving = site.interruptible("touch ran");
    until("it is queued", || queued() == 1);
    kill(leaving.pid(), Signal::SIGINT);
    assert_eq!(outcome(&site.wait("last")), "stopped/client_gone");
    let mut staying = site.shell(&[], "cat").stdin(std::process::Stdio::piped()).begin();
    staying.stdin().write_all(b"kept").unwrap();
    until("it is queued", || queued() == 1);
    site.write("ws/go", "");
    assert_eq!((&*staying.finish().ok(), site.read("ran")), ("kept", None));
}

#[test]
fn a_full_queue_or_a_flood_gets_429_and_a_stop_gets_through() {
    for (config, code) in [("max_queued = 2", "queue_full"), ("max_rate = 1", "rate_limited")] {
        let site = Site::new();
        site.configure(config);
        site.serve(&["--max-runs", "1"]);
        let first = site.start("sleep 300");
        let mut replies = (0..200).map(|_| site.post("/api/runs", site.body("sleep 300", json!({}))));
        let refused = replies.find(|reply| reply.status != 201).unwrap();
        refused.error(429, code);
        assert_has(&refused.head, "retry-after: 1");
        site.post(&format!("/api/runs/{first}/stop"), "").json(200);
    }
}

#[test]
fn silent_clients_use_up_only_their_share_and_a_stop_still_gets_through() {
    let site = Site::new();
    // An eighth of the daemon's descriptors is one caller's share of connections.
    site.serve_with(site.command("sh").args(["-c", "ulimit -n 256; exec \"$0\" serve"]).arg(&site.binary));
    let [first, second] = [(); 2].map(|()| site.start("sleep 300"));
    until("those connections have closed", || site.get("/healthz").json(200)["connections"] == 1);
    let silent = |_| {
        let mut stream = UnixStream::connect(&site.socket).unwrap();
        stream.write_all(b"POST /api/runs HTTP/1.1\r\ncontent-length: 99\r\n\r\n{").unwrap();
        stream
    };
    let mut held: Vec<_> = (0..8).map(silent).collect();
    site.sh(&[], "true").ok();
    until("the share is used up", || {
        held.extend((0..8).map(silent));
        let reply = site.get("/api/runs");
        reply.status == 429 && reply.body.contains("32 is the most")
    });
    site.post(&format!("/api/runs/{first}/stop"), "").json(200);
    site.cli(&["stop", &second]).ok();
    drop(held);
    until("there is room again", || site.get("/api/runs").status == 200);
}

#[test]
fn a_drain_refuses_new_runs_and_waits_for_the_accepted_ones() {
    let site = Site::served(&["--max-runs", "1"]);
    let ids = [site.start(HOLD), site.start("true")];
    let mut drain = site.pinfold(&["drain"]).begin();
    until("it is draining", || site.get("/api/host").json(200)["draining"] == true);
    site.post("/api/runs", site.body("true", json!({}))).error(503, "draining");
    assert!(!drain.has_ended());
    site.write("ws/go", "");
    assert_has(drain.finish().ok(), "drained");
    assert!(ids.iter().all(|id| site.show(id)["state"] == "succeeded"));
    site.cli(&["drain", "--cancel"]).ok();
    site.sh(&[], "true").ok();
}

#[test]
fn what_a_caller_leaves_unread_or_waiting_is_bounded() {
    let site = Site::served(&["--max-runs", "1"]);
    let id = site.start("head -c 2000000 /dev/zero; sleep 300");
    until("it has written", || site.show(&id)["outputBytes"] == 2_000_000);
    let (page, mut unread) = (format!("/api/runs/{id}/events"), Vec::new());
    until("the budget is used up", || {
        unread.extend((0..8).map(|_| UnixStream::connect(&site.socket).unwrap()));
        unread
            .iter_mut()
            .rev()
            .take(8)
            .for_each(|stream| write!(stream, "GET {page} HTTP/1.1\r\n\r\n").unwrap());
        let reply = site.get(&page);
        reply.status == 429 && reply.body.contains("128MiB of responses")
    });
    site.show(&id);
    drop(unread);
    until("there is room again", || site.get(&page).status == 200);

    let heavy = site.body("true", json!({"stdin": "x".repeat(7 << 20)}));
    assert_eq!([(); 6].map(|()| site.post("/api/runs", &heavy).status), [201, 201, 201, 201, 201, 429]);
}

#[test]
fn a_page_of_large_runs_ends_early_and_the_next_has_the_rest() {
    let site = Site::served(&["--max-runs", "1"]);
    site.start(HOLD);
    let large = json!({"command": vec!["x".repeat(100_000); 10]});
    let mut made: Vec<_> = (0..12).map(|_| site.start_with("", large.clone())).collect();
    made.iter().step_by(2).for_each(|id| drop(site.cli(&["stop", id]).ok()));
    assert_eq!(site.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 5);
    made.reverse();
    let listed = site.cli(&["ps", "-a", "--json"]).json();
    assert_eq!(
        listed["runs"].as_array().unwrap()[..12]
            .iter()
            .map(|run| run["id"].as_str().unwrap())
            .collect::<Vec<_>>(),
        made
    );
}
