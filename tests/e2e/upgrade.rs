//! This version takes over from a daemon of the last release, and serves that release's client.

use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const WORK: &str = "echo \"run $(cat)\" >> heard; git add -A; git commit -qm work";

fn released(site: &Site, arguments: &[&str]) -> Command {
    let mut command = site.command(std::env::var_os("PINFOLD_TEST_RELEASE").unwrap());
    command.args(arguments);
    command
}

/// Everything that the release's client prints of the history.
fn history(site: &Site, ended: &[&str], task: &str) -> Vec<String> {
    let mut commands = vec![vec!["usage", "--json"], vec!["search", "--json", "walrus"]];
    for id in ended {
        commands.extend([vec!["show", "--json", id], vec!["events", "--json", id], vec!["logs", id]]);
    }
    for command in ["status", "events", "diff"] {
        commands.push(vec!["task", command, "--json", task]);
    }
    commands.iter().map(|command| released(site, command).done().ok()).collect()
}

fn upgrade_on(backend: &str) {
    let site = Site::with_claude("");
    site.repository();
    site.claude_does(r#"init; echo "$*" >> arguments; result ok"#);
    let flags = ["serve", "--max-runs", "3", "--backend", backend];
    site.serve_with(&mut released(&site, &flags));
    let old = |arguments: &[&str]| released(&site, arguments).done();

    let keyed = || {
        let body = site.body("echo walrus", json!({})).to_string();
        site.request("POST", "/api/runs", &["Idempotency-Key: job"], body.as_bytes()).json(201)
    };
    let succeeded = keyed()["id"].as_str().unwrap().to_owned();
    site.wait(&succeeded);
    let failed = site.start("echo broken >&2; exit 3");
    site.wait(&failed);
    old(&["run", "claude", "count"]).ok();
    let of_agent = site.last()["id"].as_str().unwrap().to_owned();
    let rested = site.task(WORK, json!({"env": {"KEY": "kept"}}));
    rested.complete();
    let ended = [&*succeeded, &*failed, &*of_agent];
    let before = history(&site, &ended, &rested.id);

    // Three live runs, a follow-up that waits, and a run in the queue.
    let working = site.task(&format!("{WORK}; until [ -e .git/go ]; do sleep 0.02; done"), Value::Null);
    let checkout = working.post("/run", json!({}))["checkout"].as_str().unwrap().to_owned();
    working.post("/follow-up", json!({"message": "waited"}));
    let listening = site.start_with("echo up; cat", json!({"openStdin": true}));
    let follower = released(&site, &["logs", "-f", &listening]).begin();
    follower.until_out("up");
    let sleeper = Sleeper::new();
    let sleeping = site.start(&format!("echo up; {sleeper}"));
    site.up(&sleeping);
    let queued = site.start_with("echo $WORD", json!({"env": {"WORD": "queued"}}));
    assert_eq!(site.show(&queued)["state"], "queued");

    kill(site.daemon_pid(), Signal::SIGTERM);
    until("the old daemon has left", || !is_alive(site.daemon_pid()));
    site.serve(&flags[1..]);

    assert_eq!(history(&site, &ended, &rested.id), before);
    assert_eq!(keyed()["id"], succeeded);
    assert_eq!(site.show(&queued)["state"], "queued");

    old(&["extend", &sleeping, "--timeout", "1h"]).ok();
    assert_eq!(site.show(&sleeping)["limits"]["timeoutMs"], 7_200_000);
    assert_eq!(outcome(&old(&["stop", "--json", &sleeping]).json()), "stopped/stopped_by_user");
    assert_eq!(sleeper.count(), 0);
    assert_eq!(outcome(&site.wait(&queued)), "succeeded/exited");
    assert_eq!(old(&["logs", &queued]).ok(), "queued\n");
    site.post(&format!("/api/runs/{listening}/stdin?close=true"), "heard").json(200);
    assert_eq!(follower.finish().ok(), "up\nheard");

    fs::write(Path::new(&checkout).join(".git/go"), "").unwrap();
    assert_eq!(working.rested()["agentStatus"], "complete");
    old(&["task", "follow-up", "-f", &rested.id, "old client"]).ok();
    site.cli(&["task", "follow-up", "-f", &rested.id, "new client"]).ok();
    for (task, heard) in
        [(&working, "run \nrun waited\n"), (&rested, "run \nrun old client\nrun new client\n")]
    {
        old(&["task", "rm", &task.id]).ok();
        assert_eq!(site.git(&format!("show pinfold/{}:heard", task.id)), heard);
    }

    old(&["run", "--resume", &of_agent, "claude", "more"]).ok();
    assert_has(site.read("arguments").unwrap(), "--resume s1");
    assert_eq!(old(&["run", "--", "echo", "new"]).ok(), "new\n");
    for command in
        [&["status"][..], &["ps", "-a"], &["why", &failed], &["reindex"], &["gc", "--older-than", "0s"]]
    {
        old(command).ok();
    }
    assert!(!site.daemon_log().contains("ERROR"), "{}", site.daemon_log());
}

#[test]
#[ignore = "`cargo xtask upgrade` runs it"]
fn history_tasks_and_live_and_queued_runs_go_on_under_bwrap() {
    upgrade_on("bwrap");
}

#[test]
#[ignore = "`cargo xtask upgrade` runs it"]
fn history_tasks_and_live_and_queued_runs_go_on_under_landlock() {
    upgrade_on("landlock");
}
