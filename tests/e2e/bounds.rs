//! The limits in docs/limits.md: the largest input passes, and one more gets a refusal that names the limit.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use serde_json::{Value, json};

use crate::support::*;

/// The most that passes, what the refusal says, and the input of a given size.
type Bound<'a, Input> = (usize, &'a str, &'a dyn Fn(usize) -> Input);

fn text(length: usize) -> String {
    "x".repeat(length)
}

fn list(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (1..=count).map(item).collect()
}

fn named(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (1..=count).map(|n| (format!("n{n}"), item(n))).collect()
}

#[track_caller]
fn check<Input>(bounds: &[Bound<Input>], send: impl Fn(Input) -> Reply) {
    for (most, saying, input) in bounds {
        let (largest, beyond) = (send(input(*most)), send(input(most + 1)));
        assert!(largest.status < 300, "{saying}: {most} was refused: {}", largest.body);
        assert!((400..500).contains(&beyond.status), "{saying}: {most} and one got {}", beyond.status);
        assert_has(beyond.body, saying);
    }
}

/// A site whose only slot is taken, so that a run is accepted and costs no launch.
fn queueing() -> Site {
    let site = Site::with_claude("");
    site.serve(&["--max-runs", "1"]);
    site.start("sleep 300");
    site
}

#[test]
fn the_fields_of_a_run_are_bounded() {
    let site = queueing();
    let command = |n| json!({"command": list(8, |word| text(if word == 8 { n } else { 131_064 }).into())});
    let claude =
        |field: &str, value| json!({"command": [], "adapter": "claude", "prompt": "go", field: value});
    let server = |_| json!({"command": "true"});
    check(
        &[
            (131_071, "argument over 128 KiB", &|n| json!({"command": ["true", text(n)]})),
            (131_064, "over 1 MiB", &command),
            (4095, "up to 4095 bytes", &|n| json!({"cwd": format!("/{}", text(n - 1))})),
            (64, "up to 64 letters", &|n| json!({"home": text(n)})),
            (32, "at most 32", &|n| json!({"labels": named(n, |_| "".into())})),
            (64, "1 to 64 bytes", &|n| json!({"labels": {text(n): ""}})),
            (256, "up to 256", &|n| json!({"labels": {"a": text(n)}})),
            (4096, "4096 variables", &|n| json!({"env": named(n, |_| "".into())})),
            (131_071, "over 128 KiB", &|n| json!({"env": {"A": text(n - "A=".len())}})),
            (315_360_000_000, "from 1 to 315360000000", &|n| json!({"timeoutMs": n})),
            (512, "over 512 bytes", &|n| json!({"policies": [{"name": text(n), "policy": {}}]})),
            // With `base`, the mode and the request's own.
            (
                61,
                "at most 64 policies",
                &|n| json!({"policies": list(n, |_| json!({"name": "p", "policy": {}}))}),
            ),
            (4 << 20, "over 4 MiB", &|n| claude("prompt", text(n).into())),
            (200, "1 to 200 characters", &|n| claude("model", text(n).into())),
            (64, "a run takes 64", &|n| claude("mcpServers", named(n, server))),
            (64, "up to 64 letters", &|n| claude("mcpServers", json!({text(n): server(0)}))),
        ],
        |more| site.post("/api/runs", site.body("true", more)),
    );
}

#[test]
fn the_keys_of_a_policy_are_bounded() {
    let site = queueing();
    let allow = |host: String| json!({"network": {"allow": [host]}});
    let credential = |n| json!({"env": format!("T{n}"), "hosts": ["forge.test"]});
    let patterns =
        |all: Value| json!({"credentials": {"c": {"env": "T", "hosts": ["forge.test"], "allow": all}}});
    check(
        &[
            (4095, "over 4095 bytes", &|n| json!({"files": {"read": [text(n)]}})),
            (63, "63 between dots", &|n| allow(text(n) + ".test")),
            (253, "up to 253 bytes", &|n| allow("x.".repeat(120) + &text(n - 245) + ".test")),
            (64, "at most 64 ports", &|n| json!({"network": {"forward": list(n, Value::from)}})),
            (16, "16 patterns", &|n| json!({"env": {"pass": list(n, |n| format!("?{n}").into())}})),
            (128, "128 bytes each", &|n| json!({"env": {"pass": ["?".repeat(n)]}})),
            (300_000, "5m at most", &|n| json!({"limits": {"grace": format!("{n}ms")}})),
            (3650, "3650 days", &|n| json!({"limits": {"wall": format!("{n}d")}})),
            (32, "a run takes 32", &|n| json!({"credentials": named(n, credential)})),
            (64, "up to 64 letters", &|n| json!({"credentials": {text(n): credential(0)}})),
            // Its host is one of them.
            (199, "over 200 patterns", &|n| patterns(list(n, |_| "GET /".into()))),
            (500, "500 bytes at most", &|n| patterns(json!([format!("GET /{}", text(n - 1))]))),
            (32, "32 pairs of braces", &|n| patterns(json!([format!("GET /{}", "{a,b}".repeat(n))]))),
            (
                8 << 10,
                "up to 8 KiB",
                &|n| json!({"credentials": {"c": credential(0)}, "env": {"set": {"T0": text(n)}}}),
            ),
        ],
        |policy| site.post("/api/runs", site.body("true", json!({"policy": policy}))),
    );
}

#[test]
fn the_parts_of_a_request_are_bounded() {
    let site = queueing();
    let run = site.body("true", Value::Null).to_string();
    let keyed =
        |n| site.request("POST", "/api/runs", &[&format!("Idempotency-Key: {}", text(n))], run.as_bytes());
    check(
        &[
            (8 << 20, "over 8MiB", &|n| site.post("/api/runs", run.clone() + &" ".repeat(n - run.len()))),
            (255, "1 to 255", &keyed),
            (32, "32 labels", &|n| site.get(&format!("/api/runs?{}", vec!["label=a"; n].join("&")))),
            (32, "32 states", &|n| site.get(&format!("/api/runs?state={}", vec!["lost"; n].join(",")))),
            (32, "1 to 32 words", &|n| site.get(&format!("/api/search?q={}", "a+".repeat(n)))),
            (1000, "1000 bytes", &|n| site.get(&format!("/api/search?q={}", text(n)))),
            (64 << 10, "over 64KiB", &|n| site.post("/api/runs/last/stop", " ".repeat(n))),
        ],
        |reply| reply,
    );
    let status = |headers: String| {
        let (mut stream, mut line) = (UnixStream::connect(&site.socket).unwrap(), [0; 12]);
        // The daemon may have answered and hung up before it is all sent.
        let _ = stream.write_all(format!("GET /healthz HTTP/1.1\r\n{headers}\r\n").as_bytes());
        stream.read_exact(&mut line).unwrap();
        String::from_utf8_lossy(&line[9..]).into_owned()
    };
    assert_eq!([100, 101].map(|count| status("a: b\r\n".repeat(count))), ["200", "431"]);
    assert_eq!([63 << 10, 256 << 10].map(|size| status(format!("a: {}\r\n", text(size)))), ["200", "431"]);
}

#[test]
fn the_longest_argument_and_variable_reach_the_program() {
    let site = Site::served(&[]);
    let command = ["sh", "-c", "echo ${#0} ${#A}", &text(131_071)];
    let id = site.start_with("", json!({"command": command, "env": {"A": text(131_069)}}));
    site.wait(&id);
    assert_eq!(output_of(&site.events(&id)), b"131071 131069\n");
}

#[test]
fn a_policy_that_comes_to_too_many_paths_fails_the_run() {
    let site = Site::new();
    for n in 0..1501 {
        site.write(&format!("outside/{}/{n}", n % 2), "");
    }
    let [even, odd] = [0, 1].map(|half| format!("--read={}/{half}/?*", site.outside.display()));
    site.sh(&[&even, &odd], "true").fails(125, "more than 1500 paths");
}

#[test]
fn a_prompt_on_stdin_that_is_too_long_is_passed_over_and_the_next_is_sent() {
    let site = Site::with_claude("");
    let script = "init; while read -r line; do echo \"$line\" >> heard; result ok; done";
    let id = site.ask_claude(script, json!({"openStdin": true}));
    site.post(&format!("/api/runs/{id}/stdin?close=true"), text((4 << 20) + 1) + "\nshort\n").json(200);
    site.wait(&id);
    assert_has(json!(site.events_of(&id, "warning")).to_string(), "over 4 MiB, and was not sent");
    let heard = site.read("heard").unwrap();
    assert!(heard.contains("short") && !heard.contains("xxx"), "{heard}");
}

#[test]
fn a_file_of_certificates_is_bounded() {
    let site = Site::new();
    site.configure("ca_files = ['ca.pem']");
    let check = |size: usize| {
        let pem = "\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        site.write("pf/ca.pem", text(size - pem.len()) + pem);
        site.cli(&["config", "check"])
    };
    check(1 << 20).ok();
    check((1 << 20) + 1).fails(1, "over 1 MiB");
}

#[test]
fn the_fields_of_a_task_are_bounded() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("sleep 300", Value::Null);
    task.run();
    let patch = |body: String| site.request("PATCH", &task.path(""), &[], body.as_bytes());
    let follow_up = |n| site.post(&task.path("/follow-up"), json!({"message": text(n)}));
    check(
        &[
            (512 << 10, "512 KiB at most", &|n| patch(" ".repeat(n))),
            (240, "from 1 to 240", &|n| patch(json!({"timeoutMinutes": n}).to_string())),
            (14_400_000, "240 minutes at most", &|n| patch(json!({"timeoutMs": n}).to_string())),
            (64 << 10, "up to 64 KiB", &follow_up),
        ],
        |reply| reply,
    );
    (1..16).for_each(|_| drop(follow_up(1).json(200)));
    assert_has(follow_up(1).error(429, "over_quota"), "16 follow-ups");
    let refusal = |repo: Value, base: &str| {
        site.post("/api/tasks", json!({"repo": repo, "base": base, "command": ["true"]}))
            .error(400, "invalid_request")
    };
    assert_has(refusal(json!(site.ws), &text(500)), "unknown base");
    assert_has(refusal(json!(site.ws), &text(501)), "up to 500 bytes");
    assert_has(refusal(json!(format!("/{}", text(4095))), "HEAD"), "up to 4095 bytes");
}

#[test]
fn a_callers_tasks_and_a_tasks_runs_are_bounded() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("true", Value::Null);
    site.crash();
    // Copies of its record stand in for the tasks and runs that would take minutes to make.
    let file = |id: &str| site.base.join(format!("state/tasks/{id}.json"));
    let written = fs::read_to_string(file(&task.id)).unwrap();
    for id in (1..999).map(|n| format!("{n:016}")) {
        fs::write(file(&id), written.replace(&task.id, &id)).unwrap();
    }
    let mut record: Value = written.parse().unwrap();
    let settled = json!({"state": "succeeded", "events": 0, "hasSession": false});
    record["history"] = list(499, |n| json!({"run": {"id": format!("{n:016}"), "settled": settled}}));
    fs::write(file(&task.id), record.to_string()).unwrap();
    site.serve(&[]);

    task.complete();
    assert_has(site.post(&task.path("/run"), "").error(429, "over_quota"), "500 runs");
    site.task("true", Value::Null);
    let beyond = site.post("/api/tasks", json!({"repo": site.ws, "command": ["true"]}));
    assert_has(beyond.error(429, "over_quota"), "1000 tasks");
}
