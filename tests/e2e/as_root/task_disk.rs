//! Tasks on a state directory that fills up.

use serde_json::{Value, json};

use crate::support::*;

const TASK_FILES: &str =
    "find homes -path '*/task-*' -maxdepth 3 -mindepth 3 ! -name trusted -printf '%f\\n'";

#[test]
fn commits_that_do_not_fit_in_a_bundle_are_kept_until_they_do() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "32m");
    disk.serve(&[]);
    site.repository();
    disk.fill_but(11_000);
    let task =
        site.task("head -c 4000000 /dev/urandom > work; git add work; git commit -qm work", Value::Null);
    task.complete();
    assert_has(site.post(&task.path("/cleanup-worktree"), "").error(409, "git_failed"), "cannot be fetched");
    assert_eq!((&*task.activity(), &*disk.sh(TASK_FILES)), ("created fetch_failed", "checkout\n"));
    disk.sh("rm filler");
    task.post("/cleanup-worktree", json!({}));
    assert_eq!(site.git(&format!("cat-file -s pinfold/{}:work", task.id)), "4000000\n");
}

#[test]
fn checkouts_can_be_removed_from_a_disk_that_stays_full() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "16m");
    disk.serve(&[]);
    site.repository();
    let work = "head -c 500000 /dev/zero > work; git add work; git commit -qm work";
    let [saved, forced, old] = [(); 3].map(|()| site.task(work, Value::Null));
    for task in [&saved, &forced, &old] {
        task.complete();
    }
    let filling = site.task("cat /dev/zero > junk; true", Value::Null);
    filling.run();
    filling.rested();
    disk.fill_but(0);
    site.post("/api/tasks", json!({"repo": site.ws, "command": ["true"]})).error(507, "disk_full");
    saved.post("/cleanup-worktree", json!({}));

    site.crash();
    disk.sh("rm -f spare-room");
    disk.fill_but(0);
    disk.serve(&[]);
    disk.fill_but(0);
    forced.post("/cleanup-worktree?force=true", json!({}));
    disk.fill_but(0);
    assert_eq!(
        site.post("/api/gc?olderThan=0s", "").json(200)["tasks"],
        json!([old.id, forced.id, saved.id])
    );
    disk.fill_but(0);
    filling.post("/cleanup-worktree", json!({}));
    assert_eq!(disk.sh(TASK_FILES), "");
}

#[test]
fn a_checkout_that_does_not_fit_leaves_nothing() {
    let Some(site) = super::site() else { return };
    let disk = SmallDisk::new(&site, "8m");
    disk.serve(&[]);
    site.command("sh").args(["-c", "head -c 9000000 /dev/urandom > large"]).done().ok();
    site.repository();
    let task = site.task("true", Value::Null);
    assert_has(site.post(&task.path("/run"), "").error(409, "git_failed"), "space");
    assert_eq!((&task.get("")["checkout"], &*disk.sh(TASK_FILES)), (&Value::Null, ""));
    site.sh(&[], "true").ok();
}
