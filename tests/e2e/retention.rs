//! What is kept of old runs, and when there is no room for new ones.

use serde_json::json;

use crate::support::*;

const MEGABYTE: &str = "head -c 1000000 /dev/zero";

fn with(config: &str) -> Site {
    let site = Site::new();
    site.configure(config);
    site.serve(&[]);
    site
}

fn ended(site: &Site, script: &str) -> String {
    site.wait(&site.start(script))["id"].as_str().unwrap().into()
}

#[test]
fn gc_removes_old_runs_and_nothing_else() {
    let site = Site::served(&[]);
    let (old, live) = (ended(&site, "touch work $HOME/work"), site.start("sleep 300"));
    assert_eq!(site.cli(&["gc", "--json"]).json()["runs"], json!([]));
    assert_has(
        site.cli(&["gc", "--older-than", "0s", "--dry-run"]).ok(),
        &format!("{old}\nwould remove 1 run,"),
    );
    site.show(&old);
    assert_has(site.cli(&["gc", "--older-than", "0s"]).ok(), "removed 1 run,");
    site.get(&format!("/api/runs/{old}")).error(404, "run_not_found");
    assert!(
        !site.run_file(&old, "log").exists()
            && !site.run_file(&old, "json").exists()
            && site.run_file(&live, "log").exists()
    );
    site.sh(&[], "test -e work && test -e $HOME/work").ok();
}

#[test]
fn the_daemon_keeps_history_within_its_size_by_itself() {
    let site = with("retention_size = '2500KB'");
    let ids = [(); 3].map(|()| ended(&site, MEGABYTE));
    until("the sweep comes", || site.get(&format!("/api/runs/{}", ids[0])).status == 404);
    assert_eq!(site.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_quota_evicts_old_runs_and_refuses_new_ones_while_live_ones_fill_it() {
    let site = with("user_quota = '1500KB'");
    let old = ended(&site, MEGABYTE);
    let live = [(); 2].map(|()| site.start(&format!("{MEGABYTE}; sleep 300")));
    until("they have written", || live.iter().all(|id| site.show(id)["outputBytes"] == 1_000_000));
    site.post("/api/runs", site.body("true", json!({}))).error(429, "over_quota");
    site.cli(&["gc"]).ok();
    site.get(&format!("/api/runs/{old}")).error(404, "run_not_found");
    site.cli(&["stop", "--all"]).ok();
    site.sh(&[], "yes").fails(143, "output limit of 1500KiB");
}

#[test]
fn new_runs_need_free_space() {
    let site = with("min_free_space = '900000TiB'");
    assert_has(site.post("/api/runs", site.body("true", json!({}))).error(507, "disk_full"), "pinfold gc");
}
