//! Traces and metrics.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";
const TURN: &str =
    "init; call t1 'cat diary'; answer t1 true 'dear diary'; result \"$TRACEPARENT $TRACESTATE\"";

fn traced(site: &Site, flags: &str) -> Value {
    site.claude_does(TURN);
    site.cli(&["status"]).ok();
    let body = json!({"adapter": "claude", "prompt": "read my diary", "cwd": site.ws}).to_string();
    let headers = [&format!("traceparent: 00-{TRACE}-{PARENT}-{flags}"), "tracestate: vendor=1"];
    site.wait(site.request("POST", "/api/runs", &headers, body.as_bytes()).json(201)["id"].as_str().unwrap())
}

fn exporting(port: u16, more: &str) -> Site {
    let site = Site::new();
    site.configure_claude(&format!("otlp_endpoint = 'http://127.0.0.1:{port}'\n{more}"), "");
    site
}

/// Once there are this many.
fn spans(collector: &Echo, count: usize) -> Vec<Value> {
    let all = || -> Vec<Value> {
        let bodies =
            collector.seen().into_iter().map(|it| it["body"].as_str().unwrap().parse::<Value>().unwrap());
        bodies
            .flat_map(|body| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone())
            .collect()
    };
    until("the spans come", || all().len() >= count);
    all()
}

fn attribute(span: &Value, key: &str) -> Value {
    let found = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key);
    found.map_or(Value::Null, |it| it["value"].clone())
}

#[test]
fn the_callers_trace_goes_on_in_the_agent_and_in_spans_without_content() {
    let host = Site::new();
    let collector = host.echo(false);
    let site = exporting(collector.port, "otlp_headers = { x-key = 'k1' }");
    let unsampled = traced(&site, "00");
    assert_has(unsampled["result"].to_string(), "-00 vendor=1");
    let run = traced(&site, "01");
    let [own, tool] = spans(&collector, 2).try_into().unwrap();
    assert_eq!(run["result"], format!("00-{TRACE}-{}-01 vendor=1", own["spanId"].as_str().unwrap()));
    assert_eq!([&own["traceId"], &tool["traceId"], &own["parentSpanId"]], [TRACE, TRACE, PARENT]);
    assert_eq!(
        [&own["name"], &tool["name"], &own["traceState"]],
        ["invoke_agent claude", "execute_tool Bash", "vendor=1"]
    );
    assert_eq!(
        (&tool["parentSpanId"], &tool["status"]["code"], &own["status"]),
        (&own["spanId"], &json!(2), &json!({}))
    );
    assert_eq!(attribute(&own, "pinfold.run.id"), json!({"stringValue": run["id"]}));
    assert_eq!(attribute(&own, "gen_ai.usage.input_tokens"), json!({"intValue": "100"}));
    let times = [
        &own["startTimeUnixNano"],
        &tool["startTimeUnixNano"],
        &tool["endTimeUnixNano"],
        &own["endTimeUnixNano"],
    ];
    assert!(times.map(|time| time.as_str().unwrap().parse::<u64>().unwrap()).is_sorted());

    let [request] = collector.seen().try_into().unwrap();
    assert_eq!(
        [&request["line"], &request["content-type"], &request["x-key"]],
        ["POST /v1/traces", "application/json", "k1"]
    );
    assert!(!request["body"].to_string().contains("diary"));
}

#[test]
fn content_is_exported_when_asked_for() {
    let host = Site::new();
    let collector = host.echo(false);
    traced(&exporting(collector.port, "capture_content = true"), "01");
    let [own, tool] = spans(&collector, 2).try_into().unwrap();
    assert_has(attribute(&own, "pinfold.prompt").to_string(), "read my diary");
    assert_has(attribute(&tool, "gen_ai.tool.call.arguments").to_string(), "cat diary");
    assert_has(attribute(&tool, "gen_ai.tool.call.result").to_string(), "dear diary");
}

#[test]
fn a_collector_that_never_answers_holds_up_no_run_and_a_later_one_gets_its_spans() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = exporting(silent.local_addr().unwrap().port(), "");
    site.sh(&[], "true").ok();
    let held = silent.accept().unwrap();
    site.sh(&[], "exit 3").fails(3, "");
    let collector = site.echo(false);
    site.configure(&format!("otlp_endpoint = 'http://127.0.0.1:{}'", collector.port));
    kill(site.get("/api/host").json(200)["pid"].as_i64().unwrap(), nix::sys::signal::Signal::SIGHUP);
    drop((held, silent));
    let codes: Vec<_> = spans(&collector, 2)
        .iter()
        .map(|span| attribute(span, "process.exit.code")["intValue"].clone())
        .collect();
    assert_eq!(codes, ["0", "3"]);
}

#[test]
fn the_command_line_continues_its_own_trace_and_ignores_a_bad_one() {
    let site = Site::new();
    let seen =
        |parent: &str| site.shell(&[], "printf %s \"$TRACEPARENT\"").env("TRACEPARENT", parent).done().ok();
    assert!(seen(&format!("00-{TRACE}-{PARENT}-01")).starts_with(&format!("00-{TRACE}-")));
    assert_eq!(seen("00-nonsense"), "");
}

#[test]
fn metrics_count_ends_denials_launches_and_what_is_live() {
    let site = Site::served(&["--max-runs", "1"]);
    site.sh(&[], "true").ok();
    site.sh(&[], "curl -s http://no.test; exit 3").fails(3, "blocked");
    site.up(&site.start("echo up; sleep 300"));
    site.start("true");
    let metrics = site.get("/metrics");
    assert_has(&metrics.head, "content-type: text/plain; version=0.0.4");
    for sample in [
        r#"pinfold_runs_total{state="succeeded",reason="exited"} 1"#,
        r#"pinfold_runs_total{state="failed",reason="exited"} 1"#,
        "pinfold_runs_live 1",
        "pinfold_runs_queued 1",
        r#"pinfold_launch_duration_seconds_bucket{le="+Inf"} 3"#,
        r#"pinfold_denials_total{kind="network"} 1"#,
        r#"pinfold_sandbox_state{state="on",backend="bwrap"} 1"#,
        r#"pinfold_sandbox_state{state="off",backend="bwrap"} 0"#,
    ] {
        assert_has(&metrics.body, &format!("\n{sample}\n"));
    }
}

#[test]
fn old_runs_are_not_counted_or_logged_again_when_the_index_is_built_anew() {
    let site = Site::served(&[]);
    site.sh(&[], "true").ok();
    let counted = r#"pinfold_runs_total{state="succeeded",reason="exited"} 1"#;
    let told = || [site.get("/metrics").body.contains(counted), site.daemon_log().contains(" succeeded")];
    assert_eq!(told(), [true; 2]);
    site.crash();
    site.command("sh").args(["-c", "rm ../pf/state/index.db*"]).done().ok();
    site.serve(&[]);
    assert_eq!((told(), &site.last()["state"]), ([false; 2], &json!("succeeded")));
}

#[test]
fn spans_go_through_the_upstream_proxy_and_wait_as_long_as_the_collector_asks() {
    use std::io::{BufRead, BufReader, Write};
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new();
    let config = format!(
        "otlp_endpoint = 'http://collector.test:4318'\nupstream_proxy = 'http://{}'",
        proxy.local_addr().unwrap()
    );
    site.configure_claude(&config, "");
    traced(&site, "01");
    let answer = |head: &str| {
        let (mut client, _) = proxy.accept().unwrap();
        let first = BufReader::new(&client).lines().next().unwrap().unwrap();
        assert_eq!(first, "POST http://collector.test:4318/v1/traces HTTP/1.1");
        let at = std::time::Instant::now();
        write!(client, "HTTP/1.1 {head}\r\ncontent-length: 0\r\n\r\n").unwrap();
        (at, client)
    };
    let (refused, _open) = answer("429 Busy\r\nretry-after: 6");
    // Longer than the pause that it makes by itself.
    assert!((answer("200 OK").0 - refused).as_secs() >= 6);
}
