//! A keeper that no SIGCONT can wake. Only root can trace a keeper, and so hold it like that.

use serde_json::json;

use crate::support::*;

/// Holds the keeper of a run until the result is dropped, or the keeper is killed.
fn hold_keeper(site: &Site, id: &str) -> Running {
    let keeper = ancestor(&site.up(id), "pinfold-keeper");
    let script = format!(
        "
import ctypes, os
SEIZE, INTERRUPT = 0x4206, 0x4207
for request in SEIZE, INTERRUPT:
    assert ctypes.CDLL(None).ptrace(request, {keeper}, None, None) == 0
os.waitpid({keeper}, 0)
print('held', flush=True)
os.waitpid({keeper}, 0)"
    );
    let tracer = site.command(PYTHON).args(["-c", &script]).begin();
    tracer.until_out("held");
    tracer
}

#[test]
fn the_daemon_ends_a_stuck_keepers_run_at_its_wall_limit_unless_that_was_extended() {
    let Some(_) = super::site() else { return };
    let mut waiting = Vec::new();
    for site in Site::bwrap_and_landlock() {
        let sleeper = Sleeper::new();
        let limits = json!({"timeoutMs": 4000, "policy": {"limits": {"grace": "0s"}}});
        let extended = site.start_with("echo up; until test -e go; do sleep 0.05; done", limits.clone());
        site.post(&format!("/api/runs/{extended}/extend"), json!({"timeoutMs": 3_600_000})).json(200);
        let overdue = site.start_with(&format!("echo up; {sleeper}"), limits);
        let tracers = [hold_keeper(&site, &overdue), hold_keeper(&site, &extended)];
        site.crash();
        site.serve(&[]);
        waiting.push((tracers, site, sleeper, overdue, extended));
    }
    for (tracers, site, sleeper, overdue, extended) in waiting {
        let run = site.wait(&overdue);
        assert_eq!((&*outcome(&run), sleeper.count()), ("timed_out/wall_timeout", 0));
        assert_has(run["message"].as_str().unwrap(), "keeper did not respond");
        drop(tracers);
        site.write("ws/go", "");
        assert_eq!(site.wait(&extended)["state"], "succeeded");
    }
}
