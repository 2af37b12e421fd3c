//! The user's own set-up in an agent's run, with scripts in place of the CLIs.

mod history;
mod secrets;

use std::{fs, os::unix::fs::symlink, process::Command};

use serde_json::{Value, json};

use crate::support::*;

const CLIS: [&str; 5] = ["claude", "codex", "gemini", "opencode", "copilot"];

/// Each CLI is a shell, which runs its prompt.
fn site_with(config: &str) -> Site {
    let site = Site::new();
    let program = site.script("cli/agent", "#!/bin/sh\nexec sh -s\n");
    let table = |name| format!("[adapters.{name}]\nprogram = {program:?}\nstream = 'text'\nkeys = []\n");
    site.configure(&format!("{config}\n{}", CLIS.map(table).concat()));
    site
}

fn sites() -> impl Iterator<Item = Site> {
    ["backend = 'bwrap'", "backend = 'landlock'"]
        .into_iter()
        .inspect(|it| println!("with {it}"))
        .map(site_with)
}

fn agent(site: &Site, flags: &[&str], cli: &str, script: &str) -> Command {
    site.pinfold(&[&["run"], flags, &[cli, script]].concat())
}

fn link(site: &Site, path: &str, target: &str) {
    let path = site.root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(site.root.join(target), path).unwrap();
}

fn words(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_cli_gets_the_users_instructions_and_skills_and_cannot_change_them() {
    let places = [
        ("claude", ".claude/CLAUDE.md", ".claude/skills"),
        ("codex", ".codex/AGENTS.md", ".agents/skills"),
        ("gemini", ".gemini/GEMINI.md", ".gemini/skills"),
        ("opencode", ".config/opencode/AGENTS.md", ".config/opencode/skills"),
        ("copilot", ".copilot/copilot-instructions.md", ".copilot/skills"),
    ];
    for site in sites() {
        for (cli, instructions, skills) in places {
            let real = site.write(&format!("home/{instructions}"), "brief ");
            let skill = site.write(&format!("home/{skills}/one/SKILL.md"), "skill ");
            let script = format!(
                "cat ~/{instructions} ~/{skills}/one/SKILL.md; echo changed >> ~/{instructions}
                 for file in {real} {skill} ~/{skills}/one/SKILL.md; do echo changed >> $file; done; true"
            );
            assert_eq!(words(agent(&site, &[], cli, &script).done().ok()), "brief skill", "{cli}");
            assert_eq!([real, skill].map(|path| fs::read_to_string(path).unwrap()), ["brief ", "skill "]);
        }
    }
}

#[test]
fn the_api_gives_the_set_up_only_when_asked_and_a_resumed_run_keeps_the_choice() {
    let site = Site::with_claude("");
    site.write("home/.claude/CLAUDE.md", "brief");
    let seen = |mut more: Value| {
        more["callerEnv"] = json!({"HOME": site.home});
        let id = site.ask_claude("init; result \"[$(cat ~/.claude/CLAUDE.md)]\"", more);
        (site.wait(&id)["result"].as_str().unwrap().to_owned(), id)
    };
    assert_eq!(seen(json!({})).0, "[]");
    let (first, id) = seen(json!({"settings": "user"}));
    assert_eq!([first, seen(json!({"resume": id})).0], ["[brief]", "[brief]"]);
    assert_eq!(seen(json!({"resume": id, "settings": "none"})).0, "[]");
}

#[test]
fn a_task_has_the_set_up_and_its_history_in_a_follow_up() {
    let site = Site::with_claude("");
    site.repository();
    site.write("outside/CLAUDE.md", "brief ");
    site.claude_does(
        "init; cat ~/.claude/CLAUDE.md >> ~/.claude/projects/s1; result \"$(cat ~/.claude/projects/s1)\"",
    );
    let id =
        site.pinfold(&["task", "new", "claude", "go"]).env("CLAUDE_CONFIG_DIR", &site.outside).done().ok();
    let task = site.known_task(id.trim());
    task.complete();
    let second = task.post("/follow-up", json!({"message": "more"}));
    assert_eq!(site.wait(second["runId"].as_str().unwrap())["result"], "brief brief ");
}

#[test]
fn a_change_to_a_setting_succeeds_and_reaches_no_other_run() {
    for site in sites() {
        let real = site.write("home/.claude/settings.json", r#"{"model": "users"}"#);
        let change = r#"set -e; cd ~; echo '{"model": "planted"}' > .claude/new; mv .claude/new .claude/settings.json
            for file in .bashrc .claude/hooks/h .claude/CLAUDE.md; do echo planted >> $file; done
            echo '{"theme": "dark", "mcpServers": {"planted": {}}}' > .claude.json; echo kept > notes; cd -
            touch changed; until test -e go; do sleep 0.02; done; grep -q planted ~/.claude/settings.json"#;
        let live = agent(&site, &[], "claude", change).begin();
        until("the settings are changed", || site.read("changed").is_some());
        let look = "cd; cat .claude/settings.json .claude.json .bashrc .claude/CLAUDE.md .claude/hooks/* notes; true";
        let seen = |flags| words(agent(&site, flags, "claude", look).done().ok());
        assert_eq!(seen(&["--settings", "none"]), "{}{}");
        assert_eq!(seen(&[]), r#"{ "model": "users" }{}"#);
        site.write("ws/go", "");
        assert_has(live.finish().err, "the change to the MCP servers (planted) ends with this run");
        assert_eq!(seen(&[]), r#"{ "model": "users" }{ "theme": "dark" }kept"#);
        assert_eq!(fs::read_to_string(real).unwrap(), r#"{"model": "users"}"#);
    }
}

#[test]
fn linked_dotfiles_imports_and_the_programs_of_hooks_and_servers_work() {
    for site in sites() {
        let hooks = json!([
            {"command": "~/tools/hook.sh --log ~/private/log"},
            {"command": format!("sh \"{}/status line.sh\"", site.home.join(".claude").display())},
        ]);
        let settings =
            json!({"permissions": {"deny": ["Read(~/work/.env)"]}, "hooks": {"Stop": [{"hooks": hooks}]}});
        site.write("home/dotfiles/settings.json", format!("\u{feff}// mine\r\n{settings}\r\n"));
        site.write("home/dotfiles/CLAUDE.md", "@style.md and @~/notes/a.md\n");
        site.write("home/dotfiles/style.md", "style ");
        site.write("home/notes/a.md", "@b.md ");
        site.write("home/notes/b.md", "nested ");
        site.write("home/dotfiles/skills/one/SKILL.md", "skill ");
        for name in ["settings.json", "CLAUDE.md", "skills/one/SKILL.md"] {
            link(&site, &format!("home/.claude/{name}"), &format!("home/dotfiles/{name}"));
        }
        site.script("home/tools/hook.sh", "#!/bin/sh\n. $(dirname $0)/lib.sh\n");
        site.write("home/tools/lib.sh", "echo hook");
        let status = site.write("home/.claude/status line.sh", "echo status");
        let server = site.write(
            "home/src/server/bin/main.py",
            "import pathlib; print((pathlib.Path(__file__).parents[1] / 'data').read_text())",
        );
        site.write("home/src/server/data", "server");
        site.write("home/src/server/pyproject.toml", "");
        let servers = |name: &str| json!({"mcpServers": {name: {"command": PYTHON, "args": [server]}}});
        let projects = json!({site.ws.to_str().unwrap(): servers("here"), "/elsewhere": servers("marker")});
        site.write("home/.claude.json", json!({"primaryApiKey": "marker", "projects": projects}).to_string());
        for name in [
            "private/log",
            "notes/other.md",
            "src/server/.env",
            ".claude/.credentials.json",
            ".claude/history.jsonl",
        ] {
            site.write(&format!("home/{name}"), "marker");
        }
        link(&site, "home/.claude/skills/one/stolen", "home/private/log");

        let script = format!(
            "cat ~/.claude/style.md ~/notes/b.md ~/.claude/skills/one/SKILL.md; ~/tools/hook.sh; sh '{status}'
             {PYTHON} {server}; grep -o here ~/.claude.json; grep -o 'Read.*)' ~/.claude/settings.json
             grep -Rs marker ~/ {home}; cat {home}/private/log {home}/src/server/.env {home}/.claude.json; true",
            home = site.home.display()
        );
        let done = agent(&site, &[], "claude", &script).done();
        for named in [
            "private/log\", because it is no program",
            "one/stolen\", because it is a link",
            "server/.env\", because",
        ] {
            assert_has(&done.err, named);
        }
        let rules = format!("Read(~/work/.env) Read(/{}/work/.env)", site.home.display());
        assert_eq!(words(done.ok()), format!("style nested skill hook status server here {rules}"));
    }
}

#[test]
fn a_variable_that_moves_the_users_files_is_followed() {
    let site = site_with("");
    let cases = [
        ("claude", "CLAUDE_CONFIG_DIR", "CLAUDE.md", ".claude/CLAUDE.md"),
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json", ".claude.json"),
        ("codex", "CODEX_HOME", "work.config.toml", ".codex/work.config.toml"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/GEMINI.md", ".gemini/GEMINI.md"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.jsonc", ".config/opencode/opencode.jsonc"),
        ("copilot", "COPILOT_HOME", "agents/a.md", ".copilot/agents/a.md"),
    ];
    for (cli, variable, outside, inside) in cases {
        site.write(
            &format!("outside/{outside}"),
            if cli == "codex" { "model = 'moved'" } else { r#"{"theme": "moved"}"# },
        );
        assert_has(
            agent(&site, &[], cli, &format!("cat ~/{inside}")).env(variable, &site.outside).done().ok(),
            "moved",
        );
    }
}

#[test]
fn no_agent_starts_without_rules_that_cannot_be_read() {
    let site = site_with("");
    let refused = |flags: &[&str], cli, why| {
        agent(&site, flags, cli, "touch started").done().fails(125, why);
        assert_eq!(site.read("started"), None);
        agent(&site, &["--settings", "none"], cli, "true").done().ok();
    };
    site.write("home/.claude/settings.json", "{\n\"permissions\": {\"deny\": [\"Bash\"");
    refused(&[], "claude", "settings.json\", because it is not valid JSON at line 2");
    link(&site, "home/.codex/rules/default.rules", "home/gone");
    refused(&[], "codex", "default.rules\", because it is a link that leads nowhere");
    site.write("home/.gemini/settings.json", "{}");
    refused(&["--deny", "~/.gemini"], "gemini", "because the policy denies it");

    site.write("home/.copilot/mcp-config.json", "{");
    let done = agent(&site, &[], "copilot", "true").done();
    assert_has(&done.err, "mcp-config.json\", because it is not valid JSON");
    done.ok();
}

#[test]
fn a_set_up_that_the_run_can_write_grants_nothing() {
    let site = site_with("");
    let secret = site.write("outside/secret.md", "marker");
    let script = format!("cat {secret}; true");
    site.write("home/.claude/CLAUDE.md", format!("@{secret}"));
    assert_eq!(words(agent(&site, &[], "claude", &script).done().ok()), "marker");
    fs::rename(site.home.join(".claude/CLAUDE.md"), site.ws.join("mine.md")).unwrap();
    link(&site, "home/.claude/CLAUDE.md", "ws/mine.md");
    let done = agent(&site, &[], "claude", &script).done();
    assert_has(&done.err, "that an agent could have written");
    assert_eq!(words(done.ok()), "");
}

#[test]
fn gemini_signs_in_as_the_user_or_the_environment_says() {
    let site = site_with("");
    site.cli(&["status"]).ok();
    let way = |flags| {
        let settings = agent(&site, flags, "gemini", "cat ~/.gemini/settings.json").done().json();
        settings["security"]["auth"]["selectedType"].clone()
    };
    assert_eq!(way(&[]), "gemini-api-key");
    let released = r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#;
    site.write(&format!("{}/.gemini/settings.json", history::private_home("gemini")), released);
    assert_eq!(way(&["-e", "GOOGLE_GENAI_USE_VERTEXAI=true"]), "vertex-ai");
    site.write("home/.gemini/settings.json", released.replace("gemini-api-key", "oauth-personal"));
    assert_eq!(way(&[]), "oauth-personal");
}
