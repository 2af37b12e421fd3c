//! The mounts of the private copies: what git and other tools can do to them, and what the host does under them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::json;

use super::{PAUSE, held, on_host, repository_with};
use crate::support::*;

/// A bwrap that gives init no capabilities, as under some AppArmor profiles. bwrap then mounts the copies itself.
fn site_where_init_cannot_mount() -> Site {
    let site = Site::new();
    let bwrap = "#!/bin/bash\nPATH=/usr/local/bin:/usr/bin:/bin\nexec bwrap \"${@/--cap-add/--cap-drop}\"\n";
    site.serve(&["--bwrap", &site.script("bwrap", bwrap)]);
    site
}

#[test]
fn git_changes_removes_and_restores_tracked_protected_files() {
    for site in [Site::new(), site_where_init_cannot_mount()] {
        repository_with(&site, &[".envrc", ".mcp.json", ".vscode/a", ".zed/a"]);
        on_host(
            &site,
            "git switch -qc other; echo new | tee .envrc .vscode/a; chmod +x .envrc; git rm -qr .mcp.json .zed; \
             git commit -qam other; git switch -q main",
        );
        let look = "git status --porcelain; cat .envrc .vscode/a; test ! -x .envrc || echo runs";
        let script = format!(
            "exec 2>&1; git switch -q other; {look}; git switch -q main; {look}; cat .mcp.json .zed/a"
        );
        assert_eq!(site.sh(&[], &script).ok(), "new\nnew\nruns\nold\nold\nold\nold\n");
        assert_eq!(held(&site, &site.last()), [""; 0]);

        site.sh(&[], "git switch -q other").ok();
        assert_eq!(held(&site, &site.last()), [".envrc", ".mcp.json", ".vscode/a", ".zed/a"]);
        assert_eq!(on_host(&site, "cat .envrc .mcp.json .vscode/a .zed/a"), "old\n".repeat(4));
        assert_eq!(site.sh(&[], &format!("git add -A; {look}")).ok(), "new\nnew\nruns\n");
        site.cli(&["apply", "last", "--yes"]).ok();
        assert_eq!(
            on_host(&site, &format!("{look}; ls -A | xargs")),
            "new\nnew\nruns\n.envrc .git .vscode a.txt\n"
        );
    }
}

#[test]
fn tools_can_replace_a_protected_file_and_remove_a_protected_directory() {
    let site = Site::new();
    repository_with(&site, &[".envrc", ".mcp.json", ".vscode/a", ".zed/a"]);
    let script = "set -e; sed -i s/old/new/ .envrc; echo moved > $TMPDIR/x; mv $TMPDIR/x .mcp.json; \
                  rm -r .vscode .zed; mkdir .zed; cat .envrc .mcp.json; ls -A $TMPDIR";
    assert_eq!(site.sh(&[], script).ok(), "new\nmoved\n");
    assert_eq!(on_host(&site, "git status --porcelain"), "");
    site.cli(&["apply", "last", "--yes"]).ok();
    assert_eq!(
        on_host(&site, "cat .envrc .mcp.json; ls -A . .zed | xargs"),
        "new\nmoved\n.: .envrc .git .mcp.json .zed a.txt .zed:\n"
    );
}

#[test]
fn what_a_mount_point_refuses_is_explained() {
    let site = Site::new();
    repository_with(&site, &[".envrc", ".vscode/a"]);
    for (script, remedy) in
        [("rm .envrc", "git rm"), ("mv .vscode other", "--write"), ("mv .git other", "outside")]
    {
        let done = site.sh(&[], script);
        assert_has(done.err.lines().find(|line| line.starts_with("pinfold: ")).unwrap_or_default(), remedy);
        done.fails(1, "busy");
    }
}

#[test]
fn gits_config_is_an_ordinary_file_to_git_init_and_to_tools_that_copy_it() {
    let site = Site::new();
    repository_with(&site, &[]);
    site.sh(
        &[],
        "set -e; git init -q; mkdir a b; cp -a .git a; tar -c .git | tar -xC b; git -C a config user.name 1",
    )
    .ok();
    assert_eq!(held(&site, &site.last()), [""; 0]);
    assert_eq!(on_host(&site, "git -C a config user.name; git -C b config core.bare"), "1\nfalse\n");
}

#[test]
fn a_worktree_in_claudes_directory_is_real_and_the_settings_beside_it_stay_private() {
    let site = Site::new();
    repository_with(&site, &[".claude/settings.json"]);
    site.sh(&[], "true").ok();
    assert_eq!(on_host(&site, "ls -A .claude"), "settings.json\n");
    for name in ["first", "second"] {
        let script = format!(
            "set -e; git worktree add -q .claude/worktrees/{name}; echo work > .claude/worktrees/{name}/a.txt; \
             echo {name} > .claude/settings.json"
        );
        site.sh(&[], &script).ok();
        assert_eq!(
            (held(&site, &site.last()), &site.last()["tampered"]),
            (vec![".claude/settings.json".into()], &json!([]))
        );
        assert_eq!(site.git(&format!("-C .claude/worktrees/{name} status --porcelain")), " M a.txt\n");
    }
    assert_eq!(site.read(".claude/settings.json").unwrap(), "old\n");
}

#[test]
fn a_live_run_sees_the_hosts_changes_and_stays_covered_when_the_host_replaces_a_file() {
    let site = Site::served(&[]);
    repository_with(&site, &[".envrc", ".vscode/a", ".vscode/b", ".zed/a"]);
    let is_covered = "grep -q /.git/config /proc/self/mountinfo && grep -q /.envrc /proc/self/mountinfo && grep -q /.zed /proc/self/mountinfo";
    let has_all =
        "test \"$(git config a.host; cat .envrc .vscode/a .zed/b)\" = \"$(printf 'host\\n%.0s' 1 2 3 4)\"";
    let id = site.start(&format!(
        "git config a.run 1; echo run > .vscode/b; {PAUSE}; until {is_covered} && {has_all}; do sleep 0.02; done; \
         git config core.pager run; echo run | tee .envrc .zed/b; git config a.run"
    ));
    site.up(&id);
    on_host(
        &site,
        "git config a.host host; sed -i s/old/host/ .envrc .vscode/a .vscode/b; rm -r .zed; mkdir .zed; echo host > .zed/b; touch go",
    );
    let run = site.wait(&id);
    assert_eq!(
        (&*outcome(&run), held(&site, &run).join(" ")),
        ("succeeded/exited", ".envrc .vscode/b .zed/b .git/config".into())
    );
    assert_eq!(on_host(&site, "git config core.pager || cat .envrc .vscode/b .zed/b"), "host\n".repeat(3));
}

#[test]
fn no_launch_fails_while_the_host_keeps_replacing_the_config() {
    let site = Site::served(&[]);
    repository_with(&site, &[]);
    let (workspace, is_done) = (&site.ws, AtomicBool::new(false));
    let ended = thread::scope(|scope| {
        scope.spawn(|| {
            let (config, next) = (workspace.join(".git/config"), workspace.join(".git/next"));
            for _ in (0..10_000_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                std::fs::copy(&config, &next).unwrap();
                std::fs::rename(&next, &config).unwrap();
            }
        });
        let runs: Vec<_> = (0..20).map(|_| site.shell(&[], "git status --porcelain").begin()).collect();
        let ended: Vec<_> = runs.into_iter().map(Running::finish).collect();
        is_done.store(true, Ordering::Relaxed);
        ended
    });
    for done in ended {
        assert_eq!(done.ok(), "");
    }
}

#[test]
fn init_acts_on_none_of_its_own_descriptors_for_the_run() {
    let site = Site::new();
    repository_with(&site, &[".envrc", ".claude/settings.json"]);
    let script = "import os\nfor fd in range(3, 40):\n  try: os.rename(f'/proc/self/fd/{fd}/settings.json', '.envrc'); print(fd)\n  \
                  except OSError: pass\nos.rename('.claude/settings.json', '.envrc')";
    assert_eq!(site.python(&[], script).ok(), "");
    assert_eq!((held(&site, &site.last()).len(), &*on_host(&site, "ls .claude")), (1, "settings.json\n"));
}

/// Installs a filter that allows every call and has a listener, keeps the listener in a parent, and runs a command.
const TAKE_THE_LISTENER: &str = "import ctypes, platform, struct, subprocess, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
program = ctypes.create_string_buffer(struct.pack('HP', 1, ctypes.addressof(allow)))
assert libc.syscall(317 if platform.machine() == 'x86_64' else 277, 1, 8, program) > 0
sys.exit(subprocess.call(sys.argv[1:]))";

#[test]
fn without_a_listener_git_still_writes_its_config_and_a_file_that_it_cannot_replace_is_named() {
    let site = Site::new();
    site.serve_with(site.command(PYTHON).args(["-c", TAKE_THE_LISTENER]).arg(&site.binary).arg("serve"));
    repository_with(&site, &[".envrc"]);
    let done =
        site.sh(&[], "git config a.b c; git config a.b; echo new > .envrc; git checkout -q .envrc; true");
    assert_has(&done.err, ".envrc, which is protected");
    assert_eq!((&*done.ok(), held(&site, &site.last()).len()), ("c\n", 2));
    assert_eq!(on_host(&site, "git config a.b || cat .envrc"), "old\n");
}

#[test]
fn git_never_commits_the_empty_file_that_stands_for_a_removed_one() {
    let site = Site::new();
    repository_with(&site, &[".envrc"]);
    let done = site.sh(&[], "git rm -q .envrc; git reset -q; git commit -qam emptied");
    assert_has(&done.err, "git rm --cached");
    done.fails(128, "Permission denied");
    site.sh(&[], "git rm -q --cached .envrc; git commit -qam removed; cat .envrc").ok();
    assert_eq!(site.git("ls-tree --name-only HEAD"), "a.txt\n");
    assert_eq!(site.sh(&[], "echo again > .envrc; git add -A; git status -s").ok(), "A  .envrc\n");
}
