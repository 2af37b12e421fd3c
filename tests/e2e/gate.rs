//! Requests to a credential's host that git would never make, and odd answers.

use crate::support::*;

const PUSH: &str = "-H 'Content-Type: application/x-git-receive-pack-request' $URL/a/git-receive-pack";
const FETCH: &str = "-H 'Content-Type: application/x-git-upload-pack-request' $URL/a/git-upload-pack";

/// Runs `script` with a credential that may read, and push `agent/*`.
fn run(site: &Site, server: &Echo, script: &str) -> String {
    site.configure(&site.authority());
    let policy = site.policy(
        "network.hosts = { 'forge.test' = '127.0.0.1' }\n\
         [credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\npush = ['refs/heads/agent/*']",
    );
    let call = r#"call() { curl -sS -H "Authorization: $T" -w ' [%{http_code}]' "$@" | tr '\n' ' '; echo; }"#;
    let script = format!("{call}; URL=https://forge.test:{}; {script}", server.port);
    site.shell(&[&policy], &script).env("T", TOKEN).done().ok()
}

fn command(capabilities: &str) -> String {
    let line = format!("{} {} refs/heads/agent/a\0{capabilities}", "0".repeat(40), "a".repeat(40));
    format!("{:04x}{line}", line.len() + 4)
}

#[test]
fn malformed_or_oversized_commands_are_refused_and_the_run_goes_on() {
    let site = Site::new();
    let server = site.echo(true);
    let cases = [
        ("zzzz".into(), "pkt-line format.  [400]"),
        ("0009hello0000".into(), "malformed.  [400]"),
        (command(""), "ends before its commands do.  [400]"),
        (command(&"a ".repeat(30_000)).repeat(18), "over 1 MiB"),
        (format!("0000{}0000", command("")), "data but no commands.  [400]"),
        (command("push-options=1") + "0000", "push options are not passed on"),
        (command("push-options\0") + "0000", "push options are not passed on"),
        ("0000".into(), "[200]"),
        (command("") + "0000", "[200]"),
    ];
    for (index, (body, _)) in cases.iter().enumerate() {
        site.write(&format!("ws/{index}"), body);
    }
    let said = run(&site, &server, &format!("for body in *; do call --data-binary @$body {PUSH}; done"));
    assert_eq!(said.lines().count(), cases.len());
    said.lines().zip(&cases).for_each(|(line, (_, expected))| assert_has(line, expected));
    assert_eq!(server.seen().len(), 2);
}

#[test]
fn a_call_to_an_api_cannot_pass_for_git() {
    let site = Site::new();
    let server = site.echo(true);
    let script = format!(
        "call -d {{}} -H 'Content-Type: application/json; a=x-git-upload-pack-request' $URL/a/git-upload-pack; \
         call -d {{}} -H 'Content-Type: application/json' {FETCH}; call -d {{}} -H 'Connection: content-type' {FETCH}; \
         call -d 0000 $URL/a/git-receive-pack; \
         call -d 0000 -H 'Upgrade: websocket' -H 'X_HTTP_Method_Override: PUT' {FETCH}"
    );
    let said = run(&site, &server, &script);
    let statuses: Vec<_> = said.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!(statuses, ["[403]", "[403]", "[403]", "[400]", "[200]"]);
    let [seen] = server.seen().try_into().unwrap();
    assert!(seen["upgrade"].is_null() && seen["x_http_method_override"].is_null(), "{seen}");
}

#[test]
fn the_real_value_is_starred_out_of_an_answer_to_a_request_without_it() {
    let site = Site::new();
    let server = site.echo(true);
    // The echo stands in for a server that has kept the value from an earlier request.
    let said = run(&site, &server, &format!("curl -sS $URL/kept/{TOKEN}"));
    assert_has(said, &format!("/kept/{}", "*".repeat(TOKEN.len())));
    assert_has(server.lines().concat(), TOKEN);
}

#[test]
fn an_answer_may_end_with_its_connection_unless_it_promised_more() {
    let site = Site::new();
    let server = site.echo(true);
    let script = "curl -s -o /dev/null $URL/release; curl -s $URL/stream; echo $?; curl -s -o /dev/null $URL/cut || echo cut";
    assert_eq!(run(&site, &server, script), "first\n0\ncut\n");
}

#[test]
fn what_curl_takes_from_a_server_it_also_gets_through_the_proxy() {
    let site = Site::new();
    for (server, scheme) in [(site.echo(true), "https"), (site.echo(false), "http")] {
        site.configure(&site.authority());
        let policy = site.policy(
            "network.hosts = { 'forge.test' = '127.0.0.1' }\n\
             [credentials.forge]\nenv = 'T'\nhosts = ['forge.test']\nallow = ['* /**']",
        );
        let script = format!(
            "call() {{ curl -s -o /dev/null -w '%{{http_code}} ' \"$@\"; }}; URL={scheme}://forge.test:{}
             call -0 $URL/old; call $URL/odd?251; call $URL/odd?252; wget -qO /dev/null $URL/a; echo $?
             truncate -s 20M big; for _ in $(seq 10); do call -T big $URL/early; done",
            server.port
        );
        let said = site.shell(&[&policy], &script).env("T", TOKEN).done().ok();
        assert_eq!(said, format!("200 200 502 0\n{}", "413 ".repeat(10)), "{scheme}");
    }
}
