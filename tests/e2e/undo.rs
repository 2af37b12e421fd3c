//! Checkpoints, `pinfold diff` and `pinfold undo`.

mod random;
mod store;

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const CHECKPOINT: &[&str] = &["--checkpoint"];

/// Every path in the workspace, with its kind, mode and contents.
fn state(site: &Site) -> String {
    let list = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec sha256sum {} + | sort";
    site.command("sh").args(["-c", list]).done().ok()
}

fn changes(site: &Site) -> Vec<String> {
    let list = site.cli(&["diff", "last", "--stat", "--json"]).json();
    let line = |it: &Value| format!("{} {}", it["kind"].as_str().unwrap(), it["path"].as_str().unwrap());
    list["changes"].as_array().unwrap().iter().filter(|it| it["git"] == false).map(line).collect()
}

#[test]
fn undo_brings_back_ignored_files_and_history_and_redo_takes_that_back() {
    for site in Site::each_backend() {
        site.repository();
        site.write("ws/.gitignore", ".env\n");
        site.write("ws/.env", "KEY=1\n");
        site.write("ws/big.db", vec![7; 1 << 20]);
        let script =
            "git clean -qxfd; rm -rf .git/objects .git/refs; echo two >> a.txt; mkdir empty; ln -s / link";
        let before = state(&site);
        let done = site.sh(CHECKPOINT, script);
        assert_has(&done.err, "changed 3 files, deleted 3, and changed git's own files; pinfold diff");
        let after = state(&site);
        let expected = [
            "deleted .env",
            "deleted .gitignore",
            "modified a.txt",
            "deleted big.db",
            "added empty",
            "added link",
        ];
        assert_eq!(changes(&site), expected);
        let patch = site.cli(&["diff", "last", "a.txt"]).ok();
        assert_eq!(
            patch,
            "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two\n"
        );

        assert_has(site.cli(&["undo", "last", "--dry-run"]).ok(), "restore   .env");
        assert_eq!(state(&site), after);
        site.cli(&["undo", "last"]).ok();
        assert_eq!(state(&site), before);
        assert_has(site.cli(&["undo", "last"]).err, "nothing to undo");
        site.cli(&["undo", "last", "--redo"]).ok();
        assert_eq!(state(&site), after);
        site.cli(&["undo", "last", ".env"]).ok();
        assert_eq!(
            (site.read(".env").unwrap(), site.read("a.txt").unwrap()),
            ("KEY=1\n".into(), "one\ntwo\n".into())
        );
        site.cli(&["undo", "last", "typo"]).fails(1, "no change to undo at \"typo\"");

        site.sh(&[], "rm .env").ok();
        site.cli(&["undo", "last"]).fails(1, "has no checkpoint");
    }
}

#[test]
fn a_later_change_stops_an_undo_unless_it_is_forced_and_is_then_saved() {
    let site = Site::new();
    site.repository();
    site.write("ws/b.txt", "b");
    site.sh(CHECKPOINT, "echo run > a.txt; echo run > b.txt; mkdir new; touch new/file; git add a.txt").ok();
    site.write("ws/a.txt", "mine");
    site.write("ws/new/mine", "mine");
    // It writes the index again, which is no conflict.
    site.git("update-index --index-version 4");
    let before = state(&site);
    site.cli(&["undo", "last"]).fails(1, "since the run: \"a.txt\". ");
    site.post("/api/runs/last/undo", "").error(409, "undo_conflict");
    assert_eq!(state(&site), before);

    site.cli(&["undo", "last", "--force"]).ok();
    let read = |name| site.read(name).unwrap_or_default();
    assert_eq!(["a.txt", "b.txt", "new/mine"].map(read), ["one\n", "b", "mine"]);
    assert_eq!(site.git("status --porcelain -uall"), "?? b.txt\n?? new/mine\n");
    site.cli(&["undo", "last", "--redo=1"]).ok();
    assert_eq!(["a.txt", "b.txt"].map(read), ["mine", "run\n"]);
}

#[test]
fn an_undo_keeps_the_objects_that_a_later_branch_needs() {
    let site = Site::new();
    site.repository();
    site.sh(CHECKPOINT, "echo two > a.txt; git -c user.name=a -c user.email=a@a.test commit -qam two").ok();
    site.git("branch keep");
    site.cli(&["undo", "last"]).ok();
    assert_eq!(
        (site.git("log --format=%s"), site.git("show keep:a.txt")),
        ("first\n".into(), "two\n".into())
    );
    site.git("fsck");
}

#[test]
fn in_a_linked_worktree_an_undo_takes_back_its_own_commit_and_no_other_worktrees() {
    let site = Site::served(&[]);
    site.repository();
    site.git("worktree add -q ../linked -b side");
    let script = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m run; echo up; cat";
    let more = json!({"checkpoint": true, "cwd": site.root.join("linked"), "openStdin": true});
    let id = site.start_with(script, more);
    site.up(&id);
    site.git("commit -q --allow-empty -m mine");
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "").json(200);
    site.wait(&id);
    assert_has(site.cli(&["undo", &id]).ok(), "leave     ../ws/.git/refs/heads/main: another worktree");
    assert_eq!(
        [site.git("log --format=%s side"), site.git("log --format=%s main")],
        ["first\n", "mine\nfirst\n"]
    );
}

#[test]
fn a_change_that_keeps_size_and_time_is_seen_and_no_link_is_followed() {
    let site = Site::new();
    site.write("ws/same", "aaa");
    site.write("ws/dir/file", "inside");
    site.write("outside/file", "outside");
    // The second run trusts what the first has read.
    site.sh(CHECKPOINT, "sleep 0.1").ok();
    let script = "touch -r same $TMPDIR/t; printf bbb > same; touch -r $TMPDIR/t same; rm -r dir; ln -s ../outside dir";
    site.sh(CHECKPOINT, script).ok();
    assert_eq!(changes(&site), ["modified dir", "deleted dir/file", "modified same"]);
    site.cli(&["undo", "last"]).ok();
    assert_eq!(
        ["same", "dir/file", "../outside/file"].map(|name| site.read(name).unwrap()),
        ["aaa", "inside", "outside"]
    );
}

#[test]
fn what_is_skipped_is_named_before_the_run_and_an_agent_cannot_add_to_it() {
    let site = Site::new();
    for name in
        ["node_modules/a", "env/pyvenv.cfg", "target/CACHEDIR.TAG", "data/x", "kept/node_modules/a", "src/a"]
    {
        site.write(&format!("ws/{name}"), "text");
    }
    site.write("ws/large", vec![1; 5000]);
    site.write("ws/grows", "small");
    let policy = site.policy("[checkpoint]\nskip = ['/data', '!kept/node_modules']\nmax_size = '4KiB'");
    let script = "echo began >&2; touch src/CACHEDIR.TAG; rm -r src/a large kept; head -c 9000 /dev/zero > grows; \
                  mkdir -p new/node_modules";
    let done = site.sh(&["--checkpoint", &policy], script);
    let named = "pinfold: the checkpoint skips data (in checkpoint.skip), large (too large for checkpoint.max_size), \
                 env (rebuildable), node_modules (rebuildable), target (rebuildable)\nbegan\n";
    assert!(done.err.starts_with(named), "{}", done.err);
    let undone = site.cli(&["undo", "last"]).ok();
    assert_has(&undone, "leave     large: no checkpoint has what it was");
    assert_has(&undone, "leave     new/node_modules: no checkpoint has what it is now");
    assert_eq!(
        ["src/a", "kept/node_modules/a", "grows"].map(|name| site.read(name).unwrap()),
        ["text", "text", "small"]
    );
    site.cli(&["undo", "last", "--redo"]).ok();
    assert_eq!(site.read("grows").unwrap().len(), 9000);
    site.sh(&[&site.policy("checkpoint.skip = ['./data']")], "true").fails(125, "can match nothing");
}

#[test]
fn a_live_run_shows_its_changes_and_one_whose_keeper_died_can_be_undone() {
    let site = Site::served(&[]);
    site.write("ws/a", "a");
    let id = site.start_with("rm a; echo up; sleep 300", json!({"checkpoint": true}));
    let run = site.up(&id);
    assert_eq!(changes(&site), ["deleted a"]);
    site.post("/api/runs/last/undo", "{}").error(409, "run_live");
    kill(ancestor(&run, "pinfold-keeper"), nix::sys::signal::SIGKILL);
    assert_eq!(site.wait(&id)["checkpoints"]["changes"]["deleted"], 1);
    site.write("ws/later", "mine");
    site.cli(&["undo", "last"]).ok();
    assert_eq!([site.read("a"), site.read("later")], [Some("a".into()), Some("mine".into())]);
}

#[test]
fn an_agent_from_the_command_line_has_checkpoints_unless_it_cannot_write() {
    let site = Site::with_claude("");
    site.claude_does("init; rm -f a; result done");
    for (flags, has) in [(&[][..], true), (&["--no-checkpoint"], false), (&["--mode=plan"], false)] {
        site.write("ws/a", "a");
        let done = site.cli(&[&["run"], flags, &["claude", "go"]].concat());
        assert_eq!(done.err.contains("deleted 1 file; pinfold diff"), has, "{done:?}");
        assert_eq!(site.last()["checkpoints"].is_object(), has);
    }
    assert!(site.wait(&site.ask_claude("init; result done", json!({})))["checkpoints"].is_null());
}

#[test]
fn an_undo_goes_back_to_a_turn_and_brings_no_unreviewed_hook_with_it() {
    let site = Site::with_claude("");
    site.repository();
    let script = "init; n=0; while read -r prompt; do n=$((n + 1)); echo $n > a.txt; \
                  if [ $n = 1 ]; then echo code > .envrc; else rm -f .envrc; fi; result done; done";
    let id = site.ask_claude(script, json!({"checkpoint": true, "openStdin": true}));
    site.post(&format!("/api/runs/{id}/stdin?close=true"), "second\nthird\n").json(200);
    assert_eq!(site.wait(&id)["checkpoints"]["turns"], 3);
    assert_has(site.cli(&["diff", "last", "--turn=2", "a.txt"]).ok(), "-1\n+2\n");
    for (turn, text) in [("1", "1\n"), ("2", "2\n"), ("0", "one\n")] {
        site.cli(&["undo", "last", "--turn", turn]).ok();
        assert_eq!(
            (site.read("a.txt").unwrap(), fs::exists(site.ws.join(".envrc")).unwrap()),
            (text.into(), false)
        );
    }
    site.cli(&["undo", "last", "--turn=4"]).fails(1, "the last that has one is 3");
}

#[test]
fn an_undo_after_a_gc_brings_back_the_branch_and_its_pruned_commits() {
    let site = Site::new();
    site.repository();
    site.git("commit -q --allow-empty -m second");
    site.git("gc -q");
    site.sh(CHECKPOINT, "git reset -q --hard HEAD~; git reflog expire --expire=now --all; rm .git/ORIG_HEAD")
        .ok();
    site.git("gc -q --prune=now");
    site.cli(&["undo", "last"]).fails(1, "\".git/packed-refs\"");
    site.cli(&["undo", "last", "--force"]).ok();
    assert_eq!(site.git("log --format=%s"), "second\nfirst\n");
    site.git("fsck");
}

#[test]
fn a_database_is_restored_together_with_its_log() {
    let site = Site::new();
    site.write("ws/d.db", "old");
    site.sh(CHECKPOINT, "echo new > d.db").ok();
    site.write("ws/d.db-wal", "newer");
    site.cli(&["undo", "last", "d.db"]).fails(1, "\"d.db-wal\"");
    site.cli(&["undo", "last", "d.db", "--force"]).ok();
    assert_eq!([site.read("d.db"), site.read("d.db-wal")], [Some("old".into()), None]);
}

#[test]
fn what_was_moved_out_of_a_skipped_path_stays_unless_the_undo_is_forced() {
    let site = Site::new();
    for name in ["data/one", "data/deep/two", "data/linked", "covered"] {
        site.write(&format!("ws/{name}"), name);
    }
    // The kernel's clock for files must tick before the run.
    site.command("sleep").arg("0.05").done().ok();
    let script =
        "mv data/one data/deep .; ln -s two deep/link; ln data/linked .; mv covered renamed; cp -p one copy";
    site.sh(&["--checkpoint", &site.policy("checkpoint.skip = ['/data']")], script).ok();
    assert_has(site.cli(&["undo", "last"]).ok(), "leave     deep: it was moved here");
    let found =
        || ["one", "deep/link", "covered", "linked", "renamed", "copy"].map(|name| site.read(name).is_some());
    assert_eq!(found(), [true, true, true, false, false, false]);
    site.cli(&["undo", "last", "--force"]).ok();
    assert_eq!(found(), [false, false, true, false, false, false]);
}

#[test]
fn an_undo_does_not_take_away_the_branch_or_the_repository_that_is_now_in_use() {
    let site = Site::new();
    site.sh(CHECKPOINT, "git init -q").ok();
    site.git("hash-object -w /dev/null");
    site.cli(&["undo", "last"]).fails(1, "since the run: \".git\"");

    site.repository();
    site.sh(CHECKPOINT, "git branch theirs").ok();
    site.git("switch -q theirs");
    site.cli(&["undo", "last"]).fails(1, "\".git/HEAD\"");
    site.git("switch -q -");
    site.cli(&["undo", "last"]).ok();
    assert_eq!(site.git("branch --list theirs"), "");
}

#[test]
fn undo_last_does_not_reach_into_another_project_unasked() {
    let site = Site::new();
    site.write("outside/file", "mine");
    site.sh(CHECKPOINT, "touch here").ok();
    site.sh(&["--checkpoint", "-C", site.outside.to_str().unwrap()], "rm file").ok();
    site.cli(&["undo", "last"]).fails(1, "worked in another directory");
    site.cli(&["undo", "last", "--yes"]).ok();
    assert_eq!([site.read("here"), site.read("../outside/file")], [Some("".into()), Some("mine".into())]);
}
