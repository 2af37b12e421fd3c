//! From a task's first run to its merge: commits, conflicts, flags, and the follow-ups that wait.

use serde_json::{Value, json};

use crate::support::*;

fn task(site: &Site, line: &[&str]) -> Done {
    site.cli(&[&["task"], line].concat())
}

#[test]
fn three_tasks_go_from_new_through_a_conflict_to_merged() {
    for site in Site::bwrap_and_landlock() {
        site.write("ws/shared", "base\n");
        site.repository();
        // The agent does what a follow-up says, or else its own job.
        let agent = r#"order=$(cat); eval "${order:-$0}""#;
        for (name, job) in
            [("one", "echo one > shared"), ("two", "echo two > shared"), ("three", "echo three > own")]
        {
            let flags: &[&str] = if name == "one" { &[] } else { &["--auto-commit"] };
            task(&site, &[&["new", "--name", name], flags, &["--", "sh", "-c", agent, job]].concat()).ok();
            task(&site, &["run", name]).ok();
        }
        let status = |name: &str| task(&site, &["wait", "--json", name]).json();
        let merge = |name: &str| {
            site.command("git")
                .args(["merge", "--no-edit", status(name)["branch"].as_str().unwrap()])
                .done()
                .code
        };
        assert_has(task(&site, &["wait", "one"]).err, "lacks 1 uncommitted file; `pinfold task commit one`");
        task(&site, &["commit", "one", "-m", "The first"]).ok();
        assert_eq!(["one", "two", "three"].map(|name| status(name)["branchLacks"].is_null()), [true; 3]);
        site.git("config user.name Reviewer");
        site.git("config user.email reviewer@example.com");
        assert_eq!([merge("one"), merge("three"), merge("two")], [0, 0, 1]);
        site.git("merge --abort");

        task(&site, &["sync", "two"]).ok();
        assert_eq!(site.known_task("two").changes(), ["modified shared"]);
        assert_ne!(task(&site, &["follow-up", "-f", "two", "git rebase pinfold/base"]).code, 0);
        task(&site, &["commit", "two"]).fails(1, "a rebase is under way");
        task(
            &site,
            &[
                "follow-up",
                "-f",
                "two",
                "echo both > shared; git add shared; GIT_EDITOR=true git rebase --continue",
            ],
        )
        .ok();
        task(&site, &["exec", "two", "--", "sh", "-c", "cat own >&2; exit 7"]).fails(7, "three");
        assert_eq!((&status("two")["agentStatus"], merge("two")), (&json!("complete"), 0));
        assert_eq!(site.read("shared").unwrap() + &site.read("own").unwrap(), "both\nthree\n");
        for name in ["one", "two", "three"] {
            task(&site, &["rm", name]).ok();
        }
    }
}

#[test]
fn a_rebase_that_is_not_finished_is_named_and_no_commit_is_advised() {
    let site = Site::served(&[]);
    site.repository();
    let script = "echo one > f; git add f; git commit -qm one; git branch own; git checkout -q -b other HEAD~
        echo two > f; git add f; git commit -qm two; git checkout -q -; ! git rebase other";
    task(&site, &["new", "--", "sh", "-c", script]).ok();
    task(&site, &["run", "-f", "last"]).ok();
    let status = task(&site, &["status", "last"]).ok();
    assert_has(&status, "a rebase that is not finished");
    assert!(!status.contains("task commit"), "{status}");
}

#[test]
fn a_follow_up_takes_the_flags_that_a_blocked_run_names() {
    let site = Site::served(&[]);
    site.repository();
    let origin = Origin::new();
    let pin = site.policy("network.hosts = { 'ok.test' = '127.0.0.1' }");
    let script = format!("echo $OWN $MORE; curl -sf http://ok.test:{}/", origin.port);
    task(&site, &["new", &pin, "-e", "OWN=1", "--timeout", "1m", "--", "sh", "-c", &script]).ok();
    assert_eq!(task(&site, &["run", "-f", "last"]).code, 22);
    assert_has(site.cli(&["why", "last"]).ok(), "pinfold task follow-up");
    assert_has(
        task(
            &site,
            &[
                "follow-up",
                "-f",
                "--allow-host",
                "ok.test",
                "-e",
                "MORE=2",
                "--timeout",
                "2m",
                "last",
                "again",
            ],
        )
        .ok(),
        "1 2",
    );
    assert_eq!(
        (&site.last()["limits"]["timeoutMs"], task(&site, &["run", "-f", "last"]).code),
        (&json!(120_000), 22)
    );
    task(&site, &["run", "-f", "--keep", "--allow-host", "ok.test", "last"]).ok();
    task(&site, &["run", "-f", "last"]).ok();
}

#[test]
fn tasks_are_found_by_name_and_label_and_a_waiting_follow_up_can_be_cancelled() {
    let site = Site::served(&[]);
    site.repository();
    let script = "cat >> heard; until [ -e go ]; do sleep 0.02; done";
    let tasks = ["a", "b", "a", "a"].map(|team| site.task(script, json!({"labels": {"team": team}})));
    let (mut listed, mut after) = (Vec::new(), String::new());
    loop {
        let page = site.get(&format!("/api/tasks?label=team=a&limit=2{after}")).json(200);
        listed.extend(
            page["tasks"].as_array().unwrap().iter().map(|it| (it["id"].clone(), it["labels"].clone())),
        );
        let Some(next) = page["next"].as_u64() else { break };
        after = format!("&after={next}");
    }
    assert_eq!(listed, [3, 2, 0].map(|index| (json!(tasks[index].id), json!({"team": "a"}))));
    let rename = |index: usize| site.request("PATCH", &tasks[index].path(""), &[], br#"{"name": "fix"}"#);
    rename(0).json(200);
    rename(1).error(409, "name_taken");

    let task = site.known_task("fix");
    let following = site.curl(&task.path("/events?follow=true")).arg("-N").begin();
    task.run();
    let waiting = ["first", "second"].map(|message| task.post("/follow-up", json!({"message": message})));
    let id = waiting[0]["waiting"][0]["id"].as_str().unwrap();
    site.request("DELETE", &task.path(&format!("/follow-ups/{id}")), &[], b"").json(200);
    site.request("DELETE", &task.path(&format!("/follow-ups/{id}")), &[], b"")
        .error(404, "follow_up_not_found");
    assert_eq!(task.get("/follow-ups")["followUps"][0]["message"], "second");
    let checkout = std::path::PathBuf::from(waiting[0]["checkout"].as_str().unwrap());
    std::fs::write(checkout.join("go"), "").unwrap();
    assert_eq!(task.post("/wait", json!({}))["runs"].as_array().unwrap().len(), 2);
    assert_eq!(std::fs::read_to_string(checkout.join("heard")).unwrap(), "second");
    assert_has(task.activity(), "follow_up_dropped");
    let streamed = || {
        following
            .out()
            .lines()
            .filter_map(|line| line.parse().ok())
            .filter(Value::is_object)
            .collect::<Vec<Value>>()
    };
    until("the stream has had them all", || streamed() == task.events());
    assert_eq!(site.get("/api/events").json(200)["events"][0]["task"], tasks[0].id);
}
