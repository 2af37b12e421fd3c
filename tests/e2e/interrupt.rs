//! Ending an agent's turn without ending its session.

use serde_json::json;

use crate::support::*;

#[test]
fn an_interrupted_agent_takes_its_next_prompt() {
    let site = Site::with_claude("");
    let give_up = r#"read -r order; echo "$order" > order; say '{"type":"result","subtype":"error_during_execution","is_error":true}'"#;
    let script =
        format!("read -r _; init; words busy; {give_up}; read -r _; init; words again; {give_up}; cat");
    let run = site.ask_claude(&script, json!({"openStdin": true}));
    until("it works", || site.show(&run)["result"] == "busy");
    site.cli(&["interrupt", &run]).ok();
    until("the turn has ended", || site.show(&run)["result"] == "the turn was interrupted");
    assert_has(site.read("order").unwrap(), r#""subtype":"interrupt""#);
    // Between turns there is nothing to interrupt.
    site.cli(&["interrupt", &run]).ok();
    site.post(&format!("/api/runs/{run}/stdin"), "go on\n").json(200);
    until("it works again", || site.show(&run)["result"] == "again");
    site.cli(&["interrupt", &run]).ok();
    site.post(&format!("/api/runs/{run}/stdin?close=true"), "").json(200);
    assert_eq!(
        (outcome(&site.wait(&run)), site.events_of(&run, "interrupted").len()),
        ("stopped/stopped_by_user".into(), 2)
    );
}

#[test]
fn a_run_that_has_no_turns_says_so() {
    let site = Site::with_claude("");
    let once = site.ask_claude("init; words busy; sleep 300", json!({}));
    until("it works", || site.show(&once)["result"] == "busy");
    site.cli(&["interrupt", &once]).fails(1, "has one turn");
    site.post(&format!("/api/runs/{}/interrupt", site.start("sleep 300")), "").error(409, "not_possible");
}
