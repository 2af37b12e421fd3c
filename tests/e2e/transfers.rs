//! Files and directories, in and out of a live run.

use std::{
    fs,
    io::Write,
    os::unix::{fs::PermissionsExt, net::UnixStream},
};

use crate::support::*;

#[test]
fn files_and_directories_arrive_whole_both_ways() {
    for site in Site::each_backend() {
        let run = site.idle(&[]);
        let at = |path: &str| format!("{run}:{path}");
        let bytes: Vec<u8> = (0..=250).cycle().take(3_500_000).collect();
        site.write("outside/tree/deep/naïve name", &bytes);
        site.script("outside/tree/tool", "echo hi");
        let (tree, back) = (site.outside.join("tree"), site.outside.join("back"));
        fs::create_dir(tree.join("empty")).unwrap();
        std::os::unix::fs::symlink("tool", tree.join("link")).unwrap();
        site.cli(&["cp", tree.to_str().unwrap(), &at("")]).ok();
        assert_eq!(site.exec(&run, "tree/link; test -L tree/link -a -d tree/empty").ok(), "hi\n");
        site.cli(&["cp", &at("tree"), back.to_str().unwrap()]).ok();
        site.command("diff").args(["-r", "--no-dereference"]).args([&tree, &back]).done().ok();

        site.pinfold(&["cp", "-", &at("~/new/place")]).fed(&bytes).ok();
        assert!(site.cli(&["cp", &at("~/new/place"), "-"]).bytes == bytes);
        site.cli(&["cp", &at("tree/tool"), "../outside"]).ok();
        assert_eq!(fs::metadata(site.outside.join("tool")).unwrap().permissions().mode() & 0o100, 0o100);
        assert_has(site.cli(&["cp", &at("/proc/self/status"), "-"]).ok(), "NoNewPrivs");
        site.cli(&["cp", &at("missing"), "."]).fails(1, "missing");
        until("each is on record", || site.events_of(&run, "transfer").len() == 7);
    }
}

#[test]
fn a_link_leads_nowhere_that_the_agent_could_not_go() {
    for site in Site::bwrap_and_landlock().chain([Site::unconfined()]) {
        let secret = site.write("outside/secret", "marker");
        let run = site.idle(&[]);
        let is_confined = site.show(&run)["sandbox"]["backend"] != "none";
        site.exec(&run, &format!("mkdir d; ln -s {secret} d/file; ln -s {} up", site.outside.display())).ok();
        let files = |path: &str| format!("/api/runs/{run}/files?path={path}");
        for path in [&*secret, "d/file", "up/secret", "../outside/secret"] {
            assert_eq!([403, 404].contains(&site.get(&files(path)).status), is_confined, "{path}");
        }
        assert!(
            !String::from_utf8_lossy(&site.cli(&["cp", &format!("{run}:d"), "-"]).bytes).contains("marker")
        );
        for path in ["d/file", "up/secret"] {
            site.request("PUT", &files(path), &[], b"changed");
        }
        assert_eq!(fs::read_to_string(&secret).unwrap() == "marker", is_confined);
    }
}

#[test]
fn what_the_run_may_not_touch_is_refused_or_named() {
    let site = Site::new();
    site.repository();
    site.write("ws/part/.env", "marker");
    site.write("ws/part/open", "fine");
    let run = site.idle(&["--deny", "part/.env"]);
    site.cli(&["cp", &format!("{run}:part"), "../outside"]).fails(1, "copied all but \".env\"");
    assert_eq!(
        [site.read("../outside/part/open"), site.read("../outside/part/.env")],
        [Some("fine".into()), None]
    );
    site.get(&format!("/api/runs/{run}/files?path=part/.env")).error(403, "forbidden");
    site.pinfold(&["cp", "-", &format!("{run}:.git/hooks/pre-commit")]).fed(b"evil").ok();
    assert_eq!(site.read(".git/hooks/pre-commit"), None);

    let reading = site.idle(&["--mode", "plan"]);
    let refused = site.request("PUT", &format!("/api/runs/{reading}/files?path=new"), &[], &vec![0; 3 << 20]);
    assert_has(refused.error(403, "forbidden"), "the run itself may not");
    site.exec(&run, "mkfifo pipe").ok();
    site.get(&format!("/api/runs/{run}/files?path=pipe")).error(409, "file_failed");
    site.get(&format!("/api/runs/{run}/files")).error(400, "invalid_request");
}

#[test]
fn an_upload_that_breaks_off_leaves_the_old_file() {
    let site = Site::served(&[]);
    site.write("ws/kept", "old");
    let run = site.idle(&[]);
    let mut socket = UnixStream::connect(&site.socket).unwrap();
    write!(
        socket,
        "PUT /api/runs/{run}/files?path=kept HTTP/1.1\r\nhost: x\r\ncontent-length: 100\r\n\r\nhalf"
    )
    .unwrap();
    until("the draft is there", || fs::read_dir(&site.ws).unwrap().count() == 2);
    drop(socket);
    until("it is on record", || site.events_of(&run, "transfer").iter().any(|event| event["ok"] == false));
    assert_eq!((&*site.read("kept").unwrap(), fs::read_dir(&site.ws).unwrap().count()), ("old", 1));
}

#[test]
fn a_large_file_passes_with_flat_memory() {
    const LENGTH: u64 = 200_000_000;
    let site = Site::served(&[]);
    fs::File::create(site.outside.join("large")).unwrap().set_len(LENGTH).unwrap();
    let run = site.idle(&[]);
    site.cli(&["cp", "../outside/large", &format!("{run}:")]).ok();
    site.cli(&["cp", &format!("{run}:large"), "/dev/null"]).ok();
    assert_eq!(fs::metadata(site.ws.join("large")).unwrap().len(), LENGTH);
    for pid in [site.daemon_pid(), ancestor(&site.show(&run), "pinfold-keeper")] {
        assert!(peak_memory(pid) < LENGTH / 2, "{pid} took {}", peak_memory(pid));
    }
}
