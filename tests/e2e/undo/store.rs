//! The store of checkpoints: what it holds, who can reach it, and when it shrinks.

use std::{fs, path::PathBuf};

use super::{CHECKPOINT, state};
use crate::support::*;

fn store(site: &Site) -> PathBuf {
    site.base.join(format!("state/homes/{}/checkpoints", nix::unistd::geteuid()))
}

fn holds(site: &Site, text: &str) -> bool {
    !site.files_with(&store(site), text).is_empty()
}

#[test]
fn the_store_has_no_denied_file_and_no_run_can_reach_it() {
    let site = Site::new();
    site.write("ws/a.secret", "first-marker");
    site.write("ws/plain", "plain-marker");
    let script = "echo second-mark\"\"er > new.secret; rm plain";
    site.sh(&["--checkpoint", "--deny=*.secret"], script).ok();
    assert_eq!(
        ["first-marker", "second-marker", "plain-marker"].map(|it| holds(&site, it)),
        [false, false, true]
    );
    site.cli(&["undo", "last"]).ok();
    assert_eq!(site.read("a.secret").unwrap(), "first-marker");
    let read = format!("cat {}/store.db", store(&site).display());
    assert_ne!(site.sh(&["--read", store(&site).to_str().unwrap()], &read).code, 0);
    site.sh(CHECKPOINT, "true").ok();
    assert!(holds(&site, "first-marker"));
}

#[test]
fn contents_are_stored_once_and_go_with_the_last_run_that_needs_them() {
    let site = Site::new();
    let large = |marker: &str| marker.repeat(100_000);
    for (name, text) in
        [("old", "old-small".into()), ("old-large", large("old-large")), ("kept", "kept-small".into())]
    {
        site.write(&format!("ws/{name}"), text);
    }
    site.write("ws/a", large("kept-large"));
    site.write("ws/b", large("kept-large"));
    site.sh(CHECKPOINT, "rm old old-large").ok();
    let first = site.last()["id"].as_str().unwrap().to_owned();
    assert_eq!(fs::read_dir(store(&site).join("large")).unwrap().count(), 2);
    let before = state(&site);
    site.sh(CHECKPOINT, "rm a b kept").ok();
    assert!(site.last()["checkpoints"]["addedBytes"].as_u64().unwrap() < 1000);

    // As a daemon leaves it that is killed just after it has removed a run.
    site.cli(&["shutdown"]).ok();
    for extension in ["json", "log"] {
        fs::remove_file(site.run_file(&first, extension)).unwrap();
    }
    site.cli(&["gc"]).ok();
    let markers = ["old-small", "old-largeold", "kept-small", "kept-large"];
    assert_eq!(markers.map(|it| holds(&site, it)), [false, false, true, true]);
    site.cli(&["undo", "last"]).ok();
    assert_eq!(state(&site), before);
    site.cli(&["gc", "--older-than=0s"]).ok();
    assert_eq!(markers.map(|it| holds(&site, it)), [false; 4]);
}

#[test]
fn a_checkpoint_that_does_not_fit_refuses_a_run_that_asked_for_it_and_warns_any_other() {
    let site = Site::new();
    site.configure_claude("user_quota = '1MiB'", "");
    site.claude_does("init; result done");
    site.write("ws/large", vec![1; 2 << 20]);
    site.sh(CHECKPOINT, "touch ran")
        .fails(125, "cannot take a checkpoint: the workspace holds more than the 1.0MiB");
    assert_eq!(site.read("ran"), None);
    site.cli(&["run", "claude", "go"]).fails(0, "this run cannot be undone");
    site.sh(&["--checkpoint", &site.policy("checkpoint.skip = ['large']")], "true").ok();
}

#[test]
fn retention_counts_a_workspace_once_for_all_its_runs() {
    let site = Site::new();
    site.configure("retention_size = '3MiB'");
    site.write("ws/large", vec![1; 2 << 20]);
    site.write("outside/large", vec![2; 2 << 20]);
    for _ in 0..3 {
        site.sh(CHECKPOINT, "true").ok();
    }
    assert_has(site.cli(&["gc"]).ok(), "removed 0 runs");
    site.sh(&["--checkpoint", "-C", "../outside"], "true").ok();
    site.cli(&["gc"]).ok();
    assert_eq!(site.cli(&["ps", "-a", "--json"]).json()["runs"].as_array().unwrap().len(), 1);
    assert_eq!(fs::read_dir(store(&site).join("large")).unwrap().count(), 1);
}

#[test]
fn an_undo_that_stops_half_way_goes_on_and_is_taken_back_as_one() {
    let site = Site::new();
    site.write("ws/a", "a");
    site.write("ws/m/file", vec![1; 1 << 20]);
    site.write("ws/z", "z");
    let before = state(&site);
    site.sh(CHECKPOINT, "rm -r a m z; echo file > m").ok();
    let after = state(&site);
    let (large, away) = (store(&site).join("large"), site.root.join("away"));
    fs::rename(&large, &away).unwrap();
    site.cli(&["undo", "last"]).fails(1, "the same command goes on from there");
    assert_eq!([site.read("a"), site.read("z")], [Some("a".into()), None]);
    fs::rename(&away, &large).unwrap();
    site.cli(&["undo", "last"]).ok();
    assert_eq!(state(&site), before);
    site.cli(&["undo", "last", "--redo"]).ok();
    assert_eq!(state(&site), after);
}
