//! A task loses no work: not to a clean-up, to retention, to a kill in the middle of a step, or to a move.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const COMMIT: &str = "echo work > work; git add work; git commit -qm work";

fn served() -> Site {
    let site = Site::served(&[]);
    site.repository();
    site
}

fn checkout(status: &Value) -> PathBuf {
    status["checkout"].as_str().unwrap().into()
}

/// Holds one command of a task's steps, by standing in for its program on their `PATH`.
struct Pause<'a> {
    site: &'a Site,
    program: String,
}

impl<'a> Pause<'a> {
    /// When `program` is given `word`, it runs `first` and then waits, for as long as the pause is on.
    fn new(site: &'a Site, program: &str, word: &str, first: &str) -> Self {
        let tools = site.root.join("tools").display().to_string();
        let script = format!(
            "#!/bin/sh\nPATH=${{PATH#*:}}\ncase \" $* \" in *' {word} '*) if [ -e {tools}/on ]; then\n\
             {first}\nsh -c 'while [ -e $0/on ]; do sleep 0.02; done' {tools} waiting\nfi; esac\nexec {program} \"$@\"\n"
        );
        site.script(&format!("tools/{program}"), &script);
        site.write(
            "pf/policies/base.toml",
            format!("files.read = ['{tools}']\nenv.set.PATH = '{tools}:/usr/local/bin:/usr/bin:/bin'"),
        );
        site.write("tools/on", "");
        Self { site, program: format!("{tools} waiting$") }
    }

    fn waiting(&self) -> Option<i64> {
        self.site.command("pgrep").args(["-of", &self.program]).done().out.trim().parse().ok()
    }

    /// The keeper of the step, once that waits.
    fn keeper(&self) -> i64 {
        until("the step waits", || self.waiting().is_some());
        ancestor(&json!({"pid": self.waiting()}), "pinfold-keeper")
    }

    fn end(&self) {
        fs::remove_file(self.site.root.join("tools/on")).unwrap();
    }
}

fn begin_cleanup(site: &Site, task: &Task) -> Running {
    site.curl(&task.path("/cleanup-worktree")).args(["-X", "POST"]).begin()
}

fn files_below(site: &Site, directory: &Path) -> String {
    site.command("sh").args(["-c", "find . -type f | sort"]).current_dir(directory).done().ok()
}

#[test]
fn only_force_removes_a_checkout_with_a_commit_that_the_repository_lacks() {
    let site = served();
    site.write("ws/.gitignore", "ignored/\n");
    site.git("add .");
    site.git("commit -qm ignore");
    let identity = "-c user.name=a -c user.email=a@a.test";
    for script in [
        format!("{COMMIT}; : > .git/HEAD"),
        format!("{COMMIT}; rm -r .git/refs/heads/*"),
        format!("git checkout -qb own; {COMMIT}; git checkout -q -"),
        format!("git checkout -qb own; {COMMIT}; git checkout -q -; : > .git/refs/heads/own"),
        format!("git checkout -q --detach; {COMMIT}; git update-ref refs/kept HEAD; git checkout -q -"),
        "echo x >> a.txt; git stash -q".into(),
        format!("git worktree add -q --detach ignored/w; cd ignored/w; {COMMIT}"),
        format!(
            "git init -q ignored/n; cd ignored/n; git {identity} commit -q --allow-empty -m x; chmod 0 .."
        ),
        format!(
            "git init -q --bare ignored/b; {COMMIT}; git push -q ignored/b HEAD:x; git reset -q --hard @~"
        ),
    ] {
        let task = site.task(&script, Value::Null);
        let path = checkout(&task.complete());
        assert_eq!(site.post("/api/gc?olderThan=0s", "").json(200)["tasks"], json!([]), "{script}");
        let refusal = site.post(&task.path("/cleanup-worktree"), "");
        assert_eq!(refusal.status, 409, "{script}");
        assert_has(refusal.error(409, "git_failed"), "force the clean-up");
        assert!(path.join("a.txt").exists());
        task.post("/cleanup-worktree?force=true", json!({}));
        assert!(!path.parent().unwrap().exists());
        site.request("DELETE", &task.path(""), &[], b"").json(200);
    }
}

#[test]
fn a_clean_up_needs_no_force_when_every_commit_is_saved() {
    let site = served();
    for script in [
        format!("{COMMIT}; git tag mine; git branch old @~; echo x > loose"),
        format!("{COMMIT}; git clone -q . dependency; git init -q empty; git worktree add -q --detach w"),
        "git init -q --bare fixture; git push -q fixture HEAD:x; git add .; git commit -qm fixture".into(),
    ] {
        let task = site.task(&script, Value::Null);
        let path = checkout(&task.complete());
        task.post("/cleanup-worktree", json!({}));
        assert!(!path.exists(), "{script}");
    }
    let task = site.task(COMMIT, Value::Null);
    fs::remove_dir_all(checkout(&task.complete())).unwrap();
    task.post("/cleanup-worktree", json!({}));

    let task = site.task(COMMIT, Value::Null);
    task.complete();
    site.git(&format!("branch -qD pinfold/{}", task.id));
    assert_has(
        site.post(&task.path("/cleanup-worktree"), "").error(409, "git_failed"),
        "no branch or tag of",
    );
}

#[test]
fn retention_keeps_an_ignored_worktree_and_not_ignored_files() {
    let site = served();
    let ignore = "echo ignored > .gitignore; git add .; git commit -qm ignore; mkdir ignored";
    let plain = site.task(&format!("{ignore}; echo x > ignored/built"), Value::Null);
    let nested =
        site.task(&format!("{ignore}; git worktree add -q ignored/w; echo x > ignored/w/new"), Value::Null);
    plain.complete();
    let path = checkout(&nested.complete());
    assert_eq!(site.post("/api/gc?olderThan=0s", "").json(200)["tasks"], json!([plain.id]));
    assert!(path.join("ignored/w/new").exists());
}

#[test]
fn files_in_a_submodules_directory_or_in_a_worktree_elsewhere_count_as_work() {
    let site = served();
    site.git(&format!("update-index --add --cacheinfo 160000,{},sub", "1".repeat(40)));
    site.git("commit -qm submodule");
    for (script, unsaved) in [
        ("true", false),
        ("git worktree add -q $HOME/w; echo x > $HOME/w/new", true),
        ("echo x > sub/new", true),
    ] {
        let task = site.task(script, Value::Null);
        task.complete();
        assert_eq!(task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], unsaved, "{script}");
        assert_eq!(task.changes().contains(&"added sub/new".into()), script.contains("sub/"));
    }
}

#[test]
fn a_new_checkout_goes_on_from_merged_work_and_says_when_it_cannot() {
    let site = served();
    for (keep, lines) in [("tag kept", 2), ("log", 1)] {
        let task = site.task("echo $PINFOLD_RUN_ID >> work; git add work; git commit -qm work", Value::Null);
        let branch = format!("pinfold/{}", task.id);
        task.complete();
        task.post("/cleanup-worktree", json!({}));
        site.git(&format!("{keep} {branch}"));
        site.git(&format!("branch -qD {branch}"));
        task.complete();
        assert_eq!(site.git(&format!("show {branch}:work")).lines().count(), lines);
        assert_eq!(task.activity().contains("system_recovery"), lines == 1);
    }
}

#[test]
fn a_clean_up_whose_pack_step_is_killed_keeps_the_commits() {
    let site = served();
    let task = site.task("true", Value::Null);
    let path = checkout(&task.complete());
    site.git(&format!("-C {} commit -q --allow-empty -m late", path.display()));
    let pause = Pause::new(&site, "git", "bundle", "");
    let cleanup = begin_cleanup(&site, &task);
    kill(pause.keeper(), Signal::SIGKILL);
    assert_has(cleanup.finish().ok(), "its keeper died");
    pause.end();
    task.post("/cleanup-worktree", json!({}));
    assert_eq!(site.git(&format!("log -1 --format=%s pinfold/{}", task.id)), "late\n");
}

#[test]
fn a_half_removed_checkout_is_never_run_on_and_its_removal_takes_no_later_work() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let task = site.task("echo $PINFOLD_RUN_ID >> work; git add -A; git commit -qm work", Value::Null);
        task.complete();
        for (round, kills_daemon) in [(2, false), (3, true)] {
            let pause = Pause::new(&site, "find", "-delete", "rm a.txt");
            let cleanup = begin_cleanup(&site, &task);
            let keeper = pause.keeper();
            if kills_daemon {
                site.crash();
                site.serve(&[]);
                until("the old removal has been ended", || !is_alive(keeper));
            } else {
                kill(keeper, Signal::SIGKILL);
            }
            cleanup.finish();
            assert_eq!(task.get("")["checkout"], Value::Null);
            pause.end();
            let path = checkout(&task.complete());
            assert_eq!(site.git(&format!("ls-tree --name-only pinfold/{}", task.id)), "a.txt\nwork\n");
            assert_eq!(fs::read_to_string(path.join("work")).unwrap().lines().count(), round);
        }
    }
}

#[test]
fn a_checkout_that_fails_or_is_cut_short_leaves_no_file() {
    let site = served();
    let task = site.task("true", Value::Null);
    let directory = site.base.join(format!("state/homes/{}/task-{}", nix::unistd::geteuid(), task.id));
    let pause = Pause::new(&site, "git", "checkout", "");
    for kills_daemon in [false, true] {
        let starting = site.curl(&task.path("/run")).args(["-X", "POST"]).begin();
        let keeper = pause.keeper();
        assert!(directory.exists());
        if kills_daemon {
            site.crash();
            site.serve(&[]);
        } else {
            kill(keeper, Signal::SIGKILL);
        }
        starting.finish();
        until("the directory is gone", || !directory.exists());
    }
    pause.end();
    task.complete();
}

#[test]
fn a_fetch_that_fails_or_is_killed_leaves_no_file_in_the_repository_or_the_task() {
    let site = served();
    let before = files_below(&site, &site.ws);
    let task = site.task("echo $PINFOLD_RUN_ID > work; git add work; git commit -qm work", Value::Null);
    let lock = format!("mkdir -p .git/refs/heads/pinfold; : > .git/refs/heads/pinfold/{}.lock", task.id);
    let pause = Pause::new(&site, "git", "--stdin", &lock);
    task.run();
    kill(pause.keeper(), Signal::SIGKILL);
    let directory = checkout(&task.rested()).parent().unwrap().to_owned();
    pause.end();
    assert_eq!(files_below(&site, &site.ws), before);

    // A branch that is in the way of the task's.
    site.git("branch pinfold");
    task.complete();
    site.git("branch -qD pinfold");
    assert_eq!(
        (files_below(&site, &site.ws), &*task.activity()),
        (before, "created fetch_failed fetch_failed")
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2, "only the checkout and the trusted settings");

    task.complete();
    assert_eq!(site.git(&format!("rev-list --count pinfold/{}", task.id)), "4\n");
    assert_eq!((fs::read_dir(&directory).unwrap().count(), &*site.git("fsck")), (2, ""));
}

#[test]
fn a_follow_up_runs_once_if_the_daemon_ends_just_before_its_run_is_accepted() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let site = served();
        // The daemon reads a named policy as it accepts a run, so a pipe in its place holds it there.
        let policy = site.write("pf/policies/gate.toml", "");
        let task =
            site.task("cat >> heard; until [ -e go ]; do sleep 0.02; done", json!({"policies": ["gate"]}));
        let path = checkout(&task.post("/run", json!({})));
        task.post("/follow-up", json!({"message": "this too\n"}));
        fs::remove_file(&policy).unwrap();
        site.command("mkfifo").arg(&policy).done().ok();
        fs::write(path.join("go"), "").unwrap();
        let record = site.base.join(format!("state/tasks/{}.json", task.id));
        until("the follow-up is off the queue", || {
            fs::read_to_string(&record).unwrap().contains("\"followUps\":[]")
        });
        kill(site.daemon_pid(), signal);
        until("the daemon has ended", || !is_alive(site.daemon_pid()));
        fs::remove_file(&policy).unwrap();
        fs::write(&policy, "").unwrap();
        site.serve(&[]);
        assert_eq!(task.rested()["runs"].as_array().unwrap().len(), 2);
        assert_eq!(fs::read_to_string(path.join("heard")).unwrap(), "this too\n");
        assert_eq!(task.activity(), "created fetched follow_up");
    }
}

#[test]
fn a_stuck_task_holds_up_neither_the_list_nor_retention_and_keeps_its_run() {
    let site = served();
    let old = site.task("true", Value::Null);
    let pause = Pause::new(&site, "git", "bundle", "");
    let stuck = site.task(COMMIT, Value::Null);
    let run = stuck.run();
    pause.keeper();
    assert_eq!(site.get("/api/tasks").json(200)["tasks"][0]["agentStatus"], "executing");
    let collected = site.post("/api/gc?olderThan=0s", "").json(200);
    assert_eq!(json!([collected["runs"], collected["tasks"]]), json!([[], [old.id]]));
    assert!(pause.waiting().is_some());
    pause.end();
    assert_eq!(stuck.rested()["agentStatus"], "complete");
    assert_eq!(site.post("/api/gc?olderThan=0s", "").json(200)["runs"], json!([run]));
}

#[test]
fn a_task_whose_follow_up_waits_is_not_removed() {
    let site = served();
    let task = site.task("until [ -e .git/go ]; do sleep 0.02; done", Value::Null);
    let path = checkout(&task.post("/run", json!({})));
    task.post("/follow-up", json!({"message": "later"}));
    site.cli(&["drain", "--no-wait"]).ok();
    fs::write(path.join(".git/go"), "").unwrap();
    task.rested();
    assert_eq!(site.post("/api/gc?olderThan=0s", "").json(200)["tasks"], json!([]));
    site.cli(&["task", "rm", &task.id]).fails(1, "follow-ups still wait");
    task.post("/stop", json!({}));
    site.cli(&["task", "rm", &task.id]).ok();
}

#[test]
fn a_diff_that_is_polled_fails_no_start_and_no_clean_up() {
    let site = served();
    let task = site.task("true", Value::Null);
    let mut pollers: Vec<_> = (0..3).map(|_| site.curl(&task.path("/diff#[1-2000]")).begin()).collect();
    for _ in 0..4 {
        task.post("/follow-up", json!({"message": "again"}));
        assert_eq!(task.rested()["agentStatus"], "complete");
        task.post("/cleanup-worktree", json!({}));
    }
    for poller in &mut pollers {
        assert!(!poller.has_ended());
        assert!(poller.out().contains("additions") && !poller.out().contains("error"), "{}", poller.out());
    }
}

#[test]
fn a_task_goes_on_after_the_state_directory_has_moved() {
    let site = served();
    let task = site.task("echo x >> $HOME/kept; cat $HOME/kept >> loose", Value::Null);
    task.complete();
    site.cli(&["shutdown"]).ok();
    let moved = site.root.join("moved");
    fs::rename(site.base.join("state"), &moved).unwrap();
    site.serve(&["--state-dir", moved.to_str().unwrap()]);
    assert_eq!(task.changes(), ["added loose"]);
    let path = checkout(&task.complete());
    assert_eq!(fs::read_to_string(path.join("loose")).unwrap(), "x\nx\nx\n");
    assert!(path.starts_with(&moved) && !site.base.join("state").exists());
}

#[test]
fn tasks_that_are_made_at_once_stay_within_the_limit() {
    let site = served();
    let first = site.task("true", Value::Null).id;
    site.crash();
    let record = fs::read_to_string(site.base.join(format!("state/tasks/{first}.json"))).unwrap();
    for number in 1..998 {
        let id = format!("{number:016}");
        site.write(&format!("pf/state/tasks/{id}.json"), record.replace(&first, &id));
    }
    site.serve(&[]);
    let body = json!({"repo": site.ws, "command": ["true"]}).to_string();
    let requests: Vec<_> = (0..8).map(|_| site.curl("/api/tasks")).collect();
    let answers: Vec<_> = thread::scope(|scope| {
        let body = &body;
        let sent: Vec<_> = requests
            .into_iter()
            .map(|mut curl| scope.spawn(move || curl.args(["-d", body]).done().ok()))
            .collect();
        sent.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().filter(|answer| answer.contains("over_quota")).count(), 6, "{answers:?}");
}
