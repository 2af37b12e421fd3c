//! `Idempotency-Key` on the routes of tasks.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn keyed(site: &Site, path: &str, key: &str, body: &Value) -> Reply {
    site.request("POST", path, &[&format!("Idempotency-Key: {key}")], body.to_string().as_bytes())
}

fn is_replay(reply: &Reply) -> bool {
    reply.head.contains("idempotent-replayed: true")
}

#[test]
fn a_repeated_request_takes_effect_once_on_every_route_and_across_a_restart() {
    let site = Site::served(&[]);
    site.repository();
    let script = "{ cat; echo .; } >> heard; until [ -e go ]; do sleep 0.02; done";
    let new = json!({"repo": site.ws, "command": ["sh", "-c", script]});
    let made = keyed(&site, "/api/tasks", "one", &new);
    assert!(!is_replay(&made));
    let task = site.known_task(made.json(201)["id"].as_str().unwrap());

    // One key serves on each route, and the follow-ups wait or start at once.
    let requests = [
        ("/run", "one", json!({})),
        ("/follow-up", "one", json!({"message": "waits"})),
        ("/follow-up", "two", json!({"message": "starts"})),
        ("/request-changes", "one", json!({"note": "rework"})),
    ];
    let mut checkout = std::path::PathBuf::new();
    for (number, (route, key, body)) in requests.iter().enumerate() {
        let [first, second] = [(); 2].map(|()| keyed(&site, &task.path(route), key, body));
        checkout = first.json(200)["checkout"].as_str().unwrap().into();
        assert_eq!((is_replay(&first), is_replay(&second), second.status), (false, true, 200));
        if number > 0 {
            fs::write(checkout.join("go"), "").unwrap();
            task.rested();
        }
    }
    site.crash();
    site.serve(&[]);
    assert_eq!(keyed(&site, "/api/tasks", "one", &new).json(201)["id"], task.id);
    for (route, key, body) in &requests {
        assert!(is_replay(&keyed(&site, &task.path(route), key, body)));
    }
    assert_eq!(task.rested()["reworkRounds"], 1);
    assert_eq!(fs::read_to_string(checkout.join("heard")).unwrap(), ".\nwaits.\nstarts.\nrework.\n");

    keyed(&site, &task.path("/follow-up"), "one", &json!({"message": "other"}))
        .error(409, "idempotency_conflict");
    keyed(&site, "/api/tasks", "one", &json!({"repo": site.ws, "command": ["true"]}))
        .error(409, "idempotency_conflict");
    keyed(&site, &task.path("/run"), &"k".repeat(256), &json!({})).error(400, "invalid_request");
    task.post("/follow-up", json!({"message": "starts"}));
    assert_eq!(task.rested()["runs"].as_array().unwrap().len(), 5);
}

#[test]
fn repeats_that_come_at_once_make_one_task_and_one_run() {
    let site = Site::served(&[]);
    site.repository();
    let at_once = |path: &str, body: Value| {
        let send =
            || site.curl(path).args(["-f", "-H", "Idempotency-Key: k", "-d", &body.to_string()]).begin();
        for request in [(); 12].map(|()| send()) {
            request.finish().ok();
        }
    };
    at_once("/api/tasks", json!({"repo": site.ws, "command": ["true"]}));
    at_once("/api/tasks/last/run", json!({}));
    let tasks = site.get("/api/tasks").json(200)["tasks"].as_array().unwrap().clone();
    assert_eq!((tasks.len(), tasks[0]["runs"].as_array().unwrap().len()), (1, 1));
}

#[test]
fn a_request_that_was_refused_does_not_use_up_its_key() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("true", Value::Null);
    let rework = || keyed(&site, &task.path("/request-changes"), "k", &json!({"note": "n"}));
    site.cli(&["drain"]).ok();
    rework().error(503, "draining");
    site.cli(&["drain", "--cancel"]).ok();
    assert!(!is_replay(&rework()));
    assert_eq!(
        (&task.rested()["reworkRounds"], &*task.activity()),
        (&json!(1), "created changes_requested fetched")
    );
}
