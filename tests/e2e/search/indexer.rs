//! Agents' text reaches SQLite only in the indexer, which is confined.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{found, ran};
use crate::support::*;

fn indexers(site: &Site) -> Vec<i64> {
    let listed = site.command("pgrep").args(["-P", &site.daemon_pid().to_string(), "-f", "__indexer"]).done();
    listed.out.lines().map(|pid| pid.parse().unwrap()).collect()
}

fn open_files(pid: i64) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.to_str()?.to_owned())).collect()
}

#[test]
fn only_a_confined_indexer_has_the_search_index_open() {
    let site = Site::served(&[]);
    assert_eq!(indexers(&site), [0; 0]);
    let id = ran(&site, "echo ott$(echo er)");
    assert_eq!(found(&site, "otter"), [id]);
    let [indexer] = indexers(&site)[..] else { panic!("there is not exactly one indexer") };

    let uid = if is_root() { 65534 } else { nix::unistd::geteuid().as_raw() };
    for thread in fs::read_dir(format!("/proc/{indexer}/task")).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert_has(&status, &format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}"));
        assert_has(&status, "CapPrm:\t0000000000000000\nCapEff:\t0000000000000000");
        assert_has(&status, "NoNewPrivs:\t1\nSeccomp:\t2");
    }
    assert!(!site.daemon_log().contains("seccomp does not"));

    if !is_root() {
        // No other process of the same user can look into it.
        assert!(fs::read_link(format!("/proc/{indexer}/fd/0")).is_err());
        return;
    }
    let of_daemon = open_files(site.daemon_pid());
    assert!(of_daemon.iter().any(|file| file.ends_with("state/index.db")));
    assert!(!of_daemon.iter().any(|file| file.contains("search.db")), "{of_daemon:?}");
    let of_indexer = open_files(indexer);
    assert!(of_indexer.iter().any(|file| file.ends_with("state/search.db")));
    for file in of_indexer {
        assert!(!file.starts_with('/') || file == "/dev/null" || file.contains("state/search.db"), "{file}");
    }
}

#[test]
fn a_killed_indexer_is_replaced_and_an_indexer_goes_with_its_daemon() {
    let site = Site::served(&[]);
    let first = ran(&site, "echo ott$(echo er)");
    assert_eq!(found(&site, "otter"), [first.as_str()]);
    let killed = indexers(&site)[0];
    kill(killed, Signal::SIGKILL);
    let second = ran(&site, "echo ott$(echo er)");
    assert_eq!(found(&site, "otter"), [second, first]);
    assert_has(site.daemon_log(), "the search indexer is started again");

    let replacement = indexers(&site)[0];
    assert_ne!(replacement, killed);
    site.crash();
    until("the indexer is gone", || !is_alive(replacement));
}

#[test]
fn a_search_fails_with_the_reason_while_no_indexer_can_start() {
    let site = Site::served(&[]);
    let first = ran(&site, "echo ott$(echo er)");
    assert_eq!(found(&site, "otter"), [first.as_str()]);
    let obstacle = site.base.join("state/search.db-journal");
    fs::create_dir(&obstacle).unwrap();
    kill(indexers(&site)[0], Signal::SIGKILL);
    site.cli(&["search", "otter"]).fails(1, "search.db-journal");
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(found(&site, "otter"), [first]);
}

#[test]
fn a_search_index_from_a_newer_version_stops_searches_and_no_start() {
    let site = Site::served(&[]);
    let id = ran(&site, "echo ott$(echo er)");
    assert_eq!(found(&site, "otter"), [id.as_str()]);
    let indexer = indexers(&site)[0];
    site.crash();
    until("the indexer is gone", || !is_alive(indexer));
    let path = site.base.join("state/search.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    site.serve(&[]);
    site.cli(&["search", "otter"]).fails(1, "written by a newer pinfold");
    assert!(fs::read(&path).unwrap() == before);
    site.cli(&["reindex"]).ok();
    assert_eq!(found(&site, "otter"), [id]);
}

#[test]
fn the_index_of_runs_holds_no_text_of_an_agent() {
    let site = Site::with_claude("");
    let id = site.ask_claude("init walrus; result manatee", json!({"labels": {"animal": "narwhal"}}));
    site.wait(&id);
    site.cli(&["shutdown"]).ok();
    let listed = &site.cli(&["ps", "-a", "--json"]).json()["runs"][0];
    assert_eq!([&listed["sessionId"], &listed["result"]], ["walrus", "manatee"]);
    let files_with = |text| site.files_with(&site.base.join("state"), text);
    // A label is the caller's, and shows that text in the index would be seen.
    assert_has(files_with("narwhal"), "index.db");
    for text in ["walrus", "manatee"] {
        assert_has(files_with(text), &format!("{id}.log"));
        assert!(!files_with(text).contains("index.db"), "{text}");
    }
}
