//! Requests that fit in a body and are made to be costly. None may take the daemon or a keeper much memory.

use serde_json::{Map, Value, json};

use crate::support::*;

const MOST: u64 = 100 << 20;

fn list(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn table(count: usize, entry: impl Fn(usize) -> (String, Value)) -> Value {
    (0..count).map(entry).collect::<Map<_, _>>().into()
}

fn allowing(patterns: Value) -> Value {
    json!({"policy": {"credentials": {"c": {"env": "T", "hosts": ["a.test"], "allow": patterns}}}})
}

fn passing(layers: usize, patterns: Value, offered: Value) -> Value {
    let policies = list(layers, |_| json!({"name": "p", "policy": {"env": {"pass": patterns}}}));
    json!({"policies": policies, "callerEnv": offered})
}

#[test]
fn a_request_beyond_the_limits_is_refused_before_it_costs_much() {
    let site = Site::served(&[]);
    let before = peak_memory(site.daemon_pid());
    let escaped_when_quoted = "\x7f".repeat(7 << 20);
    let long_names = table(2000, |n| (format!("{n}{}", "A".repeat(500)), json!("")));
    let cases = [
        (allowing(list(31_000, |n| json!(format!("* /*{n:x}*")))), "20,000 values"),
        (allowing(list(15_000, |n| json!(format!("* /*{n:x}*")))), "over 200 patterns"),
        (allowing(json!([format!("GET /{}", "%".repeat(900_000))])), "500 bytes"),
        (json!({"command": list(300_000, |_| json!(""))}), "150,000 values"),
        (json!({"policies": list(50_000, |_| json!({"name": "", "policy": {}}))}), "arrays and objects"),
        (json!({"policies": list(100_000, |_| json!("base"))}), "at most 64 policies"),
        (json!({"env": table(100_000, |n| (format!("A{n}"), json!("")))}), "4096 variables"),
        (
            json!({"env": table(600, |n| (format!("{}{n}", "A".repeat(2000)), json!("")))}),
            "the names in `env`",
        ),
        (json!({"timeoutMs": escaped_when_quoted}), "timeoutMs: a text is over 1 MiB"),
        (
            json!({"policy": {"files": {"deny": list(500, |_| json!("*a/".repeat(1000)))}}}),
            "names with wildcards",
        ),
        (
            passing(4, list(16, |n| json!(format!("{}{n}", "*A?".repeat(40)))), long_names),
            "too many patterns",
        ),
    ];
    for (fields, cause) in cases {
        assert_has(site.post("/api/runs", site.body("true", fields)).json(400)["error"].to_string(), cause);
        assert!(peak_memory(site.daemon_pid()) - before < MOST, "{cause}");
    }
}

#[test]
fn the_largest_legal_requests_run_in_bounded_memory() {
    let credential = |c| {
        let allow = list(199, |n| json!(format!("GET /{n}{}", "/*a?".repeat(120))));
        (format!("c{c}"), json!({"env": format!("T{c}"), "hosts": ["a.test"], "allow": allow}))
    };
    let long_names = table(1000, |n| (format!("A{n}{}", "A".repeat(1000)), json!("")));
    for fields in
        [json!({"policy": {"credentials": table(32, credential)}}), passing(60, json!(["A*"]), long_names)]
    {
        let site = Site::served(&[]);
        let before = peak_memory(site.daemon_pid());
        let id = site.start_with("echo up; sleep 300", fields);
        let keeper = ancestor(&site.up(&id), "pinfold-keeper");
        assert!(peak_memory(site.daemon_pid()) - before < MOST);
        assert!(peak_memory(keeper) < MOST);
    }
}

#[test]
fn a_word_that_a_run_printed_over_and_over_is_found() {
    let site = Site::served(&[]);
    site.wait(&site.start("yes | head -n 130000"));
    assert_has(site.cli(&["search", "y"]).ok(), "y y y");
    site.cli(&["search", "y-y-y-y-y-y"]).ok();
    site.cli(&["search", "y-y-y-y-y-y-Y"]).fails(1, "the same part 6 times");
}
