//! Repositories with very many worktrees.

use std::{fs, ops::Range};

use super::{COMMIT, shortfalls::warnings, tampered};
use crate::support::*;

/// Writes what `git worktree add` does, which takes longer for each that there is.
fn add_worktrees(site: &Site, numbers: Range<usize>) {
    for n in numbers {
        let own = format!("ws/.git/worktrees/w{n}");
        let file = site
            .write(&format!("outside/w{n}/.git"), format!("gitdir: {}\n", site.root.join(&own).display()));
        for (name, text) in [("gitdir", &*file), ("commondir", "../.."), ("HEAD", "ref: refs/heads/main")] {
            site.write(&format!("{own}/{name}"), format!("{text}\n"));
        }
    }
}

#[test]
fn a_thousand_worktrees_are_protected_within_1024_descriptors_and_more_are_remarked_on() {
    for backend in ["bwrap", "landlock"] {
        let site = Site::new();
        site.repository();
        add_worktrees(&site, 0..1000);
        site.write("ws/.git/worktrees/w500/secret", "hush");
        let serve = ["serve", "--backend", backend];
        site.serve_with(site.command("prlimit").arg("--nofile=1024").arg(&site.binary).args(serve));

        let script = format!(
            "{COMMIT}; git worktree prune -v 2>&1; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | uniq"
        );
        // A caller with a higher limit than the daemon's would get a warning of that.
        let mut run = site.command("prlimit");
        run.arg("--nofile=1024").arg(&site.binary).args(["run", "--", "sh", "-c", &script]);
        assert_eq!(run.done().ok(), "0000000000000000\n");
        assert_eq!((warnings(&site, &site.last()), tampered(&site, &site.last())), (String::new(), vec![]));
        assert_eq!(fs::read_dir(site.ws.join(".git/worktrees")).unwrap().count(), 1000);

        add_worktrees(&site, 1000..1001);
        let attack = "cd .git/worktrees; for try in 'touch w0/index' 'echo x > w999/commondir' 'rm w1000/commondir' \
                      'mv w7 moved' 'touch ../hooks/x' 'echo >> ../config' 'umount w8/commondir || echo x > w8/commondir'; \
                      do (eval \"$try\") 2>/dev/null && printf y || printf n; done";
        if backend == "bwrap" {
            let attack = format!("{attack}; cat w500/secret; true");
            assert_eq!(site.sh(&["--deny", ".git/worktrees/w500/secret"], &attack).ok(), "ynnnyyn");
            assert_eq!((site.read(".git/hooks/x"), site.last()["held"].as_array().unwrap().len()), (None, 2));
            assert!(!has_gap(&site.last(), "protect"));
        } else {
            assert_eq!(site.sh(&[], attack).ok(), "yyyyyyy");
            assert!(tampered(&site, &site.last()).contains(&".git/worktrees/w999/commondir".into()));
        }
        assert_has(warnings(&site, &site.last()), "it has over 1000 worktrees");
    }
}

/// bwrap's time grows with the square of its mounts, so a linear launch gives it no more for more worktrees.
#[test]
fn bwrap_mounts_nothing_for_each_worktree_unless_init_may_not() {
    for lets_init_mount in [true, false] {
        let site = Site::new();
        site.repository();
        add_worktrees(&site, 0..40);
        let seen = site.write("arguments", "");
        let refusal = if lets_init_mount { "" } else { "case \"$*\" in *--cap-add*) exit 1;; esac" };
        let bwrap = format!(
            "#!/bin/sh\nPATH=/usr/local/bin:/usr/bin:/bin\n{refusal}\necho \"$@\" > {seen}\nexec bwrap \"$@\"\n"
        );
        site.serve(&["--backend", "bwrap", "--bwrap", &site.script("bwrap", &bwrap)]);
        site.sh(&[], "cd .git/worktrees; touch w7/index && ! rm w7/commondir && ! mv w7 moved").ok();
        let mounts = fs::read_to_string(&seen).unwrap().matches("/commondir").count();
        assert_eq!(mounts == 0, lets_init_mount, "{mounts}");
    }
}

#[test]
fn protect_is_a_gap_past_the_most_worktrees_that_are_covered() {
    let site = Site::new();
    site.repository();
    let first = site.write("commondir", "../..\n");
    for n in 0..5001 {
        let own = site.ws.join(format!(".git/worktrees/{n}"));
        fs::create_dir_all(&own).unwrap();
        fs::hard_link(&first, own.join("commondir")).unwrap();
    }
    site.sh(&[], "touch .git/hooks/x").ok();
    assert_eq!(site.read(".git/hooks/x"), None);
    assert!(has_gap(&site.last(), "protect"));
    assert_has(warnings(&site, &site.last()), "matches over 5000");
}
