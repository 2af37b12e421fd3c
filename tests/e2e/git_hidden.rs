//! git and other tools do not go on silently where a part of the workspace is hidden from them.

use std::os::unix::fs::symlink;

use crate::{
    git_settings::{ANN, outside},
    support::*,
};

#[test]
fn git_leaves_the_files_of_a_denied_directory_as_they_are() {
    let site = Site::new();
    site.write("home/.gitconfig", ANN);
    site.write("ws/secrets/key", "marker");
    site.repository();
    site.git("add -A");
    site.git("commit -q --allow-empty -m secrets");
    let script = "cat secrets/key; echo two >> a.txt; git add -A; git commit -qam two";
    assert_eq!(site.sh(&["--deny=secrets"], script).ok(), "");
    assert_eq!(site.git("show --format= --name-status"), "M\ta.txt\n");
    site.write("ws/secrets/public", "");
    assert_has(site.sh(&["--deny=secrets", "--read=secrets/public"], "true").err, "for deleted");
}

#[test]
fn a_denied_file_that_stops_git_is_named() {
    let site = Site::new();
    site.repository();
    site.write("ws/b.txt", "b");
    site.sh(&["--deny=a.txt"], "git add -A").fails(128, "a.txt");
    assert_has(site.cli(&["why", "last"]).ok(), "git add -A -- ':!a.txt'");
    site.sh(&["--deny=a.txt"], "git add -A -- ':!a.txt'").ok();
}

#[test]
fn settings_that_are_links_to_dotfiles_are_named_with_the_flag_that_gives_them() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write("ws/private", "mine");
        for (link, text) in
            [(".git/info/exclude", "private\n.npmrc\n"), (".git/hooks/pre-push", ""), (".npmrc", "")]
        {
            let target = site.write(&format!("home/dotfiles/{link}"), text);
            site.command("rm").args(["-f", link]).done().ok();
            symlink(target, site.ws.join(link)).unwrap();
        }
        let done = site.sh(&[], "git clean -f");
        assert_eq!((done.code, site.read("private")), (128, Some("mine".into())));
        for link in [".git/hooks/pre-push", ".npmrc"] {
            assert_has(&done.err, &format!("--read {}/dotfiles/{link} gives it", site.home.display()));
        }
        let done = site.sh(&["--read=~/dotfiles"], "git clean -f");
        assert_eq!((done.code, done.err, site.read("private")), (0, "".into(), Some("mine".into())));
    }
}

#[test]
fn an_include_for_the_path_by_which_the_user_came_applies() {
    let site = Site::new();
    site.repository();
    site.write("home/.gitconfig", format!("{ANN}[includeIf \"gitdir:~/work/\"]\npath = work/config"));
    site.write("home/work/config", "[pull]\nrebase = merges");
    symlink(&site.ws, site.home.join("work/app")).unwrap();
    let ask = "git config pull.rebase";
    let script = format!("cd ~/work/app; {ask}; {} run -- {ask}", site.binary.display());
    assert_eq!(outside(&site, &script).ok(), "merges\nmerges\n");
    assert_eq!(site.sh(&[], ask).code, 1);
}

#[test]
fn a_held_change_stays_on_a_new_branch_and_goes_with_a_reset() {
    let site = Site::new();
    site.write("home/.gitconfig", ANN);
    site.repository();
    site.write("ws/.vscode/a", "old\n");
    site.git("add -A");
    site.git("commit -qm settings");
    site.sh(&[], "echo new > .vscode/a; git commit -qam new").ok();
    site.git("switch -qc feature");
    assert_eq!(site.sh(&[], "git status -s; cat .vscode/a").ok(), "new\n");
    site.git("reset -q --hard HEAD~");
    assert_eq!(site.sh(&[], "git status -s; cat .vscode/a").ok(), "old\n");
}

#[test]
fn tar_and_a_tree_walker_are_told_of_the_mount_in_their_way() {
    let site = Site::new();
    site.repository();
    site.write("ws/.envrc", "x");
    site.git("init -q deps/child");
    let remove = format!("{PYTHON} -c 'import shutil; shutil.rmtree(\"deps\")'");
    for (script, named) in [("tar cf - .envrc | tar xf -", ".envrc"), (&remove, "deps/child/.git/")] {
        assert_ne!(site.sh(&[], script).code, 0);
        assert_has(site.cli(&["why", "last"]).ok(), named);
    }
}
