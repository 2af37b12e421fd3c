//! A workspace that is wider than the directory in which the run starts.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::{repositories::prepare, support::*};

fn monorepo(site: &Site) {
    for (name, text) in [("AGENTS.md", "rules\n"), ("packages/ui/a", "ui\n"), ("apps/web/a", "web\n")] {
        site.write(&format!("ws/{name}"), text);
    }
    site.repository();
}

fn from(site: &Site, directory: &str, line: &[&str]) -> Done {
    site.pinfold(line).current_dir(site.ws.join(directory)).done()
}

#[test]
fn the_command_starts_in_cwd_and_can_write_the_whole_workspace() {
    for site in Site::bwrap_and_landlock() {
        monorepo(&site);
        let script = "git rev-parse --show-prefix; touch ../../packages/ui/b";
        let done = from(&site, "apps/web", &["run", "--workspace", "../..", "--", "sh", "-c", script]);
        assert_eq!((&*done.ok(), site.read("packages/ui/b")), ("apps/web/\n", Some(String::new())));
        let run = site.last();
        assert_eq!((&run["workspace"], &run["cwd"]), (&json!(site.ws), &json!(site.ws.join("apps/web"))));
        assert_has(site.cli(&["show", "last"]).ok(), "/ws/apps/web\n");

        assert_eq!(site.sh(&["--workspace", "apps/web"], "cat a").ok(), "web\n");
        let flags = ["--workspace", ".", "-C", "apps/web"];
        assert_eq!(site.sh(&flags, "echo $HOME").ok(), site.sh(&[], "echo $HOME").ok());
        assert_eq!(site.last()["workspace"], json!(site.ws));

        site.write("outside/file", "");
        assert_eq!(site.sh(&flags, "cat ../../../outside/file").code, 1);
        assert_eq!(site.last()["denials"][0]["target"], json!(site.outside.join("file")));
    }
}

#[test]
fn cwd_must_really_lie_inside_the_workspace() {
    let site = Site::served(&[]);
    monorepo(&site);
    site.sh(&["--workspace", "apps", "-C", "packages"], "true").fails(125, "outside the workspace");
    site.sh(&["--workspace", ".", "-C", "apps/web", "--deny", "apps"], "true")
        .fails(125, "the policy denies it");
    site.sh(&["--workspace", "../home"], "true").fails(125, "it is your home directory");
    symlink(&site.outside, site.ws.join("link")).unwrap();
    let id = site.start_with("true", json!({"workspace": site.ws, "cwd": site.ws.join("link")}));
    assert_has(site.wait(&id)["message"].as_str().unwrap(), "outside the workspace");
    let relative = json!({"command": ["true"], "cwd": site.ws, "workspace": "ws"});
    assert_has(
        site.post("/api/runs", relative).json(400).to_string(),
        "`workspace` must be an absolute path",
    );
    assert_has(site.cli(&["task", "new", "--workspace", ".", "--", "true"]).err, "--repo");
}

#[test]
fn an_agent_in_a_subfolder_gets_the_repository_and_keeps_it_when_resumed() {
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.configure_claude(&format!("backend = '{backend}'"), "");
        monorepo(&site);
        site.claude_does("init; { git rev-parse --show-prefix; cat ../../AGENTS.md ../../packages/ui/a; } > seen; result ok");
        let done = from(&site, "apps/web", &["run", "--no-checkpoint", "claude", "go"]);
        assert_eq!(done.err.lines().count(), 1, "{}", done.err);
        assert_has(&done.err, &format!("the repository's top, {:?}", site.ws));
        assert_eq!(site.read("apps/web/seen").unwrap(), "apps/web/\nrules\nui\n");

        site.write("ws/apps/web/seen", "");
        from(&site, "packages", &["run", "--resume", "last", "claude", "go"]).ok();
        assert_eq!(site.read("apps/web/seen").unwrap(), "apps/web/\nrules\nui\n");
        let shown = from(&site, "apps/web", &["policy", "show", "claude", "--json"]).json();
        assert_eq!((&shown["workspace"], &shown["cwd"]), (&json!(site.ws), &json!(site.ws.join("apps/web"))));

        assert_has(from(&site, "apps/web", &["run", "-C", ".", "claude", "go"]).err, "--workspace /");
        assert_eq!(site.read("apps/web/seen").unwrap(), "");
    }
}

#[test]
fn relative_paths_keep_their_meaning_when_pinfold_widens_the_workspace() {
    let site = Site::with_claude("");
    monorepo(&site);
    for (name, text) in [("ws/.env", "top "), ("ws/apps/web/.env", "web "), ("outside/note", "note")] {
        site.write(name, text);
    }
    site.write("pf/policies/team.toml", "files.deny = ['.env']");
    site.claude_does("init; cat .env ../../.env ../../../outside/note > seen; result ok");
    let seen = |flags: &[&str]| {
        from(&site, "apps/web", &[&["run", "--read", "../../../outside"], flags, &["claude", "go"]].concat())
            .ok();
        site.read("apps/web/seen").unwrap()
    };
    assert_eq!(seen(&[]), "web top note");
    for flag in ["--deny=.env", &site.policy("files.deny = ['.env']"), "--policy=team"] {
        assert_eq!(seen(&[flag]), "note", "{flag}");
    }
    assert_eq!(seen(&["--resume", "last"]), "note");
    site.cli(&["run", "--resume", "last", "--workspace", ".", "claude", "go"]).ok();
    assert_eq!(site.read("apps/web/seen").unwrap(), "");

    site.claude_does("init; touch here ../../there; result ok");
    assert_has(from(&site, "apps/web", &["run", "--read", "../..", "claude", "go"]).err, "only for reading");
    assert_eq!((site.read("apps/web/here").is_some(), site.read("there")), (true, None));

    site.claude_does("init; cat .env ../../.env > seen; result ok");
    let named = from(&site, "apps/web", &["run", "--workspace", "../..", "--deny", ".env", "claude", "go"]);
    assert_has(named.err, "and not the \".env\" in this directory");
    assert_eq!(site.read("apps/web/seen").unwrap(), "web ");
}

#[test]
fn a_home_and_a_repository_that_is_not_the_users_own_work_widen_nothing() {
    let workspace_from = |site: &Site, directory: &str| {
        site.claude_does("init; result ok");
        let said = from(site, directory, &["run", "claude", "go"]).err;
        assert_eq!(site.last()["workspace"], json!(site.ws.join(directory).canonicalize().unwrap()));
        said
    };
    let site = Site::with_claude("");
    prepare(&site, "git init -q ../home; mkdir -p ../home/notes made/part forged/part other/part");
    assert_eq!(workspace_from(&site, "../home/notes"), "");

    site.sh(&[], "git init -q made").ok();
    assert_has(workspace_from(&site, "made/part"), "its .git appeared during a run");

    site.write("ws/forged/.git", format!("gitdir: {}/.git", site.home.display()));
    assert_has(workspace_from(&site, "forged/part"), "not a repository that belongs to it");

    if is_root() {
        prepare(&site, "git init -q other; chown -R nobody other/.git");
        assert_has(workspace_from(&site, "other/part"), "another user owns it");
    }
}
