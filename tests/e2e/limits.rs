//! Limits on memory, processes and output, where the keeper enforces them. `cargo xtask vm` covers cgroups.

use serde_json::json;

use crate::support::*;

#[test]
fn a_run_over_its_memory_is_killed_and_one_under_it_is_measured() {
    let hog = "import time; x = b'x' * (200 << 20); time.sleep(SECONDS)";
    for site in Site::each_backend() {
        site.python(&[&site.policy("limits.memory = '100MiB'")], &hog.replace("SECONDS", "300"))
            .fails(137, "memory limit of 100MiB");
        let run = site.last();
        assert_eq!(
            (&*outcome(&run), &run["limits"]["enforcedBy"]),
            ("failed/memory_limit", &json!("keeper"))
        );
        site.python(&[&site.policy("limits.memory = '1G'")], &hog.replace("SECONDS", "0.5")).ok();
        let used = &site.last()["resources"];
        assert!(
            used["peakMemoryBytes"].as_u64() > Some(200 << 20) && used["cpuTimeMs"].as_u64() > Some(0),
            "{used}"
        );
    }
}

#[test]
fn memory_that_processes_share_counts_once() {
    let site = Site::new();
    let script = "import os, time; x = b'x' * (60 << 20); os.fork(); os.fork(); os.fork(); time.sleep(1)";
    site.python(&[&site.policy("limits.memory = '250MiB'")], script).ok();
}

#[test]
fn a_run_with_too_many_processes_is_killed() {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    let crowd = format!("for i in $(seq 30); do setsid {sleeper} & done");
    site.sh(&[&site.policy("limits.processes = 10")], &format!("{crowd}; wait"))
        .fails(137, "limit of 10 processes");
    assert_eq!((&*outcome(&site.last()), sleeper.count()), ("failed/process_limit", 0));
    site.sh(&[&site.policy("limits.processes = 50")], &format!("{crowd}; sleep 0.5")).ok();
}

#[test]
fn a_cpu_limit_without_a_cgroup_is_a_gap() {
    let site = Site::new();
    site.sh(&[&site.policy("limits.cpu = 0.5")], "true").ok();
    assert!(has_gap(&site.last(), "cpu_limit"));
    site.sh(&[&site.policy("limits.cpu = '50%'\nsandbox.require = ['cpu_limit']")], "true")
        .fails(125, "requires `cpu_limit`");
}

#[test]
fn output_stops_at_its_limit_and_a_cut_run_is_no_success() {
    let site = Site::new();
    let limit = site.policy("limits.output = '1KiB'");
    assert_eq!(site.sh(&[&limit], "head -c 1024 /dev/zero").ok().len(), 1024);
    for script in ["yes", "head -c 1025 /dev/zero"] {
        let done = site.sh(&[&limit], script);
        assert_eq!(
            (done.code != 0, done.bytes.len(), &*outcome(&site.last())),
            (true, 1024, "failed/output_limit")
        );
    }
}
