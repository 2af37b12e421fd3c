//! Pushes runs through the cluster while a gateway, a daemon and a node are killed, and compares what the API reports
//! with what each run wrote.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    caller::Caller,
    routes,
    stack::{NODES, Stack, until},
};

const WORKERS: usize = 8;
const RUNS: &str = "POST /api/runs";
/// The node that dies.
const DOOMED: usize = 1;

fn exit_code(number: u32) -> u32 {
    number % 3
}

fn request(caller: &Caller, number: u32) -> Value {
    let code = exit_code(number);
    let mut body =
        caller.script(&format!("echo start >> {number}; sleep 1; echo end >> {number}; exit {code}"));
    body["labels"] = json!({"number": number.to_string()});
    body
}

pub fn check(stack: &Stack, count: u32) -> Result<()> {
    let caller = &Caller::new(stack, "load")?;
    let anchors = [routes::start_large(caller, "first")?, routes::start_large(caller, "second")?];
    let victim =
        anchors.iter().find(|run| run.node == NODES[DOOMED]).context("no run is on the doomed node")?;
    let survivor =
        anchors.iter().find(|run| run.node != NODES[DOOMED]).context("no run is on the other node")?;

    let (taken, repeats) = (&AtomicU32::new(0), &AtomicU32::new(0));
    let answered = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..WORKERS).map(|_| scope.spawn(move || work(caller, count, taken, repeats))).collect();
        let harmed = harm(stack, caller, victim.id(), |share| taken.load(Relaxed) * 100 >= count * share);
        let mut answered = BTreeMap::new();
        for worker in workers {
            answered.extend(worker.join().expect("a worker does not panic")?);
        }
        harmed.map(|()| answered)
    })?;

    stack.start_node(DOOMED)?;
    stack.until_nodes_are_ready()?;
    let path = |id: &str| format!("GET /api/runs/{id}");
    let state = until("the node is back", || Some(caller.ask(&path(victim.id())).ok()?["state"].clone()))?;
    ensure!(state == "lost", "the run on the dead node is {state}");
    ensure!(caller.ask(&path(survivor.id()))?["state"] == "running", "a run did not outlive its daemon");
    caller.ask(&format!("POST /api/runs/{}/stop", survivor.id()))?;
    // Every launch is sent once more. That starts those which were bound to the dead node, and must start no other.
    for number in 0..count {
        let run = caller.launch(RUNS, &number.to_string(), &request(caller, number))?.expect(201)?;
        ensure!(answered.get(&number).is_none_or(|id| id == run.id()), "launch {number} has two runs");
        caller.ask(&format!("POST /api/runs/{}/wait", run.id()))?;
    }
    println!(
        "{} launches were sent again, and {} waited for the dead node",
        repeats.load(Relaxed),
        count as usize - answered.len()
    );
    compare(caller, count)?;
    routes::until_no_reservations(stack)
}

/// A run and its reservation outlast a node's time off the network, and a restart of Nomad's server.
pub fn check_outages(stack: &Stack, caller: &Caller) -> Result<()> {
    let run = routes::start_large(caller, "outlasting")?;
    let (link, path) = (run.node.replace("node", "link"), format!("GET /api/runs/{}", run.id()));
    stack.sh(&format!("ip link set {link} down"))?;
    until("Nomad misses the node", || {
        let nodes = caller.ask("GET /api/nodes").ok()?;
        nodes["nodes"].as_array()?.iter().any(|node| node["status"] != "ready").then_some(())
    })?;
    caller.call(1, &path, None, None)?.expect(503)?;
    stack.sh(&format!("ip link set {link} up"))?;
    stack.until_nodes_are_ready()?;

    stack.kill_process(&["agent", "server.hcl"])?;
    until("the gateway misses Nomad", || {
        (caller.call(1, &path, None, None).ok()?.status == 503).then_some(())
    })?;
    stack.start_server()?;
    until("Nomad is back", || caller.ask(&path).ok())?;
    until("Nomad places runs again", || {
        let next = caller.launch(RUNS, "after-outages", &caller.script("true")).ok()?;
        (next.status == 201).then_some(())
    })?;
    ensure!(caller.ask(&path)?["state"] == "running", "an outage has ended a run");
    routes::check_reservation_holds(stack, caller, run.id())?;
    println!("ok: a run outlasts a cut in the network, and a restart of Nomad");
    Ok(())
}

/// Returns the run of each launch that was answered.
fn work(caller: &Caller, count: u32, taken: &AtomicU32, repeats: &AtomicU32) -> Result<Vec<(u32, String)>> {
    let mut answered = Vec::new();
    loop {
        let number = taken.fetch_add(1, Relaxed);
        if number >= count {
            return Ok(answered);
        }
        let (key, body) = (number.to_string(), request(caller, number));
        let (mut gateways, mut unreachable) = (number as usize.., 0);
        let reply = until(&format!("launch {number} is answered"), || {
            let reply = caller.call(gateways.next()?, RUNS, Some(&key), Some(&body)).ok()?;
            unreachable += u32::from(reply.body["code"] == "node_unreachable");
            repeats.fetch_add(reply.is_temporary().into(), Relaxed);
            (!reply.is_temporary() || unreachable == 2).then_some(reply)
        })?;
        if !reply.is_temporary() {
            answered.push((number, reply.expect(201)?.id().to_owned()));
        }
    }
}

/// `has_sent` tells whether that percentage of the launches has begun.
fn harm(stack: &Stack, caller: &Caller, victim: &str, has_sent: impl Fn(u32) -> bool) -> Result<()> {
    let reach =
        |share| until(&format!("{share}% of the launches are sent"), || has_sent(share).then_some(()));
    reach(20)?;
    stack.kill_process(&["gateway", "--nomad", "0.0.0.0:7443"])?;
    println!("killed a gateway");
    reach(45)?;
    let config = stack.directory.join(NODES[1 - DOOMED]).join("config.toml");
    stack.kill_process(&["serve", &config.to_string_lossy()])?;
    println!("killed a daemon");
    reach(75)?;
    stack.kill_node(DOOMED)?;
    println!("killed a node");
    for gateway in 0..2 {
        let reply = caller.call(gateway, &format!("GET /api/runs/{victim}"), None, None)?.expect(503)?;
        ensure!(reply.body["code"] == "node_unreachable", "{reply:?}");
    }
    let list = caller.ask("GET /api/runs?limit=1")?;
    ensure!(list["unreachable"] == json!([NODES[DOOMED]]), "the list does not name the dead node: {list}");
    let listed = caller.pinfold(&["events", "--label", "number"])?;
    let is_named = String::from_utf8_lossy(&listed.stderr).contains(NODES[DOOMED]);
    ensure!(!listed.stdout.is_empty() && !listed.status.success() && is_named, "{listed:?}");
    Ok(())
}

fn compare(caller: &Caller, count: u32) -> Result<()> {
    let runs = caller.list("/api/runs", "runs", 50)?;
    let mut tally = BTreeMap::<(String, String), u32>::new();
    for number in 0..count {
        let label = number.to_string();
        let found: Vec<_> = runs.iter().filter(|run| run["labels"]["number"] == label).collect();
        ensure!(found.len() == 1, "launch {number} has {} runs", found.len());
        let (run, wrote) = (found[0], fs::read_to_string(caller.workspace.join(label)).unwrap_or_default());
        ensure!(wrote.matches("start").count() <= 1, "launch {number} ran twice");
        let [node, state] = ["node", "state"].map(|key| run[key].as_str().unwrap_or("").to_owned());
        let ended_as =
            |expected: bool| expected && wrote == "start\nend\n" && run["exitCode"] == exit_code(number);
        let is_true = match state.as_str() {
            "succeeded" => ended_as(exit_code(number) == 0),
            "failed" => ended_as(exit_code(number) != 0),
            // The daemon that was killed may have been in the middle of a launch.
            "lost" => node == NODES[DOOMED] || wrote.is_empty(),
            _ => false,
        };
        ensure!(is_true, "launch {number} wrote {wrote:?}, and is reported as {run}");
        *tally.entry((node, state)).or_default() += 1;
    }
    for ((node, state), runs) in &tally {
        println!("  {node}: {runs} {state}");
    }
    for node in NODES {
        ensure!(tally.contains_key(&(node.into(), "succeeded".into())), "{node} did no work");
    }
    println!("ok: {count} runs, none doubled and none misreported");
    Ok(())
}
