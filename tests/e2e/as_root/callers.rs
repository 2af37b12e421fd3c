//! `serve --system`: who a run is, and who may see it.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::Command,
};

use serde_json::json;

use crate::support::*;

/// Users that every Linux system has.
const NOBODY: u32 = 65534;
const UID_1: u32 = 1;
const UID_2: u32 = 2;
/// A group for the socket, and one more. Neither needs a name.
const SOCKET_GROUP: u32 = 64_001;
const EXTRA_GROUP: u32 = 64_002;

fn name(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into()).unwrap().unwrap().name
}

fn system(config: &str, policies: &[(&str, &str)]) -> Option<Site> {
    let mut site = super::site()?;
    site.command("install").arg(binary()).arg(&site.root).done().ok();
    site.binary = site.root.join("pinfold");
    site.command("chmod").arg("777").arg(&site.ws).done().ok();
    site.configure(&format!(
        "socket = 'pinfold.sock'\nstate_dir = 'state'\nsocket_group = '{SOCKET_GROUP}'\n{config}"
    ));
    policies.iter().for_each(|(name, text)| drop(site.write(&format!("pf/policies/{name}.toml"), text)));
    assert_has(
        site.serve(&["--system", "--config", site.base.join("config.toml").to_str().unwrap()]),
        "agent sandbox ON",
    );
    Some(site)
}

fn as_user(site: &Site, uid: u32, arguments: &[&str]) -> Command {
    let mut command = site.command("setpriv");
    command.args([
        format!("--reuid={uid}"),
        format!("--regid={SOCKET_GROUP}"),
        format!("--groups={EXTRA_GROUP}"),
    ]);
    command.arg(&site.binary).args(arguments).env("PINFOLD_SOCKET", &site.socket);
    command
}

fn cli(site: &Site, uid: u32, line: &str) -> Done {
    as_user(site, uid, &line.split(' ').collect::<Vec<_>>()).done()
}

#[test]
fn a_run_is_its_caller_with_their_groups() {
    let Some(site) = system("", &[]) else { return };
    site.write("ws/for-the-group", "shared");
    site.write("ws/for-root", "private");
    let modes = format!("chgrp {EXTRA_GROUP} for-the-group && chmod 640 for-the-group for-root");
    site.command("sh").args(["-c", &modes]).done().ok();
    let script = "cat for-the-group for-root; touch mine $HOME/mine";
    assert_eq!(as_user(&site, NOBODY, &["run", "--", "sh", "-c", script]).done().ok(), "shared");
    let made = fs::metadata(site.ws.join("mine")).unwrap();
    assert_eq!((made.uid(), made.gid()), (NOBODY, SOCKET_GROUP));
    // The same workspace, and yet another home.
    assert_eq!(as_user(&site, UID_1, &["run", "--", "sh", "-c", "ls $HOME"]).done().ok(), "");
    assert_eq!(cli(&site, 64_999, "run -- id -u").ok(), "64999\n");
}

#[test]
fn the_system_daemon_searches_through_an_indexer_that_is_not_root() {
    let Some(site) = system("", &[]) else { return };
    cli(&site, UID_1, "run -- echo otter").ok();
    let found = |uid| cli(&site, uid, "search --json otter").json()["results"].as_array().unwrap().len();
    assert_eq!([found(UID_1), found(UID_2)], [1, 0]);
    let daemon = site.daemon_pid().to_string();
    let indexer = site.command("pgrep").args(["-P", &daemon, "-u", "nobody", "-f", "__indexer"]).done().ok();
    let status = fs::read_to_string(format!("/proc/{}/status", indexer.trim())).unwrap();
    assert_has(&status, "CapPrm:\t0000000000000000");
    assert_has(&status, "Gid:\t65534\t65534\t65534\t65534");
    assert_eq!(fs::metadata(site.base.join("state/search.db")).unwrap().uid(), 0);
    assert_has(site.cli(&["reindex"]).ok(), "indexed 1 run");
    assert_eq!(found(UID_1), 1);
}

#[test]
fn the_daemon_keeps_four_capabilities_and_a_keeper_none() {
    let Some(site) = system("", &[]) else { return };
    let id = cli(&site, NOBODY, "run -d -- sleep 300").ok();
    until("it starts", || site.show(id.trim())["state"] == "running");
    let keeper = ancestor(&site.show(id.trim()), "pinfold-keeper");
    for task in fs::read_dir(format!("/proc/{}/task", site.daemon_pid())).unwrap() {
        assert_has(
            fs::read_to_string(task.unwrap().path().join("status")).unwrap(),
            "CapPrm:\t00000000000000e1\nCapEff:\t00000000000000e1\nCapBnd:\t00000000000000e1",
        );
    }
    let status = fs::read_to_string(format!("/proc/{keeper}/status")).unwrap();
    assert_has(&status, "CapPrm:\t0000000000000000");
    assert_has(&status, "Uid:\t65534\t65534\t65534\t65534");
    // Its own user can reach neither its descriptors nor its log.
    for path in [
        format!("/proc/{keeper}/environ").into(),
        site.run_file(id.trim(), "log"),
        site.base.join("state/index.db"),
    ] {
        site.command("setpriv")
            .args(["--reuid=65534", "--clear-groups", "cat"])
            .arg(path)
            .done()
            .fails(1, "Permission denied");
    }
}

#[test]
fn callers_see_and_stop_only_their_own_runs() {
    let Some(site) = system("", &[]) else { return };
    let id = cli(&site, NOBODY, "run -d -- sleep 300").ok().trim().to_owned();
    for command in ["show", "logs", "events", "stop", "extend --timeout 1s"] {
        for run in [&id, &id[..4], "last"] {
            cli(&site, UID_1, &format!("{command} {run}")).fails(1, "there is no run");
        }
    }
    let stream = |uid: u32| site.curl("/api/events").uid(uid).gid(SOCKET_GROUP).done().ok();
    assert_eq!([UID_1, NOBODY, 0].map(|uid| stream(uid).contains(&id)), [false, true, true]);
    assert_eq!([UID_1, NOBODY, 0].map(|uid| cli(&site, uid, "ps").ok().contains(&id)), [false, true, true]);
    assert_eq!(
        [UID_1, NOBODY, 0].map(|uid| cli(&site, uid, "search sleep").ok().contains(&id)),
        [false, true, true]
    );
    let metrics = |uid: u32| site.curl("/metrics").uid(uid).gid(SOCKET_GROUP).done().ok();
    assert_eq!(
        [UID_1, NOBODY, 0].map(|uid| metrics(uid).contains("pinfold_runs_live 1")),
        [false, true, true]
    );
    assert_eq!(cli(&site, UID_1, "stop --all").ok(), "");
    for command in ["shutdown", "drain", "reindex", "log-level debug"] {
        cli(&site, NOBODY, command).fails(1, "only root");
    }
    assert_eq!(site.cli(&["stop", "--json", &id]).json()["stoppedBy"], "root");
    assert_eq!(
        [UID_1, NOBODY].map(|uid| cli(&site, uid, "gc --older-than 0s --json").json()["runs"].clone()),
        [json!([]), json!([id])]
    );
}

#[test]
fn only_the_sockets_group_can_call() {
    let Some(site) = system("", &[]) else { return };
    let mut outsider = site.command("setpriv");
    outsider.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(&site.binary).arg("ps");
    outsider.env("PINFOLD_SOCKET", &site.socket).done().fails(1, "join the group that owns it");
}

#[test]
fn a_run_is_never_roots_and_another_users_only_by_leave() {
    let Some(site) = system(&format!("[callers.{}]\nrun_as = ['nobody']", name(UID_1)), &[]) else { return };
    cli(&site, 0, "run -- true").fails(125, "default_user");
    cli(&site, 0, "run --user 0 -- true").fails(125, "cannot run as root");
    cli(&site, UID_1, "run --user root -- true").fails(125, "cannot run as root");
    cli(&site, UID_2, "run --user nobody -- true").fails(125, "run_as");
    assert_eq!([0, UID_1].map(|uid| cli(&site, uid, "run --user nobody -- id -u").ok()), ["65534\n"; 2]);
    assert_eq!(cli(&site, NOBODY, "ps -a --json").json()["runs"], json!([]));
}

#[test]
fn root_runs_as_the_default_user_or_as_whoever_ran_sudo() {
    let Some(site) = system("default_user = 'nobody'", &[]) else { return };
    let under_sudo =
        |uid| as_user(&site, uid, &["run", "--", "id", "-u"]).env("SUDO_USER", name(UID_2)).done().ok();
    assert_eq!(
        [cli(&site, 0, "run -- id -u").ok(), under_sudo(0), under_sudo(UID_1)],
        ["65534\n", "2\n", "1\n"]
    );
    assert_eq!(Site::new().shell(&[], "id -u").env("SUDO_USER", "nobody").done().ok(), "0\n");
}

#[test]
fn a_deleted_user_or_group_in_the_config_widens_nobodys_rights() {
    const NAMELESS: u32 = 64_003;
    let policies = [("tight", "limits.wall = '10m'")];
    let Some(site) = system("[callers.long-gone]\npolicies = ['tight']", &policies) else { return };
    cli(&site, NAMELESS, "run -- true").ok();
    cli(&site, NAMELESS, "run --timeout 11m -- true").fails(125, "you may only use and tighten");
    cli(&site, NOBODY, "run --timeout 11m -- true").ok();

    site.crash();
    let config = site.base.join("config.toml");
    let flags = ["--system", "--config", config.to_str().unwrap(), "--socket-group", "long-gone"];
    assert_has(site.serve(&flags), "only root can use it");
    cli(&site, NOBODY, "ps").fails(1, "Permission denied");
    site.cli(&["ps"]).ok();
}

#[test]
fn a_caller_who_is_held_to_policies_can_only_tighten_them() {
    let policies =
        [("tight", "limits.wall = '10m'\nnetwork.allow = ['*.a.test']"), ("loose", "network.mode = 'open'")];
    let Some(site) = system("[callers.nobody]\npolicies = ['tight']", &policies) else { return };
    let (secret, extends) = (site.write("outside/secret", "secret"), site.policy("extends = ['loose']"));
    for more in ["--policy loose", &extends, "--allow-host b.test", "--read /var", "--timeout 11m"] {
        cli(&site, NOBODY, &format!("run {more} -- true")).fails(125, "you may only use and tighten");
        cli(&site, UID_1, &format!("run {more} -- true")).ok();
    }
    cli(&site, NOBODY, "run --policy tight --allow-host b.a.test --timeout 1m --deny x --mode plan -- true")
        .ok();
    let by_path = format!("run -e PATH={}:/usr/bin:/bin -- cat {secret}", site.outside.display());
    assert_eq!([NOBODY, UID_1].map(|uid| cli(&site, uid, &by_path).out), ["", "secret"]);
    assert_eq!(cli(&site, NOBODY, "run -d --json -- sleep 300").json()["limits"]["timeoutMs"], 600_000);
    cli(&site, NOBODY, "extend last --timeout 1h").fails(1, "held to the limits");
}

#[test]
fn only_a_callers_own_run_gets_their_set_up() {
    let agent = "[adapters.claude]\nprogram = '/bin/sh'\nargs = ['-s', '--']\nstream = 'text'\nkeys = []";
    let callers = format!(
        "[callers.nobody]\npolicies = ['tight']\n[callers.{}]\nrun_as = ['{}']",
        name(UID_1),
        name(UID_2)
    );
    let Some(site) = system(&format!("{agent}\n{callers}"), &[("tight", "")]) else { return };
    site.write("home/.claude/CLAUDE.md", "brief");
    let run = |uid, flags: &[&str]| {
        as_user(&site, uid, &[&["run"], flags, &["claude", "echo [$(cat ~/.claude/CLAUDE.md)]"]].concat())
            .done()
    };
    assert_eq!(run(UID_1, &[]).ok().trim(), "[brief]");
    assert_eq!(run(UID_1, &["--user", &name(UID_2)]).ok().trim(), "[]");
    run(UID_1, &["--user", &name(UID_2), "--settings", "user"]).fails(125, "only for a run as yourself");
    run(NOBODY, &["--settings", "user"]).fails(125, "the admin holds you");
    assert_has(run(NOBODY, &[]).err, "not even its deny rules");

    let private = site.write("home/.claude/commands/roots.md", "marker");
    site.command("chmod").args(["600", &private]).done().ok();
    assert_has(run(UID_1, &[]).err, "roots.md\", because Permission denied");
}

#[test]
fn held_changes_are_applied_as_the_runs_user_and_not_past_the_admins_policies() {
    let may_run_as = format!("run_as = ['{}']", name(UID_2));
    let config = format!(
        "[callers.nobody]\npolicies = ['tight']\n{may_run_as}\n[callers.{}]\n{may_run_as}",
        name(UID_1)
    );
    let Some(site) = system(&config, &[("tight", "limits.wall = '10m'")]) else { return };
    site.command("install").args(["-d", "-m", "777", ".vscode"]).done().ok();
    let owner = |file: &str| fs::metadata(site.ws.join(".vscode").join(file)).ok().map(|found| found.uid());
    for (caller, user, file) in [(NOBODY, NOBODY, "own"), (UID_1, UID_2, "other")] {
        cli(&site, caller, &format!("run --user {} -- touch .vscode/{file}", name(user))).ok();
        assert_eq!(owner(file), None);
        cli(&site, caller, "apply last --yes").ok();
        assert_eq!(owner(file), Some(user));
    }
    cli(&site, NOBODY, &format!("run --user {} -- touch .vscode/limited", name(UID_2))).ok();
    cli(&site, NOBODY, "apply last --yes").fails(1, "held to the admin's policies");
    let id = cli(&site, NOBODY, "show last --json").json()["id"].as_str().unwrap().to_owned();
    cli(&site, UID_1, &format!("apply {id} --yes")).fails(1, "there is no run");
    assert_eq!(owner("limited"), None);
    site.cli(&["apply", &id, "--yes"]).ok();
    assert_eq!(owner("limited"), Some(UID_2));
}

#[test]
fn one_callers_backlog_does_not_hold_up_another() {
    let Some(site) = system("max_runs = 2\nmax_queued = 3\n[callers.default]\nmax_runs = 1", &[]) else {
        return;
    };
    let states: Vec<_> =
        (0..4).map(|_| cli(&site, NOBODY, "run -d --json -- sleep 300").json()["state"].clone()).collect();
    assert_eq!(states[1..], ["queued"; 3]);
    cli(&site, NOBODY, "run -- true").fails(125, "3 runs waiting");
    cli(&site, UID_1, "run -- true").ok();
}

#[test]
fn a_ceiling_holds_a_budget_and_its_extension() {
    let config = "[callers.default]\npolicies = ['capped']";
    let Some(site) = system(config, &[("capped", "limits.tokens = 1000")]) else { return };
    cli(&site, NOBODY, "run --max-tokens=none -- true").fails(125, "a looser limits.tokens");
    let id = cli(&site, NOBODY, "run -d --max-tokens=400 -- sleep 300").ok();
    let extend = |uid| cli(&site, uid, &format!("extend {} --max-tokens=600", id.trim()));
    assert_has(extend(NOBODY).ok(), "of 1000 tokens");
    extend(NOBODY).fails(1, "hold you to limits.tokens = 1000");
    assert_has(extend(0).ok(), "of 1600 tokens");
}
