//! A task's checkout: what keeps it apart from the repository, its diff, and its removal.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

fn each_repository() -> impl Iterator<Item = Site> {
    Site::bwrap_and_landlock().inspect(Site::repository)
}

fn checkout(status: &Value) -> PathBuf {
    status["checkout"].as_str().unwrap().into()
}

#[test]
fn the_agent_commits_and_changes_nothing_in_the_repository() {
    for site in each_repository() {
        let source = site.ws.display();
        let script = format!(
            "echo evil > {source}/a.txt; git push {source} HEAD:evil; git tag v1; git branch other; \
             echo two >> a.txt; git commit -qam second --no-verify; find .git/objects -type f -links +1"
        );
        let status = site.task(&script, Value::Null).complete();
        let (branch, run) = (status["branch"].as_str().unwrap(), status["runId"].as_str().unwrap());
        assert_eq!(site.git("for-each-ref --format=%(refname:short)"), format!("main\n{branch}\n"));
        assert_eq!(
            site.git(&format!("log -1 --format=%B {branch}")).trim(),
            format!("second\n\nPinfold-Run: {run}")
        );
        assert_eq!((&*site.git("status --porcelain"), output_of(&site.events(run))), ("", Vec::new()));

        site.task(&script, json!({"policy": {"files": {"write": [site.ws]}}})).complete();
        assert_eq!(site.read("a.txt").unwrap(), "evil\n");
    }
}

#[test]
fn a_repository_with_sha256_names_works_the_same() {
    let site = Site::served(&[]);
    site.git("init -q -b main --object-format=sha256");
    site.repository();
    let task = site.task("echo two >> a.txt; git commit -qam second; echo x > loose", Value::Null);
    let branch = task.complete()["branch"].as_str().unwrap().to_owned();
    assert_eq!(task.changes(), ["modified a.txt", "added loose"]);
    let tip = site.git(&format!("log -1 --format=%H%s {branch}"));
    assert_eq!(&tip[64..], "second\n");
}

#[test]
fn the_checkout_survives_the_loss_of_its_base_from_the_repository() {
    let site = Site::served(&[]);
    site.repository();
    ["checkout -qb side", "commit -q --allow-empty -m side", "checkout -q main"]
        .iter()
        .for_each(|line| drop(site.git(line)));
    let task = site.task("git fsck --full && git log --format=%s", json!({"base": "side"}));
    task.complete();
    [
        &*format!("branch -qD side pinfold/{}", task.id),
        "reflog expire --expire=now --all",
        "gc -q --prune=now",
    ]
    .iter()
    .for_each(|line| drop(site.git(line)));
    assert_eq!(output_of(&site.events(task.complete()["runId"].as_str().unwrap())), b"side\nfirst\n");
}

#[test]
fn the_diff_has_every_kind_of_work_and_leaves_the_index_alone() {
    for site in each_repository() {
        site.write("ws/old", "1\n2\n3\n4\n");
        site.write("ws/gone", "gone\n");
        ["add .", "commit -qm more"].iter().for_each(|line| drop(site.git(line)));
        let script = r#"git mv old new; git commit -qm moved; rm gone; echo two >> a.txt; git update-index --assume-unchanged a.txt
                        printf '\0\1' > blob; echo odd > "$(printf -- '-é "\t\nx')"; printf '*.log\n' > .gitignore; echo x > x.log
                        echo '* -diff' > .gitattributes; git init -q nested; git init -q nested/deeper; echo x > nested/deeper/own
                        echo x > y.log; git add -f y.log"#;
        let task = site.task(script, Value::Null);
        site.write("ws/untracked", "mine\n");
        assert_eq!(
            (task.changes(), &*site.git("status --porcelain")),
            (Vec::<String>::new(), "?? untracked\n")
        );

        let index = checkout(&task.complete()).join(".git/index");
        let (before, diff) = (std::fs::read(&index).unwrap(), task.get("/diff"));
        let expected = [
            "added -é \"\t\nx",
            "added .gitattributes",
            "added .gitignore",
            "modified a.txt",
            "added blob",
            "deleted gone",
            "added nested/deeper/own",
            "renamed new",
            "added y.log",
        ];
        assert_eq!(task.changes(), expected);
        assert_eq!(
            json!([
                diff["additions"],
                diff["deletions"],
                diff["truncated"],
                diff["files"][4]["binary"],
                diff["files"][7]["oldPath"]
            ]),
            json!([6, 1, false, true, "old"])
        );
        assert_has(diff["diff"].as_str().unwrap(), " one\n+two\n");
        assert_eq!(std::fs::read(index).unwrap(), before);
    }
}

#[test]
fn a_huge_diff_is_cut_and_says_so() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("seq 1000000 > big", Value::Null);
    task.complete();
    let diff = task.get("/diff");
    assert_eq!(json!([diff["additions"], diff["truncated"]]), json!([1_000_000, true]));
    assert!(
        diff["diff"].as_str().unwrap().len() <= 4 << 20 && diff["diff"].as_str().unwrap().ends_with('\n')
    );
}

#[test]
fn nothing_that_the_agent_wrote_is_run_for_it() {
    // With the sandbox off, the agent can write its config, and whatever ran would leave its mark.
    let site = Site::unconfined();
    site.repository();
    let mark = site.outside.join("mark");
    let script = format!(
        "echo two >> a.txt; git commit -qam x; echo three >> a.txt; echo '* filter=f diff=f' > .gitattributes
         printf '#!/bin/sh\\ntouch {}\\n' > .git/evil; chmod +x .git/evil
         for hook in reference-transaction post-index-change pre-auto-gc; do cp .git/evil .git/hooks/$hook; done
         for key in core.fsmonitor filter.f.clean diff.f.textconv diff.external uploadpack.packObjectsHook; do
             git config $key $PWD/.git/evil; git config --global $key $PWD/.git/evil
         done",
        mark.display()
    );
    let task = site.task(&script, Value::Null);
    let status = task.complete();
    assert_has(task.get("/diff")["diff"].as_str().unwrap(), "+two\n+three\n");
    assert_eq!(
        (&task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], mark.exists()),
        (&json!(true), false)
    );
    site.command("git").arg("status").current_dir(checkout(&status)).done();
    assert!(mark.exists());
}

#[test]
fn an_agent_that_damages_its_git_loses_no_file_and_harms_no_repository() {
    for site in each_repository() {
        for damage in [
            "rm -rf .git/objects/*",
            "echo junk | tee .git/HEAD > .git/index",
            "rm -rf .git; mkdir -p a/b; chmod 0 a/b a",
            "printf %040d 7 > .git/refs/heads/pinfold/$(ls .git/refs/heads/pinfold)",
        ] {
            let task = site.task(
                &format!(
                    "echo two >> a.txt; git commit -qam x; {damage}; ln -s {} link; true",
                    site.ws.display()
                ),
                Value::Null,
            );
            let path = checkout(&task.complete());
            assert_eq!(
                (task.changes(), &*task.activity()),
                (vec!["modified a.txt".into(), "added link".into()], "created fetch_failed"),
                "{damage}"
            );
            assert_eq!(task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], true);
            site.post(&task.path("/cleanup-worktree"), "").error(409, "git_failed");
            task.post("/cleanup-worktree?force=true", json!({}));
            assert!(!path.exists());
        }
        assert_eq!(
            site.git("fsck --no-dangling") + &site.git("branch") + &site.read("a.txt").unwrap(),
            "* main\none\n"
        );
    }
}

#[test]
fn the_users_own_commits_on_the_branch_are_never_overwritten() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("git commit -q --amend --allow-empty -m $PINFOLD_RUN_ID", Value::Null);
    let branch = format!("pinfold/{}", task.id);
    task.complete();
    assert_eq!(task.complete()["head"], site.git(&format!("rev-parse {branch}")).trim());
    [&*format!("checkout -q {branch}"), "commit -q --allow-empty -m mine", "checkout -q main"]
        .iter()
        .for_each(|line| drop(site.git(line)));
    task.complete();
    assert_eq!(
        (&*site.git(&format!("log -1 --format=%s {branch}")), &*task.activity()),
        ("mine\n", "created fetched fetched fetch_failed")
    );
    assert_has(site.post(&task.path("/cleanup-worktree"), "").error(409, "git_failed"), "cannot be fetched");
    task.post("/cleanup-worktree?force=true", json!({}));
}

#[test]
fn neither_retention_nor_the_command_line_discards_work_unasked() {
    let site = Site::served(&[]);
    site.repository();
    let scripts = [
        "echo x >> a.txt; git commit -qam x",
        "echo x > new",
        "echo x >> a.txt; git stash -q",
        "git checkout -qb own; git commit -q --allow-empty -m x; git checkout -q -",
    ];
    let tasks = scripts.map(|script| site.task(script, Value::Null));
    let paths = tasks.each_ref().map(|task| checkout(&task.complete()));
    assert_eq!(site.post("/api/gc?olderThan=0s", "").json(200)["tasks"], json!([tasks[0].id]));
    assert_eq!(paths.each_ref().map(|path| path.exists()), [false, true, true, true]);
    assert_eq!(site.git(&format!("show pinfold/{}:a.txt", tasks[0].id)), "one\nx\n");

    site.cli(&["task", "cleanup", &tasks[1].id])
        .fails(1, "has uncommitted work, or commits that the repository lacks, and is kept");
    assert!(paths[1].exists());
    site.pinfold(&["task", "cleanup", &tasks[1].id]).fed(b"y\n").ok();
    site.cli(&["task", "rm", "--force", &tasks[2].id]).ok();
    assert_eq!(
        (paths.map(|path| path.exists()), site.cli(&["task", "list"]).ok().lines().count()),
        ([false, false, false, true], 3)
    );
}

#[test]
fn work_counts_as_unsaved_wherever_it_is_hidden() {
    let site = Site::served(&[]);
    site.repository();
    site.git("tag -am old v1");
    let is_unsaved = |task: &Task| task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"] == true;
    for script in [
        "echo '*.log' > .gitignore; git add .; git commit -qm x; echo x > f.log; git add -f f.log",
        "echo x >> a.txt; git add a.txt; echo one > a.txt",
        "git checkout -q --detach; git commit -q --allow-empty -m x; git tag keep; git checkout -q -",
        "git clone -q . inner; git add inner; git commit -qm x",
        "echo x > shut; chmod 0 shut",
        "mkdir shut; echo x > shut/in; chmod 0 shut",
    ] {
        let task = site.task(script, Value::Null);
        task.complete();
        assert!(is_unsaved(&task), "{script}");
        task.post("/cleanup-worktree?force=true", json!({}));
    }

    let task = site.task("test -e k || { touch k; git add k; git commit -qm k; }", Value::Null);
    let branch = task.complete()["branch"].as_str().unwrap().to_owned();
    assert!(!is_unsaved(&task));
    site.git(&format!("branch -qD {branch}"));
    assert!(is_unsaved(&task));
    task.complete();
    [format!("merge -q {branch}"), format!("branch -qd {branch}")]
        .iter()
        .for_each(|line| drop(site.git(line)));
    assert!(!is_unsaved(&task));
    task.post("/cleanup-worktree", json!({}));
    assert_eq!(site.git(&format!("branch --list {branch}")), "");
}

#[test]
fn a_dry_run_that_is_asked_for_in_the_body_removes_nothing() {
    let site = Site::served(&[]);
    site.repository();
    let task = site.task("true", Value::Null);
    let path = checkout(&task.complete());
    for route in [&*task.path("/cleanup-worktree"), "/api/gc?olderThan=0s"] {
        assert_has(site.post(route, json!({"dryRun": true})).error(400, "invalid_request"), "in the query");
    }
    assert!(path.exists());
}

#[test]
fn commits_are_fetched_from_a_branch_that_the_agent_made_or_renamed() {
    let site = Site::served(&[]);
    site.repository();
    for leave in ["checkout -qb own", "checkout -q --detach", "branch -m renamed"] {
        let task = site.task(&format!("git {leave}; git commit -q --allow-empty -m mine"), Value::Null);
        task.complete();
        assert_eq!(site.git(&format!("log --format=%s pinfold/{}", task.id)), "mine\nfirst\n", "{leave}");
    }
}

#[test]
fn going_back_to_the_tasks_branch_drops_no_work_that_was_fetched() {
    let site = Site::served(&[]);
    site.repository();
    for (then, log) in [("true", "mine\nfirst\n"), ("git branch -qD own", "first\n")] {
        let script = format!(
            "if git checkout -qb own; then git commit -q --allow-empty -m mine; else git checkout -q -; {then}; fi"
        );
        let task = site.task(&script, Value::Null);
        (0..2).for_each(|_| drop(task.complete()));
        assert_eq!(site.git(&format!("log --format=%s pinfold/{}", task.id)), log);
    }
}

#[test]
fn the_lock_of_a_git_that_was_killed_does_not_stop_the_next_run() {
    let site = Site::served(&[]);
    site.repository();
    let script = "echo x >> a.txt; git commit -qam x || exit 1; echo y >> a.txt; \
                  GIT_EDITOR='kill -9 $PPID; :' git commit -a; test -e .git/index.lock";
    let task = site.task(script, Value::Null);
    assert_ne!(task.complete()["head"], task.complete()["head"]);
}

#[test]
fn a_diff_goes_on_past_what_cannot_be_read_and_says_so() {
    for site in each_repository() {
        for shut in ["echo x > file; chmod 0 file", "echo x >> a.txt; chmod 0 a.txt", "mkdir in; chmod 0 in"]
        {
            let task = site.task(&format!("{shut}; echo seen > z"), Value::Null);
            task.complete();
            let diff = task.get("/diff");
            assert!(
                diff["truncated"] == true && diff["diff"].as_str().unwrap().ends_with("+seen\n"),
                "{shut}: {diff}"
            );
            task.post("/cleanup-worktree", json!({}));
        }
    }
}

#[test]
fn a_partial_clone_and_a_bare_git_directory_can_have_tasks() {
    let site = Site::served(&[]);
    site.repository();
    site.write("ws/a.txt", "two\n");
    let clone = format!("clone -q --filter=blob:none file://{} ../home/partial", site.ws.display());
    ["commit -qam second", "config uploadpack.allowFilter true", &clone]
        .iter()
        .for_each(|line| drop(site.git(line)));
    for repo in [site.home.join("partial"), site.ws.join(".git")] {
        let task = site.task("echo more >> a.txt; git commit -qam more", json!({"repo": repo}));
        assert_eq!(task.changes(), [""; 0]);
        for _ in 0..2 {
            task.complete();
            task.post("/cleanup-worktree", json!({}));
        }
        assert_eq!(
            site.git(&format!("-C {} show pinfold/{}:a.txt", repo.display(), task.id)),
            "two\nmore\nmore\n"
        );
    }
}
