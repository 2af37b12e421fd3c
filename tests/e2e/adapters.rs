//! Starting adapters and named agents, with a script in place of the CLI.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_turn_becomes_events_a_result_and_readable_progress() {
    let site = Site::with_claude("");
    site.claude_does(
        r#"cat > prompt; echo "$@" > args; init; words 'I will look'; echo 'not json'; say '[1]'; say '{"type":7}'
           call t1 'ls \u001b[2J'; answer t1 true 'Exit code 2'; words 'all done'; result 'all done'"#,
    );
    let done = site.cli(&["run", "--model", "m1", "claude", "two\nlines", "--", "--max-turns", "3"]);
    let changed = format!("pinfold: changed 2 files; pinfold diff {}\n", site.last()["id"].as_str().unwrap());
    assert_eq!(
        done.err,
        "I will look\n> Bash: ls \\u{1b}[2J\n  failed with 2: Exit code 2\n".to_owned() + &changed
    );
    assert_eq!((&*done.ok(), &*site.read("prompt").unwrap()), ("all done\n", "two\nlines"));
    assert_has(site.read("args").unwrap(), "--model m1 --max-turns 3");
    let run = site.last();
    assert_eq!(
        (&run["result"], &run["sessionId"], &run["model"]),
        (&json!("all done"), &json!("s1"), &json!("m1"))
    );
    assert_eq!(
        run["usage"],
        json!({"inputTokens": 100, "cachedInputTokens": 0, "outputTokens": 7, "costUsd": 0.5})
    );
    let events = site.events(run["id"].as_str().unwrap());
    let kinds: Vec<_> = events
        .iter()
        .filter_map(|event| event["type"].as_str())
        .filter(|kind| !["stdout", "checkpoint"].contains(kind))
        .collect();
    assert_eq!(
        kinds.join(" "),
        "started session message tool_started tool_finished message usage result ended"
    );
    assert_has(String::from_utf8(output_of(&events)).unwrap(), "not json\n");

    site.pinfold(&["run", "claude"]).fed(b"from a pipe").ok();
    assert_eq!(site.read("prompt").unwrap(), "from a pipe");
}

#[test]
fn a_success_takes_both_exit_zero_and_a_result() {
    let site = Site::with_claude("");
    let cases = [
        ("init; result ok", "succeeded/exited", 0),
        (
            "init; head -c 9000000 /dev/zero | tr '\\0' x; echo; result ok | tr -d '\\n'",
            "succeeded/exited",
            0,
        ),
        ("init", "failed/no_result", 1),
        ("init; result ok; call t1 more", "failed/no_result", 1),
        ("init; error broke", "failed/agent_error", 1),
        ("init; error broke; exit 144", "failed/agent_error", 144),
        ("init; result ok; exit 3", "failed/exited", 3),
        ("init; result ok; kill -9 $$", "failed/signaled", 137),
        ("init; result ok; while :; do retry; sleep 0.2; done", "succeeded/exited", 0),
        ("init; error broke; sleep 300", "failed/agent_error", 143),
    ];
    for (script, expected, code) in cases {
        site.claude_does(script);
        let done = site.cli(&["run", "--quiet-timeout=20s", "claude", "go"]);
        assert_eq!(
            (&*outcome(&site.last()), done.code, site.cli(&["wait", "last"]).code),
            (expected, code, code),
            "{script}"
        );
    }
}

#[test]
fn what_is_missing_is_named_with_its_remedy() {
    let site = Site::new();
    let path = format!("{}:/usr/bin:/bin", site.root.join("cli").display());
    let run = |key: &str| {
        site.pinfold(&["run", "claude", "go"]).env("PATH", &path).env("ANTHROPIC_API_KEY", key).done()
    };
    run("k").fails(127, "install it with `npm install -g @anthropic-ai/claude-code`");
    site.claude_does(r#"[ "$1" = auth ] && { mkdir -p ~/.claude; echo > ~/.claude/.credentials.json; exit; }; result "$ANTHROPIC_API_KEY""#);
    run("").fails(125, "set ANTHROPIC_API_KEY, or sign in with `pinfold login claude`");
    assert_has(run("mine").ok(), "placeholder");
    site.pinfold(&["login", "claude"]).env("PATH", &path).current_dir(&site.home).done().ok();
    run("").ok();
    assert!(!site.home.join(".claude").exists());
    site.cli(&["run", "acp", "go"]).fails(125, "set `program` and `args` under [adapters.acp]");
    site.cli(&["run", "cluade", "go"]).fails(125, "did you mean \"claude\"?");
    site.cli(&["run", "claude", "fix", "it"]).fails(125, "put quotes around it");
}

#[test]
fn a_variable_of_the_config_that_shadows_the_callers_is_pointed_out() {
    let site = Site::with_claude("credentials = {}");
    site.claude_does(r#"result "$ANTHROPIC_API_KEY""#);
    let run = |flags: &[&str]| {
        site.pinfold(&[&["run"], flags, &["claude", "go"]].concat()).env("ANTHROPIC_API_KEY", "mine").done()
    };
    let (shadowed, own) = (run(&[]), run(&["-e", "ANTHROPIC_API_KEY"]));
    assert_has(&shadowed.err, "sets ANTHROPIC_API_KEY, which shadows yours");
    assert_eq!((&*shadowed.out, &*own.out, &*own.err), ("dummy\n", "mine\n", ""));
}

#[test]
fn the_installation_is_readable_and_nothing_else_beside_it() {
    for site in Site::bwrap_and_landlock() {
        let secret = site.write("home/notes", "marker");
        site.write("home/npm/node_modules/helper/data", "found");
        site.script(
            "home/npm/node_modules/cli/run",
            &format!("#!/bin/sh\ncat {}/npm/node_modules/helper/data {secret}; true", site.home.display()),
        );
        std::os::unix::fs::symlink("npm/node_modules/cli/run", site.home.join("tool")).unwrap();
        let backend = if site.is_landlock() { "landlock" } else { "bwrap" };
        site.cli(&["shutdown"]).ok();
        site.configure(&format!("backend = '{backend}'\nadapters.mine.program = '~/tool'"));
        assert_eq!(site.cli(&["run", "mine", "go"]).ok(), "found");
        assert_eq!(site.last()["result"], "found");
        assert_eq!(site.cli(&["run", "--read", &secret, "mine", "go"]).ok(), "foundmarker");
    }
}

#[test]
fn settings_in_the_private_home_are_protected() {
    let script = "cd ~/../../../adapter-claude; echo evil > .claude/settings.json; echo evil > .claude/hooks/h; echo fine > .claude/notes
                  mv .claude old; result \"$(cat */settings.json .claude/settings.json .claude/notes | xargs)\"";
    let site = Site::with_claude("");
    assert_eq!(site.wait(&site.ask_claude(script, Value::Null))["result"], "{}fine");
    let site = Site::new();
    site.configure_claude("backend = 'landlock'", "");
    let run = site.wait(&site.ask_claude(script, Value::Null));
    assert!(run["result"] == "evil" && has_gap(&run, "protect"), "{run}");
    assert_has(run["tampered"].to_string(), ".claude/settings.json");
}

#[test]
fn a_cli_keeps_its_own_guards_when_the_sandbox_is_off() {
    for (config, skips) in [("", true), ("sandbox = 'off'", false)] {
        let site = Site::new();
        site.configure_claude(config, "");
        site.wait(&site.ask_claude("echo \"$@\" > args", Value::Null));
        assert_eq!(site.read("args").unwrap().contains("--dangerously-skip-permissions"), skips);
    }
}

#[test]
fn mcp_servers_reach_the_cli_and_their_values_are_not_kept() {
    let site = Site::with_claude("");
    let script = r#"for word; do case $word in --mcp-config=*) grep -c hunter2 "${word#*=}" > seen;; esac; done; result ok"#;
    let id =
        site.ask_claude(script, json!({"mcpServers": {"db": {"command": "srv", "env": {"KEY": "hunter2"}}}}));
    assert_eq!((&*outcome(&site.wait(&id)), &*site.read("seen").unwrap()), ("succeeded/exited", "1\n"));
    assert_eq!(site.files_with(&site.base, "hunter2"), "");
}

const AGENTS: &str = "[agents.code-reviewer]\nadapter = 'claude'\nmode = 'review'\nmodel = 'big'\nquiet_timeout = '7m'\n\
                      [agents.code-writer]\nadapter = 'claude'";

#[test]
fn a_named_agent_has_its_own_settings_history_and_stop() {
    let site = Site::with_claude(AGENTS);
    site.claude_does("init; sleep 300");
    site.cli(&["run", "@code", "go"]).fails(125, "could be @code-reviewer or @code-writer");
    let [first, second, other] = ["@code-r", "@code-reviewer", "@code-w"]
        .map(|name| site.cli(&["run", "-d", "--json", name, "go"]).json());
    let settled =
        |run: &Value| json!([run["agent"], run["mode"], run["model"], run["limits"]["quietTimeoutMs"]]);
    assert_eq!(settled(&first), json!(["code-reviewer", "review", "big", 420_000]));
    assert_eq!(site.get("/api/agents").json(200)["agents"][0]["runs"]["running"], 2);
    let ids = |page: Value| {
        page["runs"].as_array().unwrap().iter().map(|run| run["id"].clone()).collect::<Vec<_>>()
    };
    let own = [second["id"].clone(), first["id"].clone()];
    assert_eq!(ids(site.cli(&["stop", "--agent", "code-r", "--json"]).json()), own);
    assert_eq!(ids(site.cli(&["ps", "-a", "--agent", "@code-r", "--json"]).json()), own);
    assert_eq!(ids(site.cli(&["ps", "--json"]).json()), [other["id"].clone()]);
    site.cli(&["stop", "--agent", "nobody"]).fails(1, "there is no agent");
    let overridden =
        site.cli(&["run", "-d", "--json", "--model=small", "--quiet-timeout=1m", "@code-r", "go"]).json();
    assert_eq!(settled(&overridden), json!(["code-reviewer", "review", "small", 60_000]));
}

#[test]
fn a_resumed_run_keeps_the_workspace_the_mode_the_agent_and_what_was_denied() {
    let site = Site::with_claude(AGENTS);
    site.write("ws/.env", "secret");
    site.claude_does("init; result \"$(cat .env; echo x >> made && echo wrote)in ${PWD##*/}\"");
    let run = |arguments: &[&str]| {
        site.pinfold(&[&["run"], arguments].concat()).current_dir(&site.outside).done().ok()
    };
    assert_eq!(run(&["-C", "../ws", "claude", "go"]), "secretwrotein ws\n");
    assert_eq!(run(&["-C", "../ws", "--mode", "review", "--deny", ".env", "@code-w", "go"]), "in ws\n");
    assert_eq!(run(&["--resume", "last", "go on"]), "in ws\n");
    assert_eq!(site.last()["agent"], "code-writer");
    assert_eq!(run(&["--resume", "last", "--mode", "edit", "claude", "go"]), "wrotein ws\n");
    assert_eq!(run(&["--resume", "last", "-C", ".", "claude", "go"]), "wrotein outside\n");
    site.write("ws/made", "");
    assert_eq!(
        run(&["-C", "../ws", &site.policy("files.protect = ['made']"), "claude", "go"]),
        "secretwrotein ws\n"
    );
    assert_eq!(run(&["--resume", "last", "claude", "go"]), "secretwrotein ws\n");
    assert_eq!(site.read("made").unwrap(), "");
    site.cli(&["run", "code-writer", "go"]).fails(125, "did you mean @code-writer?");
}

#[test]
fn what_is_piped_in_follows_the_prompt_and_an_idle_pipe_holds_nothing_up() {
    let site = Site::with_claude("");
    site.claude_does("init; cat > heard; result ok");
    site.pinfold(&["run", "claude", "- review this"]).fed(b"+diff").ok();
    assert_eq!(site.read("heard").unwrap().trim(), "- review this\n\n+diff");
    let mut client = site.pinfold(&["run", "claude", "alone"]).stdin(std::process::Stdio::piped()).begin();
    let _open = client.stdin();
    assert_has(client.finish().err, "nothing came on stdin");
    assert_eq!(site.read("heard").unwrap().trim(), "alone");
}

#[test]
fn a_command_line_that_will_not_do_what_it_seems_to_is_remarked_on() {
    let site = Site::with_claude("");
    site.claude_does("init; result ok");
    site.write("ws/part/secret", "");
    site.repository();
    let said = |line: &str| site.cli(&line.split(' ').collect::<Vec<_>>()).err;
    assert_eq!(said("run --no-checkpoint --deny part/secret claude go"), "");
    assert_has(said("run -C part --deny part/secret -- true"), "part/part/secret\", which does not exist");
    assert_has(said("run -C part claude go"), "only this part of the repository");
    assert_has(said("run --resume last --deny part/secret claude go"), "which does not exist");
    for command in [["run", "-d"], ["task", "new"]] {
        assert_has(site.pinfold(&command).args(["claude", "go"]).fed(b"more").err, "stdin is not read");
    }
}

#[test]
fn a_resumed_run_counts_only_its_own_share() {
    let site = Site::with_claude(AGENTS);
    let turn = |cost: &str, flags: &[&str]| {
        site.claude_does(&format!("echo \"$@\" > args; init; result ok {cost}"));
        site.cli(&[&["run"], flags, &["@code-w", "go"]].concat()).ok();
        site.last()
    };
    let first = turn("0.5", &[])["id"].as_str().unwrap().to_owned();
    assert_eq!(turn("0.8", &["--resume", "last"])["usage"]["costUsd"], 0.3);
    assert_has(site.read("args").unwrap(), "--resume s1");
    // The session has gone on since the run that is named.
    let third = turn("0.9", &["--resume", &first]);
    assert_eq!((&third["usage"]["costUsd"], &third["resumedFrom"]), (&json!(0.1), &json!(first)));
    let usage = site.cli(&["usage", "--json"]).json();
    assert_eq!(
        usage["total"],
        json!({"inputTokens": 300, "cachedInputTokens": 0, "outputTokens": 21, "costUsd": 0.9})
    );
    assert_eq!(usage["days"][0]["agent"], "code-writer");
    assert_has(site.cli(&["usage", "--within", "1d"]).ok(), "$0.9000");

    let live = site.ask_claude("sleep 300", json!({"resume": first}));
    let again = json!({"resume": first, "prompt": "go", "cwd": site.ws});
    assert_has(site.post("/api/runs", again).error(409, "session_busy"), &live);
    site.cli(&["run", "--resume", &first, "codex", "go"]).fails(125, "can be resumed only by claude");
    site.wait(&site.ask_claude("init --evil; result ok", Value::Null));
    site.cli(&["run", "--resume", "last", "claude", "go"]).fails(125, "has no session to resume");
}

#[test]
fn adapters_are_probed_inside_the_sandbox_and_remembered() {
    let site = Site::with_claude("[adapters.sick]\nprogram = 'false'");
    let escaped = site.outside.join("escaped");
    site.claude_does(&format!(
        "touch {}; until [ -e \"${{0%/*}}/go\" ]; do sleep 0.05; done; echo '1.2.3 (Claude Code)'",
        escaped.display()
    ));
    site.cli(&["status"]).ok();
    let of = |list: Value, name: &str| {
        list["adapters"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    assert_eq!(of(site.get("/api/adapters").json(200), "claude")["state"], "checking");
    site.write("cli/go", "");
    let listed = site.cli(&["adapters", "--json"]).json();
    let claude = of(listed.clone(), "claude");
    assert_eq!(
        json!([claude["state"], claude["version"], claude["path"]]),
        json!(["ready", "1.2.3", site.root.join("cli/claude")])
    );
    assert_has(claude["capabilities"].to_string(), "resume");
    assert_eq!(
        (of(listed.clone(), "sick")["state"].clone(), of(listed, "acp")["state"].clone()),
        (json!("broken"), json!("not_found"))
    );
    assert!(!escaped.exists() && site.get("/api/runs").json(200)["runs"] == json!([]));
    site.claude_does("echo 2.0.0");
    assert_has(site.cli(&["adapters"]).ok(), "1.2.3");
    assert_has(site.cli(&["adapters", "--refresh"]).ok(), "2.0.0");
}

#[test]
fn with_a_terminal_the_cli_is_interactive() {
    let site = Site::with_claude("");
    site.claude_does("test -t 0 && echo \"interactive: $*\"");
    let shown = site.cli(&["run", "-t", "claude", "hello"]).ok();
    assert!(shown.contains("-- hello") && !shown.contains("stream-json"), "{shown}");
    assert_eq!(site.last()["limits"]["quietTimeoutMs"], Value::Null);
}
