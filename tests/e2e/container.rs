//! An agent server in a container, which has only the daemon's socket in common with the host.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// curl, with its own processes, network and files. Of the host, it has `/usr` and the socket's directory.
fn curl_in_container(site: &Site, path: &str) -> Command {
    let mut bwrap = site.command("bwrap");
    bwrap.args(["--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
    for directory in ["/usr", "/lib", "/lib64", "/etc/ld.so.cache"] {
        bwrap.args(["--ro-bind-try", directory, directory]);
    }
    bwrap.arg("--ro-bind").arg(&site.base).arg("/run/pinfold");
    bwrap.args([
        "curl",
        "-sSN",
        "--unix-socket",
        "/run/pinfold/pinfold.sock",
        &format!("http://pinfold{path}"),
    ]);
    bwrap
}

#[test]
fn a_container_drives_a_run_on_the_host_across_a_restart_of_the_daemon() {
    let site = Site::served(&[]);
    let body = site.body("read line; echo $line | tee made", json!({"openStdin": true}));
    let run = curl_in_container(&site, "/api/runs").args(["-d", &body.to_string()]).done().json();
    let run = format!("/api/runs/{}", run["id"].as_str().unwrap());

    // That container has ended, and the run has not.
    site.crash();
    site.serve(&[]);
    let events = curl_in_container(&site, &format!("{run}/events?follow=true")).begin();
    events.until_out("started");
    curl_in_container(&site, &format!("{run}/stdin?close=true")).args(["-d", "hello"]).done().ok();
    assert_has(events.finish().ok(), "\"succeeded\"");
    assert_eq!(site.read("made").unwrap(), "hello\n");
}
