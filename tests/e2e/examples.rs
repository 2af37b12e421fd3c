//! The agent servers in `examples/`, each through a crash of the daemon.

use std::{
    io::Write,
    process::{ChildStdin, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::*;

/// As in the example's `package.json`.
const TYPESCRIPT: &str = "5.9.3";

struct Server {
    running: Running,
    orders: ChildStdin,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut running = command.stdin(Stdio::piped()).begin();
        Self { orders: running.stdin(), running }
    }

    fn order(&mut self, order: Value) {
        writeln!(self.orders, "{order}").unwrap();
    }

    /// Its reports, once all of its jobs have ended.
    fn finish(self) -> Vec<Value> {
        drop(self.orders);
        self.running.finish().ok().lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn of_job<'a>(reports: &'a [Value], job: &'a str, field: &'a str) -> Vec<Value> {
    reports.iter().filter(|report| report["job"] == job).map(|report| report[field].clone()).collect()
}

fn serves_through_a_crash(site: &Site, command: &mut Command) {
    site.serve(&[]);
    let mut server = Server::start(command.arg(&site.socket));
    let sleeper = Sleeper::new();
    // The numbers take many reads of the socket, so lines arrive in pieces.
    let script = format!(
        "echo before; until [ -e down ]; do sleep 0.02; done; seq 50000; touch printed; echo 'après' after; {sleeper}"
    );
    let long = json!({"start": "long", "request": site.body(&script, Value::Null)});
    server.order(long.clone());
    server.running.until_out("before");

    site.crash();
    site.write("ws/down", "");
    until("the agent has printed with no daemon", || site.read("printed").is_some());
    until("the server misses the daemon", || server.running.err().contains("trying again"));
    site.serve(&[]);
    server.running.until_out(" after");
    until("the agent sleeps", || sleeper.count() == 1);
    server.order(json!({"stop": "long"}));
    server.order(json!({"start": "bad", "request": {"cwd": site.ws, "comand": []}}));
    let reports = server.finish();

    let run = site.show(of_job(&reports, "long", "run")[0].as_str().unwrap());
    let events = site.events(run["id"].as_str().unwrap());
    assert_eq!((outcome(&run), sleeper.count()), ("stopped/stopped_by_user".into(), 0));
    assert!(of_job(&reports, "long", "event") == events, "it missed or repeated an event");
    let numbers: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
    assert!(output_of(&events) == format!("before\n{numbers}après after\n").as_bytes());
    assert_has(of_job(&reports, "bad", "error")[0].as_str().unwrap(), "invalid_request");

    // A new server, while the daemon is down: its launch waits, and finds the same run, which is too late to stop.
    site.crash();
    let mut server = Server::start(command);
    server.order(long);
    server.order(json!({"stop": "long"}));
    until("the launch is repeated", || server.running.err().contains("trying again"));
    site.serve(&[]);
    assert!(of_job(&server.finish(), "long", "event") == events, "it did not find its run again");
    assert_eq!(site.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn the_python_server_launches_streams_reconnects_and_stops() {
    let site = Site::new();
    let server = site.write("outside/server.py", include_str!("../../examples/python/server.py"));
    serves_through_a_crash(&site, site.command(PYTHON).arg(server));
}

#[test]
fn the_typescript_server_launches_streams_reconnects_and_stops() {
    let package = include_str!("../../examples/typescript/package.json");
    assert_eq!(package.parse::<Value>().unwrap()["devDependencies"]["typescript"], TYPESCRIPT);
    let Some(modules) = installed_package(&format!("typescript@{TYPESCRIPT}")) else { return };
    let site = Site::new();
    site.write("outside/package.json", package);
    site.write("outside/tsconfig.json", include_str!("../../examples/typescript/tsconfig.json"));
    site.write("outside/server.ts", include_str!("../../examples/typescript/server.ts"));
    // `cargo xtask test` checks its types, with those of Node.
    let tsc = modules.join("typescript/bin/tsc");
    site.command("node").arg(tsc).args(["--noCheck", "--project"]).arg(&site.outside).done().ok();
    serves_through_a_crash(&site, site.command("node").arg(site.outside.join("dist/server.js")));
}
