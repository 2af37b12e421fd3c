//! Branch tracking, which reaches the host by itself.

use serde_json::json;

use super::{PAUSE, held, on_host, repository_with};
use crate::support::*;

fn with_remote(site: &Site) {
    repository_with(site, &[]);
    on_host(site, "git init -q --bare ../outside; git remote add origin ../outside; git push -q origin main");
}

fn tracking(site: &Site) -> String {
    on_host(site, "git config --get-regexp '^branch' || true")
}

#[test]
fn tracking_is_carried_over_as_it_is_set_renamed_and_removed() {
    let site = Site::new();
    with_remote(&site);
    let steps = [
        (
            "git switch -qc 'fix#1'; git push -qu origin HEAD",
            "branch.fix#1.remote origin\nbranch.fix#1.merge refs/heads/fix#1\n",
        ),
        ("git branch -m other", "branch.other.remote origin\nbranch.other.merge refs/heads/fix#1\n"),
        ("git switch -q main; git branch -qD other", ""),
    ];
    for (script, expected) in steps {
        let done = site.sh(&["--write", "../outside"], script);
        assert_eq!((&*done.err, &*tracking(&site)), ("", expected), "{script}");
        assert_eq!((&site.last()["held"], &site.last()["tampered"]), (&json!([]), &json!([])));
    }
}

#[test]
fn nothing_that_sends_pushes_elsewhere_is_carried_over() {
    let scripts = [
        "git remote add fork /srv/fork; git config branch.main.remote fork; git config branch.main.merge refs/heads/main",
        "git config branch.main.remote /srv/fork",
        "git config branch.main.pushRemote /srv/fork",
        "git remote set-url origin /srv/fork",
        "git config url./srv/fork.pushInsteadOf ../outside",
    ];
    let site = Site::new();
    with_remote(&site);
    let before = site.read(".git/config");
    for script in scripts {
        site.sh(&[], script).ok();
        assert_eq!(
            (&site.read(".git/config"), held(&site, &site.last())),
            (&before, vec![".git/config".into()])
        );
        site.cli(&["apply", "last", "--discard"]).ok();
    }
    site.sh(&["--write", ".git/config", "--write", ".git"], "echo '[a]' >> .git/config").ok();
    assert_ne!(site.read(".git/config"), before);
}

#[test]
fn carrying_tracking_over_keeps_the_users_changes_and_troubles_no_other_run() {
    let site = Site::served(&[]);
    with_remote(&site);
    let other = site.start(&format!(
        "{PAUSE}; until git config branch.main.remote; do sleep 0.02; done; git config a.b c"
    ));
    site.up(&other);
    site.sh(&[], "git branch -qu origin/main").ok();
    site.write("ws/go", "");
    let other = site.wait(&other);
    assert_eq!((&other["tampered"], held(&site, &other)), (&json!([]), vec![".git/config".into()]));
    assert_eq!(on_host(&site, "git config a.b || git rev-parse --abbrev-ref '@{u}'"), "origin/main\n");

    let id = site.start(&format!("git branch -q --track next origin/main; {PAUSE}"));
    site.up(&id);
    site.git("config a.mine 1");
    site.write("ws/go", "");
    site.wait(&id);
    assert_eq!(on_host(&site, "git config a.mine; git config branch.next.remote"), "1\norigin\n");
}
