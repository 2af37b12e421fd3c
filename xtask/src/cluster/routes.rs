//! Checks that a healthy cluster is one API.

use std::{collections::BTreeSet, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    caller::{Caller, Reply},
    stack::{self, NODES, Stack, until},
};

const RUNS: &str = "POST /api/runs";

type Check = fn(&Stack, &Caller) -> Result<()>;

pub fn check(stack: &Stack, caller: &Caller) -> Result<()> {
    let checks: [(&str, Check); 8] = [
        ("a run is reached on either node, by its own tenant", runs),
        ("a launch that is sent eight times at once runs once", repeats),
        ("a clone and a task keep their room, and a task stays with its checkout", tasks),
        ("lists, events and search cover both nodes", lists),
        ("a daily budget counts both nodes", budget),
        ("a drain stops a run at its deadline", drain),
        ("a revoked token ends its stream", revocation),
        ("reservations are given back, and old keys are forgotten", leftovers),
    ];
    for (name, check) in checks {
        check(stack, caller).context(name)?;
        println!("ok: {name}");
    }
    Ok(())
}

/// Starts a run that takes more than half of a node, so that the next such run goes to the other node.
pub fn start_large(caller: &Caller, key: &str) -> Result<Reply> {
    let mut body = caller.script("echo ready; cat");
    body["openStdin"] = true.into();
    body["env"] = json!({"WORD": "swordfish"});
    body["policy"] = json!({"limits": {"memory": "2100MiB"}});
    caller.launch(RUNS, key, &body)?.expect(201)
}

fn runs(stack: &Stack, caller: &Caller) -> Result<()> {
    let started = [start_large(caller, "first")?, start_large(caller, "second")?];
    ensure!(started[0].node != started[1].node, "Nomad put both runs on {}", started[0].node);
    let other = Caller::new(stack, "other")?;
    for run in &started {
        let path = format!("/api/runs/{}", run.id());
        other.call(0, &format!("GET {path}"), None, None)?.expect(404)?;
        ensure!(caller.ask(&format!("GET /api/runs/{}", &run.id()[..10]))?["id"] == run.id());
        let command = json!({"command": ["echo", "inside"]});
        let exec = caller.call(1, &format!("POST {path}/exec"), None, Some(&command))?.expect(200)?;
        ensure!(exec.body.to_string().contains("inside\\n"), "{exec:?}");
    }
    ensure!(caller.ask("GET /api/runs/last")?["id"] == started[1].id());
    let mut third = caller.script("true");
    third["policy"] = json!({"limits": {"memory": "2100MiB"}});
    ensure!(caller.call(0, RUNS, None, Some(&third))?.expect(429)?.body["code"] == "queue_full");
    ensure!(
        stack.sh("grep -rla swordfish server node1/nomad node2/nomad -D skip || true")?.is_empty(),
        "Nomad has a secret"
    );

    ensure!(caller.ask(&format!("POST /api/runs/{}/stop", started[0].id()))?["state"] == "stopped");
    ensure!(caller.ask("POST /api/runs/stop")?["runs"][0]["id"] == started[1].id());
    for run in &started {
        let events = caller.ask(&format!("GET /api/runs/{}/events?follow=true", run.id()))?.to_string();
        ensure!(events.contains("ready") && events.contains("ended"), "{events}");
        let body = json!({"command": ["true"], "source": {"run": run.id()}});
        let next = caller.launch(RUNS, &format!("after-{}", run.id()), &body)?;
        ensure!(next.status == 201 && next.node == run.node, "{next:?} did not follow its source");
    }
    Ok(())
}

fn repeats(_: &Stack, caller: &Caller) -> Result<()> {
    let body = &caller.script("echo once >> repeated");
    let replies: Result<Vec<_>> = thread::scope(|scope| {
        let calls: Vec<_> =
            (0..8).map(|at| scope.spawn(move || caller.call(at, RUNS, Some("same"), Some(body)))).collect();
        calls.into_iter().map(|call| call.join().expect("a call does not panic")?.expect(201)).collect()
    });
    let ids: BTreeSet<_> = replies?.iter().map(|reply| reply.id().to_owned()).collect();
    ensure!(ids.len() == 1, "the runs are {ids:?}");
    let id = ids.first().context("there is one")?;
    caller.ask(&format!("POST /api/runs/{id}/wait"))?;
    ensure!(caller.launch(RUNS, "same", body)?.id() == id);
    ensure!(fs::read_to_string(caller.workspace.join("repeated"))? == "once\n");
    caller.launch(RUNS, "same", &caller.script("different"))?.expect(409)?;
    caller.launch(RUNS, "invalid", &json!({"unknown": 1}))?.expect(400)?;
    Ok(())
}

/// Only a reservation that is still there can stop its run, so this stops the job and expects the run to stop.
pub fn check_reservation_holds(stack: &Stack, caller: &Caller, run: &str) -> Result<()> {
    let launch = caller.ask(&format!("GET /api/runs/{run}"))?["labels"]["pinfold.launch"].clone();
    let jobs =
        stack.nomad(&format!("jobs?namespace=pinfold&prefix={}", launch.as_str().context("no label")?))?;
    let latest = jobs.as_array().into_iter().flatten().max_by_key(|job| job["CreateIndex"].as_u64());
    let job = latest.and_then(|job| job["ID"].as_str()).context("the launch has no job")?;
    stack.sh(&format!("nomad job stop -detach -namespace pinfold {job}"))?;
    ensure!(caller.ask(&format!("POST /api/runs/{run}/wait"))?["state"] == "stopped");
    Ok(())
}

fn tasks(stack: &Stack, caller: &Caller) -> Result<()> {
    let source = json!({"git": format!("file://{}/origin", stack.directory.display())});
    let clone =
        caller.launch(RUNS, "clone", &json!({"source": source, "command": ["sleep", "600"]}))?.expect(201)?;
    check_reservation_holds(stack, caller, clone.id())?;

    let body = json!({"name": "job", "repo": clone.body["workspace"], "command": ["sh", "-c", "echo round >> rounds"]});
    let task = caller.launch("POST /api/tasks", "task", &body)?.expect(201)?;
    let path = "/api/tasks/job";
    caller.call(1, &format!("PATCH {path}"), None, Some(&json!({"labels": {"team": "a"}})))?.expect(200)?;
    for key in ["one", "two"] {
        let again = caller.launch(&format!("POST {path}/run"), key, &json!({}))?.expect(200)?;
        ensure!(again.node == task.node, "the task has moved");
        caller.ask(&format!("POST {path}/wait"))?;
    }
    let diff = caller.ask(&format!("GET {path}/diff"))?.to_string();
    ensure!(diff.contains("+round\\n+round"), "{diff}");
    let long = json!({"command": ["sleep", "600"]});
    let long = caller.launch(&format!("POST {path}/exec"), "three", &long)?.expect(200)?;
    check_reservation_holds(stack, caller, long.body["runId"].as_str().context("the task has no run")?)?;
    ensure!(caller.list("/api/tasks", "tasks", 1)?.len() == 1);
    Ok(())
}

fn lists(_: &Stack, caller: &Caller) -> Result<()> {
    let runs = caller.list("/api/runs", "runs", 100)?;
    let ids = |runs: &[Value], key: &str| runs.iter().map(|run| run[key].to_string()).collect::<Vec<_>>();
    ensure!(ids(&runs, "id") == ids(&caller.list("/api/runs", "runs", 2)?, "id"), "the pages differ");
    let mut ends = caller.list("/api/events", "events", 3)?;
    ends.retain(|entry| entry["type"] == "ended");
    let sorted = |mut ids: Vec<String>| {
        ids.sort();
        ids
    };
    ensure!(
        sorted(ids(&ends, "runId")) == sorted(ids(&runs, "id")),
        "the events lack a run, or have one twice"
    );
    for (path, expected) in
        [("/api/events?follow=true", "\"ended\""), ("/api/approvals?follow=true", "\"approvals\"")]
    {
        until(&format!("{path} streams"), || {
            let streamed = caller.curl(0, path).args(["--max-time", "2"]).output().ok()?;
            String::from_utf8_lossy(&streamed.stdout).contains(expected).then_some(())
        })?;
    }
    until("the search finds a run on each node", || {
        (caller.ask("GET /api/search?q=ready").ok()?["results"].as_array()?.len() == NODES.len())
            .then_some(())
    })?;
    ensure!(caller.ask("GET /api/nodes")?["nodes"][1]["name"] == NODES[1]);
    ensure!(caller.ask("POST /api/gc?dryRun=true")?["dryRun"] == true);
    caller.ask("GET /api/host")?;
    caller.ask("GET /metrics?node=node2")?;
    caller.call(0, "GET /metrics", None, None)?.expect(400)?;
    caller.call(0, "POST /api/shutdown?node=node1", None, None)?.expect(403)?;
    Ok(())
}

/// Each node sees 600 of the tenant's 1,000 tokens spent, so only the gateway can refuse.
fn budget(stack: &Stack, _: &Caller) -> Result<()> {
    let caller = Caller::new(stack, "thrifty")?;
    let anchors = [start_large(&caller, "first")?, start_large(&caller, "second")?];
    caller.ask("POST /api/runs/stop")?;
    for anchor in &anchors {
        let body = json!({"adapter": "claude", "prompt": "go", "source": {"run": anchor.id()}});
        let run = caller.launch(RUNS, anchor.id(), &body)?.expect(201)?;
        let ended = caller.ask(&format!("POST /api/runs/{}/wait", run.id()))?;
        ensure!(ended["state"] == "succeeded", "{ended}");
    }
    let usage = caller.ask("GET /api/usage")?;
    ensure!(
        usage["total"]["inputTokens"] == 1000 && usage["budgets"][0]["spent"]["tokens"] == 1200,
        "{usage}"
    );
    until("the gateway refuses a launch", || {
        let reply = caller.call(0, RUNS, None, Some(&caller.script("true"))).ok()?;
        reply.body["error"].as_str()?.contains("on all nodes together").then_some(())
    })
}

fn drain(stack: &Stack, caller: &Caller) -> Result<()> {
    let run = start_large(caller, "drained")?;
    let nodes = stack.nomad("nodes")?;
    let node = nodes.as_array().into_iter().flatten().find(|node| node["Name"] == run.node);
    let id = node.and_then(|node| node["ID"].as_str()).context("Nomad lacks the node")?;
    stack.sh(&format!("nomad node drain -enable -deadline 1s -detach -yes {id}"))?;
    ensure!(caller.ask(&format!("POST /api/runs/{}/wait", run.id()))?["state"] == "stopped");
    let next = caller.launch(RUNS, "beside-drained", &caller.script("true"))?.expect(201)?;
    ensure!(next.node != run.node, "a drained node got a run");
    stack.sh(&format!("nomad node drain -disable -yes {id}; nomad node eligibility -enable {id}"))?;
    Ok(())
}

fn revocation(stack: &Stack, _: &Caller) -> Result<()> {
    let caller = Caller::new(stack, "leaving")?;
    let mut stream = caller.curl(0, "/api/approvals?follow=true").args(["-o", "approvals"]).spawn()?;
    until("the stream is open", || {
        (fs::metadata(stack.directory.join("approvals")).ok()?.len() > 0).then_some(())
    })?;
    let tokens = "pinfold gateway --nomad 127.0.0.1:4646 token";
    stack.sh(&format!("{tokens} revoke $({tokens} list | awk '$2 == \"leaving\" {{ print $1 }}')"))?;
    const TIMED_OUT: i32 = 28;
    ensure!(stream.wait()?.code() != Some(TIMED_OUT), "the stream stayed open");
    caller.call(0, "GET /api/runs", None, None)?.expect(401)?;
    caller.call(1, "GET /api/runs", None, None)?.expect(401)?;
    Ok(())
}

pub fn until_no_reservations(stack: &Stack) -> Result<()> {
    until("Nomad has no live reservation", || {
        let allocations = stack.nomad("allocations?namespace=pinfold&task_states=false").ok()?;
        let is_live = |it: &Value| it["ClientStatus"] == "running" || it["ClientStatus"] == "pending";
        (!allocations.as_array()?.iter().any(is_live)).then_some(())
    })
}

fn leftovers(stack: &Stack, _: &Caller) -> Result<()> {
    until_no_reservations(stack)?;
    let count =
        || Some(stack.nomad("vars?namespace=pinfold&prefix=pinfold/launches/").ok()?.as_array()?.len());
    ensure!(count() > Some(0), "no key is bound");
    let forgetful = stack.start_gateway("--listen 10.77.0.1:7445 --key-lifetime 1ms")?;
    until("the keys are forgotten", || (count()? == 0).then_some(()))?;
    stack::kill(forgetful as i32)
}
