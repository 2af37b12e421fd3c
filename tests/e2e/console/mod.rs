//! `pinfold ui`: who may call it, and its page in a real browser.

use std::{env, path::PathBuf};

use serde_json::{Value, json};

use crate::support::*;

const PLAYWRIGHT: &str = "playwright-core@1.64.1";

struct Console<'a> {
    site: &'a Site,
    url: String,
    origin: String,
    token: String,
    _process: Running,
}

impl<'a> Console<'a> {
    fn of(site: &'a Site) -> Self {
        let process = site.pinfold(&["ui"]).begin();
        process.until_out("\n");
        let url = process.out().trim().to_owned();
        let (origin, token) = url.split_once("/#token=").unwrap();
        Self { site, origin: origin.into(), token: token.into(), url, _process: process }
    }

    fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    /// The whole response to a request such as `GET /`.
    fn send(&self, request: &str, headers: &[&str], body: &str) -> String {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = self.site.command("curl");
        curl.args(["-sSi", "--path-as-is", "-X", method]).arg(format!("{}{path}", self.origin));
        curl.args(headers.iter().flat_map(|header| ["-H", header]));
        curl.args((!body.is_empty()).then_some(["-d", body]).into_iter().flatten()).done().ok()
    }

    /// The status, and the code of an error.
    fn verdict(&self, request: &str, headers: &[&str], body: &str) -> String {
        let response = self.send(request, headers, body);
        let json: Value = response.split_once("\r\n\r\n").unwrap().1.parse().unwrap_or_default();
        format!("{} {}", &response[9..12], json["code"].as_str().unwrap_or("ok"))
    }
}

#[test]
fn only_its_own_page_with_the_token_is_answered() {
    let site = Site::served(&[]);
    let (console, other) = (Console::of(&site), Console::of(&site));
    let (bearer, port) = (console.bearer(), console.origin.rsplit_once(':').unwrap().1);
    for (headers, verdict) in [
        (&[bearer.as_str()][..], "200 ok"),
        (&[&bearer, &format!("Origin: {}", console.origin)], "200 ok"),
        (&[&bearer, &format!("Host: localhost:{port}")], "200 ok"),
        (&[], "401 wrong_token"),
        (&[&other.bearer()], "401 wrong_token"),
        (&[&bearer[..bearer.len() - 1]], "401 wrong_token"),
        (&[&format!("Cookie: token={}", console.token)], "401 wrong_token"),
        (&[&bearer, &format!("Host: rebound.test:{port}")], "403 wrong_host"),
        (&[&bearer, "Host: 127.0.0.1"], "403 wrong_host"),
        (&[&bearer, "Origin: http://other.test"], "403 wrong_origin"),
        (&[&bearer, "Origin: null"], "403 wrong_origin"),
        (&[&bearer, &format!("Origin: {}", other.origin)], "403 wrong_origin"),
    ] {
        assert_eq!(console.verdict("GET /api/runs", headers, ""), verdict, "{headers:?}");
    }
    let in_query = format!("GET /api/runs?token={}", console.token);
    assert_eq!(console.verdict(&in_query, &[], ""), "401 wrong_token");
    assert_eq!(console.verdict("GET /", &["Host: rebound.test"], ""), "403 wrong_host");

    let page = console.send("GET /", &[], "");
    for part in ["200 OK", "default-src 'none'; script-src 'self';", "frame-ancestors 'none'"] {
        assert_has(&page, part);
    }
    assert!(!page.contains(&console.token));
    site.cli(&["ui", "--port", port]).fails(1, "try another --port");
}

#[test]
fn it_passes_on_only_the_routes_that_the_page_needs() {
    let site = Site::served(&[]);
    let (console, id) = (Console::of(&site), site.start("sleep 300"));
    let (bearer, run) = (console.bearer(), site.body("true", Value::Null).to_string());
    for request in [
        "POST /api/runs",
        "POST /api/shutdown",
        "POST /api/drain",
        "POST /api/gc",
        "POST /api/tasks",
        "POST /api/tasks/last/run",
        "DELETE /api/tasks/last",
        "POST /api/runs/last/stdin",
        "POST /api/runs/last/signal",
        "POST /api/approvals/../runs",
        "POST /api/approvals/..%2Fruns",
        "POST /api/runs?/stop",
    ] {
        assert_eq!(console.verdict(request, &[&bearer], &run), "403 not_for_console", "{request}");
    }
    assert_eq!(site.get("/api/runs").json(200)["runs"].as_array().unwrap().len(), 1);
    let padded = |size| console.send("GET /api/runs", &[&bearer], &" ".repeat(size));
    assert_has(padded(4096), "200 OK");
    assert_has(padded(4097), "up to 4096 bytes");
    assert_eq!(console.verdict("GET /api/runs/zzzz", &[&bearer], ""), "404 run_not_found");
    assert_eq!(console.verdict(&format!("POST /api/runs/{id}/stop"), &[&bearer], ""), "200 ok");
    assert_eq!(outcome(&site.show(&id)), "stopped/stopped_by_user");
}

#[test]
fn opening_the_page_starts_a_daemon_and_its_polling_does_not() {
    let site = Site::new();
    let console = Console::of(&site);
    site.cli(&["shutdown"]).ok();
    let get = |path| console.verdict(&format!("GET {path}"), &[&console.bearer()], "");
    assert_eq!(["/api/host", "/healthz", "/api/host"].map(get), ["502 no_daemon", "200 ok", "200 ok"]);
}

fn on_path(program: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?).map(|it| it.join(program)).find(|it| it.exists());
    found.or_else(|| {
        skip(&format!("{program} is not on PATH"));
        None
    })
}

#[test]
fn in_a_browser_it_watches_stops_reads_a_diff_and_approves() {
    let (Some(chromium), Some(node)) = (on_path("chromium"), on_path("node")) else { return };
    let Some(modules) = installed_package(PLAYWRIGHT) else { return };
    let (site, origin) = (Site::with_claude(""), Origin::new());
    site.serve(&[]);
    site.repository();
    let task = site.task("echo '<b>two</b>' > a.txt", json!({}));
    task.complete();
    let long = site.start("seq 300000");
    site.wait(&long);

    // The browser's script makes the files that these two wait for.
    let ask = format!(
        "for turn in once deny run run; do until [ -e $turn ]; do sleep 0.1; done; curl -s http://ask.test:{}/; done",
        origin.port
    );
    let policy = json!({"network": {"ask": ["ask.test"], "hosts": {"ask.test": "127.0.0.1"}}});
    let asking = site.start_with(&ask, json!({"policy": policy}));
    let script = r"init; words '<img src=x onerror=alert(1)>'
        until [ -e go ]; do sleep 0.1; done
        call t1 'make test'; answer t1 false '\u001b[31mred\u001b[0m\u001b7\u001b[1C\u202eflipped\u0007'; sleep 300";
    let live = site.ask_claude(script, json!({"prompt": "go on ".repeat(100) + "to the end"}));
    let idle = site.start("sleep 300");

    let console = Console::of(&site);
    let given = json!({
        "chromium": chromium, "url": console.url, "live": live, "long": long, "task": task.id,
    });
    let mut browser = site.command(node);
    browser.env("NODE_PATH", modules).env("GIVEN", given.to_string());
    browser.arg(site.write("drive.cjs", include_str!("drive.cjs"))).done().ok();

    assert_eq!(outcome(&site.wait(&live)), "stopped/stopped_by_user");
    assert_eq!(outcome(&site.wait(&asking)), "succeeded/exited");
    let answers = site.events_of(&asking, "approval").into_iter().skip(1).step_by(2);
    let answers: Vec<_> = answers.map(|event| event["state"].clone()).collect();
    assert_eq!(answers, ["allowed_once", "denied", "allowed_for_run"]);
    assert_eq!(origin.seen().len(), 3);
    assert_eq!(outcome(&site.wait(&idle)), "stopped/stopped_by_user");
}
