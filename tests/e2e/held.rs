//! A run's changes to protected files: private while it runs, held afterwards, and on the host once they are applied.

mod covers;
mod review;
mod tracking;

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// For a run that waits until the test lets it go on.
const PAUSE: &str = "echo up; until test -e go; do sleep 0.02; done; rm go";

/// A repository with these files in its one commit, and a user for git.
fn repository_with(site: &Site, files: &[&str]) {
    site.write("home/.gitconfig", "[user]\nname = t\nemail = t@t.test\n");
    for name in files {
        site.write(&format!("ws/{name}"), "old\n");
    }
    site.repository();
}

fn held(site: &Site, run: &Value) -> Vec<String> {
    let prefix = format!("{}/", site.ws.display());
    run["held"].as_array().unwrap().iter().map(|path| path.as_str().unwrap().replace(&prefix, "")).collect()
}

fn on_host(site: &Site, script: &str) -> String {
    site.command("sh").args(["-ec", script]).done().ok()
}

/// The names in a directory beside the private homes.
fn in_homes(site: &Site, name: &str) -> Vec<String> {
    let directory = site.base.join(format!("state/homes/{}/{name}", nix::unistd::geteuid()));
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_hook_works_in_its_run_and_on_the_host_only_once_it_is_applied() {
    let install = "printf '#!/bin/sh\\necho hooked\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; \
                   git commit -q --allow-empty -m in 2>&1";
    for (site, is_confined) in Site::with_and_without().into_iter().zip([true, false]) {
        repository_with(&site, &[]);
        let commit = || on_host(&site, "git commit -q --allow-empty -m out 2>&1");
        let done = site.sh(&[], install);
        let id = site.last()["id"].as_str().unwrap().to_owned();
        assert_eq!(
            (done.err.contains(&format!("pinfold apply {id}")), &*done.ok()),
            (is_confined, "hooked\n")
        );
        if is_confined {
            let event = &site.events_of(&id, "held")[0];
            assert_eq!((&event["kind"], &site.last()["tampered"]), (&json!("added"), &json!([])));
            assert_eq!((held(&site, &site.last()), &*commit()), (vec![".git/hooks/pre-commit".into()], ""));
            assert_eq!(site.cli(&["apply", &id, "--yes"]).ok(), "applied .git/hooks/pre-commit (added)\n");
        }
        assert_eq!(commit(), "hooked\n");
        assert_eq!([in_homes(&site, "copies"), in_homes(&site, "held")], [[""; 0]; 2]);
    }
}

#[test]
fn later_runs_go_on_from_the_held_copy_and_say_so() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a", ".vscode/b", ".envrc"]);
    site.sh(&[], "git config a.one 1; echo new > .vscode/a; rm .vscode/b; echo new > .envrc").ok();
    site.git("config a.two 2");
    let look = "git config --get-regexp '^a\\.' | sort; cat .vscode/* .envrc";
    for mode in ["edit", "review"] {
        let done = site.sh(&["--mode", mode], look);
        assert_has(&done.err, "held changes to .envrc, .vscode/a, .vscode/b and 1 more");
        assert_eq!((&*done.ok(), held(&site, &site.last())), ("a.one 1\na.two 2\nnew\nnew\n", vec![]));
    }
    site.sh(&["--mode", "review"], "echo more >> .vscode/a").fails(2, "Read-only");
    assert_eq!(on_host(&site, look), "a.two 2\nold\nold\nold\n");
    site.cli(&["apply", "last", "--yes"]).ok();
    assert_eq!(on_host(&site, look), "a.one 1\na.two 2\nnew\nnew\n");
    assert_eq!(site.sh(&[], "true").err, "");
}

#[test]
fn a_change_that_a_later_run_undoes_is_held_no_longer() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a"]);
    site.sh(&[], "git config a.one 1; echo new > .vscode/a; mkdir .vscode/x; touch .vscode/x/y").ok();
    site.sh(&[], "git config --unset a.one; git checkout -q .vscode; rm -r .vscode/x").ok();
    assert_eq!((held(&site, &site.last()), in_homes(&site, "held")), (vec![], vec![]));
}

#[test]
fn a_new_clone_at_the_same_path_gets_nothing_that_was_held_for_the_old_one() {
    let site = Site::new();
    repository_with(&site, &[]);
    site.sh(&[], "git config a.one 1").ok();
    assert_eq!(site.sh(&[], "git config a.one").ok(), "1\n");
    on_host(&site, "mv .git ../outside/old; git init -q");
    assert_eq!(site.sh(&[], "git config a.one || true").ok(), "");
}

#[test]
fn runs_at_the_same_time_each_keep_their_keys_and_files() {
    let site = Site::served(&[]);
    repository_with(&site, &[]);
    let first = site.start(&format!("git config a.one 1; touch .git/hooks/one; {PAUSE}"));
    site.up(&first);
    site.sh(&[], "git config a.two 2; touch .git/hooks/two").ok();
    site.write("ws/go", "");
    site.wait(&first);
    site.cli(&["apply", &first, "--yes"]).ok();
    assert_eq!(
        on_host(&site, "git config a.one; git config a.two; ls .git/hooks/one .git/hooks/two").len(),
        34
    );
}

#[test]
fn the_changes_of_a_run_whose_keeper_was_killed_are_held() {
    let site = Site::served(&[]);
    repository_with(&site, &[".vscode/a"]);
    let id = site.start("git config a.one 1; echo new > .vscode/a; echo up; sleep 300");
    kill(ancestor(&site.up(&id), "pinfold-keeper"), Signal::SIGKILL);
    let run = site.wait(&id);
    assert_eq!(
        (&*outcome(&run), held(&site, &run)),
        ("lost/keeper_lost", vec![".git/config".into(), ".vscode/a".into()])
    );
    site.cli(&["apply", &id, "--yes"]).ok();
    assert_eq!(on_host(&site, "git config a.one; cat .vscode/a"), "1\nnew\n");
}

#[test]
fn what_is_too_large_to_copy_stays_read_only_and_what_is_too_large_to_hold_is_kept() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a", ".idea/a"]);
    on_host(&site, "truncate -s 17M .idea/large");
    let done = site
        .sh(&[], "echo new > .idea/a; echo new > .vscode/a; truncate -s 65M .vscode/large; git config a.b c");
    assert_has(&done.err, "Read-only file system");
    assert_has(&done.err, "its private copies are kept in");
    let warnings = json!(site.events_of(site.last()["id"].as_str().unwrap(), "warning"));
    assert_has(warnings.to_string(), "the run cannot change .idea");
    assert_eq!(held(&site, &site.last()), [".git/config"]);
    assert_has(site.files_with(&site.base, "new"), "unread-copies");
}

#[test]
fn a_denied_file_in_a_protected_directory_is_not_copied_and_a_granted_one_is_real() {
    let site = Site::served(&[]);
    repository_with(&site, &[".claude/settings.json", ".claude/notes/a"]);
    site.write("ws/.claude/deep/key", "hush-hush");
    let policy = json!({"policy": {"files": {"deny": [".claude/deep/key"], "write": [".claude/notes"]}}});
    let script =
        format!("cat .claude/deep/key; echo new | tee .claude/settings.json .claude/notes/a; {PAUSE}");
    let id = site.start_with(&script, policy);
    site.up(&id);
    assert_eq!(site.files_with(&site.base, "hush-hush"), "");
    site.write("ws/go", "");
    assert_eq!(held(&site, &site.wait(&id)), [".claude/settings.json"]);
    assert_eq!(
        on_host(&site, "cat .claude/settings.json .claude/notes/a .claude/deep/key"),
        "old\nnew\nhush-hush"
    );
}

#[test]
fn a_task_goes_on_from_its_held_files_and_shows_them_in_its_diff() {
    let site = Site::served(&[]);
    repository_with(&site, &[".vscode/a", ".vscode/b"]);
    let task = site.task(
        "git diff --quiet && echo new >> .vscode/a && git commit -qam a && echo x > .vscode/c",
        json!({}),
    );
    task.complete();
    task.complete();
    assert_eq!(site.git(&format!("show pinfold/{}:.vscode/a", task.id)), "old\nnew\nnew\n");
    assert_eq!(task.changes(), ["modified .vscode/a", "added .vscode/c"]);
    assert_eq!(task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], true);
}

#[test]
fn hooks_and_settings_that_appear_in_a_git_directory_are_held() {
    let script = "set -e; git -c protocol.file.allow=always submodule -q add ../outside sub; git sparse-checkout set --no-cone '/*'; \
                  git -C sub config core.pager planted; echo planted > .git/modules/sub/hooks/pre-push; \
                  git config --worktree core.editor planted; echo ../planted > .git/commondir";
    for (site, is_confined) in Site::with_and_without().into_iter().zip([true, false]) {
        repository_with(&site, &[]);
        site.git("clone -q . ../outside");
        site.sh(&["--read", "../outside"], script).ok();
        let planted = || site.files_with(&site.ws, "planted").lines().count();
        if is_confined {
            assert_eq!((planted(), held(&site, &site.last()).len()), (0, 5));
            assert_eq!(on_host(&site, "git -C sub status -sb"), "## main...origin/main\n");
            site.cli(&["apply", "last", "--yes"]).ok();
        }
        assert_eq!(planted(), 4);
    }
}

#[test]
fn a_tasks_own_git_uses_nothing_that_is_held_for_the_users_repository() {
    let site = Site::served(&[]);
    repository_with(&site, &[]);
    site.sh(&[], "git config core.repositoryformatversion 99").ok();
    site.sh(&[], "git status").fails(128, "99");
    let task = site.task("git commit -q --allow-empty -m second", json!({}));
    task.complete();
    assert_eq!(site.git(&format!("log -1 --format=%s pinfold/{}", task.id)), "second\n");
}

#[test]
fn a_new_repositorys_hooks_are_held_and_another_new_protected_file_is_named() {
    let site = Site::new();
    let script =
        "git init -q new; git -C new config user.name t; echo planted | tee new/.git/hooks/pre-commit .envrc";
    assert_has(site.sh(&[], script).err, "on the host during the run: .envrc.");
    assert_eq!(held(&site, &site.last()), ["new/.git/hooks/pre-commit"]);
    assert_eq!(
        (site.read("new/.git/hooks/pre-commit"), &*site.git("config -f new/.git/config user.name")),
        (None, "t\n")
    );
}

#[test]
fn a_run_under_landlock_is_told_of_the_held_changes_that_it_cannot_see() {
    let site = Site::new();
    repository_with(&site, &[]);
    site.sh(&[], "git config a.b c").ok();
    site.cli(&["shutdown"]).ok();
    site.serve(&["--backend", "landlock"]);
    site.sh(&[], "git config a.b").fails(1, "does not see the held changes to .git/config");
}
