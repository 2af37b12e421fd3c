//! A state directory that fills up.

use serde_json::json;

use crate::support::*;

#[test]
fn a_full_disk_ends_the_run_that_writes_and_leaves_ps_stop_and_gc_working() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "8m");
    let serve = || disk.serve(&["--max-runs", "3"]);
    serve();

    let on_cue = "echo up; until test -e go; do sleep 0.05; done; exec yes";
    let [idle, other, writer, queued] =
        ["echo up; sleep 300", "echo up; sleep 300", on_cue, "sleep 300"].map(|script| site.start(script));
    [&idle, &other, &writer].into_iter().for_each(|id| drop(site.up(id)));
    let fill = || disk.fill_but(0);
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
    disk.sh("rm filler");
    until("runs work again", || site.sh(&[], "true").code == 0);
}

#[test]
fn a_full_disk_fails_a_reindex_whole_and_lets_no_key_run_twice() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "8m");
    let serve = || disk.serve(&[]);
    let keyed = |key: usize| {
        let body = site.body("echo otter", json!({})).to_string();
        let run = site.request("POST", "/api/runs", &[&format!("Idempotency-Key: {key}")], body.as_bytes());
        run.json(201)["id"].as_str().unwrap().to_owned()
    };
    serve();
    let ids: Vec<_> = (0..6).map(keyed).collect();
    for id in &ids {
        site.wait(id);
    }
    let assert_whole = || {
        assert_eq!(site.cli(&["ps", "-a", "--json"]).json()["runs"].as_array().unwrap().len(), ids.len());
        assert_eq!((0..6).map(keyed).collect::<Vec<_>>(), ids);
        assert_eq!(site.show("last")["id"], ids[5]);
        assert_eq!(site.show(&ids[5][..10])["id"], ids[5]);
    };
    let found = || site.cli(&["search", "--json", "otter"]).json()["results"].as_array().unwrap().len();
    assert_eq!(found(), ids.len());

    // More room each time, so that it runs out at each step in turn.
    let mut room = 0;
    loop {
        disk.fill_but(room);
        let reindex = site.cli(&["reindex"]);
        assert_whole();
        assert_eq!(found(), ids.len());
        assert!(!disk.sh("ls").contains(".new"));
        if reindex.code == 0 {
            break;
        }
        reindex.fails(1, "the disk is full");
        room += 48;
    }
    assert!(room > 0);

    // With no room for an index at all, and with room for a part of one.
    for room in [0, 200] {
        site.crash();
        disk.sh("rm -f *.db* spare-room");
        disk.fill_but(room);
        serve();
        assert_whole();
        assert_has(site.cli(&["gc", "--dry-run", "--older-than", "0s"]).ok(), "6 runs");
    }
    disk.sh("rm filler");
    assert_whole();
}

#[test]
fn gc_forgets_many_small_runs_on_a_full_disk() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "16m");
    disk.serve(&[]);
    let body = site.body("true", json!({})).to_string();
    site.curl("/api/runs#[1-100]").args(["-f", "-d", &body]).done().ok();
    site.cli(&["drain"]).ok();
    // A reindex leaves the index no write-ahead log that it could use again.
    site.cli(&["reindex"]).ok();
    disk.fill_but(0);
    assert_has(site.cli(&["gc", "--older-than", "0s"]).ok(), "removed 100 runs");
}

#[test]
fn a_full_store_loses_no_checkpoint_and_gc_empties_it() {
    let Some(site) = super::site() else { return };
    site.configure("min_free_space = '0'");
    let disk = SmallDisk::new(&site, "16m");
    disk.serve(&[]);
    site.write("ws/a", vec![1; 1 << 20]);
    let id =
        site.start_with("rm a; echo up; cat", serde_json::json!({"checkpoint": true, "openStdin": true}));
    site.up(&id);
    disk.fill_but(0);
    site.cli(&["stop", &id]).ok();
    site.cli(&["undo", &id, "--force"]).fails(1, "full");
    disk.fill_but(1024);
    site.cli(&["undo", &id]).fails(1, "no checkpoint of its end");
    site.cli(&["undo", &id, "--force"]).ok();
    assert_eq!(site.read("a").unwrap().len(), 1 << 20);
    disk.fill_but(0);
    site.cli(&["gc", "--older-than=0s"]).ok();
    assert_eq!(disk.sh("ls homes/0/checkpoints/large"), "");
}
