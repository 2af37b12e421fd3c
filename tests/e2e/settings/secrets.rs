//! The secrets in the user's own set-up.

use serde_json::json;

use super::{agent, site_with, words};
use crate::support::*;

#[test]
fn a_secret_is_a_placeholder_where_its_host_is_known_and_otherwise_left_out() {
    for backend in ["bwrap", "landlock"] {
        let site = site_with("");
        let config = std::fs::read_to_string(site.base.join("config.toml")).unwrap();
        site.configure(&format!("{}backend = '{backend}'\n{config}", site.authority()));
        let server = site.echo(true);
        let url = format!("https://ok.test:{}/mcp", server.port);
        let servers = json!({
            "far": {"url": url, "headers": {"Authorization": "Bearer hunter2-far"}},
            "near": {"command": "srv", "args": ["--api-key", "hunter2-arg"], "env": {"DB_PASSWORD": "hunter2", "PLAIN": "kept"}},
        });
        site.write("home/.claude.json", json!({"mcpServers": servers}).to_string());
        let token = "ghp_hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
        site.write("home/.claude/commands/ship.md", format!("ship with {token}"));
        site.write("home/.claude/skills/one/run.py", format!("TOKEN = '{token}'"));

        let script = format!(
            r#"curl -so /dev/null -H "Authorization: $(grep -o 'Bearer [^"]*' ~/.claude.json)" {url}
               grep -o kept ~/.claude.json; cat ~/.claude/commands/ship.md; echo; env | grep hunter2
               grep -Rs hunter2 ~/ {0}/.claude/commands {0}/.claude/skills {0}/.claude.json; true"#,
            site.home.display()
        );
        let pin = site.policy("network.hosts = { 'ok.test' = '127.0.0.1' }");
        let done = agent(&site, &[&pin], "claude", &script).done();
        for warning in [
            "mcpServers.near.env.DB_PASSWORD",
            "mcpServers.near.args",
            "ship.md",
            "run.py",
            "--allow-host ok.test",
        ] {
            assert_has(&done.err, warning);
        }
        assert!(server.seen().is_empty() && !done.err.contains("hunter2"), "{}", done.err);
        let seen = agent(&site, &[&pin, "--allow-host", "ok.test"], "claude", &script).done().ok();
        assert_eq!(words(seen), "kept ship with pinfold_left_out");
        assert_eq!(server.seen()[0]["authorization"], "Bearer hunter2-far");
        let script = "grep -o 'DB_PASSWORD.*\"' ~/.claude.json";
        assert_has(agent(&site, &["-e", "DB_PASSWORD=given"], "claude", script).done().ok(), "given");
    }
}

#[test]
fn a_key_in_the_settings_is_the_clis_credential_and_goes_to_their_provider() {
    let site = Site::new();
    let program = site.script("cli/agent", "#!/bin/sh\nexec sh -s\n");
    site.configure(&format!("{}[adapters.gemini]\nprogram = {program:?}\nstream = 'text'", site.authority()));
    let server = site.echo(true);
    let pin = site.policy("[network]\nallow = ['ok.test']\nhosts = { 'ok.test' = '127.0.0.1' }");
    let script = r#". ~/.gemini/.env; echo $GEMINI_API_KEY; curl -so /dev/null -H "Authorization: $GEMINI_API_KEY" $GOOGLE_GEMINI_BASE_URL"#;
    let run = || agent(&site, &[&pin], "gemini", script);
    let base_url = format!("# mine\r\nGOOGLE_GEMINI_BASE_URL=https://ok.test:{}\r\n", server.port);
    site.write("home/.gemini/.env", &base_url);
    run().done().fails(125, "gemini has no credential");
    assert_has(run().env("GEMINI_API_KEY", "from-the-caller").done().ok(), "placeholder");
    site.write("home/.gemini/.env", base_url + "export GEMINI_API_KEY=\"from-the-file\"\r\n");
    assert_has(run().done().ok(), "placeholder");
    let sent: Vec<_> = server.seen().iter().map(|request| request["authorization"].clone()).collect();
    assert_eq!(sent, ["from-the-caller", "from-the-file"]);
}
