//! A state directory that fills up.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn a_full_disk_ends_the_run_that_writes_and_leaves_ps_stop_and_gc_working() {
    let Some(site) = super::site() else { return };
    let state = site.base.join("state");
    fs::create_dir(&state).unwrap();
    // A mount namespace of the test's own, which outlasts its daemons.
    let mount = "mount -t tmpfs -o size=8m,mode=700 tmpfs \"$0\" && echo up && exec sleep 300";
    let holder = site.command("unshare").args(["--mount", "sh", "-c", mount]).arg(&state).begin();
    holder.until_out("up");
    let inside = |program: &str| {
        let mut command = site.command("nsenter");
        command.args(["--mount", "--target", &holder.pid().to_string(), program]);
        command
    };
    let serve = || site.serve_with(inside(site.binary.to_str().unwrap()).args(["serve", "--max-runs", "3"]));
    serve();

    let on_cue = "echo up; until test -e go; do sleep 0.05; done; exec yes";
    let [idle, other, writer, queued] =
        ["echo up; sleep 300", "echo up; sleep 300", on_cue, "sleep 300"].map(|script| site.start(script));
    [&idle, &other, &writer].into_iter().for_each(|id| drop(site.up(id)));
    let fill = || {
        inside("sh")
            .args(["-c", "cat /dev/zero >> \"$0/filler\""])
            .arg(&state)
            .done()
            .fails(1, "No space left")
    };
    fill();
    assert_eq!(outcome(&site.cli(&["stop", "--json", &queued]).json()), "stopped/stopped_by_user");
    fill();
    site.write("ws/go", "");
    assert_eq!(outcome(&site.wait(&writer)), "failed/disk_full");
    fill();
    site.post("/api/runs", site.body("true", json!({}))).error(507, "disk_full");
    assert_eq!(site.cli(&["ps", "--json"]).json()["runs"].as_array().unwrap().len(), 2);
    assert_eq!(outcome(&site.cli(&["stop", "--json", &idle]).json()), "stopped/stopped_by_user");

    // Even a daemon that has to start on it.
    site.crash();
    fill();
    serve();
    assert_eq!(outcome(&site.show(&writer)), "failed/disk_full");
    assert_eq!(outcome(&site.cli(&["stop", "--json", &other]).json()), "stopped/stopped_by_user");
    assert_has(site.cli(&["gc", "--older-than", "0s"]).ok(), "removed 4 runs");
    inside("rm").arg(state.join("filler")).done().ok();
    until("runs work again", || site.sh(&[], "true").code == 0);
}
