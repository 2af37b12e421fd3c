//! Runs outlive their daemon, and damage to one run harms no other.

use std::{fs, io::Write, process::Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const UNTIL_GO: &str = "until test -e go; do sleep 0.05; done";

fn restart(site: &Site, flags: &[&str]) {
    site.crash();
    site.serve(flags);
}

fn edit_spec(site: &Site, id: &str, edit: impl FnOnce(&mut Value)) {
    let mut spec: Value = fs::read_to_string(site.run_file(id, "json")).unwrap().parse().unwrap();
    edit(&mut spec);
    fs::write(site.run_file(id, "json"), spec.to_string()).unwrap();
}

#[test]
fn clients_ride_out_crashes_and_miss_no_byte() {
    let site = Site::served(&[]);
    let mut run = site.shell(&[], "cat; exit 7").stdin(Stdio::piped()).begin();
    let (mut stdin, mut sent) = (run.stdin(), String::from("first\n"));
    stdin.write_all(sent.as_bytes()).unwrap();
    run.until_out("first");
    let (logs, wait) =
        (site.pinfold(&["logs", "-f", "last"]).begin(), site.pinfold(&["wait", "last"]).begin());
    logs.until_out("first");
    until("all three are connected", || site.get("/healthz").json(200)["connections"] == 4);
    for round in 0..3 {
        let lines: String = (0..3000).map(|line| format!("{round} {line}\n")).collect();
        stdin.write_all(lines.as_bytes()).unwrap();
        restart(&site, &[]);
        sent += &lines;
        run.until_out(&format!("{round} 2999\n"));
    }
    drop(stdin);
    let (run, logs) = (run.finish(), logs.finish());
    assert_eq!(
        (run.code, run.out == sent, &*run.err, logs.out == sent, wait.finish().code),
        (7, true, "", true, 7)
    );
}

#[test]
fn a_client_replaces_a_daemon_that_was_started_on_demand() {
    let site = Site::new();
    let client = site.shell(&[], &format!("echo up; {UNTIL_GO}; echo done")).begin();
    client.until_out("up");
    kill(site.cli(&["status", "--json"]).json()["pid"].as_i64().unwrap(), Signal::SIGKILL);
    site.write("ws/go", "");
    assert_eq!(client.finish().ok(), "up\ndone\n");
}

#[test]
fn an_open_connection_carries_on_and_an_adopted_run_obeys() {
    let (site, origin) = (Site::served(&[]), Origin::new());
    let script = format!("curl -sSN http://ok.test:{}/drip; sleep 300", origin.port);
    let id = site.sh(&["-d", &site.allowing_ok("")], &script).ok().trim().to_owned();
    site.up(&id);
    kill(site.daemon_pid(), Signal::SIGTERM);
    until("the daemon has left", || !is_alive(site.daemon_pid()));
    site.serve(&[]);
    origin.release();
    until("the download ends", || output_of(&site.events(&id)).ends_with(b".end"));
    assert_eq!(
        (origin.seen().len(), &*outcome(&site.cli(&["stop", "--json", &id]).json())),
        (1, "stopped/stopped_by_user")
    );
}

#[test]
fn a_deadline_holds_with_no_daemon() {
    let site = Site::served(&[]);
    let id = site.start_with(
        "until test -e go; do echo up; sleep 0.05; done; sleep 300",
        json!({"quietTimeoutMs": 2000}),
    );
    let keeper = ancestor(&site.up(&id), "pinfold-keeper");
    site.crash();
    site.write("ws/go", "");
    until("the run is ended", || !is_alive(keeper));
    site.serve(&[]);
    assert_eq!(outcome(&site.show(&id)), "timed_out/quiet_timeout");
}

#[test]
fn an_upgrade_keeps_runs_and_the_old_daemon_still_launches_until_then() {
    let mut site = Site::new();
    let install =
        |site: &Site| site.command("install").arg(binary()).arg(site.root.join("pinfold")).done().ok();
    install(&site);
    site.binary = site.root.join("pinfold");
    site.serve(&[]);
    let id = site.start(&format!("echo up; {UNTIL_GO}; exit 7"));
    install(&site);
    site.sh(&[], "true").ok();
    restart(&site, &[]);
    site.write("ws/go", "");
    assert_eq!(site.wait(&id)["exitCode"], 7);
}

#[test]
fn runs_from_before_a_reboot_are_lost_and_never_started() {
    let site = Site::served(&["--max-runs", "1"]);
    let ids = [site.start("echo up; sleep 300"), site.start("touch ran")];
    let run = site.up(&ids[0]);
    site.crash();
    let keeper = ancestor(&run, "pinfold-keeper");
    kill(keeper, Signal::SIGKILL);
    ids.iter().for_each(|id| edit_spec(&site, id, |spec| spec["bootId"] = "another".into()));
    site.serve(&[]);
    assert_eq!(
        (ids.map(|id| outcome(&site.wait(&id))), site.read("ran")),
        (["lost/host_restart"; 2].map(String::from), None)
    );
}

#[test]
fn a_pid_that_was_reused_is_left_alone() {
    // The log of a run whose init had the pid that a bystander has now, as its start time shows.
    let site = Site::served(&[]);
    let mut bystander = site.command("sleep").arg("300").begin();
    let id = site.start("echo up; sleep 300");
    let keeper = ancestor(&site.up(&id), "pinfold-keeper");
    site.crash();
    kill(keeper, Signal::SIGKILL);
    until("the keeper is gone", || !is_alive(keeper));
    let note = json!({"helper": {"pid": bystander.pid(), "start": 1}}).to_string();
    let header = [
        &[4][..],
        &(note.len() as u32).to_le_bytes(),
        &[0; 8],
        &crc32fast::hash(note.as_bytes()).to_le_bytes(),
    ]
    .concat();
    let record = [&header[..], &crc32fast::hash(&header).to_le_bytes(), note.as_bytes()].concat();
    fs::File::options().append(true).open(site.run_file(&id, "log")).unwrap().write_all(&record).unwrap();
    site.serve(&[]);
    assert_eq!(outcome(&site.wait(&id)), "lost/keeper_lost");
    assert!(!bystander.has_ended() && !site.run_file(&id, "damaged").exists());
}

#[test]
fn a_frozen_keeper_does_not_defeat_a_stop() {
    let (site, sleeper) = (Site::served(&[]), Sleeper::new());
    let id = site.start_with(&format!("echo up; {sleeper}"), json!({"policy": {"limits": {"grace": "0s"}}}));
    kill(ancestor(&site.up(&id), "pinfold-keeper"), Signal::SIGSTOP);
    assert_eq!(
        (&*outcome(&site.cli(&["stop", "--json", &id]).json()), sleeper.count()),
        ("lost/keeper_lost", 0)
    );
}

#[test]
fn a_launch_that_hangs_loses_its_lease() {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let hang = site.root.join("hang");
    let script = format!(
        "#!/bin/sh\nPATH=/usr/local/bin:/usr/bin:/bin\ntest -e {} && exec {sleeper}\nexec bwrap \"$@\"\n",
        hang.display()
    );
    site.serve(&["--bwrap", &site.script("bwrap", &script)]);
    fs::write(hang, "").unwrap();
    let [stopped, hung] = [(); 2].map(|()| site.start("touch ran"));
    assert_eq!(outcome(&site.cli(&["stop", "--json", &stopped]).json()), "stopped/stopped_by_user");
    site.cli(&["wait", &hung]).fails(125, "did not start within 30 seconds");
    assert_eq!((sleeper.count(), site.read("ran")), (0, None));
}

#[test]
fn torn_and_garbled_files_harm_no_other_run() {
    let site = Site::served(&[]);
    let [torn, garbled, no_spec, whole] = [(); 4].map(|()| site.start("echo up"));
    let before = [&torn, &garbled, &no_spec, &whole].map(|id| site.wait(id))[3].clone();
    let live = site.start(&format!("{UNTIL_GO}; echo lived"));
    site.crash();
    let log = fs::read(site.run_file(&torn, "log")).unwrap();
    fs::write(site.run_file(&torn, "log"), &log[..log.len() - 5]).unwrap();
    fs::write(site.run_file(&garbled, "log"), vec![0xa5; 5000]).unwrap();
    fs::write(site.run_file(&no_spec, "json"), "{nonsense").unwrap();
    // With the index gone too, the files are all there is.
    ["", "-wal", "-shm"]
        .iter()
        .for_each(|part| fs::remove_file(site.base.join(format!("state/index.db{part}"))).unwrap());
    site.serve(&[]);

    assert_eq!(
        (outcome(&site.wait(&torn)), output_of(&site.events(&torn))),
        ("lost/keeper_lost".into(), b"up\n".into())
    );
    assert_eq!(
        (&*outcome(&site.wait(&garbled)), fs::read(site.run_file(&garbled, "damaged")).unwrap().len()),
        ("lost/keeper_lost", 5000)
    );
    assert!(
        site.get(&format!("/api/runs/{no_spec}")).status == 404 && site.run_file(&no_spec, "log").exists()
    );
    assert_eq!(site.show(&whole), before);
    site.write("ws/go", "");
    assert_eq!(site.cli(&["logs", "-f", &live]).ok(), "lived\n");
}

#[test]
fn a_socket_that_a_crash_left_behind_is_removed_and_a_live_one_is_kept() {
    let site = Site::served(&[]);
    let (ended, live) = (site.start("true"), site.start(&format!("echo up; {UNTIL_GO}")));
    site.wait(&ended);
    site.up(&live);
    until("the daemon has tidied up", || !site.run_file(&ended, "sock").exists());
    site.crash();
    fs::write(site.run_file(&ended, "sock"), "").unwrap();
    site.serve(&[]);
    assert_eq!([&ended, &live].map(|id| site.run_file(id, "sock").exists()), [false, true]);
}

#[test]
fn a_spec_from_a_newer_version_is_refused_untouched() {
    let site = Site::served(&[]);
    let id = site.start(&format!("echo up; {UNTIL_GO}"));
    site.up(&id);
    site.crash();
    edit_spec(&site, &id, |spec| spec["version"] = 99.into());
    site.cli(&["serve"]).fails(1, "written by a newer pinfold");
    edit_spec(&site, &id, |spec| spec["version"] = 1.into());
    site.serve(&[]);
    assert_eq!(site.show(&id)["state"], "running");
}
