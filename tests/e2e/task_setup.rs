//! What a task's checkout gets beside its commits: copies, a command, submodules, filters and LFS files.

use serde_json::json;

use crate::support::*;

#[test]
fn a_set_up_copies_files_and_runs_once_before_the_first_run() {
    for site in Site::bwrap_and_landlock() {
        site.write("ws/.gitignore", "built\nready\n");
        site.repository();
        site.write("ws/.env", "KEY=1\n");
        site.write("ws/my conf/a.local", "local\n");
        let setup = json!({"copy": [".env", "my conf/*.local"], "command": ["sh", "-c", "cat .env >> built; test -e ready || { touch ready; echo not yet >&2; exit 4; }"]});
        let task =
            site.task("cat built 'my conf/a.local' > seen", json!({"setup": setup, "autoCommit": true}));
        task.run();
        let failed = task.rested();
        assert_eq!((&failed["agentStatus"], failed["runs"].as_array().unwrap().len()), (&json!("failed"), 1));
        assert_has(failed["reason"].as_str().unwrap(), "exited with 4: not yet");
        task.complete();
        let done = task.complete();
        let branch = done["branch"].as_str().unwrap();
        assert_eq!(site.git(&format!("show {branch}:seen")).trim(), "KEY=1\nKEY=1\nlocal");
        assert_eq!((task.changes(), &done["branchLacks"]), (vec!["added seen".into()], &json!(null)));

        let lacking = site.task("true", json!({"setup": {"copy": ["missing"]}}));
        assert_has(site.post(&lacking.path("/run"), "").error(409, "git_failed"), "missing");
        site.post(
            "/api/tasks",
            json!({"repo": site.ws, "command": ["true"], "setup": {"copy": ["../outside"]}}),
        )
        .error(400, "invalid_request");
    }
}

#[test]
fn a_required_filter_encrypts_what_a_task_commits() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let key = site.script("outside/cipher", "exec tr a-z n-za-m");
        for setting in [format!("clean {key}"), format!("smudge {key}"), "required true".into()] {
            site.git(&format!("config filter.crypt.{setting}"));
        }
        site.write("ws/.gitattributes", "*.secret filter=crypt\n");
        site.write("ws/old.secret", "plain\n");
        site.git("add -A");
        site.git("-c user.name=A -c user.email=a@example.com commit -qm secret");
        let script = "cp old.secret new.secret; git add -A; git commit -qm new; grep -q plain new.secret";
        let keyless = site.task(script, json!({}));
        assert_has(site.post(&keyless.path("/run"), "").error(409, "git_failed"), "filters did not work");
        let task = site.task(script, json!({"policy": {"files": {"read": [key]}}}));
        let done = task.complete();
        assert_eq!(
            site.git(&format!("cat-file blob {}:new.secret", done["branch"].as_str().unwrap())).trim(),
            "cynva"
        );
        assert_eq!((task.changes(), &done["branchLacks"]), (vec!["added new.secret".into()], &json!(null)));
    }
}

#[test]
fn a_file_that_the_users_own_filter_converts_is_no_change() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let script = "set -e; git config --global user.name A; git config --global user.email a@example.com
            for way in clean smudge; do git config --global filter.crypt.$way 'tr a-z n-za-m'; done
            echo '*.secret filter=crypt' > .gitattributes; echo plain > old.secret; git add -A; git commit -qm secret";
        site.command("sh").args(["-c", script]).done().ok();
        let task = site.task("grep -q plain old.secret", json!({"callerEnv": {"HOME": site.home}}));
        assert_eq!((&task.complete()["branchLacks"], task.changes()), (&json!(null), Vec::<String>::new()));
        assert_eq!(task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], false);
    }
}

#[test]
fn a_checkout_has_its_submodules_and_lfs_files_and_is_clean() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let script = "set -e; git config --global user.name A; git config --global user.email a@example.com
            git init -q ../outside/lib; echo library > ../outside/lib/code; git -C ../outside/lib add .; git -C ../outside/lib commit -qm lib
            git -c protocol.file.allow=always submodule -q add $PWD/../outside/lib deps/lib
            git lfs install; git lfs track '*.bin'; seq 50000 > large.bin; git add -A; git commit -qm more";
        site.command("sh").args(["-c", script]).done().ok();
        let home = json!({"callerEnv": {"HOME": site.home}});
        let task = site.task("seq 50000 | cmp - large.bin && grep -q library deps/lib/code && test -z \"$(git status --porcelain)\"", home.clone());
        assert_eq!((&task.complete()["branchLacks"], task.changes()), (&json!(null), Vec::<String>::new()));
        assert_eq!(task.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], false);
        task.post("/cleanup-worktree", json!({}));

        let inside = site.task("echo changed > deps/lib/code", home);
        assert_has(inside.complete()["branchLacks"].to_string(), "\"changes inside a submodule");
        site.cli(&["task", "commit", &inside.id]).fails(1, "changes inside a submodule");
        assert_eq!(inside.post("/cleanup-worktree?dryRun=true", json!({}))["unsaved"], true);
    }
}

#[test]
fn a_task_that_never_ran_shows_none_of_the_users_files() {
    let site = Site::served(&[]);
    site.repository();
    site.write("ws/mine", "uncommitted");
    assert_eq!(site.task("true", json!({})).changes(), Vec::<String>::new());
}

#[test]
fn what_the_user_ignores_everywhere_is_no_unsaved_work() {
    let site = Site::served(&[]);
    site.repository();
    let (script, home) = ("echo KEY=x > .env", json!({"callerEnv": {"HOME": site.home}}));
    assert_eq!(site.task(script, home.clone()).complete()["branchLacks"], "1 uncommitted file");
    site.write("home/.config/git/ignore", ".env\n");
    let task = site.task(script, home);
    assert_eq!((&task.complete()["branchLacks"], task.changes()), (&json!(null), Vec::<String>::new()));
}
