//! Saying why a run failed, and what would mend it.

use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn check(site: &Site, id: &str, (class, summary, remedy): (&str, &str, &str)) -> Value {
    site.wait(id);
    let why = site.get(&format!("/api/runs/{id}/why")).json(200);
    assert_eq!(why["class"], class, "{why}");
    assert_has(why["summary"].as_str().unwrap(), summary);
    assert_has(why["remedy"].as_str().unwrap_or_default(), remedy);
    let events = site.events(id);
    let evidence = why["evidence"].as_array().unwrap();
    assert!(
        evidence.iter().all(|event| events.contains(event)) && (class == "none" || !evidence.is_empty()),
        "{why}"
    );
    why
}

#[test]
fn each_failure_of_a_command_has_its_class_and_remedy() {
    let site = Site::served(&[]);
    let (secret, outside) = (site.write("outside/data", "x"), site.outside.display());
    site.write("ws/.env", "x");
    let (limits, none) = (|limits: Value| json!({"policy": {"limits": limits}}), Value::Null);
    let (read, write) = (format!("files.read = [\"{secret}\"]"), format!("--write {outside}"));
    let env = "environment";
    let cases = [
        (
            "curl -sf http://pkg.test/".into(),
            none.clone(),
            (env, "blocked pkg.test:80", "network.allow = [\"pkg.test:80\"]"),
        ),
        (
            "curl -sf http://ad.test/".into(),
            json!({"policy": {"network": {"deny": ["ad.test"]}}}),
            (env, "network.deny", "remove \"ad.test\""),
        ),
        (
            "curl -sf http://a.test/".into(),
            json!({"policy": {"network": {"mode": "none"}}}),
            (env, "network.mode", "allowlist"),
        ),
        (format!("cat {secret}"), none.clone(), (env, "inferred", &*read)),
        (format!("echo x > {outside}/new"), none.clone(), (env, "outside/new", &*write)),
        ("touch made".into(), json!({"mode": "plan"}), (env, "from plan", "--write")),
        (
            "cat .env".into(),
            json!({"policy": {"files": {"deny": [".env"]}}}),
            (env, ".env", "remove the deny"),
        ),
        ("no-such-tool".into(), none.clone(), (env, "no-such-tool was not found", "install no-such-tool")),
        ("true".into(), json!({"command": ["no-such-program"]}), (env, "command not found", "--read")),
        ("true".into(), json!({"cwd": "/absent"}), (env, "as the workspace", "pinfold policy show")),
        (
            "sleep 302".into(),
            json!({"quietTimeoutMs": 1000}),
            (env, "`sleep 302` was blocked on a timer", "limits.quiet = \"2s\""),
        ),
        ("cat".into(), json!({"timeoutMs": 1000, "openStdin": true}), (env, "wall limit", "close its stdin")),
        ("yes".into(), limits(json!({"output": "1MiB"})), (env, "output limit", "limits.output = \"2MiB\"")),
        (
            "tail /dev/zero".into(),
            limits(json!({"memory": "64MiB"})),
            (env, "memory limit", "limits.memory = \"128MiB\""),
        ),
        (
            "for i in $(seq 20); do sleep 9 & done; wait".into(),
            limits(json!({"processes": 5})),
            (env, "processes", "limits.processes = 10"),
        ),
        ("kill -9 $$".into(), none.clone(), ("unknown", "SIGKILL", "out-of-memory")),
        ("kill -SEGV $$".into(), none.clone(), ("unknown", "died of SIGSEGV", "pinfold logs")),
        ("echo oops >&2; exit 3".into(), none.clone(), ("unknown", "exited with 3", "pinfold logs")),
        // Neither would work outside the sandbox either.
        (format!("cat {outside}/absent absent"), none.clone(), ("unknown", "exited with 1", "")),
        ("curl -s http://pkg.test/".into(), none.clone(), ("none", "succeeded", "")),
    ];
    for (script, fields, expected) in cases {
        let why = check(&site, &site.start_with(&script, fields), expected);
        assert_eq!(
            why["inferred"] == true,
            why["evidence"][0]["kind"] == "file" || script == "no-such-tool",
            "{why}"
        );
    }
}

#[test]
fn each_failure_of_an_agent_has_its_class_and_remedy() {
    let site = Site::with_claude("");
    let (env, side) = ("environment", "curl -s http://statsig.anthropic.com/ > /dev/null;");
    let looping = "for i in $(seq 20); do call t$i ls; answer t$i true no; done; sleep 300";
    let cases = [
        (
            "error 'API Error: 401 invalid x-api-key'; exit 1".into(),
            (env, "no credential that", "pinfold login claude"),
        ),
        ("echo Could not load credentials >&2".into(), (env, "no credential that", "pinfold login claude")),
        ("echo Loaded cached credentials >&2".into(), ("reasoning", "without giving a result", "--resume")),
        ("error 'API Error: 429 slow down'".into(), (env, "rate limit", "--resume")),
        ("error 'API Error: 400 no such model'".into(), (env, "request refused", "--model")),
        ("error 'Prompt is too long'".into(), (env, "context", "smaller task")),
        (
            r#"say '{"type":"result","subtype":"error_max_turns","is_error":true}'"#.into(),
            (env, "a limit of its own", "raise the limit"),
        ),
        ("while :; do retry; sleep 0.2; done".into(), (env, "HTTP 500", "provider's status")),
        (
            "curl -s http://model.test/; while :; do retry; sleep 0.2; done".into(),
            (env, "blocked model.test", "--allow-host model.test"),
        ),
        (
            "call t1 jq; answer t1 true 'bash: jq: command not found'".into(),
            (env, "jq was not found", "install jq"),
        ),
        ("call t1 'make all'; sleep 300".into(), (env, "in the call Bash: make all", "--quiet-timeout")),
        (format!("curl -s http://pkg.test/; {looping}"), (env, "blocked pkg.test", "pkg.test")),
        (looping.into(), ("reasoning", "again and again", "limits.loop")),
        ("words hm".into(), ("reasoning", "without giving a result", "--resume")),
        (format!("{side} retry; words hm"), ("reasoning", "without giving a result", "--resume")),
        (
            format!("{side} call t1 'curl statsig.anthropic.com'; answer t1 true 403"),
            (env, "blocked statsig", "--allow-host"),
        ),
        (
            "call t1 'git psuh'; answer t1 true 'not a git command'; error 'gave up'".into(),
            ("tool_misuse", "git psuh", "right command"),
        ),
        (
            "call t1 ''; answer t1 true 'InputValidationError: command is required'".into(),
            ("tool_misuse", "did not fit", "--model"),
        ),
        ("echo error: unknown option -x >&2; exit 1".into(), (env, "its arguments", "claude --help")),
        (
            r#"say '{"type":"system","subtype":"api_retry","error":"unknown","error_status":null}'; exit 1"#
                .into(),
            (env, "cannot reach its provider", "--allow-host 127.0.0.1"),
        ),
        (
            "curl -s http://pkg.test/; error 'unrelated'".into(),
            (env, "then reported \"unrelated", "pkg.test"),
        ),
        ("error 'Reached maximum budget ($1)'".into(), (env, "what it may spend", "--max-budget-usd")),
        ("sleep 300 | cat".into(), (env, "waiting for its model", "provider's status")),
        (
            r#"say '{"type":"system","subtype":"init","mcp_servers":[{"name":"db","status":"failed"}]}'
               call t1 query; answer t1 true 'No such tool available: mcp__db__query'"#
                .into(),
            (env, "the MCP server db, which failed", "server's command"),
        ),
        ("error 'something odd'".into(), ("unknown", "something odd", "pinfold logs")),
    ];
    for (script, expected) in cases {
        check(&site, &site.ask_claude(&format!("init; {script}"), json!({"quietTimeoutMs": 3000})), expected);
    }
}

#[test]
fn a_live_run_is_explained_too() {
    let site = Site::served(&[]);
    let [fine, blocked] =
        ["true", "curl -s http://pkg.test/"].map(|first| site.start(&format!("{first}; echo up; sleep 300")));
    [&fine, &blocked].into_iter().for_each(|id| drop(site.up(id)));
    assert_eq!(site.cli(&["why", &fine, "--json"]).json()["class"], "none");
    let told = site.cli(&["why", &blocked]).ok();
    for part in ["class   environment", "--allow-host pkg.test", "denied    pkg.test:80 (curl"] {
        assert_has(&told, part);
    }
}

#[test]
fn the_suggested_policy_lets_the_run_through_and_is_not_applied() {
    for site in Site::bwrap_and_landlock() {
        let (origin, data) = (Origin::new(), site.write("outside/a[1]*", "data"));
        std::fs::create_dir(site.root.join("out")).unwrap();
        let (out, pins) = (site.root.join("out/new"), site.allowing_ok(""));
        let script =
            format!("cat '{data}'; curl -sf http://no.test:{}/; echo x > {}", origin.port, out.display());
        assert_eq!(site.sh(&[&pins], &script).out, "");
        let suggested = site.cli(&["policy", "suggest", "last"]).ok();
        assert_has(&suggested, &format!("allow = [\"no.test:{}\"]", origin.port));
        assert!(site.sh(&[&pins], &script).out.is_empty() && !out.exists());
        assert_eq!(site.sh(&[&pins, &site.policy(suggested)], &script).ok(), "datahello");
        assert_eq!((out.exists(), &*site.cli(&["policy", "suggest", "last"]).ok()), (true, ""));
    }
}

/// A protected directory that holds this gets no private copy, and so is read-only.
fn too_large_to_copy() -> Vec<u8> {
    vec![0; 17 << 20]
}

#[test]
fn the_remedy_for_a_file_in_a_protected_directory_lifts_the_directory() {
    let site = Site::served(&[]);
    site.write("ws/.vscode/a", too_large_to_copy());
    check(&site, &site.start("rm .vscode/a"), ("environment", ".vscode/a", "/.vscode, or in a policy"));
    site.sh(&[&site.policy(site.cli(&["policy", "suggest", "last"]).ok())], "rm .vscode/a").ok();
}

#[test]
fn a_repository_above_the_workspace_is_named_as_the_cause() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write("ws/part/file", "");
        assert_eq!(site.sh(&["-C", "part"], "git status").code, 128);
        check(&site, "last", ("environment", "no repository", "run from its top"));
    }
}

#[test]
fn the_hosts_whole_tmp_is_not_suggested_for_one_temporary_file() {
    let site = Site::served(&["--backend=landlock"]);
    let why = check(
        &site,
        &site.start("mkdir /tmp/.own-$PINFOLD_RUN_ID"),
        ("environment", "/tmp/.own-", "use $TMPDIR"),
    );
    assert!(!why["policy"].to_string().contains("/tmp"), "{why}");
}

#[test]
fn a_run_that_succeeded_is_told_what_was_blocked_and_how_to_allow_it() {
    let site = Site::served(&[]);
    let origin = Origin::new();
    let script = format!("curl -s http://ok.test:{}/; true", origin.port);
    site.sh(&[], &script).ok();
    let summary = format!("the run succeeded, but the policy blocked ok.test:{}", origin.port);
    let flag = format!("--allow-host ok.test:{}", origin.port);
    let why = site.get("/api/runs/last/why").json(200);
    assert_eq!(why["class"], "none", "{why}");
    assert_has(why["summary"].as_str().unwrap(), &summary);
    assert_has(why["remedy"].as_str().unwrap(), &flag);
    assert_eq!(why["evidence"][0]["target"], format!("ok.test:{}", origin.port), "{why}");
    let printed = site.cli(&["why", "last"]).ok();
    assert_has(&printed, &summary);
    assert_has(&printed, &flag);

    assert_eq!(site.sh(&[&site.allowing_ok("")], &script).ok(), "hello");
    let why = site.get("/api/runs/last/why").json(200);
    assert_eq!(why["summary"], "the run succeeded");
    assert_eq!(why["remedy"], Value::Null);
}

#[test]
fn a_blocked_path_is_said_to_be_protected_denied_read_only_or_not_granted() {
    let site = Site::served(&[]);
    site.write("ws/.vscode/a", too_large_to_copy());
    site.write("ws/.env", "x");
    let outside = site.write("outside/data", "x");
    let read_outside = format!("cat {outside}");
    let cases: [(&[&str], &str, &str); 4] = [
        (&[], "rm .vscode/a", "/.vscode is protected against writes, by a built-in rule from base)"),
        (&["--deny=.env"], "cat .env", "/.env is denied, by a rule from the request)"),
        (&["--mode=plan"], "touch made", "/ws is read-only, by a built-in rule from plan)"),
        (&[], &read_outside, "/outside/data (no rule grants it)"),
    ];
    for (flags, script, reason) in cases {
        assert_ne!(site.sh(flags, script).code, 0, "{script}");
        assert_has(site.cli(&["why", "last"]).ok(), reason);
    }
}

#[test]
fn a_server_on_the_hosts_loopback_or_socket_gets_the_rule_that_reaches_it() {
    for site in Site::bwrap_and_landlock() {
        let origin = Origin::new();
        let (fetch, host) =
            (format!("curl -sS http://localhost:{}/", origin.port), format!("localhost:{}", origin.port));
        assert_eq!(site.sh(&[], &fetch).code, 7);
        check(&site, "last", ("environment", "host's localhost", &format!("--allow-host {host}")));
        assert_eq!(site.sh(&["--allow-host", &host], &fetch).ok(), "hello");

        let socket = site.outside.join("db");
        let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let connect = format!(
            "import socket, sys\ntry: socket.socket(socket.AF_UNIX).connect({socket:?})\n\
             except OSError as error: sys.exit('socket {socket:?} failed: ' + error.strerror)"
        );
        assert_eq!(site.python(&[], &connect).code, 1);
        check(&site, "last", ("environment", "outside/db", &format!("network.sockets = [{socket:?}]")));
        site.python(&[&site.policy(site.cli(&["policy", "suggest", "last"]).ok())], &connect).ok();
    }
}

#[test]
fn an_error_that_comes_byte_by_byte_is_read_whole() {
    let site = Site::new();
    let script = "import os, time\nfor byte in b'Failed to connect to localhost port 5544: the server does not answer at all\\n':\n \
                  os.write(2, bytes([byte])); time.sleep(0.005)\nexit(7)";
    assert_eq!(site.python(&[], script).code, 7);
    check(&site, "last", ("environment", "host's localhost", "--allow-host localhost:5544"));
}

#[test]
fn an_error_of_ssh_is_traced_to_the_hidden_file() {
    for site in Site::bwrap_and_landlock() {
        let config = site.write("home/.ssh/config", "Host box\n  HostName forge.test\n");
        let known = site.write("home/.ssh/known_hosts", "known\n");
        for script in ["ssh box", "git ls-remote box:app"] {
            assert_ne!(site.sh(&[], script).code, 0);
            check(&site, "last", ("environment", "blocked box", &format!("--read {config}")));
        }
        assert_eq!(site.sh(&[], "ssh other.test").code, 255);
        assert!(!site.cli(&["why", "last"]).ok().contains("--read"));

        let unknown = "echo Host key verification failed. >&2; cat ~/.ssh/known_hosts2 2>/dev/null";
        assert_eq!(site.sh(&[], unknown).code, 1);
        check(&site, "last", ("environment", "known hosts", &format!("--read {known}")));
        assert_eq!(site.sh(&["--read", &known], unknown).ok(), "known\n");
        assert_eq!(site.sh(&[], "ls ~/.ssh").ok(), "");
    }
}
