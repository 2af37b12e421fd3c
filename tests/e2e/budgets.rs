//! Limits on tokens and cost: of a run, a task, a named agent and a caller's day.

use serde_json::{Value, json};

use crate::support::*;

fn metered(limits: Value) -> Value {
    json!({"policy": {"network": Answers::network(), "limits": limits}})
}

fn calls(model: &Answers, count: u32) -> String {
    format!("for n in $(seq {count}); do {} || echo refused >&2; done", model.call())
}

#[test]
fn a_run_is_warned_and_then_ended_and_no_further_call_is_sent_or_refused() {
    for site in Site::bwrap_and_landlock() {
        for (flag, used) in
            [("--max-tokens=0.5k", "535 of 500 tokens"), ("--max-cost=$0.002", "$0.0020 of $0.002")]
        {
            let model = Answers::new(&site, false);
            let policy = site.allowing_ok("meter = ['ok.test']\n[limits]\ngrace = '200ms'");
            let done = site.sh(&[flag, &policy], &format!("trap '' TERM; {}", calls(&model, 20)));
            assert_eq!((outcome(&site.last()), model.seen().len()), ("failed/budget".into(), 5));
            assert!(!done.err.contains("refused") && done.code != 0, "{done:?}");
            assert_has(&done.err, "; `pinfold extend` raises the limit\n");
            assert_has(&done.err, &format!("pinfold: the run has used {used}\n"));
            assert_has(site.cli(&["why", "last"]).ok(), "a higher --max-tokens");
        }
        assert_has(site.sh(&["--max-tokens=5"], "true").err, "the budget counts nothing");
        site.sh(&["--max-tokens=5MB"], "true").fails(125, "or for tokens 500k");
    }
}

#[test]
fn extend_raises_a_budget() {
    let site = Site::served(&[]);
    let model = Answers::new(&site, false);
    let mut more = metered(json!({"tokens": 200}));
    more["openStdin"] = true.into();
    let id = site.start_with(&format!("{}; cat; {}", model.call(), calls(&model, 9)), more);
    site.up(&id);
    site.cli(&["extend", &id, "--max-cost=1"]).fails(1, "has no such limit");
    assert_has(site.cli(&["extend", &id, "--max-tokens=200"]).ok(), "107 of 400 tokens");
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
    assert_eq!(site.wait(&id)["usage"]["inputTokens"], 400);
}

#[test]
fn a_callers_day_holds_all_their_runs_and_outlasts_gc_a_reindex_and_a_crash() {
    let site = Site::new();
    site.configure("[callers.default]\ndaily_tokens = 2000");
    site.serve(&[]);
    let model = Answers::new(&site, false);
    let script = format!("until [ -e go ]; do sleep 0.01; done; {}", calls(&model, 50));
    let ids = [(); 3].map(|()| site.start_with(&script, metered(json!({}))));
    site.write("ws/go", "");
    for id in &ids {
        assert_has(site.wait(id)["message"].to_string(), "the daily budget of [callers.");
    }
    // 19 calls reach it, and each other run may have had one in flight.
    assert!((19..=21).contains(&model.seen().len()), "{}", model.seen().len());
    site.cli(&["gc", "--older-than=0s"]).ok();
    site.cli(&["reindex"]).ok();
    site.crash();
    site.serve(&[]);
    site.post("/api/runs", site.body("true", json!({}))).error(429, "over_budget");
    assert_has(site.cli(&["usage"]).ok(), &format!("{} of 2000 tokens", model.seen().len() * 107));
}

#[test]
fn a_day_holds_a_run_while_there_is_no_daemon() {
    let site = Site::new();
    site.configure("daily_tokens = 300");
    site.serve(&[]);
    let model = Answers::new(&site, false);
    let script = format!("echo up; until [ -e go ]; do sleep 0.01; done; {}", calls(&model, 50));
    let run = site.up(&site.start_with(&script, metered(json!({}))));
    site.crash();
    site.write("ws/go", "");
    until("the run ends", || !is_alive(run["pid"].as_i64().unwrap()));
    site.serve(&[]);
    assert_eq!((outcome(&site.wait("last")), model.seen().len()), ("failed/budget".into(), 3));
    site.sh(&[], "true").fails(125, "321 of 300 tokens");
    site.cli(&["run", "--idle"]).ok();
}

#[test]
fn a_tasks_budget_is_for_all_its_runs() {
    let site = Site::served(&[]);
    site.repository();
    let model = Answers::new(&site, false);
    let task = site.task(&calls(&model, 2), metered(json!({"tokens": 300})));
    task.complete();
    site.cli(&["gc", "--older-than=1h"]).ok();
    let id = task.run();
    assert_eq!(task.rested()["spent"]["tokens"], 321);
    assert_has(site.show(&id)["message"].to_string(), "the task has used 321 of 300 tokens");
    assert_has(site.cli(&["show", &id]).ok(), "321 of 300 tokens\n");
    site.post(&task.path("/run"), "").error(429, "over_budget");
    task.post("/run", metered(json!({"tokens": 1000})));
    assert_eq!(task.rested()["agentStatus"], "complete");
}

#[test]
fn a_named_agent_has_a_budget_for_each_run_and_for_its_day() {
    let site =
        Site::with_claude("[agents.thrifty]\nadapter = 'claude'\nmax_tokens = 100\ndaily_tokens = 200");
    site.claude_does("init; result done");
    for _ in 0..2 {
        site.cli(&["run", "@thrifty", "go"]).fails(125, "the run has used 107 of 100 tokens");
    }
    site.cli(&["run", "@thrifty", "go"]).fails(125, "the daily budget of [agents.thrifty]");
    site.cli(&["run", "claude", "go"]).ok();
}
