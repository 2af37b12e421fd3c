//! The API's description, against the daemon that gives it. `cargo xtask conformance` goes much further.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

fn description(site: &Site) -> Value {
    site.get("/api/openapi.json").json(200)
}

/// Each as its method, its path with ids that name nothing, and what is said of it.
fn operations(description: &Value) -> Vec<(String, String, &Value)> {
    let mut all = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        let path =
            ["{run}", "{task}", "{approval}", "{adapter}", "{exec}", "{followUp}", "{workspace}", "{tenant}"]
                .iter()
                .fold(path.clone(), |path, it| path.replace(it, "0"));
        let methods = methods.as_object().unwrap();
        all.extend(methods.iter().map(|(method, about)| (method.to_uppercase(), path.clone(), about)));
    }
    all
}

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => fields.values().flat_map(references).chain(value["$ref"].as_str()).collect(),
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_reference_resolves_and_every_operation_has_its_own_name() {
    let description = description(&Site::served(&[]));
    assert_eq!(description["openapi"], "3.1.0");
    let references = references(&description);
    assert!(references.contains(&"#/components/schemas/Run"));
    for reference in references {
        assert!(description.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }
    let operations = operations(&description);
    let names: BTreeSet<_> = operations.iter().map(|(.., it)| it["operationId"].as_str().unwrap()).collect();
    assert_eq!(names.len(), operations.len());
}

#[test]
fn every_route_is_served_with_its_query_parameters_and_no_others() {
    let site = Site::served(&[]);
    let description = description(&site);
    let mut operations = operations(&description);
    operations.sort_by_key(|(_, path, _)| path == "/api/shutdown");
    for (method, path, about) in operations {
        let ask = |query: &str| site.request(&method, &format!("{path}?{query}"), &[], b"");
        assert_has(ask("stray=1").error(400, "invalid_request"), "unknown parameter \"stray\"");
        let parameters = about["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query");
        let query = parameters.map(|parameter| {
            let (name, schema) = (parameter["name"].as_str().unwrap(), &parameter["schema"]);
            match schema["type"].as_str().unwrap() {
                "boolean" => format!("{name}=false"),
                "integer" => format!("{name}=1"),
                _ => format!("{name}={}", schema["examples"][0].as_str().unwrap_or("running")),
            }
        });
        let reply = ask(&query.collect::<Vec<_>>().join("&"));
        let is_refused = ["no_such_route", "method_not_allowed", "unknown parameter", "is not a valid"]
            .iter()
            .any(|sign| reply.status >= 400 && reply.body.contains(sign));
        assert!(reply.status < 500 && !is_refused, "{method} {path}: {reply:?}");
    }
}

#[test]
fn a_parameter_is_described_as_required_where_a_read_is_refused_without_it() {
    let site = Site::served(&[]);
    let description = description(&site);
    for (_, path, about) in operations(&description).into_iter().filter(|(method, ..)| method == "GET") {
        let mut parameters = about["parameters"].as_array().unwrap().iter();
        let needs_one = parameters.any(|it| it["in"] == "query" && it["required"] == true);
        assert_eq!(needs_one, site.get(&path).status == 400, "{path}");
    }
}

#[test]
fn a_body_is_described_as_required_where_none_is_refused() {
    let site = Site::served(&[]);
    site.repository();
    let (run, task) = (site.start_with("cat", json!({"tty": true})), site.task("true", json!({})));
    let description = description(&site);
    for (method, path, about) in operations(&description) {
        if let Some(body) = about.get("requestBody") {
            let path = path.replace("runs/0", &format!("runs/{run}")).replace("/api/tasks/0", &task.path(""));
            let path = if path.ends_with("/files") { path + "?path=empty" } else { path };
            let reply = site.request(&method, &path, &[], b"");
            assert_eq!(body["required"], reply.status == 400, "{method} {path}: {reply:?}");
        }
    }
}

#[test]
fn a_tasks_bodies_are_described_without_the_fields_that_it_refuses() {
    let site = Site::served(&[]);
    site.repository();
    let (description, task) = (description(&site), site.task("true", json!({})));
    let refused = json!({"cwd": "/", "attached": true, "resume": "last", "login": true, "stray": 1});
    for (field, value) in refused.as_object().unwrap() {
        assert_has(site.post(&task.path("/run"), json!({field: value})).error(400, "invalid_request"), field);
        for name in ["NewTask", "TaskChange", "FollowUp", "Rework"] {
            let schema = &description["components"]["schemas"][name];
            assert_eq!(schema["additionalProperties"], false, "{name}");
            assert!(schema["properties"][field].is_null() && schema["properties"]["prompt"].is_object());
        }
    }
}

#[test]
fn an_approval_among_a_tasks_events_names_its_run_once() {
    let site = Site::served(&[]);
    site.repository();
    // With no approver, it is denied.
    let task = site.task("curl -s http://ask.test/", json!({"policy": {"network": {"ask": ["ask.test"]}}}));
    let run = task.complete()["runId"].clone();
    let page = site.get(&task.path("/events"));
    assert_eq!(page.body.matches("\"runId\"").count(), page.json(200)["events"].as_array().unwrap().len());
    let printed = site.cli(&["task", "events", &task.id, "--json"]).ok();
    let mut events = printed.lines().map(|line| line.parse::<Value>().unwrap());
    assert_eq!(events.find(|event| event["type"] == "approval").unwrap()["runId"], run);
}
