//! An error or a bound in the watch for tampering is neither "nothing there" nor a change.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::tampered;
use crate::support::*;

pub fn warnings(site: &Site, run: &Value) -> String {
    let events = site.events_of(run["id"].as_str().unwrap(), "warning");
    events.iter().map(|event| format!("{}\n", event["message"].as_str().unwrap())).collect()
}

#[track_caller]
fn assert_tampered(site: &Site, run: &Value, path: &str) {
    let paths = tampered(site, run);
    assert!(paths.contains(&path.into()), "{path} is not in {paths:?}");
}

#[test]
fn a_flood_of_changes_hides_no_other_and_is_said_to_be_cut() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let id = site.start(
            "mkdir .claude .git/worktrees; (cd .claude; seq 300 | xargs touch); \
             (cd .git/worktrees; seq 1001 | xargs mkdir; seq -f %g/config.worktree 1001 | xargs touch); \
             until [ -e go ]; do sleep 0.05; done; touch opencode.json",
        );
        until("the flood is seen", || tampered(&site, &site.show(&id)).len() >= 10);
        site.write("ws/go", "");
        let run = site.wait(&id);
        assert_tampered(&site, &run, "opencode.json");
        assert_tampered(&site, &run, ".git/worktrees/1/config.worktree");
        for part in [".claude\" than the", "worktrees/*/config.worktree\" than the", "only the first 50"] {
            assert_has(warnings(&site, &run), part);
        }
        assert!((200..210).contains(&site.events_of(&id, "tampered").len()));
    }
}

#[test]
fn a_change_beside_a_huge_protected_directory_is_recorded_and_the_rest_is_said_to_be_unseen() {
    for site in Site::bwrap_and_landlock() {
        let first = site.write("ws/.claude/m/0", "");
        for n in 1..10_100 {
            fs::hard_link(&first, site.ws.join(format!(".claude/m/{n}"))).unwrap();
        }
        let beside = [".claude/settings.json", ".claude/a/b/hook", ".claude/z/b/hook"];
        for name in beside {
            site.write(&format!("ws/{name}"), "old");
        }
        let id = site.start("echo up; until [ -e go ]; do sleep 0.05; done");
        site.up(&id);
        for name in beside.iter().chain(&["go"]) {
            site.write(&format!("ws/{name}"), "new");
        }
        let run = site.wait(&id);
        let mut paths = tampered(&site, &run);
        paths.sort();
        assert_eq!(paths, [beside[1], beside[0], beside[2]]);
        assert_has(warnings(&site, &run), ".claude/m\": the protected directory has over 10000 entries");
    }
}

#[test]
fn a_directory_that_appears_closed_is_recorded_in_place_of_its_files() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let script = "make() { mkdir new; touch new/$3; chmod $1 new; mv new $2; }; \
                      make 311 .claude a; make 000 .vscode a; make 644 .idea a; \
                      mkdir -p .git/worktrees/w; touch .git/worktrees/w/config.worktree; chmod 311 .git/worktrees";
        site.sh(&[], script).ok();
        let run = site.last();
        site.command("chmod").args(["-R", "u+rwx", "."]).done().ok();
        // Root's keeper is stopped by no mode.
        for directory in [".claude", ".vscode", ".idea"] {
            assert_tampered(&site, &run, &format!("{directory}{}", if is_root() { "/a" } else { "" }));
        }
        if is_root() {
            assert_tampered(&site, &run, ".git/worktrees/w/config.worktree");
        } else {
            assert_has(warnings(&site, &run), ".claude\": Permission denied");
            assert_has(warnings(&site, &run), ".git/worktrees\": Permission denied");
        }
    }
}

#[test]
fn a_directory_that_is_too_deep_to_look_at_is_named() {
    for site in Site::bwrap_and_landlock() {
        let deep = vec!["d".repeat(200); 12].join("/");
        let script = format!("mkdir -p a/{deep} b/{deep}; touch b/{deep}/x; mv b a/{deep}; mv a .claude");
        site.sh(&[], &script).ok();
        assert_has(warnings(&site, &site.last()), "File name too long");
    }
}

#[test]
fn a_change_behind_a_link_is_recorded_though_its_time_is_set_back() {
    for site in Site::bwrap_and_landlock() {
        for name in ["skills/a", "hook", ".claude/settings.json"] {
            site.write(&format!("ws/{name}"), "old");
        }
        for (target, name) in [("../skills", "skills"), ("../hook", "hook"), ("..", "up"), (".", "here")] {
            symlink(target, site.ws.join(".claude").join(name)).unwrap();
        }
        site.sh(&[], "touch free").ok();
        assert_eq!((tampered(&site, &site.last()), warnings(&site, &site.last())), (vec![], String::new()));
        site.sh(&[], "for f in hook skills/a; do touch -r $f then; printf new > $f; touch -r then $f; done")
            .ok();
        let mut paths = tampered(&site, &site.last());
        paths.sort();
        assert_eq!(paths, [".claude/hook", ".claude/skills/a"]);
    }
}

#[test]
fn a_keeper_without_descriptors_warns_and_records_only_what_changed() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.git("worktree add -q ../other");
        site.write("ws/env", "");
        symlink("env", site.ws.join(".envrc")).unwrap();
        let id = site.start("echo up; until [ -e go ]; do sleep 0.05; done");
        let keeper = ancestor(&site.up(&id), "pinfold-keeper").to_string();
        site.command("prlimit").args(["--pid", &keeper, "--nofile=3:"]).done().ok();
        site.write("ws/.mcp.json", "");
        until("the keeper warns", || {
            warnings(&site, &site.show(&id)).contains("hooks\": Too many open files")
        });
        site.command("prlimit").args(["--pid", &keeper, "--nofile=256:"]).done().ok();
        site.write("ws/go", "");
        assert_eq!(tampered(&site, &site.wait(&id)), [".mcp.json"]);
    }
}

#[test]
fn protect_is_a_gap_where_the_search_at_launch_falls_short() {
    let mut cases = vec![
        ("seq -f '# %0100g' 3000 >> .git/config", "over 256 KiB"),
        // git reads a carriage return as a space.
        ("printf '[core]\\n\\rhooksPath = hooks\\n' >> .git/config", "cannot parse its line"),
        ("for n in $(seq 33); do git config --add include.path $n; done", "over 32 includes"),
    ];
    if !is_root() {
        cases.extend([
            ("mkdir -p .github/hooks; chmod 0 .github", ".github/hooks\": Permission denied"),
            ("chmod 200 .git/config", ".git/config\": Permission denied"),
            ("mkdir -p .git/modules/a/b/c; chmod 311 .git/modules/a/b/c", "b/c\": Permission denied"),
            ("mv .git .bare; echo gitdir: .bare > .git; chmod 0 .git", ".git\": Permission denied"),
        ]);
    }
    for (shape, cause) in cases {
        let site = Site::new();
        site.repository();
        let required = site.policy("sandbox.require = ['protect']");
        site.sh(&[&required], "true").ok();
        site.command("sh").args(["-ec", shape]).done().ok();
        site.sh(&[], "true").ok();
        let run = site.last();
        assert!(has_gap(&run, "protect"), "{shape}");
        assert!(!run["sandbox"]["enforced"].as_array().unwrap().contains(&json!("protect")));
        assert_has(warnings(&site, &run), cause);
        site.sh(&[&required], "true").fails(125, "requires `protect`");
        site.command("chmod").args(["-R", "u+rwx", "."]).done().ok();
    }
}
