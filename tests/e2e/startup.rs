//! Starting and ending daemons, and the line that says whether there is a sandbox.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

fn daemon_of(site: &Site) -> i64 {
    site.cli(&["status", "--json"]).json()["pid"].as_i64().unwrap()
}

#[test]
fn exactly_one_startup_line_is_logged_at_any_level() {
    for (flags, line) in [
        ("--sandbox=on", "agent sandbox ON (bwrap 0."),
        ("--sandbox=off", "agent sandbox DISABLED by --sandbox off"),
    ] {
        let site = Site::new();
        let log = site.serve(&[flags, "--log-level", "error"]);
        assert_eq!((log.lines().count(), log.contains(line)), (1, true), "{log}");
        assert!(site.cli(&["status"]).ok().starts_with(line));
    }
}

#[test]
fn a_bwrap_that_does_not_confine_is_found_out_and_runs_are_refused() {
    let real = Site::new().command("sh").args(["-c", "command -v bwrap"]).done().ok();
    let without = |flag| format!("for a; do shift; test \"$a\" = {flag} || set -- \"$@\" \"$a\"; done");
    let cases = [
        ("exit 0".into(), "ended without starting"),
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1".into(), "AppArmor"),
        (without("--unshare-net"), "it could reach a port on the host"),
        (
            "for a; do shift; case $a in --ro-bind*) a=--${a#--ro-};; esac; set -- \"$@\" \"$a\"; done"
                .into(),
            "it could write a read-only file",
        ),
    ];
    for (sabotage, cause) in cases {
        let site = Site::new();
        let bwrap = site.script(
            "bwrap",
            &format!("#!/bin/sh\nif test $# -gt 1; then {sabotage}; fi\nexec {} \"$@\"\n", real.trim()),
        );
        let log = site.serve(&["--backend", "bwrap", "--bwrap", &bwrap]);
        assert_has(&log, "no OS-native agent sandbox on this host: ");
        assert_has(&log, cause);
        assert!(log.ends_with(". Runs are refused; --sandbox off allows them.\n"), "{log}");
        site.sh(&[], "touch ran").fails(125, "no OS-native agent sandbox");
        site.post("/api/runs", site.body("touch ran", json!({}))).error(503, "sandbox_unavailable");
        assert_eq!((site.cli(&["status"]).code, site.read("ran")), (1, None));
    }
}

#[test]
fn without_a_working_bwrap_landlock_is_next_and_the_cause_and_remedy_are_named() {
    let failures = [
        ("", "bwrap is not installed, or not on PATH. Install bubblewrap"),
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
        ("Cannot mount proc on /newroot/proc: Operation not permitted", "Part of /proc is covered"),
        ("Cannot open source /usr: Function not implemented", "RestrictSUIDSGID"),
    ];
    for (complaint, remedy) in failures {
        let site = Site::new();
        if !complaint.is_empty() {
            site.script(
                "outside/bwrap",
                &format!("#!/bin/sh\necho bubblewrap 0.9.0\ntest $# = 1 || echo 'bwrap: {complaint}' >&2\n"),
            );
        }
        let log = site.serve_with(site.pinfold(&["serve"]).env("PATH", &site.outside));
        assert!(
            log.contains("agent sandbox ON (landlock ABI ") && log.matches("agent sandbox").count() == 1,
            "{log}"
        );
        let doctor = site.pinfold(&["doctor"]).env("PATH", &site.outside).done().ok();
        assert_has(&doctor, "runs are confined by landlock");
        assert_has(doctor, remedy.split(". ").last().unwrap());
        [log, site.cli(&["status"]).ok()].iter().for_each(|told| assert_has(told, remedy));
        site.sh(&[], "touch ran").ok();
    }
}

#[test]
fn doctor_needs_no_daemon_and_fails_when_nothing_can_confine() {
    let site = Site::new();
    let found = site.cli(&["doctor", "--json"]).json();
    let names: Vec<_> =
        found["checks"].as_array().unwrap().iter().map(|check| check["name"].as_str().unwrap()).collect();
    assert!(["bwrap", "landlock", "cgroups", "socket"].iter().all(|name| names.contains(name)), "{names:?}");
    assert_eq!((&found["backend"], site.socket.exists()), (&json!("bwrap"), false));
    site.serve(&[]);
    fs::set_permissions(&site.socket, PermissionsExt::from_mode(0o666)).unwrap();
    site.configure("bwrap = '/bin/true'\nlandlock_abi = 1");
    let done = site.cli(&["doctor"]);
    assert_eq!(done.code, 1);
    ["is not bubblewrap", "pinfold needs 2", "open to every user"]
        .iter()
        .for_each(|told| assert_has(&done.out, told));
}

#[test]
fn doctor_says_that_runs_are_confined_only_if_they_are() {
    let (configured, running) = (Site::new(), Site::unconfined());
    configured.configure("sandbox = 'off'");
    for site in [configured, running] {
        let done = site.cli(&["doctor"]);
        assert!(done.code == 1 && done.out.ends_with("so runs are not confined\n"), "{done:?}");
    }
    assert_has(Site::served(&["--backend", "landlock"]).cli(&["doctor"]).ok(), "confined by landlock");
}

#[test]
fn the_socat_bridge_is_named_and_needs_socat() {
    let site = Site::new();
    assert_has(site.serve(&["--bridge", "socat"]), "seccomp, socat bridge)");
    site.crash();
    assert_has(
        site.serve_with(site.pinfold(&["serve", "--bridge", "socat"]).env("PATH", &site.outside)),
        "socat is not installed",
    );
}

#[test]
fn an_old_bwrap_is_given_only_flags_that_it_has() {
    let site = Site::new();
    let script = "#!/bin/sh\ncase \"$*\" in --help) exit;; *bind-fd*) exit 1;; esac\nPATH=/usr/local/bin:/usr/bin exec bwrap \"$@\"\n";
    assert_has(site.serve(&["--bwrap", &site.script("bwrap", script)]), "agent sandbox ON");
    site.sh(&[], "touch ran").ok();
}

#[test]
fn racing_clients_start_one_clean_daemon_which_shutdown_ends() {
    let site = Site::new();
    let racing: Vec<_> =
        (0..6).map(|_| site.pinfold(&["status", "--json"]).env("TOKEN", "hush").begin()).collect();
    let pids: Vec<_> =
        racing.into_iter().map(|client| client.finish().json()["pid"].as_i64().unwrap()).collect();
    assert!(pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
    assert!(!fs::read_to_string(format!("/proc/{}/environ", pids[0])).unwrap().contains("hush"));
    assert_eq!(fs::metadata(&site.socket).unwrap().permissions().mode() & 0o777, 0o600);

    let sleeper = Sleeper::new();
    let client = site.shell(&[], &format!("echo up; {sleeper}")).begin();
    client.until_out("up");
    assert_has(site.cli(&["shutdown"]).ok(), "stopped (shutdown)");
    assert_eq!((is_alive(pids[0]), sleeper.count()), (false, 0));
    client.finish().fails(143, "pinfold was shut down");
    site.cli(&["shutdown"]).fails(0, "no daemon is running");
    assert!(!site.socket.exists());
}

#[test]
fn runs_stay_in_reach_when_a_logout_takes_the_socket_and_shutdown_tells_of_those_without_a_daemon() {
    let site = Site::new();
    let id = site.sh(&["-d"], "echo up; sleep 300").ok();
    site.up(id.trim());
    fs::remove_file(&site.socket).unwrap();
    assert_eq!(site.last()["state"], "running");
    let daemon = daemon_of(&site);
    kill(daemon, Signal::SIGKILL);
    until("it is gone", || !is_alive(daemon));
    site.cli(&["shutdown"]).fails(0, "1 of its runs outlived it");
    assert_has(site.cli(&["stop", "--all"]).ok(), "stopped");
}

#[test]
fn a_daemon_that_was_started_on_demand_leaves_when_it_is_idle() {
    let site = Site::new();
    site.configure("idle_exit = '500ms'");
    let id = site.sh(&["-d"], "sleep 1.5; touch finished").ok();
    let daemon = daemon_of(&site);
    until("it leaves", || !is_alive(daemon));
    assert!(site.read("finished").is_some() && site.cli(&["wait", id.trim()]).code == 0);
}

#[test]
fn the_per_user_daemon_lives_in_the_xdg_directories() {
    if fs::exists("/run/pinfold/pinfold.sock").unwrap_or(true) {
        return skip("this host has a system daemon, which the command line would use");
    }
    let site = Site::new();
    site.write("home/.config/pinfold/config.toml", "max_runs = 7");
    let cli = |arguments: &[&str]| {
        site.pinfold(arguments).env_remove("PINFOLD_HOME").env("XDG_RUNTIME_DIR", &site.outside).done()
    };
    let (ran, status) = (cli(&["run", "--", "true"]), cli(&["status", "--json"]));
    let places = [site.outside.join("pinfold/pinfold.sock"), site.home.join(".local/state/pinfold/index.db")]
        .map(|path| path.exists());
    cli(&["shutdown"]).ok();
    assert_eq!((ran.code, &status.json()["limits"]["maxRuns"], places), (0, &json!(7), [true; 2]));
}

#[test]
fn a_named_socket_that_does_not_answer_is_an_error_and_no_fallback() {
    let site = Site::new();
    site.sh(&["--socket", "absent.sock"], "true").fails(125, "cannot reach the daemon at absent.sock");
    site.pinfold(&["ps"]).env("PINFOLD_SOCKET", "absent.sock").done().fails(1, "cannot reach the daemon");
    assert!(!site.socket.exists());
}

#[test]
fn paths_too_long_for_a_socket_address_work() {
    let mut site = Site::new();
    site.base = site.root.join("deep".repeat(40));
    assert_eq!(site.shell(&[], "cat").fed(b"through").ok(), "through");
}

#[test]
fn a_second_daemon_on_the_same_state_or_socket_is_refused() {
    let site = Site::served(&[]);
    let other = site.outside.to_str().unwrap();
    site.cli(&["serve", "--socket", &format!("{other}/s")])
        .fails(1, &format!("another pinfold daemon (pid {})", site.daemon_pid()));
    site.cli(&["serve", "--state-dir", other]).fails(1, "already listening");
    let file = site.write("outside/file", "kept");
    site.cli(&["serve", "--state-dir", other, "--socket", &file]).fails(1, "is in the way");
    assert_eq!((daemon_of(&site), &*fs::read_to_string(file).unwrap()), (site.daemon_pid(), "kept"));
}

#[test]
fn an_index_from_a_newer_version_is_refused_untouched() {
    let site = Site::new();
    site.sh(&[], "true").ok();
    site.cli(&["shutdown"]).ok();
    let index = site.base.join("state/index.db");
    rusqlite::Connection::open(&index).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&index).unwrap();
    site.cli(&["serve"]).fails(1, "written by a newer pinfold");
    assert!(fs::read(&index).unwrap() == before);
}

#[test]
fn sighup_reloads_the_config_and_keeps_the_old_one_if_the_new_is_bad() {
    let site = Site::served(&[]);
    let reload = |config, logged: &str| {
        site.configure(config);
        kill(site.daemon_pid(), Signal::SIGHUP);
        until("the reload is logged", || site.daemon_log().contains(logged));
        let host = site.get("/api/host").json(200);
        json!([host["limits"]["maxRuns"], host["logLevel"], host["sandbox"]["state"]])
    };
    assert_eq!(
        reload("max_runs = 5\nlog_level = 'warn'\nsandbox = 'off'", "config reloaded"),
        json!([5, "warn", "on"])
    );
    assert_has(site.daemon_log(), "only at a restart");
    assert_eq!(reload("max_runs = 'many'", "the old one stays"), json!([5, "warn", "on"]));
}

#[test]
fn the_log_level_changes_live() {
    let site = Site::served(&["--log-level", "warn"]);
    let unlogged = site.start("true");
    site.wait(&unlogged);
    assert_eq!(site.cli(&["log-level", "info"]).ok(), "info\n");
    let logged = site.start("false");
    until("its end is logged", || site.daemon_log().contains(&format!("run {logged} failed")));
    assert!(site.daemon_log().contains("reason=\"exited\"") && !site.daemon_log().contains(&unlogged));
}

#[test]
fn the_health_address_serves_healthz_alone() {
    let site = Site::new();
    // An address of this test's own, so that no other test can take the port between here and there.
    let address = std::net::TcpListener::bind("127.77.0.1:0").unwrap().local_addr().unwrap();
    site.serve(&["--health-address", &address.to_string()]);
    let status = |path| {
        site.command("curl")
            .args(["-s", "-o", "/dev/null", "-w", "%{http_code}", &format!("http://{address}{path}")])
            .done()
            .ok()
    };
    assert_eq!(["/healthz", "/api/host", "/api/runs"].map(status), ["200", "404", "404"]);
}

#[test]
fn status_warns_when_the_daemon_is_another_version() {
    let site = Site::served(&[]);
    assert_eq!(site.cli(&["status"]).err, "");
    // A copy of the binary with another commit's name in it.
    let mut binary = fs::read(&site.binary).unwrap();
    let sha = site.get("/healthz").json(200)["gitSha"].as_str().unwrap().to_owned();
    site.crash();
    let places: Vec<_> = binary
        .windows(sha.len())
        .enumerate()
        .filter(|(_, bytes)| *bytes == sha.as_bytes())
        .map(|(at, _)| at)
        .collect();
    places.into_iter().for_each(|at| binary[at] = b'X');
    let other = site.root.join("other");
    site.command("install").args(["-m", "755", "/dev/stdin"]).arg(&other).fed(&binary).ok();
    site.serve_with(site.command(other).args(["serve", "--sandbox", "off"]));
    site.cli(&["status"]).fails(0, "restart it to match");
}
