//! git needs a place that the run was not granted, and pinfold names the flags that mend it.

use crate::{repositories::prepare, support::*};

/// `script` fails in `directory`. pinfold names `flags`, in which `@` is the site's root, and with them it works.
#[track_caller]
fn assert_mended(shape: &str, directory: &str, script: &str, flags: &str) {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        prepare(&site, shape);
        let flags = flags.replace('@', site.root.to_str().unwrap());
        let failed = site.sh(&["-C", directory], script);
        assert_ne!(failed.code, 0);
        assert_has(&failed.err, &format!("to allow it: {flags}"));
        let why = site.cli(&["why", "last", "--json"]).json();
        assert!(why["remedy"].as_str().unwrap().starts_with(&flags), "{why}");
        let given: Vec<_> = ["-C", directory].into_iter().chain(flags.split(' ')).collect();
        site.sh(&given, script).ok();
    }
}

const COMMIT: &str =
    "git log -p && echo two >> a.txt && git -c user.name=a -c user.email=a@a.test commit -qam second";

#[test]
fn a_clone_that_borrows_objects_is_told_each_directory_to_read() {
    assert_mended("git clone -q --shared . ../one", "../one", COMMIT, "--read @/ws/.git/objects");
    let nested = "git gc -q; git clone -q --shared . ../one; git clone -q --shared ../one ../two
                  echo ../../../ws/.git/objects > ../one/.git/objects/info/alternates";
    assert_mended(nested, "../two", COMMIT, "--read @/one/.git/objects --read @/ws/.git/objects");
}

#[test]
fn a_separate_git_directory_is_named_and_protected_once_it_is_granted() {
    let shape = "git clone -q --separate-git-dir ../outside/store . ../one";
    assert_mended(shape, "../one", COMMIT, "--write @/outside/store");
    let site = Site::served(&["--backend", "bwrap"]);
    site.repository();
    prepare(&site, shape);
    let script = "cd ../outside/store && touch free && echo '#' > hooks/pre-commit; true";
    site.sh(&["-C", "../one", "--write", "../outside/store"], script).ok();
    assert!(
        site.outside.join("store/free").exists() && !site.outside.join("store/hooks/pre-commit").exists()
    );
}

#[test]
fn a_local_remote_is_named_for_a_push_or_a_fetch() {
    let shape = "git clone -q --bare . ../outside/r.git; git remote add origin ../outside/r.git
                 git clone -q . ../outside/peer";
    assert_mended(shape, ".", "git push -q origin main:other", "--write @/outside/r.git");
    assert_mended(shape, ".", "git fetch -q origin", "--read @/outside/r.git");
    assert_mended(shape, ".", "git fetch -q ../outside/peer", "--read @/outside/peer/.git");
}

#[test]
fn a_push_to_a_remote_that_may_only_be_read_is_told_to_write() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        prepare(&site, "git init -q --bare ../outside/r.git");
        let push = |flag| site.sh(&[flag, "../outside/r.git"], "git push -q ../outside/r.git main");
        assert_has(push("--read").err, &format!("to allow it: --write {}/r.git", site.outside.display()));
        push("--write").ok();
    }
}

#[test]
fn a_plain_command_in_a_subfolder_is_told_the_workspace() {
    assert_mended("mkdir -p apps/web", "apps/web", "git status", "--workspace @/ws");
    let linked = "git worktree add -q ../tree; mkdir ../tree/part";
    assert_mended(linked, "../tree/part", "git status", "--workspace @/tree");
}
