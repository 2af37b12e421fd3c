//! A reload brings live runs up to the new secrets and policies.

use std::{io::Read, net::TcpListener};

use nix::sys::signal::Signal;

use crate::support::*;

const PINS: &str = "network.hosts = { 'ok.test' = '127.0.0.1', 'other.test' = '127.0.0.1' }";

fn reload(site: &Site, run: &str) {
    let before = site.events_of(run, "revised").len();
    kill(site.daemon_pid(), Signal::SIGHUP);
    until("the run is revised", || site.events_of(run, "revised").len() > before);
}

#[test]
fn a_rotated_secret_is_used_at_once_and_a_removed_one_no_more() {
    let site = Site::new();
    let file = site.write("outside/token", "the-first-token");
    let (authority, secret) =
        (site.authority(), format!("[secrets.forge]\nfile = {file:?}\nhosts = ['ok.test']\n"));
    site.configure(&format!("max_runs = 1\n{authority}{secret}"));
    site.write("pf/policies/base.toml", PINS);
    site.serve(&[]);
    let server = site.echo(true);
    let policy = site.policy("[credentials.forge]\nenv = 'TOKEN'");
    let call = format!("curl -s -H \"Authorization: Bearer $TOKEN\" https://ok.test:{}/", server.port);
    let last_seen = || server.seen().last().unwrap().to_string();
    let run = site.idle(&[&policy]);
    site.exec(&run, &call).ok();
    assert_has(last_seen(), "the-first-token");
    let queued = site.sh(&["-d", &policy], &call).ok();

    site.write("outside/token", "the-second-token");
    reload(&site, &run);
    assert!(!site.exec(&run, &call).ok().contains("-token"));
    assert_has(last_seen(), "the-second-token");

    site.configure(&format!("max_runs = 1\n{authority}"));
    reload(&site, &run);
    assert_has(site.exec(&run, &call).ok(), "has been withdrawn");
    assert_eq!(server.seen().len(), 2);

    // A change while the daemon is down counts too.
    site.crash();
    site.write("outside/token", "the-third-token");
    site.configure(&format!("max_runs = 1\n{authority}{secret}"));
    site.serve(&[]);
    until("the run has it", || site.events_of(&run, "revised").len() == 3);
    site.cli(&["stop", &run]).ok();
    site.wait(queued.trim());
    assert_has(last_seen(), "the-third-token");
    assert_eq!(site.files_with(&site.base.join("state"), "-token"), "");
}

#[test]
fn a_connection_to_a_revoked_host_closes_and_others_stay() {
    for site in Site::bwrap_and_landlock() {
        site.write("pf/policies/base.toml", PINS);
        site.write("pf/policies/team.toml", "network.allow = ['ok.test', 'other.test']");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let ways: [&dyn Fn(&str); 3] = [
            &|run| drop(site.cli(&["revoke", run, "ok.test"]).ok()),
            &|run| {
                site.write("pf/policies/base.toml", format!("{PINS}\nnetwork.deny = ['ok.test']"));
                reload(&site, run);
                site.write("pf/policies/base.toml", PINS);
            },
            &|run| {
                site.write("pf/policies/team.toml", "network.allow = ['other.test']");
                reload(&site, run);
            },
        ];
        for (revoke, flags) in ways.iter().zip(["-p", "--noproxy '*'", ""]) {
            let run = site.idle(&["--policy", "team"]);
            let [(revoked, mut far), (mut kept, _open)] = ["ok.test", "other.test"].map(|host| {
                let script = format!("curl -s {flags} http://{host}:{port}/");
                let client = site.pinfold(&["exec", &run, "sh", "-c", &script]).begin();
                let mut far = server.accept().unwrap().0;
                far.read_exact(&mut [0]).unwrap();
                (client, far)
            });
            revoke(&run);
            far.read_to_end(&mut Vec::new()).unwrap();
            revoked.finish();
            assert_has(site.exec(&run, &format!("curl -s http://ok.test:{port}/")).ok(), "blocked");
            assert!(!kept.has_ended());
            site.cli(&["stop", &run]).ok();
        }
    }
}
