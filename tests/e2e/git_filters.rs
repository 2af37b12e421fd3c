//! The user's filters and drivers, git-lfs above all, work inside a run or fail with the reason.

use crate::{
    git_settings::{ANN, outside, same},
    support::*,
};

const COMMIT_LARGE: &str = "head -c 300000 /dev/urandom > a.bin && git add -A && git commit -qm large";

/// False if there is no git-lfs.
fn use_lfs(site: &Site) -> bool {
    site.repository();
    site.write("home/.gitconfig", ANN);
    site.write("ws/.gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    let is_installed = outside(site, "git lfs install").code == 0;
    if !is_installed {
        skip("there is no git-lfs");
    }
    is_installed
}

#[test]
fn lfs_commits_a_pointer_and_a_clone_in_the_run_gets_the_file() {
    for site in Site::each_backend() {
        if !use_lfs(&site) {
            return;
        }
        site.sh(&[], COMMIT_LARGE).ok();
        assert!(site.git("show HEAD:a.bin").starts_with("version https://git-lfs"));
        assert_eq!(outside(&site, "rm a.bin; git checkout -q a.bin; wc -c < a.bin").ok(), "300000\n");
        let clone = "git clone -q . $TMPDIR/c && cd $TMPDIR/c && wc -c < a.bin";
        assert_eq!(site.sh(&[], clone).ok(), "300000\n");
        let anew = format!(
            "git init -q new && cd new && git lfs track '*.bin' && {COMMIT_LARGE} && git show HEAD:a.bin"
        );
        assert_has(site.sh(&["-C", "../outside"], &anew).ok(), "size 300000");
    }
}

#[test]
fn lfs_reads_a_repository_that_the_run_cannot_write() {
    for site in Site::bwrap_and_landlock() {
        if !use_lfs(&site) {
            return;
        }
        let prepare = "git remote add origin https://a.test/r; echo x >> a.bin; touch -d 2001-01-01 a.txt; rm .git/hooks/post-*";
        outside(&site, &format!("{COMMIT_LARGE} && {prepare}")).ok();
        let look = "git status -s && git diff && git log -p && git lfs ls-files && git archive HEAD a.bin | tar -xO | cksum";
        let state = || outside(&site, "find . -printf '%p %s %T@\\n' | sort").ok();
        let before = state();
        let inside = site.sh(&["--mode", "review"], look).ok();
        assert_eq!(state(), before);
        assert_eq!(inside, outside(&site, look).ok());
        assert_has(inside, " M a.bin\n");
    }
}

#[test]
fn lfs_pushes_its_objects_with_its_hooks_in_the_users_own_directory() {
    for site in Site::bwrap_and_landlock() {
        if !use_lfs(&site) {
            return;
        }
        outside(&site, "rm -r .git/hooks; git config --global core.hooksPath '~/hooks'; git lfs install")
            .ok();
        let push = "git init -q --bare $TMPDIR/r && git push -q file://$TMPDIR/r main && find $TMPDIR/r/lfs -size 300000c | wc -l";
        let done = site.sh(&[], &format!("{COMMIT_LARGE} && {push}"));
        assert!(!done.err.contains("pinfold"), "{}", done.err);
        assert!(done.ok().ends_with("1\n"));
    }
}

#[test]
fn a_file_that_a_task_commits_to_lfs_reaches_the_repository() {
    for site in Site::bwrap_and_landlock() {
        if !use_lfs(&site) {
            return;
        }
        outside(&site, "git add -A && git commit -qm attributes").ok();
        let task = site.task(COMMIT_LARGE, serde_json::json!({"callerEnv": {"HOME": site.home}}));
        task.complete();
        assert_has(site.git(&format!("show pinfold/{}:a.bin", task.id)), "size 300000");
        let merge = format!("git merge -q pinfold/{} && wc -c < a.bin", task.id);
        assert_eq!(outside(&site, &merge).ok(), "300000\n");
    }
}

#[test]
fn the_drivers_that_attributes_name_work() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let config = "[filter \"up\"]\nclean = tr a-z A-Z\n[diff \"count\"]\ntextconv = wc -c <\n\
                      [merge \"both\"]\ndriver = cat %B >> %A\n";
        site.write("home/.gitconfig", ANN.to_owned() + config);
        site.write("ws/deep/.gitattributes", "*.up filter=up\n*.n diff=count merge=both\n");
        let script = "cp -r . ${t:=$(mktemp -d)}; cd $t/deep; echo a > f.up; echo 1 > f.n; git add .; git commit -qm a; git show :./f.up; \
                      git checkout -qb b; echo 22 > f.n; git diff | tail -1; git commit -qam b; git checkout -q main; \
                      echo 3 > f.n; git commit -qam c; git merge -q --no-edit b > /dev/null; cat f.n; rm -rf $t";
        assert_eq!(same(&site, script), "A\n+3\n3\n22\n");
    }
}

#[test]
fn a_filter_that_cannot_run_fails_the_command_with_the_reason() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write("ws/.gitattributes", "*.up filter=up\n");
        let add = |flags: &[&str], filter: &str| {
            site.write("home/.gitconfig", format!("[filter \"up\"]\n{filter}\n"));
            site.sh(flags, "echo a > f.up; git add f.up && git show :f.up && git rm -qf f.up")
        };
        add(&[], "clean = absent-program\nrequired").fails(128, "clean filter 'up' failed");
        site.script("home/tools/up", "#!/bin/sh\ntr a-z A-Z\n");
        add(&[], "clean = ~/tools/up").fails(128, "tools/up\"; grant that with --read");
        assert_eq!(add(&["--read", "~/tools"], "clean = ~/tools/up").ok(), "A\n");

        let with_secret = add(&[], "clean = API_KEY=hush cat");
        assert!(!site.sh(&[], "git config -l").ok().contains("hush"));
        with_secret
            .fails(128, "pinfold: the run does not get your filter.up.clean: its command may hold a secret");
        outside(&site, "git add f.up").ok();
    }
}
