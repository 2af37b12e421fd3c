//! The suite itself notices each kind of difference, and each wrong verdict.

use super::{
    GIT_START,
    bench::Bench,
    job::{Job, Verdict, Way},
};
use crate::support::assert_has;

/// A job that runs one script outside pinfold and another inside.
fn two_faced(name: &str, outside: &str, inside: &str, verdict: &Verdict) -> Job {
    Job {
        name: name.into(),
        needs: Vec::new(),
        npm: None,
        before: String::new(),
        directory: String::new(),
        flags: Vec::new(),
        ways: Vec::new(),
        way: Way::default(),
        credential: String::new(),
        run: format!("echo began; if [ -z \"$PINFOLD_RUN_ID\" ]; then {outside}\nelse {inside}\nfi"),
        status: 0,
        shows: "began".into(),
        bwrap: verdict.clone(),
        landlock: verdict.clone(),
    }
}

#[test]
fn each_kind_of_difference_is_caught() {
    let submodule = "git submodule -q add $REMOTES/lib.git lib";
    let moved_submodule = format!("{submodule}; git -C lib checkout -q HEAD^");
    // Each group is one job. A row is a command for outside, a command for inside, and a part of the report.
    let groups: [&[(&str, &str, &str)]; 4] = [
        &[
            ("echo a", "echo b", "stdout differs from line 2:\n    - a\n    + b"),
            (":", "echo b >&2", "stderr differs"),
            (":", "rm README.md", "ws/README.md exists only outside"),
            (":", "mkdir empty", "ws/empty exists only inside"),
            (
                "install /dev/null kind",
                "mkdir -m 755 kind",
                "ws/kind has mode 100755 outside and 40755 inside",
            ),
            (":", "chmod u+x Makefile", "ws/Makefile has mode"),
            ("echo a >file", "echo b >file", "ws/file differs"),
            ("ln -s a link", "ln -s b link", "ws/link differs"),
            (":", "git update-index --skip-worktree AGENTS.md", ".git/index differs"),
            (":", "exit 3", "the status is 0 outside and 3 inside"),
        ],
        &[
            (":", "git branch -f conflict main", ".git/refs/heads/conflict exists only inside"),
            (":", "git symbolic-ref HEAD refs/heads/feature", ".git/HEAD differs"),
            (":", "git rm -q --cached Makefile", ".git/index differs"),
            ("git config a.b c", ":", ".git/config differs"),
            ("touch .git/hooks/pre-push", ":", ".git/hooks/pre-push exists only outside"),
            (":", "git push -q origin v1.0:refs/tags/new", "origin.git/refs/tags/new exists only inside"),
        ],
        &[
            (":", "echo a >Makefile; git stash -q", ".git/refs/stash exists only inside"),
            (":", "git merge -q --no-ff --no-commit feature", ".git/MERGE_HEAD exists only inside"),
            ("git worktree add -q --no-checkout new", ":", ".git/worktrees exists only outside"),
        ],
        &[(&moved_submodule, submodule, ".git/modules/lib/HEAD differs")],
    ];
    let bench = Bench::new(GIT_START);
    for (number, rows) in groups.into_iter().enumerate() {
        let outside: String = rows.iter().map(|row| format!("{}\n", row.0)).collect();
        let inside: String = rows.iter().map(|row| format!("{}\n", row.1)).collect();
        let reports = bench.check(&two_faced(&format!("group-{number}"), &outside, &inside, &Verdict::Equal));
        assert_eq!(reports.len(), 2, "{reports:?}");
        for report in &reports {
            for (_, _, difference) in rows {
                assert_has(report, difference);
            }
        }
    }
    assert_eq!(bench.check(&two_faced("alike", "git tag a", "git tag a", &Verdict::Equal)), [""; 0]);
}

#[test]
fn a_wrong_verdict_is_caught() {
    let (after_apply, fails) = (Verdict::EqualAfterApply, Verdict::Fails("a cause".into()));
    let hook = "touch .git/hooks/pre-push";
    let cases = [
        (hook, hook, &Verdict::Equal, "pinfold holds a change"),
        (":", ":", &after_apply, "pinfold does not name `pinfold apply`"),
        (hook, "touch new .git/hooks/pre-push", &after_apply, "\n  work/ws/new exists only inside"),
        (
            hook,
            "echo a >.git/hooks/pre-push",
            &after_apply,
            "after `pinfold apply`, work/ws/.git/hooks/pre-push",
        ),
        (":", "echo 'pinfold: a cause' >&2", &fails, "it does not fail"),
        (":", "echo a cause >&2", &Verdict::Warns("a cause".into()), "pinfold does not warn"),
        (":", "echo a cause >&2; exit 1", &fails, "pinfold does not name the cause"),
    ];
    let bench = Bench::new(GIT_START);
    for (number, (outside, inside, verdict, problem)) in cases.into_iter().enumerate() {
        let reports = bench.check(&two_faced(&format!("case-{number}"), outside, inside, verdict));
        let on_bwrap = reports.iter().find(|report| report.contains(" on bwrap "));
        assert_has(on_bwrap.map_or("", String::as_str), problem);
    }
}
