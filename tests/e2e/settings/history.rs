//! What the runs of one project keep between them, and what the runs of all projects share.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{agent, site_with, sites, words};
use crate::support::*;

/// From the site's root.
pub fn private_home(cli: &str) -> String {
    format!("pf/state/homes/{}/adapter-{cli}", nix::unistd::geteuid())
}

/// Prints each word `said-…` that the run can read in pinfold's state, by any path that `paths` has or its home leads to.
fn search(site: &Site, paths: &str) -> String {
    format!("grep -Rsoh 'said-[a-z]*' ~/ {} {paths} | sort -u", site.base.display())
}

#[test]
fn a_project_has_its_own_history_and_shares_the_login_and_the_caches() {
    let places = [
        (
            "claude",
            ".claude/history.jsonl .claude/projects/p/s.jsonl .claude/unheard-of/a",
            ".claude/.credentials.json",
        ),
        ("codex", ".codex/sessions/2026/s.jsonl .codex/state_5.sqlite", ".codex/auth.json"),
        ("gemini", ".gemini/tmp/ws/chats/s.json", ".gemini/oauth_creds.json"),
        (
            "opencode",
            ".local/share/opencode/opencode.db .local/state/opencode/prompts",
            ".local/share/opencode/auth.json",
        ),
        ("copilot", ".copilot/session-state/s/events.jsonl", ".config/gh/hosts.yml"),
    ];
    for site in sites() {
        let other = site.outside.to_str().unwrap();
        for (cli, files, login) in places {
            let write = format!(
                "cd; put() {{ mkdir -p $(dirname $1); echo $2 > $1; }}; put {login} said-login; put .cache/tool/a said-cache
                 for file in {files}; do put $file said-secret; realpath $file; done"
            );
            let paths = words(agent(&site, &[], cli, &write).done().ok());
            let seen = agent(&site, &["-C", other], cli, &search(&site, &paths)).done().ok();
            assert_eq!(words(seen), "said-cache said-login", "{cli}");
            let seen = agent(&site, &[], cli, &format!("cd; cat {files}")).done().ok();
            assert_eq!(seen.matches("said-secret").count(), files.split(' ').count(), "{cli}");
        }
    }
}

#[test]
fn a_home_as_the_last_release_laid_it_out_keeps_its_login_settings_and_sessions() {
    for site in sites() {
        site.cli(&["status"]).ok();
        for (name, cwd) in [("here", &site.ws), ("there", &site.outside)] {
            let line = json!({"cwd": cwd, "text": format!("said-{name}")}).to_string();
            let old =
                |cli, path: String, text: &str| site.write(&format!("{}/{path}", private_home(cli)), text);
            old("claude", format!(".claude/projects/{name}/s.jsonl"), &line);
            old("codex", format!(".codex/sessions/2026/01/02/rollout-{name}.jsonl"), &line);
            old("gemini", format!(".gemini/tmp/{name}/.project_root"), cwd.to_str().unwrap());
            old("gemini", format!(".gemini/tmp/{name}/chats/s.json"), &line);
            old(
                "copilot",
                format!(".copilot/session-state/{name}/workspace.yaml"),
                &format!("cwd: {}\nname: said-{name}", cwd.display()),
            );
        }
        let home = private_home("claude");
        site.write(&format!("{home}/.claude/history.jsonl"), "said-prompts");
        for cli in ["claude", "codex", "gemini", "copilot"] {
            for (name, cwd) in [("here", &site.ws), ("there", &site.outside)] {
                let private = site.root.join(private_home(cli));
                let script = search(&site, private.to_str().unwrap());
                let seen = agent(&site, &["-C", cwd.to_str().unwrap()], cli, &script).done().ok();
                assert_eq!(words(seen), format!("said-{name}"), "{cli}");
            }
        }
        assert_ne!(site.files_with(&site.base.join("state/homes"), "said-prompts"), "");

        site.write(&format!("{home}/.claude/.credentials.json"), "login ");
        site.write(&format!("{home}/.claude/commands/a.md"), "command ");
        site.write(&format!("{home}/.claude/settings.json"), r#"{"permissions": {"deny": ["Old"]}}"#);
        site.write("home/.claude/settings.json", r#"{"permissions": {"deny": ["Users"]}}"#);
        let script = "cd ~/.claude; cat .credentials.json commands/a.md; grep -o 'Old\\|Users' settings.json";
        assert_eq!(words(agent(&site, &[], "claude", script).done().ok()), "login command Old Users");
    }
}

#[test]
fn an_earlier_session_of_opencode_is_resumed_in_its_database() {
    let site = site_with("");
    site.cli(&["status"]).ok();
    site.write(&format!("{}/.local/share/opencode/opencode.db", private_home("opencode")), "ses_old");
    let run = |session| {
        site.cli(&["run", "opencode", "cat ~/.local/share/opencode/opencode.db; true", "--", "-s", session])
    };
    assert_eq!(words(run("ses_new").ok()), "");
    let done = run("ses_old");
    assert_has(&done.err, "your other projects");
    assert_eq!(words(done.ok()), "ses_old");
}

#[test]
fn a_resumed_run_has_its_sessions_history_in_another_workspace_too() {
    let site = Site::with_claude("");
    let first = site.ask_claude("init; echo said > ~/.claude/projects/s1; result ok", json!({}));
    site.wait(&first);
    let look = "init; result \"[$(cat ~/.claude/projects/s1)]\"";
    assert_eq!(
        site.wait(&site.ask_claude(look, json!({"cwd": site.outside, "resume": first})))["result"],
        "[said]"
    );
    assert_eq!(site.wait(&site.ask_claude(look, json!({"cwd": site.outside})))["result"], "[]");
}

#[test]
fn overlapping_runs_and_a_lost_keeper_lose_nothing() {
    for site in sites() {
        let add =
            |name| format!("mkdir -p ~/.tool ~/.claude/plans; touch ~/.tool/{name} ~/.claude/plans/{name}");
        agent(&site, &[], "claude", "echo found > ~/old; echo $HOME/old > recorded").done().ok();
        let id = agent(&site, &["-d"], "claude", &format!("{}; echo up; sleep 600", add("a"))).done().ok();
        let run = site.up(id.trim());
        let seen = agent(&site, &[], "claude", &format!("{}; cat $(cat recorded)", add("b"))).done().ok();
        assert_eq!(words(seen), "found");
        kill(ancestor(&run, "pinfold-keeper"), Signal::SIGKILL);
        site.wait(id.trim());
        assert_eq!(
            words(agent(&site, &[], "claude", "ls ~/.tool/; ls ~/.claude/plans/").done().ok()),
            "a b a b"
        );
    }
}

#[test]
fn a_home_keeps_its_files_when_the_state_directory_moves() {
    let site = site_with("");
    agent(&site, &[], "codex", "echo login > ~/.codex/auth.json; echo said > ~/.codex/history.jsonl")
        .done()
        .ok();
    site.cli(&["shutdown"]).ok();
    let moved = site.root.join("moved");
    fs::rename(site.base.join("state"), &moved).unwrap();
    site.serve(&["--state-dir", moved.to_str().unwrap()]);
    let seen = agent(&site, &[], "codex", "cd ~/.codex; cat auth.json history.jsonl").done().ok();
    assert_eq!(words(seen), "login said");
}

#[test]
fn a_link_that_a_run_leaves_in_the_private_home_is_not_written_through() {
    let site = site_with("backend = 'landlock'");
    let home = site.root.join(private_home("claude"));
    let plant = format!(
        "rm -rf {0}/.cache; ln -s {1} {0}/.cache; touch ~/.cache/new",
        home.display(),
        site.outside.display()
    );
    agent(&site, &[], "claude", &plant).done().ok();
    assert_eq!(fs::read_dir(&site.outside).unwrap().count(), 0);
    fs::remove_file(home.join(".cache")).unwrap();
    agent(&site, &[], "claude", "true").done().ok();
    assert!(home.join(".cache/new").exists());
}
