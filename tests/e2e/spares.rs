//! Keepers that are started before their runs.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::*;

fn last_argument(pid: i64) -> String {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.trim_end_matches('\0').rsplit('\0').next().unwrap().into()
}

/// The one that the daemon starts after a run.
fn spare(site: &Site) -> i64 {
    let children =
        || site.command("pgrep").args(["-P", &site.daemon_pid().to_string(), "-f", "__keeper --"]).done().out;
    until("there is a spare", || children().lines().count() == 1);
    children().trim().parse().unwrap()
}

fn init_of(site: &Site, keeper: i64) -> i64 {
    let init = || site.command("pgrep").args(["-P", &keeper.to_string()]).done().out.trim().parse::<i64>();
    until("it has its init", || init().is_ok());
    init().unwrap()
}

#[test]
fn the_next_run_gets_the_spare_which_then_shows_its_id() {
    for site in Site::each_backend() {
        site.sh(&[], "true").ok();
        let (ahead, id) = (spare(&site), site.start("echo up; sleep 300"));
        assert_eq!(ancestor(&site.up(&id), "pinfold-keeper"), ahead);
        assert_eq!(last_argument(ahead), id);
    }
}

#[test]
fn a_spare_that_was_killed_or_made_for_another_policy_is_not_used() {
    for site in Site::bwrap_and_landlock() {
        let nests = |flags: &[&str]| site.sh(flags, "unshare --user true").code == 0;
        let nested = site.policy("sandbox.nested = true");
        assert!(nests(&[&nested]));
        spare(&site);
        assert!(!nests(&[]));
        kill(spare(&site), Signal::SIGKILL);
        assert!(nests(&[&nested]));
    }
}

#[test]
fn a_spare_goes_with_its_daemon() {
    for end in [|site: &Site| drop(site.cli(&["shutdown"]).ok()), Site::crash] {
        let site = Site::served(&["--backend", "landlock"]);
        site.sh(&[], "true").ok();
        let keeper = spare(&site);
        let init = init_of(&site, keeper);
        end(&site);
        until("both are gone", || !is_alive(keeper) && !is_alive(init));
    }
}

#[test]
fn a_spare_whose_init_was_killed_starts_another() {
    let site = Site::served(&["--backend", "landlock"]);
    site.sh(&[], "true").ok();
    let keeper = spare(&site);
    let init = init_of(&site, keeper);
    kill(init, Signal::SIGKILL);
    until("it is dead", || !is_alive(init));
    assert_eq!(ancestor(&site.up(&site.start("echo up; sleep 300")), "pinfold-keeper"), keeper);
}
