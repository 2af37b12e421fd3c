//! A run has the limits and the priority of the command that asked for it.

use std::process::Command;

use serde_json::json;

use crate::support::*;

const SHOW: &str = "grep -v locks /proc/self/limits; nice; ionice; chrt -p $$ | cut -d: -f2; umask; \
                    cat /proc/self/oom_score_adj; grep Cpus_allowed: /proc/self/status";
const HELD_BACK: &str = "nice -n 7 ionice -c 3 chrt -b 0 choom -n 900 -- prlimit --nofile=200:300 --core=0:0 \
                         --stack=4194304 --cpu=500:600 taskset -c 0";

/// `pinfold ARGUMENTS`, started by the commands in `wrappers`.
fn under(site: &Site, wrappers: &str, arguments: &[&str]) -> Command {
    let mut command = site.command("env");
    command.args(wrappers.split_whitespace()).arg(&site.binary).args(arguments);
    command
}

fn outside(site: &Site, wrappers: &str, script: &str) -> String {
    site.command("env").args(wrappers.split_whitespace()).args(["sh", "-c", script]).done().ok()
}

#[test]
fn each_run_has_its_own_callers_limits_and_priority() {
    for site in Site::each_backend() {
        assert_ne!(outside(&site, HELD_BACK, SHOW), outside(&site, "", SHOW));
        for wrappers in [HELD_BACK, "", "prlimit --nofile=100:"] {
            let inside = under(&site, wrappers, &["run", "--", "sh", "-c", SHOW]).done();
            assert_eq!(inside.err, "");
            assert_eq!(inside.ok(), outside(&site, wrappers, SHOW));
        }
        let signals = ["run", "--", "grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"];
        assert_eq!(
            under(&site, "--default-signal --ignore-signal=HUP --block-signal=USR1", &signals).done().ok(),
            "SigBlk:\t0000000000000200\nSigIgn:\t0000000000000001\n"
        );
    }
}

#[test]
fn a_daemon_that_was_started_held_back_makes_way_and_its_runs_go_on() {
    let site = Site::new();
    let waits = "mkfifo go; read _ <go; nice";
    let first = under(&site, HELD_BACK, &["run", "--", "sh", "-c", waits]).begin();
    until("the first run waits", || site.ws.join("go").exists());
    let daemon = || site.cli(&["status", "--json"]).json()["pid"].clone();
    let old = daemon();
    let second = site.sh(&[], SHOW);
    assert_eq!(second.err, "");
    assert_eq!(second.ok(), outside(&site, "", SHOW));
    let new = daemon();
    assert_ne!(new, old);
    site.write("ws/go", "\n");
    assert_eq!(first.finish().ok(), outside(&site, HELD_BACK, "nice"));
    under(&site, HELD_BACK, &["run", "--", "true"]).done().ok();
    assert_eq!(daemon(), new);
}

#[test]
fn no_caller_gains_what_a_daemon_started_by_hand_lacks_and_each_is_told() {
    let site = Site::new();
    site.serve_with(&mut under(&site, HELD_BACK, &["serve"]));
    let run = site.sh(&[], "nice; ulimit -Hn; nproc");
    assert_has(&run.err, "a hard nofile limit of 300");
    assert_eq!(run.ok(), outside(&site, HELD_BACK, "nice; ulimit -Hn; nproc"));

    let asking = |process: &str| json!({"callerEnv": {"PINFOLD_PROCESS": process}});
    for (more, warnings) in
        [(json!({}), 0), (asking(r#"{"nice": -20, "limits": {"nofile": [999, 999]}}"#), 1)]
    {
        let id = site.start_with("nice; ulimit -n", more);
        site.wait(&id);
        assert_eq!(output_of(&site.events(&id)), (outside(&site, HELD_BACK, "nice") + "300\n").as_bytes());
        assert_eq!(site.events_of(&id, "warning").len(), warnings);
    }
}

#[test]
fn a_queued_run_has_its_callers_priority() {
    let site = Site::new();
    site.configure("max_runs = 1");
    site.serve(&[]);
    let first = site.sh(&["-d"], "exec sleep 300").ok();
    let queued = under(&site, "nice -n 3", &["run", "-d", "--", "nice"]).done().ok();
    assert_eq!(site.last()["state"], "queued");
    site.cli(&["stop", first.trim()]).ok();
    site.wait(queued.trim());
    assert_eq!(output_of(&site.events(queued.trim())), outside(&site, "nice -n 3", "nice").as_bytes());
}
