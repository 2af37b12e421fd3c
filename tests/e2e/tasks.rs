//! A task's life: its runs, its stops, its follow-ups, and its crashes.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn served() -> Site {
    let site = Site::served(&[]);
    site.repository();
    site
}

#[test]
fn a_task_is_run_stopped_followed_up_reworked_and_cleaned_up() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let task = site.task("if read -r said || [ -n \"$said\" ]; then echo $said >> a.txt; git commit -qam $said; else echo up | tee new; sleep 300; fi", Value::Null);
        let refusal = |route: &str, status, code| site.post(&task.path(route), "").error(status, code);
        assert_eq!(refusal("/stop", 409, "task_not_running"), "no running agent for this task");
        assert_eq!(refusal("/cleanup-worktree", 400, "no_worktree"), "no worktree to clean up");
        assert_eq!(json!([task.get("")["agentStatus"], task.get("")["timeoutMinutes"]]), json!(["idle", 60]));

        site.up(&task.run());
        assert_eq!(
            json!([task.get("/status")["agentStatus"], task.get("/status")["isRunning"]]),
            json!(["executing", true])
        );
        refusal("/run", 409, "task_running");
        refusal("/cleanup-worktree", 409, "task_running");
        assert_eq!(task.changes(), ["added new"]);
        task.post("/follow-up", json!({"message": "never"}));
        let stopped = task.post("/stop", json!({}));
        assert_eq!(json!([stopped["agentStatus"], stopped["isRunning"]]), json!(["failed", false]));

        task.post("/follow-up", json!({"message": "two"}));
        task.post("/follow-up", json!({"message": "three"}));
        for round in 1..=4 {
            assert_eq!(task.rested()["agentStatus"], "complete");
            task.post("/request-changes", json!({"note": format!("round{round}")}));
        }
        let status = task.rested();
        assert_eq!(json!([status["agentStatus"], status["reworkRounds"]]), json!(["needs-human", 3]));
        let checkout = std::path::Path::new(status["checkout"].as_str().unwrap());
        assert_eq!(
            site.git(&format!("show pinfold/{}:a.txt", task.id)),
            "one\ntwo\nthree\nround1\nround2\nround3\n"
        );
        assert_has(
            task.activity(),
            "created stopped fetched follow_up_dropped follow_up fetched follow_up fetched changes_requested",
        );
        assert!(
            task.events().iter().zip(1..).all(|(event, seq)| event["seq"] == seq)
                && checkout.join("new").exists()
        );

        assert_eq!(task.post("/cleanup-worktree", json!({})), json!({"success": true}));
        assert_eq!(
            (checkout.parent().unwrap().exists(), task.changes()),
            (false, vec!["modified a.txt".into()])
        );
        task.post("/follow-up", json!({"message": "again"}));
        assert_eq!(task.rested()["reworkRounds"], 0);
        assert_has(site.git(&format!("show pinfold/{}:a.txt", task.id)), "round3\nagain\n");
        assert_eq!(site.get("/api/tasks").json(200)["tasks"][0]["id"], task.id);
    }
}

#[test]
fn a_follow_up_resumes_the_conversation_after_the_live_run() {
    let site = Site::with_claude("");
    site.repository();
    site.claude_does(
        r#"init; echo "$(cat)${*##*\}}" >> heard; until [ -e "${0%/*}/go" ]; do sleep 0.05; done; result ok"#,
    );
    let id = site.cli(&["task", "new", "claude", "vague"]).ok();
    site.cli(&["task", "run", id.trim(), "--prompt", "sharp"]).ok();
    assert_has(site.cli(&["task", "follow-up", "last", "more"]).ok(), "follow-ups waiting: 1");
    site.write("cli/go", "");
    assert_has(site.pinfold(&["task", "follow-up", "-f", "last", "-"]).fed(b"last").ok(), "ok\n");
    site.cli(&["run", "--resume", "last", "claude", "go"]).fails(125, "go on with `pinfold task follow-up");
    let diff = site.cli(&["task", "diff", "last"]).ok();
    let heard: Vec<_> = diff
        .lines()
        .skip_while(|line| !line.starts_with("@@"))
        .skip(1)
        .map(|line| (&line[..5], line.contains("--resume s1")))
        .collect();
    assert_eq!(heard, [("+shar", false), ("+more", true), ("+last", true)]);
}

#[test]
fn a_follow_up_waits_out_a_drain_and_has_the_tasks_own_mode() {
    for restart in [false, true] {
        let site = Site::with_claude("");
        site.repository();
        site.claude_does(r#"init; until [ -e "${0%/*}/go" ]; do sleep 0.05; done; cat >> heard; result ok"#);
        site.serve(&[]);
        site.cli(&["task", "new", "claude", "plan"]).ok();
        site.post("/api/tasks/last/run", json!({"mode": "plan"}));
        site.cli(&["task", "follow-up", "last", "act"]).ok();
        site.cli(&["drain", "--no-wait"]).ok();
        site.write("cli/go", "");
        let status = || site.cli(&["task", "status", "--json", "last"]).json();
        until("the plan is made", || status()["agentStatus"] == "complete");
        assert_eq!(status()["followUps"], 1);
        if restart {
            site.crash();
            site.serve(&[]);
        } else {
            site.cli(&["drain", "--cancel"]).ok();
        }
        until("it has run", || site.last()["mode"] == "edit" && site.last()["state"] == "succeeded");
        assert_has(site.cli(&["task", "diff", "last"]).ok(), "\n+act\n");
    }
}

#[test]
fn a_timeout_keeps_the_checkout_and_has_its_default_from_the_daemon() {
    let site = Site::new();
    site.repository();
    site.pinfold(&["serve"]).env("AGENT_TIMEOUT_MS", "soon").done().fails(1, "AGENT_TIMEOUT_MS is \"soon\"");
    site.serve_with(site.pinfold(&["serve"]).env("AGENT_TIMEOUT_MS", "2000"));
    let task = site.task("echo x > made; sleep 300", Value::Null);
    task.run();
    assert_eq!(
        (&task.rested()["agentStatus"], &*task.activity()),
        (&json!("failed"), "created timeout fetched")
    );
    assert_eq!(task.changes(), ["added made"]);
    let planner = site.task("sleep 300", json!({"timeoutMinutes": 240, "mode": "plan"}));
    assert_eq!(site.show(&planner.run())["limits"]["timeoutMs"], 14_400_000);
    assert_eq!(planner.get("/status")["agentStatus"], "planning");
}

#[test]
fn a_task_outlives_the_daemon_and_recovers_from_its_keeper() {
    let site = served();
    let task = site.task(
        "echo $KEY > made; git add made; git commit -qm $PINFOLD_RUN_ID --allow-empty; echo up; sleep 300",
        json!({"env": {"KEY": "value-7"}}),
    );
    let run = site.up(&task.run());
    site.crash();
    site.serve(&[]);
    assert_eq!(
        json!([task.get("/status")["agentStatus"], task.get("/status")["isRunning"]]),
        json!(["executing", true])
    );
    kill(ancestor(&run, "pinfold-keeper"), Signal::SIGKILL);
    let status = task.rested();
    assert_eq!(json!([status["agentStatus"], status["isRunning"]]), json!(["idle", false]));
    assert_eq!(
        (&*task.activity(), &*site.git(&format!("show pinfold/{}:made", task.id))),
        ("created system_recovery fetched", "value-7\n")
    );

    // A run that ends with no daemon there is fetched back by the next, unasked.
    let run = site.up(&task.run());
    let keeper = ancestor(&run, "pinfold-keeper");
    site.crash();
    kill(run["pid"].as_i64().unwrap(), Signal::SIGKILL);
    until("the keeper has gone", || !is_alive(keeper));
    std::fs::remove_dir_all(site.base.join("pinfold.pending")).unwrap();
    site.serve(&[]);
    until("it is fetched", || {
        site.git(&format!("log -1 --format=%s pinfold/{}", task.id)).trim() == run["id"]
    });
    assert_eq!(site.files_with(&site.base.join("state/tasks"), "value-7"), "");
    assert_has(site.post(&task.path("/run"), "").error(409, "values_lost"), "`env`");
    task.post("/run", json!({"env": {"KEY": "again"}}));
}

#[test]
fn twenty_tasks_work_on_one_repository_at_once() {
    let site = served();
    let task = |n| {
        let task = site.task(
            &format!("echo {n} > n; git add n; git commit -qm n; echo up; cat"),
            json!({"openStdin": true}),
        );
        (task.run(), task)
    };
    let tasks: Vec<_> = (0..20).map(task).collect();
    tasks.iter().for_each(|(run, _)| drop(site.up(run)));
    tasks
        .iter()
        .for_each(|(run, _)| drop(site.post(&format!("/api/runs/{run}/stdin?close=true"), "").json(200)));
    for (n, (_, task)) in tasks.iter().enumerate() {
        assert_eq!(task.rested()["agentStatus"], "complete");
        assert_eq!(site.git(&format!("show pinfold/{}:n", task.id)), format!("{n}\n"));
    }
    assert_eq!(site.git("fsck --no-dangling") + &site.git("status --porcelain"), "");
}

#[test]
fn a_burst_is_slowed_but_never_the_stop_of_a_live_run() {
    let site = served();
    let task = site.task("sleep 300", Value::Null);
    task.run();
    // On one connection, so that they come faster than the allowance grows.
    let answers = site.curl(&task.path("/run#[1-40]")).args(["-i", "-X", "POST"]).done().ok();
    assert!(
        answers.contains("task_running")
            && answers.contains("rate_limited")
            && answers.contains("retry-after: 1")
    );
    assert_eq!(task.post("/stop", json!({}))["agentStatus"], "failed");
}

#[test]
fn a_bad_task_is_a_400_that_names_the_cause() {
    let site = served();
    [
        "init -q ../home/empty",
        "clone -q --shared . ../home/shared",
        "clone -q --separate-git-dir=../home/dir . ../home/apart",
    ]
    .iter()
    .for_each(|line| drop(site.git(line)));
    let cases = [
        (json!({"repo": site.home.join("shared")}), "keeps its history in another directory"),
        (json!({"repo": site.home.join("apart")}), "keeps its history in another directory"),
        (json!({"repo": site.outside}), "is not a git repository"),
        (json!({"repo": site.home.join("empty")}), "has no commits"),
        (json!({"repo": "/absent"}), "cannot be a task's repository"),
        (json!({"repo": "ws"}), "absolute path"),
        (json!({"base": "nope"}), "unknown base \"nope\""),
        (json!({"base": "--all"}), "unknown base"),
        (json!({"timeoutMinutes": 0}), "from 1 to 240"),
        (json!({"timeoutMinutes": 241}), "from 1 to 240"),
        (json!({"timeoutMinutes": "5"}), "from 1 to 240"),
        (json!({"attached": true}), "take no `attached`"),
        (json!({"command": []}), "give `adapter`"),
        (json!({"promt": "x"}), "did you mean `prompt`"),
        (json!({"stdin": "x".repeat(600_000)}), "512 KiB"),
    ];
    for (more, cause) in cases {
        let mut body = json!({"repo": site.ws, "command": ["true"]});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert_has(site.post("/api/tasks", body).error(400, "invalid_request"), cause);
    }
    for timeout in ["241m", "none"] {
        site.cli(&["task", "new", "--timeout", timeout, "--", "true"]).fails(1, "240 minutes at most");
    }
    assert_eq!(site.get("/api/tasks").json(200)["tasks"], json!([]));
    let task = site.task("true", Value::Null);
    assert_has(site.post(&task.path("/follow-up"), "{}").error(400, "invalid_request"), "give a `message`");
    assert_has(
        site.request("PATCH", &task.path(""), &[], br#"{"base": "main"}"#).error(400, "invalid_request"),
        "cannot change",
    );
    site.get("/api/tasks/nothing").error(404, "task_not_found");
}
