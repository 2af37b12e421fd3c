//! Requests that wait for an approver.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// Makes `times` requests to a host that needs approval, and prints the status of each.
fn asking(site: &Site, origin: &Origin, times: u32, limits: Value) -> String {
    let script = format!(
        "for i in $(seq {times}); do curl -s -o /dev/null -w '%{{http_code}} ' http://ask.test:{}/; done",
        origin.port
    );
    site.start_with(&script, json!({"policy": {"network": {"ask": ["ask.test"], "hosts": {"ask.test": "127.0.0.1"}}, "limits": limits}}))
}

fn approver(site: &Site) -> Running {
    let approver = site.curl("/api/approvals?follow=true").begin();
    approver.until_out("approvals");
    approver
}

fn question(site: &Site, id: &str) -> String {
    until("the run asks", || site.show(id)["approvals"] != json!([]));
    site.show(id)["approvals"][0]["id"].as_str().unwrap().into()
}

/// What the run printed, and how each of its questions was settled.
fn story(site: &Site, id: &str) -> String {
    site.wait(id);
    let settled = site.events_of(id, "approval").into_iter().filter(|event| event["state"] != "pending");
    let settled: Vec<_> = settled.map(|event| event["state"].as_str().unwrap().to_owned()).collect();
    String::from_utf8(output_of(&site.events(id))).unwrap() + &settled.join(" ")
}

#[test]
fn an_approver_allows_once_denies_or_allows_for_the_run() {
    for site in Site::bwrap_and_landlock() {
        let (origin, approver) = (Origin::new(), approver(&site));
        let id = asking(&site, &origin, 5, json!({}));
        approver.until_out("\"command\":[\"curl\"");
        assert!(origin.seen().is_empty());
        for decision in ["allow_once", "deny", "allow_run"] {
            let path = format!("/api/approvals/{}", question(&site, &id));
            let decided = site.post(&path, json!({"decision": decision})).json(200);
            assert_eq!(decided["decidedBy"], site.show(&id)["caller"]);
            site.post(&path, json!({"decision": "deny"})).error(409, "approval_settled");
        }
        assert_eq!(story(&site, &id), "200 403 200 200 200 allowed_once denied allowed_for_run");
        assert_eq!(
            (origin.seen().len(), &site.events_of(&id, "approval")[1]["decidedBy"]),
            (4, &site.show(&id)["caller"])
        );
        site.post("/api/approvals/nothing", json!({"decision": "deny"})).error(404, "approval_not_found");
    }
}

#[test]
fn with_no_approver_or_no_answer_it_is_denied_and_the_event_says_which() {
    let (site, origin) = (Site::served(&[]), Origin::new());
    let id = asking(&site, &origin, 1, json!({}));
    assert_eq!(story(&site, &id), "403 no_approver");
    assert_has(site.events_of(&id, "denied")[0]["rule"].to_string(), "no approver was connected");

    let approver = approver(&site);
    // The wait outlasts the quiet limit, which rests meanwhile.
    assert_eq!(
        story(&site, &asking(&site, &origin, 1, json!({"approval": "5s", "quiet": "3s"}))),
        "403 timed_out"
    );
    let [stopped, abandoned] = [(); 2].map(|()| asking(&site, &origin, 1, json!({})));
    assert_ne!(question(&site, &stopped), question(&site, &abandoned));
    site.cli(&["stop", &stopped]).ok();
    drop(approver);
    assert_eq!([story(&site, &stopped), story(&site, &abandoned)], ["withdrawn", "403 no_approver"]);
    assert!(origin.seen().is_empty());
}

#[test]
fn approve_asks_and_a_question_outlives_the_daemon() {
    let (site, origin) = (Site::served(&[]), Origin::new());
    let mut approve = site.pinfold(&["approve"]).stdin(Stdio::piped()).begin();
    until("it is connected", || approve.err().contains("connected"));
    let id = asking(&site, &origin, 2, json!({}));
    approve.until_out("[d]eny?");
    site.crash();
    site.serve(&[]);
    assert_has(site.cli(&["approve", "--list"]).ok(), "ask.test");
    let mut keys = approve.stdin();
    keys.write_all(b"what\no\n").unwrap();
    approve.until_out("allowed once");
    site.cli(&["approve", &question(&site, &id), "deny"]).ok();
    assert_eq!(story(&site, &id), "200 403 allowed_once denied");
}

#[test]
fn a_credentials_request_can_be_held_too() {
    let site = Site::new();
    site.configure(&site.authority());
    site.serve(&[]);
    let (server, _approver) = (site.echo(true), approver(&site));
    let credential = json!({"env": "T", "hosts": ["forge.test"], "ask": ["POST /repos/*/*/pulls"]});
    let policy =
        json!({"network": {"hosts": {"forge.test": "127.0.0.1"}}, "credentials": {"forge": credential}});
    let script = format!(
        "curl -sS -d title -H \"Authorization: $T\" https://forge.test:{}/repos/a/b/pulls",
        server.port
    );
    let id = site.start_with(&script, json!({"policy": policy, "callerEnv": {"T": "real-token"}}));
    let asked = question(&site, &id);
    assert!(server.seen().is_empty());
    assert_has(site.cli(&["approve", &asked, "once"]).ok(), "/repos/a/b/pulls: allowed once by");
    site.wait(&id);
    assert_eq!(
        (&server.seen()[0]["authorization"], &server.seen()[0]["body"]),
        (&json!("real-token"), &json!("title"))
    );
}

#[test]
fn a_question_that_is_one_too_many_is_denied_unasked() {
    let site = Site::served(&[]);
    let _approver = approver(&site);
    let policy = site.policy("network = { ask = ['ask.test'], hosts = { 'ask.test' = '127.0.0.1' } }");
    let script = r"
import os, select, socket, urllib.parse
proxy = '127.0.0.1', urllib.parse.urlsplit(os.environ['HTTP_PROXY']).port
held = [socket.create_connection(proxy) for _ in range(17)]
for port, own in enumerate(held, 1): own.sendall(b'GET http://ask.test:%d/ HTTP/1.0\r\n\r\n' % port)
print([b'16 questions open' in own.makefile('rb').read() for own in select.select(held, [], [])[0]])";
    assert_eq!(site.python(&[&policy], script).ok(), "[True]\n");
    assert_eq!(site.events_of("last", "approval").iter().filter(|it| it["state"] == "pending").count(), 16);
}

#[test]
fn an_answer_can_name_the_person_behind_the_caller() {
    let site = Site::served(&[]);
    let (origin, _approver) = (Origin::new(), approver(&site));
    let id = asking(&site, &origin, 1, json!({}));
    site.post(
        &format!("/api/approvals/{}", question(&site, &id)),
        json!({"decision": "deny", "onBehalfOf": "user-17"}),
    )
    .json(200);
    site.wait(&id);
    assert_eq!(site.events_of(&id, "approval")[1]["onBehalfOf"], "user-17");
}
