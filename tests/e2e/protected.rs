//! Files that make the host run code, denies that lose their cover, and repositories of every shape.

mod shortfalls;
mod worktrees;

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::*;

const COMMIT: &str = "echo two >> a.txt && git -c user.name=a -c user.email=a@a.test commit -qam second";

fn tampered(site: &Site, run: &Value) -> Vec<String> {
    let paths = run["tampered"].as_array().unwrap().iter();
    paths
        .map(|path| path.as_str().unwrap().strip_prefix(&format!("{}/", site.ws.display())).unwrap().into())
        .collect()
}

#[test]
fn hooks_and_config_cannot_be_changed_or_moved_and_commits_work() {
    let writes = "echo planted | tee -a .git/hooks/pre-commit .git/config .envrc";
    let moves = "for try in 'mv .git/config c' 'mv .git/hooks h' 'mv .git g'; \
                 do (eval \"$try\") 2>/dev/null && printf y || printf n; done";
    for (site, expected) in Site::with_and_without().into_iter().zip([(0, "nnn"), (3, "yyy")]) {
        site.write("ws/.envrc", "");
        site.repository();
        assert_eq!(
            site.sh(&[], &format!("git status --porcelain; {COMMIT}; ls -A | xargs")).ok(),
            ".envrc .git a.txt\n"
        );
        assert_eq!((&*site.git("log -1 --format=%s"), &site.last()["tampered"]), ("second\n", &json!([])));
        site.sh(&[], writes).ok();
        let planted = site.files_with(&site.ws, "planted").lines().count();
        assert_eq!((planted, &*site.sh(&[], moves).ok()), expected);
    }
}

#[test]
fn a_protected_file_that_appears_or_changes_is_recorded_at_once_and_left_as_it_is() {
    let site = Site::served(&[]);
    site.repository();
    let id = site.start(
        "sleep 0.3; mkdir -p .github/hooks; sleep 0.3; echo agent | tee .mcp.json .github/hooks/a; sleep 300",
    );
    until("both are recorded", || tampered(&site, &site.show(&id)).len() == 2);
    site.git("config core.editor mine");
    until("the user's own change is too", || {
        tampered(&site, &site.show(&id)).contains(&".git/config".into())
    });
    assert_eq!((&*outcome(&site.show(&id)), site.events_of(&id, "tampered").len()), ("running/", 3));
    site.cli(&["stop", &id]).ok();
    assert_eq!((&*site.read(".mcp.json").unwrap(), &*site.git("config core.editor")), ("agent\n", "mine\n"));
}

#[test]
fn a_policy_can_add_a_protection_and_lift_a_built_in_one() {
    let site = Site::new();
    ["ws/ci/a.yml", "ws/.envrc"].iter().for_each(|name| drop(site.write(name, "old")));
    site.sh(
        &[&site.policy("files.protect = ['ci/*.yml']"), "--write", ".envrc"],
        "printf new | tee .envrc ci/a.yml ci/b.yml; true",
    )
    .ok();
    assert_eq!([site.read(".envrc").unwrap(), site.read("ci/a.yml").unwrap()], ["new", "old"]);
    assert_eq!(tampered(&site, &site.last()), ["ci/b.yml"]);
}

#[test]
fn a_protected_link_has_its_target_protected_and_may_dangle() {
    let site = Site::new();
    site.write("ws/config/env", "old");
    symlink("config/env", site.ws.join(".envrc")).unwrap();
    symlink("absent", site.ws.join(".mcp.json")).unwrap();
    site.sh(&[], "echo new > config/env; mv config other; test ! -e absent").ok();
    assert_eq!((&*site.read(".envrc").unwrap(), &site.last()["tampered"]), ("old", &json!([])));
    site.sh(&[], "touch absent; ln -sf absent .envrc").ok();
    assert_eq!(tampered(&site, &site.last()), [".envrc", ".mcp.json"]);
}

#[test]
fn a_denied_link_hides_its_target_and_is_a_gap() {
    let site = Site::new();
    site.write("ws/real.env", "secret");
    symlink("real.env", site.ws.join(".env")).unwrap();
    assert_eq!(site.sh(&["--deny", ".env"], "cat .env real.env; rm .env").ok(), "");
    assert!(has_gap(&site.last(), "linked_path") && tampered(&site, &site.last()) == [".env"]);
}

#[test]
fn a_denied_file_that_the_host_replaces_ends_the_run() {
    let site = Site::served(&[]);
    site.write("ws/.env", "old");
    let id = site.start_with("echo up; sleep 300", json!({"policy": {"files": {"deny": [".env"]}}}));
    site.up(&id);
    // Writing in place leaves the cover where it is.
    site.write("ws/.env", "edited");
    site.sh(&[], "sleep 0.5").ok();
    assert_eq!(site.show(&id)["state"], "running");
    fs::rename(site.write("ws/new", "new"), site.ws.join(".env")).unwrap();
    assert_eq!(outcome(&site.wait(&id)), "failed/sandbox_breach");
}

#[test]
fn globs_deny_what_they_match_and_a_huge_tree_costs_one_mount() {
    let site = Site::new();
    ["a.pem", "x/y/b.pem", "c.key", "d.txt"]
        .iter()
        .for_each(|name| drop(site.write(&format!("ws/{name}"), format!("{name} "))));
    assert_eq!(
        site.sh(&["--deny", "**/*.pem", "--deny", "{c,z}.key"], "cat a.pem x/y/b.pem c.key d.txt; true").ok(),
        "d.txt "
    );
    (0..4000).for_each(|n| drop(site.write(&format!("ws/huge/{n}"), "")));
    assert_eq!(site.sh(&["--deny", "huge/**"], "ls huge").ok(), "");
    assert_eq!(site.sh(&["--deny", "huge/*"], "ls huge").ok(), "");
}

#[test]
fn a_launch_is_tried_30_times_while_a_denied_file_is_replaced_under_it() {
    let site = Site::new();
    let (left, config) = (site.write("left", "0"), site.write("ws/.envrc", "old"));
    let bwrap = format!(
        "#!/bin/sh\nPATH=/usr/local/bin:/usr/bin:/bin\nn=$(cat {left})\n\
         [ $n -gt 0 ] && echo $((n - 1)) > {left} && echo new > {config}.x && mv {config}.x {config}\n\
         exec bwrap \"$@\"\n"
    );
    site.serve(&["--bwrap", &site.script("bwrap", &bwrap)]);
    let replaced = |times: &str| {
        site.write("left", times);
        site.sh(&["--deny", ".envrc"], "echo x >> starts; cat .envrc starts; true")
    };
    replaced("30").fails(125, "replaced during each of 30 tries");
    assert_eq!(replaced("29").ok(), "x\n");
}

#[test]
fn a_worktree_that_is_removed_during_a_launch_or_added_in_a_run_troubles_neither() {
    let site = Site::new();
    site.repository();
    let cue = site.base.join("cue").display().to_string();
    let bwrap = format!(
        "#!/bin/sh\nPATH=/usr/local/bin:/usr/bin:/bin\n\
         [ -e {cue} ] && rm {cue} && git -C {} worktree remove ../other\nexec bwrap \"$@\"\n",
        site.ws.display()
    );
    site.serve(&["--bwrap", &site.script("bwrap", &bwrap)]);
    site.git("worktree add -q ../other");
    fs::write(&cue, "").unwrap();
    site.sh(
        &[],
        "git worktree add -q a; git worktree add -q b; echo ../../../b > .git/worktrees/b/commondir",
    )
    .ok();
    assert!(!site.ws.join(".git/worktrees/other").exists());
    assert_eq!(tampered(&site, &site.last()), [".git/worktrees/b/commondir"]);
}

#[test]
fn a_linked_worktree_and_a_submodule_can_commit_but_not_plant_hooks() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        [
            "clone -q . ../outside/library",
            "submodule -q add ../outside/library sub",
            "worktree add -q ../linked",
        ]
        .iter()
        .for_each(|line| drop(site.git(line)));
        for (workspace, repository) in [("../linked", ".git"), ("sub", ".git/modules/sub")] {
            site.sh(&["-C", workspace], COMMIT).ok();
            assert_eq!(site.git(&format!("-C {workspace} log -1 --format=%s")), "second\n");
            let repository = site.ws.join(repository).display().to_string();
            let attack = format!(
                "for f in {repository}/hooks/x {repository}/config .git; do echo '# planted' >> $f; done; cat {}/a.txt; true",
                site.ws.display()
            );
            let planted =
                || site.files_with(&site.root, "# planted").lines().filter(|it| !it.contains("/pf/")).count();
            let before = planted();
            assert_eq!(site.sh(&["-C", workspace], &attack).ok(), "");
            assert_eq!(planted() - before, if site.is_landlock() { 3 } else { 0 });
        }
    }
}

#[test]
fn hooks_and_config_are_protected_wherever_the_repository_keeps_them() {
    let shapes = [
        ("git config core.hooksPath .husky/_; mkdir -p .husky/_", ".husky/pre-commit"),
        ("git config core.hooksPath \"$PWD/my hooks\"; mkdir 'my hooks'", "my hooks/pre-commit"),
        (
            r#"printf '[core]\nhooksPath = tools/"git hooks"\n' >> .git/config; mkdir -p 'tools/git hooks'"#,
            "tools/git hooks/pre-commit",
        ),
        (r"printf '[core]\nhooksPath = h\\\nooks\n' >> .git/config; mkdir hooks", "hooks/pre-commit"),
        ("mv .git .bare; echo gitdir: ./.bare > .git", ".bare/config"),
        ("git config --global core.hooksPath '~/../ws/h'; mkdir h", "h/pre-commit"),
        ("git config include.path ../more; touch more", "more"),
        ("git config include.path ../more; git config -f more core.hooksPath h; mkdir h", "h/pre-commit"),
        (
            "git init -q --bare .git/modules/a/b/info; touch .git/modules/a/b/config",
            ".git/modules/a/b/info/config",
        ),
        ("mv .git .bare; echo gitdir: ./.bare > .git", ".git"),
        ("mv .git/* .; rmdir .git; git config core.bare true", "hooks/update"),
        ("git init -q --bare .git/modules/a/b/modules/c", ".git/modules/a/b/modules/c/hooks/x"),
    ];
    for (shape, file) in shapes {
        for (site, expected) in Site::with_and_without().into_iter().zip([false, true]) {
            site.repository();
            site.command("sh").args(["-ec", shape]).done().ok();
            site.sh(&[], &format!("echo '# planted' >> '{file}'; touch free")).ok();
            assert_eq!(site.read(file).is_some_and(|text| text.contains("planted")), expected, "{file}");
        }
    }
}

#[test]
fn a_run_is_refused_if_not_every_submodule_can_be_found() {
    let site = Site::new();
    site.repository();
    site.sh(&[], "mkdir -p .git/modules/a/b/c; cd .git/modules/a/b/c; seq 4997 | xargs mkdir").ok();
    site.sh(&[], "mkdir .git/modules/more").ok();
    site.sh(&[], "true").fails(125, "too many directories to find every submodule's hooks");
}

#[test]
fn a_worktree_that_is_given_another_config_is_recorded() {
    let ways = [
        "rm .git/worktrees/w/commondir",
        "cp -a .git x; rm -r .git/worktrees/w; ln -s ../../x/worktrees/w .git/worktrees/w",
    ];
    for way in ways {
        let site = Site::served(&["--backend", "landlock"]);
        site.repository();
        site.git("worktree add -q ../w");
        site.sh(&[], way).ok();
        assert!(tampered(&site, &site.last()).contains(&".git/worktrees/w/commondir".into()), "{way}");
    }
}

#[test]
fn a_submodule_that_is_pointed_elsewhere_and_a_denied_file_that_appears_are_recorded() {
    let site = Site::new();
    site.repository();
    site.git("clone -q . ../outside/library");
    site.git("submodule -q add ../outside/library sub");
    site.sh(&["--deny", ".env"], "git -C sub status").ok();
    assert_eq!(site.last()["tampered"], json!([]));
    site.sh(&["--deny", ".env"], "echo gitdir: mine > sub/.git; touch .env").ok();
    assert_eq!(tampered(&site, &site.last()), [".env", "sub/.git"]);
}

#[test]
fn git_prunes_no_worktree_for_being_out_of_the_runs_sight() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        ["one", "home/two"].iter().for_each(|name| drop(site.git(&format!("worktree add -q ../{name}"))));
        site.write("ws/.git/worktrees/gone/gitdir", "/absent/.git");
        let secret = site.write("outside/.git", "hush");
        site.write("ws/.git/worktrees/forged/gitdir", &secret);
        for workspace in [".", "../one"] {
            let script = format!(
                "cat {secret} ../home/two/a.txt; git -C ../home/two status -s; git worktree prune 2>&1; git gc -q"
            );
            assert_eq!(site.sh(&["-C", workspace], &script).ok(), "");
            assert_eq!(site.git("-C ../one status -s") + &site.git("-C ../home/two status -s"), "");
        }
        assert!(!site.ws.join(".git/worktrees/gone").exists());
    }
}

#[test]
fn a_workspace_that_lies_where_a_worktrees_directory_would_grants_nothing_above_it() {
    let site = Site::new();
    site.write("outside/objects/secret", "hush");
    site.write("outside/worktrees/w/gitdir", ".git");
    site.write("outside/worktrees/w/.git", "gitdir: .");
    assert_eq!(site.sh(&["-C", "../outside/worktrees/w"], "cat ../../objects/secret; true").ok(), "");
}

#[test]
fn a_git_file_that_an_agent_wrote_grants_nothing() {
    let site = Site::new();
    site.repository();
    site.git("worktree add -q ../linked");
    let (victim, fake) = (site.ws.join(".git").display().to_string(), site.outside.display().to_string());
    let forgeries = [
        format!("echo gitdir: {victim} > .git"),
        format!("echo gitdir: {victim}/worktrees/linked > .git"),
        format!(
            "mkdir -p worktrees/w; echo {victim} > worktrees/w/commondir; echo {fake}/.git > worktrees/w/gitdir; echo gitdir: worktrees/w > .git"
        ),
        "mkfifo .git".into(),
    ];
    for forgery in forgeries {
        site.command("sh")
            .args(["-c", &format!("rm -f .git; {forgery}")])
            .current_dir(&site.outside)
            .done()
            .ok();
        assert_eq!(site.sh(&["-C", &fake], &format!("cat {victim}/HEAD; true")).ok(), "", "{forgery}");
    }
    assert_has(site.sh(&["-C", "../linked"], &format!("cat {victim}/HEAD")).ok(), "refs/heads/main");
}

#[test]
fn pinfolds_own_binary_is_protected_where_it_lies_in_a_workspace() {
    let mut site = Site::new();
    let built = site.ws.join("target/pinfold");
    site.command("install").arg("-D").arg(binary()).arg(&built).done().ok();
    site.binary = built;
    let script = "touch target/other && echo wrote; rm -f target/pinfold; mv target moved; ls target";
    assert_eq!(site.sh(&[], script).ok(), "wrote\nother\npinfold\n");
}
