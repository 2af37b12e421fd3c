//! A run stays within its limits, and its record stays true, when its keeper or its init is starved, stopped or killed.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn warnings(site: &Site, id: &str) -> String {
    json!(site.events_of(id, "warning")).to_string()
}

fn message(run: &Value) -> &str {
    run["message"].as_str().unwrap()
}

fn start_python(site: &Site, script: &str, mut more: Value) -> String {
    more["command"] = json!([PYTHON, "-c", script]);
    site.start_with("", more)
}

/// Kills a run's keeper and all between it and the agent, so that none can clean up after another.
fn kill_keeper_and_init(run: &Value) {
    let [init, keeper] = ["pinfold-init", "pinfold-keeper"].map(|name| ancestor(run, name));
    kill(init, Signal::SIGSTOP);
    kill(keeper, Signal::SIGSTOP);
    kill(init, Signal::SIGKILL);
    kill(keeper, Signal::SIGKILL);
}

#[test]
fn connections_leave_the_keeper_enough_descriptors_to_measure_the_run() {
    let script = "
import os, socket, time, urllib.parse
proxy = urllib.parse.urlparse(os.environ['HTTP_PROXY'])
held = [socket.create_connection((proxy.hostname, proxy.port)) for _ in range(245)]
held[-1].recv(1)
data = b'x' * (200 << 20)
time.sleep(300)";
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.configure(&format!("backend = '{backend}'"));
        site.serve_with(
            site.command("sh").args(["-c", "ulimit -n 256; exec \"$0\" serve"]).arg(&site.binary),
        );
        let id = start_python(&site, script, json!({"policy": {"limits": {"memory": "100MiB"}}}));
        assert_has(message(&site.wait(&id)), "went over its memory limit");
        assert_has(warnings(&site, &id), "limit on open files");
    }
}

#[test]
fn a_run_that_cannot_be_measured_is_ended() {
    for site in Site::bwrap_and_landlock() {
        let sleeper = Sleeper::new();
        let id =
            site.start_with(&format!("echo up; {sleeper}"), json!({"policy": {"limits": {"processes": 50}}}));
        let keeper = ancestor(&site.up(&id), "pinfold-keeper");
        let starve = format!("import resource; resource.prlimit({keeper}, resource.RLIMIT_NOFILE, (3, 3))");
        site.command(PYTHON).args(["-c", &starve]).done().ok();
        let run = site.wait(&id);
        assert_eq!((&*outcome(&run), sleeper.count()), ("failed/process_limit", 0));
        assert_has(message(&run), "cannot measure the run");
    }
}

#[test]
fn memory_is_counted_when_a_process_has_lost_its_first_thread() {
    let script = "
import ctypes, os, threading, time
def hog():
    while open(f'/proc/{os.getpid()}/stat').read().split()[2] != 'Z':
        time.sleep(0.01)
    data = b'x' * (200 << 20)
    time.sleep(300)
threading.Thread(target=hog).start()
ctypes.CDLL(None).pthread_exit(None)";
    for site in Site::bwrap_and_landlock() {
        site.python(&[&site.policy("limits.memory = '100MiB'")], script).fails(137, "memory limit of 100MiB");
    }
}

#[test]
fn a_stopped_keeper_is_continued_at_the_wall_limit_even_by_a_later_daemon() {
    for site in Site::bwrap_and_landlock() {
        let sleeper = Sleeper::new();
        let id = site.start_with(&format!("echo up; {sleeper}"), json!({"timeoutMs": 3000}));
        kill(ancestor(&site.up(&id), "pinfold-keeper"), Signal::SIGSTOP);
        site.crash();
        site.serve(&[]);
        assert_eq!((&*outcome(&site.wait(&id)), sleeper.count()), ("timed_out/wall_timeout", 0));
        assert_has(warnings(&site, &id), "was stopped or stalled");
    }
}

#[test]
fn a_stopped_keeper_lifts_neither_the_quiet_limit_nor_the_memory_limit() {
    for site in Site::bwrap_and_landlock() {
        let hog = format!(
            "echo up; until test -e go; do sleep 0.05; done; {PYTHON} -c 'import time; x = b\"x\" * (200 << 20); time.sleep(300)'"
        );
        let hog = site.start_with(&hog, json!({"policy": {"limits": {"memory": "100MiB"}}}));
        let quiet = site.start_with("echo up; sleep 300", json!({"quietTimeoutMs": 3000}));
        for id in [&quiet, &hog] {
            kill(ancestor(&site.up(id), "pinfold-keeper"), Signal::SIGSTOP);
        }
        site.write("ws/go", "");
        assert_eq!(outcome(&site.wait(&quiet)), "timed_out/quiet_timeout");
        assert_eq!(outcome(&site.wait(&hog)), "failed/memory_limit");
    }
}

#[test]
fn a_stopped_init_does_not_take_away_the_grace() {
    for site in Site::bwrap_and_landlock() {
        let id = site.start("trap 'exit 9' TERM; echo up; sleep 300 & wait");
        kill(ancestor(&site.up(&id), "pinfold-init"), Signal::SIGSTOP);
        assert_eq!(site.cli(&["stop", "--json", &id]).json()["exitCode"], 9);
    }
}

#[test]
fn nothing_outlives_a_run_whose_keeper_and_init_are_both_killed() {
    for site in Site::bwrap_and_landlock() {
        for daemon_dies in [false, true] {
            let (sleeper, bystander) = (Sleeper::new(), Sleeper::new());
            let hidden = "import ctypes, os, time; c = ctypes.CDLL(None); c.prctl(4, 0); c.prctl(15, b\"\\xff\"); \
                          print(os.getpid(), flush=True); time.sleep(300)";
            let id = site.start(&format!(
                "mkdir -m 0 $TMPDIR/closed; ln -s {} $TMPDIR/link; setsid {sleeper} & (env -i setsid {sleeper} &); \
                 (prlimit --locks=5 true; exec {sleeper}) 2>/dev/null & setsid {PYTHON} -c '{hidden}' & wait",
                site.outside.display()
            ));
            let kept = site.write("outside/kept", "");
            let other = site.start(&format!("echo up; {bystander}"));
            until("all run", || sleeper.count() == 3 && bystander.count() == 1);
            let run = site.up(&id);
            let hidden: i64 =
                String::from_utf8(output_of(&site.events(&id))).unwrap().trim().parse().unwrap();
            let is_landlock = site.is_landlock();
            if daemon_dies {
                site.crash();
            }
            kill_keeper_and_init(&run);
            if daemon_dies {
                assert!(!is_landlock || sleeper.count() == 3);
                site.serve(&[]);
            }
            let run = site.wait(&id);
            assert_eq!((&*outcome(&run), sleeper.count(), bystander.count()), ("lost/keeper_lost", 0, 1));
            assert!(
                !is_landlock
                    || !fs::read(format!("/proc/{hidden}/cmdline")).is_ok_and(|line| !line.is_empty())
            );
            assert_has(message(&run), "so the run was killed");
            assert!(!has_gap(&run, "tree_kill"));
            assert!(!fs::exists(format!("/tmp/pinfold-{id}")).unwrap() && fs::exists(kept).unwrap());
            site.cli(&["stop", &other]).ok();
        }
    }
}

#[test]
fn only_an_unconfined_run_can_shed_its_mark_and_its_record_says_so() {
    let shed = "import resource; resource.setrlimit(10, (5, 5))";
    let site = Site::new();
    site.configure("backend = 'landlock'");
    site.python(&[], shed).fails(1, "not allowed");

    let (site, sleeper) = (Site::unconfined(), Sleeper::new());
    site.python(&[], shed).ok();
    let id = site.start(&format!("echo up; setsid {sleeper} & wait"));
    until("it runs", || sleeper.count() == 1);
    kill_keeper_and_init(&site.up(&id));
    let run = site.wait(&id);
    assert_has(message(&run), "may live on");
    assert!(has_gap(&run, "tree_kill") && sleeper.count() == 0);
}

#[test]
fn a_keepers_exit_status_is_recorded() {
    for site in Site::bwrap_and_landlock() {
        let id = site.start("echo up; sleep 300");
        kill(ancestor(&site.up(&id), "pinfold-keeper"), Signal::SIGUSR1);
        site.wait(&id);
        assert_has(site.cli(&["show", &id]).ok(), "keeper died (SIGUSR1)");
        assert_has(site.cli(&["why", &id]).out, "SIGUSR1");
        assert_has(warnings(&site, &id), "SIGUSR1");
    }
}

#[test]
fn a_keeper_that_fails_with_no_daemon_running_leaves_its_reason() {
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.configure(&format!("backend = '{backend}'"));
        site.serve_with(site.command("sh").args(["-c", "trap '' XFSZ; exec \"$0\" serve"]).arg(&site.binary));
        let id = site.start("head -c 5000 /dev/zero; until test -e go; do sleep 0.05; done");
        let keeper = ancestor(&site.up(&id), "pinfold-keeper");
        until("all is logged", || site.show(&id)["outputBytes"] == 5000);
        site.crash();
        // The log is already longer than this, so the keeper cannot write the run's end.
        let limit =
            format!("import resource; resource.prlimit({keeper}, resource.RLIMIT_FSIZE, (4096, 4096))");
        site.command(PYTHON).args(["-c", &limit]).done().ok();
        site.write("ws/go", "");
        until("the keeper is gone", || !is_alive(keeper));
        site.serve(&[]);
        assert_has(message(&site.wait(&id)), "stderr: pinfold: File too large");
        until("the file is removed", || !site.run_file(&id, "err").exists());
    }
}

#[test]
fn the_end_of_a_living_keepers_stderr_is_recorded() {
    let site = Site::served(&[]);
    let id = site.start("echo up; until test -e go; do sleep 0.05; done");
    site.up(&id);
    fs::write(site.run_file(&id, "err"), format!("{} last words", "noise ".repeat(10_000))).unwrap();
    site.write("ws/go", "");
    assert_eq!(site.wait(&id)["state"], "succeeded");
    let warnings = warnings(&site, &id);
    assert!(warnings.contains("last words") && warnings.len() < 3000, "{warnings}");
}
