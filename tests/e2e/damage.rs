//! State that a kill has left half made, or that something else has damaged.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const DAMAGED: &str = "log is damaged";
const LINES: &str = "echo ran >> count; for n in 1 2 3 4 5 6; do seq 300; sleep 0.01; done";
const UNTIL_GO: &str = "echo ran >> count; echo up; until test -e go; do sleep 0.05; done";

type Damage = fn(&Path);

const LOG_DAMAGES: [(&str, Damage); 8] = [
    ("halved", |log| edit(log, |bytes| bytes.truncate(bytes.len() / 2))),
    ("emptied", |log| edit(log, Vec::clear)),
    ("removed", |log| fs::remove_file(log).unwrap()),
    ("cut after its magic", |log| edit(log, |bytes| bytes.truncate(8))),
    ("cut between records", |log| edit(log, |bytes| bytes.truncate(starts(bytes)[6]))),
    ("without its end", |log| edit(log, |bytes| bytes.truncate(*starts(bytes).last().unwrap()))),
    ("with a bad header", |log| edit(log, |bytes| flip_in_output(bytes, 6))),
    ("with bad output", |log| edit(log, |bytes| flip_in_output(bytes, 21))),
];

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The offset of each record.
fn starts(log: &[u8]) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut at = 8;
    while at < log.len() {
        starts.push(at);
        at += 21 + u32::from_le_bytes(log[at + 1..at + 5].try_into().unwrap()) as usize;
    }
    starts
}

fn flip_in_output(log: &mut [u8], offset: usize) {
    let output = starts(log).into_iter().find(|start| log[*start] == 1).unwrap();
    log[output + offset] ^= 1;
}

fn ran(site: &Site, script: &str) -> String {
    let id = site.start(script);
    site.wait(&id);
    until("the daemon has tidied up", || !site.run_file(&id, "sock").exists());
    id
}

fn remove_index(site: &Site) {
    site.command("sh").args(["-c", "rm ../pf/state/index.db*"]).done().ok();
}

fn keyed(site: &Site, script: &str) -> String {
    let body = site.body(script, Value::Null).to_string();
    site.request("POST", "/api/runs", &["Idempotency-Key: k"], body.as_bytes()).json(201)["id"]
        .as_str()
        .unwrap()
        .into()
}

#[track_caller]
fn assert_told_of_damage(site: &Site, id: &str) {
    for command in [&["logs", id][..], &["logs", "-f", id], &["logs", "--json", id], &["events", id]] {
        site.cli(command).fails(1, DAMAGED);
    }
    let followed = site.get(&format!("/api/runs/{id}/events?follow=true")).body;
    let followed: Vec<Value> = followed.lines().map(|line| line.parse().unwrap()).collect();
    for events in [followed, site.events(id)] {
        assert!(events.iter().any(|event| event["about"] == "damaged"), "{events:?}");
        assert_eq!(events.last().unwrap()["type"], "ended");
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    }
}

#[test]
fn a_damaged_log_is_never_passed_off_as_whole() {
    let site = Site::unconfined();
    let sound = ran(&site, LINES);
    let mut damaged = Vec::new();
    for (name, damage) in LOG_DAMAGES {
        let id = ran(&site, LINES);
        damage(&site.run_file(&id, "log"));
        damaged.push((name, id));
    }
    site.cli(&["reindex"]).ok();
    for (name, id) in &damaged {
        println!("{name}");
        assert_told_of_damage(&site, id);
        assert_eq!(outcome(&site.show(id)), "succeeded/exited");
        // `show` looks at the two ends of a log.
        assert_eq!(site.cli(&["show", id]).ok().contains(DAMAGED), !name.contains("bad"));
    }
    let had_more = site.get(&format!("/api/runs/{}/events?after=5", damaged[1].1));
    assert_has(had_more.error(500, "internal"), DAMAGED);

    site.crash();
    remove_index(&site);
    site.serve(&["--sandbox", "off"]);
    for (name, id) in &damaged {
        println!("{name}, without the index");
        let expected = if name.contains("bad") { "succeeded/exited" } else { "lost/keeper_lost" };
        assert_eq!(outcome(&site.wait(id)), expected);
        assert_told_of_damage(&site, id);
    }
    assert_eq!(site.read("count").unwrap().lines().count(), 1 + damaged.len());
    assert_eq!(site.cli(&["logs", &sound]).ok().lines().count(), 1800);
    assert_eq!(site.show(&sound)["message"], Value::Null);
    assert_eq!(site.get(&format!("/api/runs/{sound}/events?after=900")).json(200)["events"], json!([]));
}

#[test]
fn a_live_runs_emptied_log_is_reported_and_its_end_is_kept() {
    let site = Site::served(&[]);
    let id = site.start(UNTIL_GO);
    site.up(&id);
    edit(&site.run_file(&id, "log"), Vec::clear);
    site.cli(&["logs", &id]).fails(1, DAMAGED);
    let follower = site.pinfold(&["events", "-f", &id]).begin();
    follower.until_out(DAMAGED);
    site.write("ws/go", "");
    follower.finish().fails(1, DAMAGED);
    assert_eq!(outcome(&site.wait(&id)), "succeeded/exited");
    assert_told_of_damage(&site, &id);
}

#[test]
fn a_run_whose_log_is_lost_with_no_daemon_is_not_run_again_and_does_not_live_on() {
    for (name, damage) in &LOG_DAMAGES[1..4] {
        println!("{name}");
        let site = Site::served(&[]);
        let id = site.start(UNTIL_GO);
        let keeper = ancestor(&site.up(&id), "pinfold-keeper");
        site.crash();
        if *name != "removed" {
            kill(keeper, Signal::SIGKILL);
            until("the keeper is gone", || !is_alive(keeper));
        }
        damage(&site.run_file(&id, "log"));
        remove_index(&site);
        // As if the daemon had been killed before it saw the run start.
        let values = json!({"env": {"PATH": "/bin"}, "sensitive": [], "files": {}, "credentials": {}});
        site.write(&format!("pf/pinfold.pending/{id}"), values.to_string());
        site.serve(&[]);
        assert_eq!(outcome(&site.wait(&id)), "lost/keeper_lost");
        until("the keeper is gone", || !is_alive(keeper));
        assert_eq!(site.read("count").unwrap(), "ran\n");
    }
}

#[test]
fn a_damaged_spec_never_costs_its_log() {
    let site = Site::unconfined();
    let damages: [Damage; 4] = [
        |spec| edit(spec, Vec::clear),
        |spec| edit(spec, |bytes| bytes.truncate(50)),
        |spec| edit(spec, |bytes| bytes.fill(0)),
        |spec| fs::remove_file(spec).unwrap(),
    ];
    let mut ids = Vec::new();
    for damage in damages {
        let id = ran(&site, "echo kept");
        damage(&site.run_file(&id, "json"));
        ids.push(id);
    }
    site.cli(&["reindex"]).ok();
    for id in &ids {
        assert_eq!(site.cli(&["logs", id]).ok(), "kept\n");
    }
    site.crash();
    remove_index(&site);
    site.serve(&[]);
    for id in &ids {
        assert_has(String::from_utf8_lossy(&fs::read(site.run_file(id, "log")).unwrap()), "kept");
    }
    assert_has(site.cli(&["doctor"]).ok(), "the specs of 4 runs cannot be read");
}

#[test]
fn a_live_run_whose_spec_is_emptied_keeps_its_key_and_can_be_stopped() {
    let site = Site::served(&[]);
    let id = keyed(&site, UNTIL_GO);
    site.up(&id);
    site.crash();
    edit(&site.run_file(&id, "json"), Vec::clear);
    site.serve(&[]);
    assert_eq!(keyed(&site, UNTIL_GO), id);
    assert_eq!(outcome(&site.cli(&["stop", "--json", &id]).json()), "stopped/stopped_by_user");
    assert_eq!(site.cli(&["logs", &id]).ok(), "up\n");
}

#[test]
fn a_start_finishes_a_gc_that_was_killed_at_any_step() {
    let site = Site::unconfined();
    let ids = [(); 4].map(|()| ran(&site, "echo otter"));
    site.cli(&["search", "otter"]).ok();
    site.crash();
    let [renamed, without_log, without_files, kept] = &ids;
    for id in &ids[..3] {
        fs::rename(site.run_file(id, "json"), site.run_file(id, "gone")).unwrap();
    }
    for (id, extension) in [(without_log, "log"), (without_files, "log"), (without_files, "gone")] {
        fs::remove_file(site.run_file(id, extension)).unwrap();
    }
    site.serve(&[]);
    assert_eq!(site.get(&format!("/api/runs/{renamed}")).status, 404);
    let runs = site.cli(&["ps", "-a", "--json"]).json();
    assert_eq!((runs["runs"].as_array().unwrap().len(), &runs["runs"][0]["id"]), (1, &json!(kept)));
    assert_eq!(fs::read_dir(site.base.join("state/runs")).unwrap().count(), 2);
    let search = rusqlite::Connection::open(site.base.join("state/search.db")).unwrap();
    assert_eq!(search.query_row("SELECT count(*) FROM documents", [], |row| row.get(0)), Ok(1));
}

/// Leaves `path` as a kill in the middle of a transaction does: half written, beside a journal that is to be rolled back.
fn leave_hot_journal(path: &Path) {
    let work = path.with_extension("work");
    let database = rusqlite::Connection::open(&work).unwrap();
    let spill = "PRAGMA cache_size = 1; CREATE TABLE t (n); BEGIN; INSERT INTO t VALUES (zeroblob(200000));";
    database.execute_batch(spill).unwrap();
    fs::copy(&work, path).unwrap();
    fs::copy(format!("{}-journal", work.display()), format!("{}-journal", path.display())).unwrap();
    drop(database);
    fs::remove_file(work).unwrap();
}

#[test]
fn what_a_killed_reindex_leaves_stops_no_start() {
    let site = Site::unconfined();
    let id = keyed(&site, "echo otter");
    site.wait(&id);
    site.crash();
    site.command("sh").args(["-c", "rm ../pf/state/*.db*"]).done().ok();
    let state = site.base.join("state");
    for name in ["index.db", "search.db", "index.new", "search.new"] {
        leave_hot_journal(&state.join(name));
    }
    assert_has(site.cli(&["doctor"]).ok(), "a daemon can start");
    site.serve(&[]);
    assert_eq!(keyed(&site, "echo otter"), id);
    assert_has(site.cli(&["search", "otter"]).ok(), &id);
    let names = site.command("ls").arg(&state).done().ok();
    assert!(!names.contains(".new") && !names.contains("-journal"), "{names}");
}

#[test]
fn doctor_fails_on_just_the_state_that_stops_a_start() {
    let site = Site::new();
    site.sh(&[], "true").ok();
    site.cli(&["shutdown"]).ok();
    let newer = r#"echo '{"version": 99}' >"#;
    let cases = [
        ("chmod 777 state", "chmod 700 state", "the daemon's alone"),
        (
            "mv state/search.db s; mkdir state/search.db",
            "rmdir state/search.db; mv s state/search.db",
            "search.db",
        ),
        ("mv state/runs r; touch state/runs", "rm state/runs; mv r state/runs", "state/runs"),
        (
            &format!("{newer} state/runs/0123456789abcdef.json"),
            "rm state/runs/0123456789abcdef.json",
            "a newer pinfold",
        ),
        (&format!("{newer} state/tasks/t.json"), "rm state/tasks/t.json", "a newer pinfold"),
        ("chmod 755 pinfold.pending", "chmod 700 pinfold.pending", "pinfold.pending"),
    ];
    let shell = |script| site.command("sh").args(["-ec", script]).current_dir(&site.base).done().ok();
    for (damage, repair, cause) in cases {
        shell(damage);
        site.cli(&["serve"]).fails(1, cause);
        let doctor = site.cli(&["doctor"]);
        assert_eq!(doctor.code, 1, "{damage}");
        assert_has(doctor.out, cause);
        shell(repair);
    }
    assert_has(site.cli(&["doctor"]).ok(), "a daemon can start");
}

#[test]
fn commands_give_up_on_a_frozen_daemon_and_a_long_wait_on_a_live_one_goes_on() {
    let [frozen, well] = [(); 2].map(|()| Site::served(&[]));
    let id = well.start(UNTIL_GO);
    let waiter = well.pinfold(&["wait", &id]).begin();
    ran(&frozen, "true");
    kill(frozen.daemon_pid(), Signal::SIGSTOP);
    let lines = ["status", "ps", "show last", "logs -f last", "stop last", "task ls", "reindex", "shutdown"];
    let commands = lines.map(|line| frozen.pinfold(&line.split(' ').collect::<Vec<_>>()).begin());
    let doctor = frozen.pinfold(&["doctor"]).begin();
    let done = commands.map(Running::finish);
    let doctor = doctor.finish();
    frozen.crash();
    for done in done {
        done.fails(1, "it is frozen");
    }
    assert_eq!(doctor.code, 1);
    assert_has(doctor.out, "it is frozen");
    well.write("ws/go", "");
    waiter.finish().ok();
}

#[test]
fn a_config_that_names_a_deleted_user_warns_at_start_and_at_reload() {
    let site = Site::new();
    site.write("pf/token", "hush");
    let config = |user: &str| {
        let secret = format!("[secrets.s]\nfile = 'token'\nhosts = ['a.test']\ncallers = ['{user}']");
        site.configure(&format!("default_user = '{user}'\n[callers.{user}]\nrun_as = '{user}'\n{secret}"));
    };
    config("first-gone");
    let check = site.cli(&["config", "check"]);
    assert_eq!((check.code, check.err.matches("first-gone").count()), (0, 4), "{}", check.err);
    assert_has(site.serve(&[]), "[callers.first-gone] names no user");
    config("second-gone");
    kill(site.daemon_pid(), Signal::SIGHUP);
    until("the reload is logged", || site.daemon_log().contains("config reloaded"));
    assert_has(site.daemon_log(), "[callers.second-gone] names no user");
    site.sh(&[], "true").ok();
    let wants_secret = site.body("true", json!({"policy": {"credentials": {"s": {"env": "S"}}}}));
    site.post("/api/runs", wants_secret).error(403, "forbidden");
}
