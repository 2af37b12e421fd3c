//! `pinfold ui`: who may call it, and its page in a real browser.

mod browser;

use serde_json::{Value, json};

use crate::support::*;

struct Console<'a> {
    site: &'a Site,
    url: String,
    origin: String,
    token: String,
    key: String,
    _process: Running,
}

impl<'a> Console<'a> {
    fn of(site: &'a Site) -> Self {
        let process = site.pinfold(&["ui"]).begin();
        process.until_out("\n");
        let key_in =
            |said: String| Some(said.split_once("changes files: ")?.1.split_once('\n')?.0.to_owned());
        until("it prints the action key", || key_in(process.err()).is_some());
        let key = key_in(process.err()).unwrap();
        let url = process.out().trim().to_owned();
        let (origin, token) = url.split_once("/#token=").unwrap();
        Self { site, origin: origin.into(), token: token.into(), url, key, _process: process }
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

#[test]
fn starting_work_widening_a_grant_or_changing_files_needs_the_action_key_too() {
    let site = Site::served(&[]);
    site.repository();
    let (console, other) = (Console::of(&site), Console::of(&site));
    let (bearer, task) = (console.bearer(), site.task("cat >> heard", json!({})));
    let [key, wrong_key, token_as_key] =
        [&console.key, &other.key, &console.token].map(|key| format!("Action-Key: {key}"));
    task.complete();
    for (request, body, with_key) in [
        ("POST /api/runs/last/allow", r#"{"target": "never.test:443"}"#, "404 denial_not_found"),
        ("POST /api/runs/zzzz/undo", "", "404 run_not_found"),
        ("POST /api/runs/zzzz/apply", "", "404 run_not_found"),
        ("POST /api/approvals/none", r#"{"decision": "allow_always"}"#, "404 approval_not_found"),
        (
            "POST /api/approvals/none",
            r#"{"decision": "deny", "decision": "always"}"#,
            "404 approval_not_found",
        ),
        ("POST /api/tasks/last/run", "", "200 ok"),
        ("POST /api/tasks/last/follow-up", r#"{"message": "more"}"#, "200 ok"),
        ("POST /api/tasks/last/request-changes", r#"{"note": "other"}"#, "200 ok"),
        ("POST /api/tasks/last/commit", "", "200 ok"),
        ("POST /api/tasks/last/sync", "", "200 ok"),
        ("POST /api/tasks/last/cleanup-worktree", "", "200 ok"),
    ] {
        for headers in [&[bearer.as_str()][..], &[&bearer, &wrong_key], &[&bearer, &token_as_key]] {
            assert_eq!(console.verdict(request, headers, body), "403 wrong_key", "{request}");
        }
        assert_eq!(console.verdict(request, &[&key], body), "401 wrong_token", "{request}");
        assert_eq!(console.verdict(request, &[&bearer, &key], body), with_key, "{request}");
        task.post("/wait", json!({}));
    }
    // The key does not make the page a client like any other.
    for (request, body) in [
        (
            "POST /api/tasks/last/follow-up",
            r#"{"message": "x", "policy": {"network": {"allow": ["a.test"]}}}"#,
        ),
        ("POST /api/tasks/last/run", r#"{"command": ["true"]}"#),
        ("POST /api/tasks/last/exec", ""),
        ("POST /api/runs/last/grants", ""),
        ("POST /api/runs/last/exec", ""),
    ] {
        assert_eq!(console.verdict(request, &[&bearer, &key], body), "403 not_for_console", "{request}");
    }
    assert!(!console.url.contains(&console.key));
}
