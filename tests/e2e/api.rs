//! The API for runs.

use serde_json::{Value, json};

use crate::support::*;

fn ids(page: &Value) -> Vec<&str> {
    page["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn health_says_nothing_of_the_sandbox_and_host_says_all() {
    let site = Site::served(&[]);
    let health = site.get("/healthz").json(200);
    let fields: Vec<_> = health.as_object().unwrap().keys().cloned().collect();
    assert_eq!(
        fields.join(" "),
        "apiVersion connections gitSha name schemaVersion serverId status uptimeSeconds version"
    );
    let host = site.get("/api/host").json(200);
    assert_eq!(
        json!([host["pid"], host["sandbox"]["state"], host["sandbox"]["backend"]]),
        json!([site.daemon_pid(), "on", "bwrap"])
    );
    assert_eq!(host["sandbox"]["gaps"], if is_root() { json!(["root_user"]) } else { json!([]) });
    site.crash();
    site.serve(&[]);
    assert_eq!(site.get("/healthz").json(200)["serverId"], health["serverId"]);
}

#[test]
fn a_run_has_every_field_and_the_hosts_pid() {
    let (site, sleeper) = (Site::served(&[]), Sleeper::new());
    let id = site.start_with(&format!("echo up; exec {sleeper}"), json!({"labels": {"team": "a"}}));
    until("it sleeps", || sleeper.count() == 1);
    let run = site.up(&id);
    let fields = "id state reason exitCode signal pid command cwd user adapter agent mode createdAt startedAt lastOutputAt \
                  endedAt durationMs stoppedBy sandbox denials resources usage sessionId result labels limits";
    assert_eq!(fields.split(' ').find(|field| run.get(field).is_none()), None);
    assert_eq!(
        std::fs::read_to_string(format!("/proc/{}/cmdline", run["pid"])).unwrap(),
        format!("{sleeper} ").replace(' ', "\0")
    );
    assert_eq!(site.show(&id[..6].to_uppercase())["id"], id);
}

#[test]
fn an_idempotency_key_makes_one_run_even_in_a_race_or_across_a_crash() {
    let site = Site::served(&[]);
    let body = site.body("echo x >> count", json!({"env": {"A": "1"}})).to_string();
    let racing: Vec<_> = (0..8)
        .map(|_| site.curl("/api/runs").args(["-H", "Idempotency-Key: k", "-d", &body]).begin())
        .collect();
    let made: Vec<_> = racing.into_iter().map(|curl| curl.finish().json()["id"].clone()).collect();
    assert!(made.iter().all(|id| id.is_string() && *id == made[0]), "{made:?}");
    site.wait("last");
    site.crash();
    site.serve(&[]);
    let again = |body: &str| site.request("POST", "/api/runs", &["Idempotency-Key: k"], body.as_bytes());
    assert_eq!((&again(&body).json(201)["id"], site.read("count").unwrap()), (&made[0], "x\n".into()));
    again(&body.replace("\"1\"", "\"2\"")).error(409, "idempotency_conflict");
}

#[test]
fn runs_are_listed_newest_first_in_pages_and_by_filter() {
    let site = Site::served(&[]);
    let start = |script, team| site.start_with(script, json!({"labels": {"team": team}}));
    let [good, live, bad] = [start("true", "a"), start("sleep 300", "a"), start("false", "b c")];
    let user = [&good, &bad].map(|id| site.wait(id))[0]["user"].as_str().unwrap().to_owned();
    until("it starts", || site.show(&live)["state"] == "running");
    let list = |query: &str| site.get(&format!("/api/runs?{query}")).json(200);
    let first = list("limit=2");
    let second = list(&format!("limit=2&after={}", first["next"]));
    assert_eq!(
        (ids(&first), ids(&second), &second["next"]),
        (vec![&*bad, &live], vec![&*good], &Value::Null)
    );
    assert_eq!(ids(&list("state=running,failed")), [&bad, &live]);
    assert_eq!(ids(&list("label=team=a")), [&live, &good]);
    assert_eq!(ids(&list(&format!("label=team%3Db+c&label=team&user={user}"))), [&bad]);
    assert!(ids(&list("user=someone-else")).is_empty() && ids(&list("label=other")).is_empty());
}

#[test]
fn events_are_the_same_paged_followed_and_as_sse_from_any_point() {
    let site = Site::served(&[]);
    let id =
        site.start_with("echo one; read go; echo two >&2; sleep 0.1; echo three", json!({"openStdin": true}));
    let path = format!("/api/runs/{id}/events");
    let live = site.curl(&format!("{path}?follow=true")).begin();
    live.until_out("one");
    site.post(&format!("/api/runs/{id}/stdin"), "\n").json(200);
    let events = lines(&live.finish().ok());
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(
        json!([events[0]["type"], events.last().unwrap()["type"], events.last().unwrap()["state"]]),
        json!(["started", "ended", "succeeded"])
    );

    for after in 0..=events.len() + 1 {
        let rest = events.get(after..).unwrap_or_default();
        let page = site.get(&format!("{path}?after={after}&limit=2")).json(200);
        assert_eq!(page, json!({"events": rest[..rest.len().min(2)], "next": after + rest.len().min(2)}));
        assert_eq!(lines(&site.get(&format!("{path}?follow=true&after={after}")).body), rest);
        let sse = site.request(
            "GET",
            &format!("{path}?follow=true"),
            &["Accept: text/event-stream", &format!("Last-Event-ID: {after}")],
            b"",
        );
        assert_has(&sse.head, "content-type: text/event-stream");
        let field = |name| {
            sse.body
                .lines()
                .filter_map(|line| line.strip_prefix(name))
                .map(|value| value.parse().unwrap())
                .collect::<Vec<Value>>()
        };
        assert_eq!(
            (field("id: "), &*field("data: ")),
            (rest.iter().map(|event| event["seq"].clone()).collect(), rest)
        );
    }
}

#[test]
fn one_stream_tells_of_every_run_and_resumes_after_a_crash() {
    let site = Site::served(&[]);
    let stream = site.curl("/api/events?follow=true").begin();
    let first = site.start("exit 3");
    stream.until_out("\"ended\"");
    let seen = lines(&stream.out());
    let told: Vec<_> =
        seen.iter().map(|event| json!([event["runId"], event["type"], event["exitCode"]])).collect();
    assert_eq!(json!(told), json!([[first, "queued", null], [first, "started", null], [first, "ended", 3]]));

    let second = site.start("echo up; until test -e go; do sleep 0.05; done");
    let keeper = ancestor(&site.up(&second), "pinfold-keeper");
    site.crash();
    site.write("ws/go", "");
    until("it ends unseen", || !is_alive(keeper));
    site.serve(&[]);
    let rest = site.get(&format!("/api/events?after={}", seen[2]["cursor"])).json(200);
    let told: Vec<_> = rest["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| json!([event["runId"], event["state"]]))
        .collect();
    assert_eq!(json!(told), json!([[second, "queued"], [second, "running"], [second, "succeeded"]]));
}

#[test]
fn stdin_takes_bytes_in_order_and_a_repeat_only_once() {
    let site = Site::served(&[]);
    let id = site.start_with("cat; echo closed; sleep 300", json!({"stdin": "0", "openStdin": true}));
    let send =
        |query: &str, bytes: &[u8]| site.request("POST", &format!("/api/runs/{id}/stdin{query}"), &[], bytes);
    send("", b"a\xff").json(200);
    send("?offset=0", b"a\xffb").json(200);
    send("?offset=9", b"x").error(409, "stdin_gap");
    send("?close=true", b"c").json(200);
    until("it has all", || output_of(&site.events(&id)) == b"0a\xffbcclosed\n");
    send("", b"late").error(409, "stdin_closed");
    site.post(&format!("/api/runs/{}/stdin", site.start("sleep 300")), "x").error(409, "stdin_closed");
}

#[test]
fn a_signal_reaches_the_agent() {
    let site = Site::served(&[]);
    let id = site.start("trap 'echo usr1' USR1; sleep 300 & echo up; while kill -0 $!; do wait; done");
    let signal = |name| site.post(&format!("/api/runs/{id}/signal"), json!({"signal": name}));
    site.up(&id);
    signal("SIGUSR1").json(200);
    until("it is handled", || output_of(&site.events(&id)) == b"up\nusr1\n");
    assert_has(signal("SIGNOPE").error(400, "invalid_request"), "not a signal");
    signal("KILL").json(200);
    assert_eq!(site.wait(&id)["signal"], "SIGKILL");
    signal("SIGINT").error(409, "run_ended");
}

#[test]
fn extending_a_run_moves_its_deadlines() {
    let site = Site::served(&[]);
    let [extended, plain] =
        [(); 2].map(|()| site.start_with("sleep 300", json!({"timeoutMs": 4000, "quietTimeoutMs": 5000})));
    let extend = |id: &str, body: Value| site.post(&format!("/api/runs/{id}/extend"), body);
    let limits =
        &extend(&extended, json!({"timeoutMs": 300_000, "quietTimeoutMs": 200_000})).json(200)["limits"];
    assert_eq!(json!([limits["timeoutMs"], limits["quietTimeoutMs"]]), json!([304_000, 205_000]));
    assert_eq!(
        (&*outcome(&site.wait(&plain)), &*outcome(&site.show(&extended))),
        ("timed_out/wall_timeout", "running/")
    );
    assert_has(site.cli(&["extend", &extended, "--timeout", "56s"]).ok(), "wall limit 6m");
    extend(&extended, json!({})).error(400, "invalid_request");
    extend(&plain, json!({"timeoutMs": 1})).error(409, "run_ended");
}

#[test]
fn stop_all_ends_live_and_queued_runs_and_starts_none() {
    let site = Site::served(&["--max-runs", "1"]);
    let made = [site.start("echo up; sleep 300"), site.start("touch ran")];
    site.up(&made[0]);
    site.post("/api/runs/stop?state=running", "").error(400, "invalid_request");
    let stopped = site.post("/api/runs/stop", "").json(200);
    assert_eq!((ids(&stopped), site.read("ran")), (vec![&*made[1], &made[0]], None));
    assert!(made.iter().all(|id| outcome(&site.show(id)) == "stopped/stopped_by_user"));
}

#[test]
fn the_typed_client_drives_a_run() {
    use pinfold::{client::Client, model::*};
    let site = Site::served(&[]);
    let client = Client::new(&site.socket);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let request = RunRequest {
            cwd: site.ws.clone(),
            command: vec!["cat".into()],
            open_stdin: true,
            ..Default::default()
        };
        let run = client.create(&request).await.unwrap();
        client.send_stdin(&run, "hi".into(), 0, true).await.unwrap();
        assert_eq!(client.wait("last").await.unwrap().state, State::Succeeded);
        assert_eq!(
            client.events(&run.id, 1).await.unwrap().events[0].kind,
            EventKind::Stdout(Chunk("hi".into()))
        );
        assert_eq!(client.lifecycle(0).await.unwrap().events.len(), 3);
        assert!(client.get("../../healthz").await.unwrap_err().has_code("run_not_found"));
    });
}

#[test]
fn the_steps_in_the_manual_work() {
    let site = Site::served(&[]);
    let steps = include_str!("../../docs/api.md").split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    // The stop must not overtake the echo.
    let echoed = "until api /api/runs/last/events | grep -q hello; do sleep 0.05; done\n# 4.";
    let script = steps.replace("curl -sS", "curl -sS --fail-with-body").replace("# 4.", echoed);
    let said = site.command("sh").args(["-ec", &script]).env("PINFOLD_SOCKET", &site.socket).done().ok();
    for part in [r#""text":"hello""#, "stopped_by_user", r#""snippet":"hello""#] {
        assert_has(&said, part);
    }
}
