//! Protection in every repository that a run can write, and not only in the workspace's own.

use std::fs;

use serde_json::json;

use crate::support::*;

/// Runs `script` in the workspace, outside any sandbox.
#[track_caller]
pub fn prepare(site: &Site, script: &str) {
    let git =
        "git() { command git -c user.name=t -c user.email=t@t.test -c protocol.file.allow=always \"$@\"; }";
    site.command("sh").args(["-ec", &format!("{git}\n{script}")]).done().ok();
}

/// A run appends to each of `files`, which are relative to the site's `ws`. Under bwrap the host's files stay as they
/// were. Under Landlock the same act succeeds, and is recorded.
#[track_caller]
fn assert_protected(shape: &str, flags: &[&str], files: &[&str]) {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        prepare(&site, shape);
        let paths: Vec<_> = files.iter().map(|file| site.ws.join(file)).collect();
        let before: Vec<_> = paths.iter().map(|path| fs::read(path).ok()).collect();
        let writes: String = paths.iter().map(|path| format!("(echo '#' >> {path:?}); ")).collect();
        site.sh(flags, &format!("{writes}touch ran")).ok();
        let run = site.last();
        for (path, before) in paths.iter().zip(before) {
            assert_eq!(fs::read(path).ok() != before, site.is_landlock(), "{path:?}");
            if site.is_landlock() {
                let real = path.canonicalize().unwrap();
                let mut recorded = run["tampered"].as_array().unwrap().iter();
                let is_it = |it: &serde_json::Value| {
                    fs::canonicalize(it.as_str().unwrap()).is_ok_and(|it| it == real)
                };
                assert!(recorded.any(is_it), "{path:?} is not in {}", run["tampered"]);
            }
        }
        assert_eq!(has_gap(&run, "protect"), site.is_landlock());
    }
}

#[test]
fn the_repository_around_the_workspace_is_protected_where_it_is_granted() {
    let shape = "mkdir -p apps/web/.vscode .claude; touch .claude/settings.json apps/web/.vscode/tasks.json";
    let git = [".git/hooks/post-commit", ".git/config"];
    let files = [&git[..], &[".claude/settings.json", "apps/web/.vscode/tasks.json"]].concat();
    assert_protected(shape, &["-C", "apps/web", "--write", "../.."], &files);
    assert_protected(shape, &["-C", "apps/web", "--write", "../../.git"], &git);
    let hooks = "mkdir -p apps/web/hooks; git config core.hooksPath apps/web/hooks";
    assert_protected(hooks, &["-C", "apps/web"], &["apps/web/hooks/pre-commit"]);
}

#[test]
fn repositories_up_to_two_levels_down_are_protected() {
    let shape = "git init -q child; git init -q libs/two; touch child/.envrc; git init -q --bare libs/bare; rm libs/bare/HEAD
                 git init -q --separate-git-dir libs/store apart
                 git init -q ../outside/a/b; git -C child config core.hooksPath 'tools/git hooks'; mkdir -p 'child/tools/git hooks'";
    let files = [
        "child/.git/hooks/pre-commit",
        "child/.envrc",
        "child/tools/git hooks/pre-commit",
        "libs/two/.git/config",
        "libs/bare/hooks/update",
        "libs/store/config",
        "apart/.git",
        "../outside/a/b/.git/hooks/pre-commit",
    ];
    assert_protected(shape, &["--write", "../outside"], &files);
}

#[test]
fn a_local_remote_takes_a_push_and_no_hook() {
    let shape = "git init -q --bare ../outside/remote.git";
    let flags = ["--write", "../outside/remote.git"];
    assert_protected(shape, &flags, &["../outside/remote.git/hooks/update", "../outside/remote.git/config"]);
    for site in Site::bwrap_and_landlock() {
        site.repository();
        prepare(&site, shape);
        site.sh(&flags, "git push -q ../outside/remote.git main").ok();
        assert_eq!(site.git("-C ../outside/remote.git log --format=%s main"), "first\n");
        assert_eq!(site.last()["tampered"], json!([]));
    }
}

#[test]
fn the_directories_down_to_where_the_run_starts_are_protected() {
    let shape = "mkdir -p a/b/c/d; touch .envrc a/b/.envrc a/b/c/d/.mcp.json";
    assert_protected(
        shape,
        &["--workspace", ".", "-C", "a/b/c/d"],
        &[".envrc", "a/b/.envrc", "a/b/c/d/.mcp.json"],
    );
}

#[test]
fn worktrees_and_submodules_are_protected_at_any_depth() {
    let shape = "git clone -q . ../outside/library; git submodule -q add ../outside/library x/y/sub; git commit -qm sub
                 git -C x/y/sub config core.hooksPath h; git -C x/y/sub config include.path \"$PWD/more\"; mkdir x/y/sub/h; touch more
                 git worktree add -q a/b/tree; touch a/b/tree/.envrc; git -C a/b/tree submodule -q update --init";
    let files = [
        "x/y/sub/h/pre-commit",
        "more",
        "a/b/tree/.envrc",
        "a/b/tree/.git",
        ".git/worktrees/tree/modules/x/y/sub/hooks/pre-commit",
        ".git/worktrees/tree/modules/x/y/sub/config",
    ];
    assert_protected(shape, &[], &files);
}

#[test]
fn a_hooks_path_is_protected_in_any_writable_grant() {
    let shape = "mkdir ../outside/mine ../outside/all; git config core.hooksPath ../outside/mine
                 git config --global core.hooksPath '~/../outside/all'";
    assert_protected(
        shape,
        &["--write", "../outside"],
        &["../outside/mine/pre-push", "../outside/all/pre-push"],
    );
    assert_protected("git config core.hooksPath .; touch pre-commit", &[], &["pre-commit"]);
}

#[test]
fn work_goes_on_in_a_child_repository_and_a_submodule_can_be_moved() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        prepare(
            &site,
            "git clone -q . ../outside/library; git submodule -q add ../outside/library sub; git clone -q . child",
        );
        let script = "mv sub moved && mv moved sub && cd child && git mv a.txt b.txt && \
                      git -c user.name=a -c user.email=a@a.test commit -qm second";
        site.sh(&[], script).ok();
        assert_eq!(site.git("-C child log -1 --format=%s"), "second\n");
    }
}

#[test]
fn files_move_across_the_parents_of_a_protected_path_and_the_parents_stay() {
    // With many repositories, init makes most of the mounts.
    for children in [1, 20] {
        for site in Site::bwrap_and_landlock() {
            site.repository();
            prepare(
                &site,
                &format!(
                    "mkdir -p apps/web/.vscode; for n in $(seq {children}); do git init -q libs/$n; done"
                ),
            );
            let script = "cd ../..; git mv a.txt apps/web && git mv apps/web/a.txt libs && \
                          for it in apps/web apps libs/1/.git libs/1 libs; do mv $it $it.moved && printf y || printf n; done";
            let moved = site.sh(&["--workspace", ".", "-C", "apps/web"], script).ok();
            assert_eq!(moved, if site.is_landlock() { "yyyyy" } else { "nnnnn" });
            assert_eq!(site.git("ls-files"), "libs/a.txt\n");
        }
    }
}

#[test]
fn a_large_tree_is_searched_in_full_and_a_bound_is_a_gap() {
    let site = Site::served(&["--backend", "bwrap"]);
    site.repository();
    prepare(&site, "mkdir node_modules; cd node_modules; seq 5000 | xargs mkdir; git init -q 4999");
    site.sh(&[], "echo '#' > node_modules/4999/.git/hooks/pre-commit; true").ok();
    assert_eq!(site.read("node_modules/4999/.git/hooks/pre-commit"), None);
    assert!(!has_gap(&site.last(), "protect"));

    prepare(&site, "cd node_modules; seq -f %g/.git 600 | xargs mkdir");
    site.sh(&[], "echo '#' > .git/hooks/pre-commit; true").ok();
    let run = site.last();
    assert!(has_gap(&run, "protect") && site.read(".git/hooks/pre-commit").is_none());
    let warnings = site.events_of(run["id"].as_str().unwrap(), "warning");
    assert_has(json!(warnings).to_string(), "over 500 repositories");
}
