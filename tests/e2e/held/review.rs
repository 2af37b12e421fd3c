//! `pinfold apply` and its routes.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{PAUSE, in_homes, on_host, repository_with};
use crate::support::*;

#[test]
fn apply_shows_the_change_as_text_and_asks() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a"]);
    site.sh(&[], r"printf 'evil\r\033[2K harmless\n' > .vscode/a; ln -s /etc/passwd .vscode/link").ok();
    for answer in ["", "n\n"] {
        let done = site.pinfold(&["apply", "last"]).fed(answer.as_bytes());
        assert_has(&done.out, "=== .vscode/a (modified)\n@@ -1 +1 @@\n-old\n+evil\\r\\u{1b}[2K harmless\n");
        assert_has(&done.out, "becomes a link to \"/etc/passwd\"");
        done.fails(1, "nothing was applied");
    }
    assert_eq!(site.read(".vscode/a").unwrap(), "old\n");
    site.pinfold(&["apply", "last"]).fed(b"y\n").ok();
    assert_eq!(on_host(&site, "head -c 4 .vscode/a; readlink .vscode/link"), "evil/etc/passwd\n");
    assert_has(site.cli(&["apply", "last"]).err, "nothing is held for run");
}

#[test]
fn paths_choose_what_is_applied_or_discarded() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a", ".vscode/gone/b", "src/main"]);
    site.sh(&[], "echo new > .vscode/a; rm -r .vscode/gone; mkdir -p .vscode/x/y; touch .vscode/x/y/\"$(printf 'caf\\351')\"; git config a.b c").ok();
    site.cli(&["apply", "last", "src", "--yes"]).fails(1, "has no held change at \"src\"");
    let in_src = |arguments: &[&str]| site.pinfold(arguments).current_dir(site.ws.join("src")).done().ok();
    assert_eq!(in_src(&["apply", "last", "../.vscode/gone", "-y"]), "applied .vscode/gone/b (deleted)\n");
    assert_eq!(in_src(&["apply", "last", ".git/config", ".vscode/a", "--discard"]).lines().count(), 2);
    in_src(&["apply", "last", "-y"]);
    assert_eq!(
        on_host(&site, "git config a.b || cat .vscode/a; ls -b .vscode .vscode/x/y | xargs"),
        "old\n.vscode: a x .vscode/x/y: caf351\n"
    );
    assert_eq!(in_homes(&site, "held"), [""; 0]);
}

#[test]
fn a_file_or_key_that_the_user_has_changed_since_needs_force() {
    let cases = [
        ("echo run > .vscode/a", "echo user > .vscode/a", "cat .vscode/a"),
        ("git config a.b run", "git config a.b user", "git config a.b"),
    ];
    for (in_run, by_user, look) in cases {
        let site = Site::new();
        repository_with(&site, &[".vscode/a"]);
        site.sh(&[], in_run).ok();
        on_host(&site, by_user);
        let later = site.sh(&[], look);
        assert_has(&later.err, "because the host's files have changed since");
        assert_eq!(later.ok(), "user\n");
        site.cli(&["apply", "last", "--yes"]).fails(1, "--force");
        assert_eq!(on_host(&site, look), "user\n");
        site.cli(&["apply", "last", "--yes", "--force"]).ok();
        assert_eq!(on_host(&site, look), "run\n");
    }
}

#[test]
fn only_what_was_shown_is_applied() {
    let site = Site::served(&[]);
    repository_with(&site, &[".vscode/a"]);
    let first = site.start("echo one > .vscode/a");
    site.wait(&first);
    let shown = site.get(&format!("/api/runs/{first}/held")).json(200);
    assert_eq!(
        (&shown["changes"][0]["runId"], &shown["changes"][0]["conflict"]),
        (&json!(first), &json!(false))
    );
    let second = site.start("echo two > .vscode/a");
    site.wait(&second);
    let apply = |run: &str, body| site.post(&format!("/api/runs/{run}/apply"), body);
    assert_eq!(apply(&first, json!({})).json(200)["changes"], json!([]));
    apply(&second, json!({"digest": shown["digest"]})).error(409, "held_conflict");
    apply(&second, json!({"paths": vec!["a"; 1001]})).error(400, "invalid_request");
    assert_eq!(site.read(".vscode/a").unwrap(), "old\n");
    apply(&second, json!({"paths": [".vscode"]})).json(200);
    assert_eq!(site.read(".vscode/a").unwrap(), "two\n");
}

#[test]
fn no_link_is_followed_when_changes_are_collected_or_applied() {
    let site = Site::new();
    repository_with(&site, &[".vscode/sub/a", ".idea/sub/a"]);
    site.write("outside/a", "hush-hush");
    let outside = site.outside.display();
    site.sh(&[], &format!("echo new > .vscode/sub/a; rm -r .idea/sub; ln -s {outside} .idea/sub")).ok();
    assert_eq!(site.files_with(&site.base, "hush-hush"), "");
    on_host(&site, "rm -r .vscode/sub");
    symlink(&site.outside, site.ws.join(".vscode/sub")).unwrap();
    site.cli(&["apply", "last", "--yes", "--force"]).fails(1, "is not a directory; it is still held");
    assert_eq!(on_host(&site, "cat ../outside/a; readlink .idea/sub"), format!("hush-hush{outside}\n"));
}

#[test]
fn a_stale_lock_on_the_config_is_named_and_nothing_is_lost() {
    let site = Site::new();
    repository_with(&site, &[]);
    site.sh(&[], "git config a.b c").ok();
    site.write("ws/.git/config.lock", "");
    site.cli(&["apply", "last", "--yes"]).fails(1, "config.lock\" exists");
    on_host(&site, "rm .git/config.lock");
    site.cli(&["apply", "last", "--yes"]).ok();
    assert_eq!(site.git("config a.b"), "c\n");
}

#[test]
fn a_held_change_that_another_run_has_not_seen_is_kept_for_its_own_run() {
    let cases = [("echo NAME > .vscode/a", "cat .vscode/a"), ("git config a.b NAME", "git config a.b")];
    for (change, look) in cases {
        let site = Site::served(&[]);
        repository_with(&site, &[".vscode/a"]);
        let second = site.start(&format!("{}; {PAUSE}", change.replace("NAME", "second")));
        site.up(&second);
        let first = site.start(&change.replace("NAME", "first"));
        site.wait(&first);
        site.write("ws/go", "");
        site.wait(&second);
        assert_has(json!(site.events_of(&second, "warning")).to_string(), &format!("pinfold apply {first}"));
        site.cli(&["apply", &first, "--yes"]).ok();
        assert_eq!(on_host(&site, look), "first\n");
        site.cli(&["apply", &second, "--yes"]).fails(1, "--force");
        site.cli(&["apply", &second, "--discard"]).ok();
        assert_eq!(in_homes(&site, "held"), [""; 0]);
    }
}

#[test]
fn a_tracked_files_held_change_follows_the_runs_to_other_branches_but_not_the_user() {
    let site = Site::new();
    repository_with(&site, &[".vscode/a"]);
    site.sh(&[], "git switch -qc other; echo new | tee .vscode/a .vscode/local; git commit -qam other").ok();
    site.sh(&[], "git switch -qc third").ok();
    assert_eq!(site.sh(&[], "git status -s; cat .vscode/a").ok(), "?? .vscode/local\nnew\n");
    site.git("switch -q -f main");
    let done = site.sh(&[], "git status -s; cat .vscode/a");
    assert_has(&done.err, "does not see the held changes to .vscode/a,");
    assert_eq!(done.ok(), "?? .vscode/local\nold\n");
    site.cli(&["apply", "last", "--yes"]).fails(1, "on another branch");
}
