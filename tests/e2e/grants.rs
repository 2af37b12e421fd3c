//! Hosts, paths and ports that are granted to a live run.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::json;

use crate::support::*;

const PIN: &str = "network.hosts = { 'ok.test' = '127.0.0.1', 'other.test' = '127.0.0.1' }";

fn status(site: &Site, run: &str, flags: &str, url: &str) -> String {
    site.exec(run, &format!("curl -s -o /dev/null -w '%{{http_code}}' {flags} {url}")).out
}

#[test]
fn a_denial_names_the_command_that_mends_it_and_a_revocation_takes_it_back() {
    for site in Site::each_sandbox() {
        let origin = Origin::new();
        let url = format!("http://ok.test:{}/", origin.port);
        let run = site.idle(&[&site.policy(format!("{PIN}\nnetwork.deny = ['other.test']"))]);
        let both = || ["", "--noproxy '*'"].map(|flags| status(&site, &run, flags, &url));
        let mend = || {
            let denials = site.events_of(&run, "denied");
            let command = denials.last().unwrap()["liveRemedy"].as_str().unwrap();
            site.cli(&command.split(' ').skip(1).collect::<Vec<_>>()).ok();
        };
        assert_has(
            site.exec(&run, &format!("curl -s {url}")).ok(),
            &format!("pinfold allow {run} ok.test:{}", origin.port),
        );
        mend();
        assert_eq!(both(), ["200"; 2]);
        assert_has(site.cli(&["why", &run]).ok(), "nothing shows");
        assert_has(site.cli(&["revoke", &run, "ko.test"]).err, "check the spelling");
        assert_eq!(site.cli(&["revoke", &run, "ok.test"]).err, "");
        assert_eq!(both(), ["403", "000"]);
        mend();
        assert_eq!(both(), ["200"; 2]);
        assert_eq!(
            (site.events_of(&run, "granted").len(), &site.show(&run)["grants"][2]),
            (4, &json!("revoke ok.test"))
        );

        site.cli(&["allow", &run, "other.test"]).fails(1, "a deny wins");
        for bad in [json!({}), json!({"limits": {}}), json!({"network": {"mode": "open"}})] {
            site.post(&format!("/api/runs/{run}/grants"), bad).error(400, "invalid_request");
        }
    }
}

#[test]
fn a_run_cannot_grant_to_itself() {
    for site in Site::bwrap_and_landlock() {
        let run = site.idle(&["--read", site.base.parent().unwrap().to_str().unwrap()]);
        let body = r#"{"network": {"allow": ["ok.test"]}}"#;
        let script = format!(
            "curl -sf --unix-socket {} -d '{body}' http://x/api/runs/{run}/grants",
            site.socket.display()
        );
        assert_ne!(site.exec(&run, &script).code, 0);
        assert_eq!(site.show(&run)["grants"], json!([]));
        site.command("sh").args(["-c", &script]).done().ok();
    }
}

#[test]
fn an_answer_of_always_holds_for_later_runs_in_that_workspace_alone() {
    let site = Site::served(&[]);
    let origin = Origin::new();
    let (pin, host) = (site.policy(PIN), format!("ok.test:{}", origin.port));
    let fetch = format!("curl -sf http://{host}/");
    site.get("/api/approvals").json(200);
    let asking = site.shell(&[&pin, "--ask"], &fetch).begin();
    until("it asks", || site.get("/api/approvals").json(200)["approvals"][0]["target"] == host);
    let id = site.get("/api/approvals").json(200)["approvals"][0]["id"].clone();
    site.cli(&["approve", id.as_str().unwrap(), "always"]).ok();
    asking.finish().ok();
    site.sh(&[&pin], &fetch).ok();
    assert_ne!(site.sh(&[&pin, "-C", "../outside"], &fetch).code, 0);
    assert_eq!(
        (site.cli(&["allow", "--list"]).ok(), site.files_with(&site.ws, "ok.test")),
        (format!("{host}\n"), "".into())
    );
    site.repository();
    site.write("ws/folder/file", "");
    assert_eq!(site.cli(&["allow", "--list", "folder"]).ok(), format!("{host}\n"));
    site.cli(&["revoke", "--saved", "ok.test", "-C", "folder"]).ok();
    assert_ne!(site.sh(&[&pin], &fetch).code, 0);
    site.cli(&["revoke", "--saved", "ok.test"]).fails(1, "is not saved");
}

#[test]
fn ask_puts_its_question_on_the_terminal() {
    let site = Site::served(&[]);
    let origin = Origin::new();
    let script = format!(
        "curl -sf http://ok.test:{0}/; echo $?; curl -sf http://other.test:{0}/; echo $?; read line; echo got $line",
        origin.port
    );
    let dialogue = format!(
        "set timeout 40; spawn {} run --ask {} -- sh -c {{{script}}}
         expect {{wants ok.test*eny? }}; send o\\r; expect {{wants other.test*eny? }}; send d\\r; expect 22; send mine\\r; expect eof",
        binary().display(),
        site.policy(PIN)
    );
    assert_has(site.command("expect").args(["-c", &dialogue]).done().ok(), "got mine");
    let states: Vec<_> = site
        .events_of(site.last()["id"].as_str().unwrap(), "approval")
        .iter()
        .map(|it| it["state"].clone())
        .collect();
    assert_eq!(json!(states), json!(["pending", "allowed_once", "pending", "denied"]));
}

#[test]
fn a_path_is_added_to_a_live_run_with_its_denies_and_protections() {
    let site = Site::new();
    site.repository();
    for file in ["data/a", "data/key.pem", "notes/.vscode/tasks.json", "single", "hidden/b"] {
        site.write(&format!("outside/{file}"), "text");
    }
    site.write("home/docs/c", "text");
    std::os::unix::fs::symlink("data", site.outside.join("linked")).unwrap();
    let run = site.idle(&["--deny", "../outside/data/*.pem", "--deny", "../outside/hidden"]);
    let works = |script: &str| site.exec(&run, &format!("o=../outside; {script}")).code == 0;
    let allow = |flag: &str, path: &str| site.cli(&["allow", &run, flag, path]);
    let waiting = site
        .pinfold(&["exec", &run, "sh", "-c", "echo up; until cat ../outside/data/a; do sleep 0.05; done"])
        .begin();
    waiting.until_out("up");
    until("the denial is on record", || {
        site.events_of(&run, "denied").iter().any(|it| it["liveRemedy"].is_string())
    });
    allow("--read", "../outside/linked").ok();
    assert_eq!(waiting.finish().ok(), "up\ntext");
    assert!(
        works("cat $o/linked/a")
            && !works("cat $o/data/key.pem")
            && !works("touch $o/data/new")
            && !works("cat $o/single")
    );

    for (flag, path) in [
        ("--write", "../outside/data"),
        ("--write", "../outside/notes"),
        ("--read", "../outside/single"),
        ("--read", "~/docs"),
    ] {
        allow(flag, path).ok();
    }
    assert!(works(&format!(
        "touch $o/data/new $o/notes/new && cat $o/single {}/docs/c",
        site.home.display()
    )));
    assert!(!works("cat $o/data/key.pem") && !works("touch $o/other") && !works("mkdir /made"));
    assert!(site.outside.join("notes/new").exists());

    site.command("git").args(["init", "-q", "../outside/repository"]).done().ok();
    allow("--write", "../outside/repository").fails(1, "git repository");
    allow("--read", "../outside/hidden").fails(1, "denied");
    allow("--read", "..").fails(1, "which the run is working in");
    allow("--write", ".git/hooks").fails(1, "protect");
    allow("--read", "../outside/missing").fails(1, "No such file");
    site.exec(&run, "ln -s ../outside/repository planted").ok();
    allow("--read", "planted").fails(1, "link");
    assert!(!works("ls $o/repository/.git"));
}

#[test]
fn landlock_says_that_it_cannot_widen() {
    let site = Site::served(&["--backend", "landlock"]);
    site.cli(&["allow", &site.idle(&[]), "--read", "../outside"]).fails(1, "landlock cannot");
}

fn fetch(port: u64) -> String {
    let mut answer = String::new();
    if let Ok(mut server) = TcpStream::connect(("127.0.0.1", port as u16)) {
        let _ =
            server.write_all(b"GET /name HTTP/1.0\r\n\r\n").and_then(|()| server.read_to_string(&mut answer));
    }
    answer
}

#[test]
fn two_previews_on_one_port_each_get_a_free_one() {
    for site in Site::bwrap_and_landlock() {
        // The host itself has the port.
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let project = site.policy(format!("network.publish = ['0:{port}']"));
        let serve = format!(
            "cd $TMPDIR; echo $PINFOLD_RUN_ID > name; exec {PYTHON} -m http.server {port} -b 127.0.0.1"
        );
        for run in [site.idle(&[&project]), site.idle(&[&project]), site.idle(&[])] {
            assert_has(
                site.cli(&["allow", &run, "--publish", &format!("0:{port}")]).ok(),
                "is at 127.0.0.1:",
            );
            site.cli(&["exec", "-d", &run, "sh", "-c", &serve]).ok();
            let host_port = site.show(&run)["ports"][0]["hostPort"].as_u64().unwrap();
            until("its own preview answers", || fetch(host_port).contains(&run));
            assert_has(site.exec(&run, &format!("curl -sS http://127.0.0.1:{port}/name")).ok(), &run);
        }
        site.sh(&["--publish", &format!("{port}:3000")], "true").fails(125, "--publish 0:3000");
    }
}

#[test]
fn a_port_of_the_host_is_forwarded_or_allowed_in_a_live_run() {
    for site in Site::bwrap_and_landlock() {
        let (run, origins) = (site.idle(&[]), [Origin::new(), Origin::new()]);
        let both = || {
            [0, 1].map(|which| status(&site, &run, "", &format!("http://127.0.0.1:{}/", origins[which].port)))
        };
        assert_eq!(both(), ["000"; 2]);
        site.cli(&[
            "allow",
            &run,
            "--forward",
            &origins[0].port.to_string(),
            &format!("127.0.0.1:{}", origins[1].port),
        ])
        .ok();
        assert_eq!(both(), ["200"; 2]);
        site.cli(&["revoke", &run, "127.0.0.1"]).ok();
        assert_eq!(both(), ["000"; 2]);
    }
}
