//! The user's git settings apply inside a run, and their secrets stay outside.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::json;

use crate::support::*;

pub const ANN: &str = "[user]\nname = Ann\nemail = ann@home.test\n";
const ADD: &str = "touch .env b; git add -A && git ls-files; s=$?; git reset -q; exit $s";
/// Prints whatever git's config and its files hold, and the environment.
const SHOW_ALL: &str = "git config -l; env; grep -r '' \"${GIT_CONFIG_SYSTEM%/*}\" $HOME $TMPDIR; true";

pub fn outside(site: &Site, script: &str) -> Done {
    site.command("sh").args(["-c", script]).done()
}

/// The output of `script`, which must be the same inside as outside, with no word from pinfold.
#[track_caller]
pub fn same(site: &Site, script: &str) -> String {
    let (inside, outside) = (site.sh(&[], script), outside(site, script));
    assert_eq!((inside.code, &inside.bytes, &inside.err), (outside.code, &outside.bytes, &outside.err));
    inside.ok()
}

#[test]
fn harmless_settings_apply_in_order_and_the_repositorys_own_win() {
    for site in Site::each_backend() {
        site.repository();
        site.write(
            "home/.config/git/config",
            "[pull]\nrebase = false\n[push]\npushOption = a\n[diff]\ncontext = 7\n",
        );
        site.write(
            "home/dotfiles/gitconfig",
            b"\xef\xbb\xbf[user]\r\nname = \"Ren\xe9 \\\"R\\\" #1\"\r\n[pull]\nrebase\n[fetch]\nprune =\n\
              [push]\npushOption = b\n[init]\ndefaultBranch = trunk\n[alias]\nlast = log -1 \\\n--format=%s\n\
              [diff]\ncontext = 8\n[url \"https://a.test/\"]\ninsteadOf = a:\n[branch.Main]\nrebase = true\n",
        );
        symlink("dotfiles/gitconfig", site.home.join(".gitconfig")).unwrap();
        site.git("config diff.context 9");
        let script = "git config user.name; git config --bool pull.rebase; git config --bool fetch.prune; git last; \
                      git config --get-all push.pushOption; git config --get-all diff.context; git ls-remote --get-url a:r; \
                      git config branch.main.rebase; cd $(mktemp -d); git init -q; git branch --show-current; rm -r $PWD";
        assert_has(same(&site, script), "true\nfalse\nfirst\na\nb\n7\n8\n9\nhttps://a.test/r\ntrue\ntrunk\n");
    }
}

#[test]
fn git_decides_each_conditional_include_for_the_repository_that_it_is_in() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        for name in ["dir", "case", "branch", "remote", "relative"] {
            site.write(&format!("home/.config/{name}"), format!("[user]\nemail = {name}"));
        }
        let conditions = [
            ("gitdir:~/work/dir/", "~/.config/dir"),
            ("gitdir/i:CASE/", ".config/case"),
            ("onbranch:topic/", ".config/branch"),
            ("hasconfig:remote.*.url:https://a.test/**", ".config/remote"),
            ("gitdir:./work/relative/", ".config/relative"),
        ];
        let includes =
            conditions.map(|(condition, path)| format!("[includeIf \"{condition}\"]\npath = {path}\n"));
        site.write("home/.gitconfig", ANN.to_owned() + &includes.concat());
        site.write("home/work/file", "");
        let script = "for r in none dir case relative; do git init -q $r; git -C $r config user.email; done; \
                      git init -qb topic/a b; git -C b config user.email; \
                      git -C none remote add o https://a.test/r; git -C none config user.email";
        let seen = site.shell(&[], script).current_dir(site.home.join("work")).done().ok();
        assert_eq!(seen, "ann@home.test\ndir\ncase\nrelative\nbranch\nremote\n");
    }
}

#[test]
fn the_ignore_file_holds_wherever_the_user_keeps_it() {
    for site in Site::each_backend() {
        site.repository();
        assert_eq!(same(&site, ADD), ".env\na.txt\nb\n");
        site.write("home/.config/git/ignore", b"# caf\xe9\r\n.env\r\n");
        assert_eq!(same(&site, ADD), "a.txt\nb\n");
        site.write("outside/git/ignore", "b\n");
        assert_eq!(site.shell(&[], ADD).env("XDG_CONFIG_HOME", &site.outside).done().ok(), ".env\na.txt\n");
        site.write("home/dotfiles/ignore", ".env\nb\n");
        symlink("dotfiles/ignore", site.home.join("my ignore")).unwrap();
        let config = site.write("outside/config", "[core]\nexcludesFile = ~/my ignore\n");
        assert_eq!(site.shell(&[], ADD).env("GIT_CONFIG_GLOBAL", &config).done().ok(), "a.txt\n");
        assert_eq!(site.shell(&[], ADD).env("GIT_CONFIG_SYSTEM", &config).done().ok(), "a.txt\n");
    }
}

#[test]
fn the_other_files_that_settings_name_are_there() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write("home/.config/git/attributes", "*.txt text eol=crlf\n");
        site.write("home/mailmap", "Tom <t@t.test>\n");
        site.write("home/message", "From the template\n");
        site.write("home/order", "z*\n");
        site.write("home/template/info/exclude", "skipped\n");
        let config = "[mailmap]\nfile = ~/mailmap\n[commit]\ntemplate = ~/message\n[diff]\norderFile = ~/order\n\
                      [init]\ntemplateDir = ~/template\n";
        site.write("home/.gitconfig", ANN.to_owned() + config);
        let script = "git check-attr eol a.txt; git log -1 --format=%aN; touch b z; git add b z; git diff --cached --name-only; \
                      GIT_EDITOR='head -1' git commit 2> /dev/null; git reset -q; \
                      cd $(mktemp -d); git init -q; git check-ignore skipped; rm -r $PWD";
        assert_eq!(same(&site, script), "a.txt: eol: crlf\nTom\nz\nb\nFrom the template\nskipped\n");
    }
}

#[test]
fn no_secret_enters_the_run() {
    let config = "[user]\npassword = hush\n[github]\ntoken = hush\n[sendemail]\nsmtpPass = hush\n# hush\n\
                  [http]\nextraHeader = Authorization: hush\ncookieFile = ~/cookies\nproxy = http://a:hush@p.test\n\
                  [http \"https://a:hush@a.test\"]\npostBuffer = 5\n[credential]\nhelper = !echo password=hush\n\
                  [url \"https://hush@a.test/\"]\ninsteadOf = a:\n[remote \"up\"]\nurl = https://a:hush@a.test/up\n\
                  [lfs]\nurl = https://a.test/?t=hush\n[push]\npushOption = ci.variable=TOKEN=hush\n\
                  [alias]\nf = fetch https://a:hush@a.test/\ng = -c http.extraHeader=hush fetch\nh = !echo hush\n\
                  [filter \"unused\"]\nclean = sed s/hush/x/\n[include]\npath = more\n\
                  [includeIf \"hasconfig:remote.*.url:https://a:hush@a.test/**\"]\npath = more\n";
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.write("home/cookies", "hush");
        site.write("home/more", "[pull]\nff = only\n[imap]\npass = hush\n");
        site.write("home/.gitconfig", config);
        assert_has(outside(&site, "git config -l").ok(), "hush");
        let done = site.sh(&[], &format!("git ls-remote --get-url a:r; git f; git g; git h; {SHOW_ALL}"));
        assert!(!done.out.contains("hush") && !done.err.contains("hush"), "{done:?}");
        assert_has(&done.err, "does without your setting lfs.url, because it may hold a secret");
        assert_has(&done.out, "pull.ff=only");
        assert!(done.out.starts_with("https://a.test/r\n"), "{}", done.out);
        assert_eq!(site.files_with(&site.base.join("state/homes"), "hush"), "");
    }
}

#[test]
fn a_system_config_that_the_run_could_read_is_hidden_if_it_has_a_secret() {
    for site in Site::bwrap_and_landlock() {
        let run = |config: &str| {
            let path = site.write("outside/gitconfig", config);
            let mut run = site
                .shell(&["--read", "../outside"], &format!("cat {path}; git config core.pager; {SHOW_ALL}"));
            run.env("GIT_CONFIG_SYSTEM", &path).done().ok()
        };
        assert!(run("[core]\npager = less\n").starts_with("[core]\npager = less\nless\n"));
        let seen = run("[core]\npager = less\n[http]\nextraHeader = X: hush\n");
        assert!(seen.starts_with("less\n") && !seen.contains("hush"), "{seen}");
    }
}

#[test]
fn an_agent_cannot_choose_a_host_file_for_pinfold_to_copy() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let private = site.write("home/private", "hush\n");
        let is_exposed = |flags: &[&str]| site.sh(flags, SHOW_ALL).ok().contains("hush");
        let names = |path: &str| format!("[core]\nexcludesFile = {path}\n");

        site.write("home/.gitconfig", names(&private));
        assert!(is_exposed(&[]));
        assert!(!is_exposed(&["--deny", &private]));
        site.sh(&["--deny", &private], ADD).fails(128, "the policy denies it");

        symlink(&private, site.ws.join("link")).unwrap();
        site.write("home/.gitconfig", names(site.ws.join("link").to_str().unwrap()));
        assert!(!is_exposed(&[]));

        let in_workspace = site.write("ws/gitconfig", names(&private));
        site.write("home/.gitconfig", format!("[include]\npath = {in_workspace}\n"));
        assert!(!is_exposed(&[]));
        site.sh(&[], ADD).fails(128, "an agent could have written");

        site.write("home/.gitconfig", "");
        site.git(&format!("config core.excludesFile {private}"));
        assert!(!is_exposed(&[]));
        site.sh(&[], ADD).fails(128, "the repository's own core.excludesfile");
        site.sh(&["--read", &private], ADD).ok();
    }
}

#[test]
fn settings_that_cannot_be_read_in_full_stop_git_and_nothing_else() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        let stops = |why: &str| {
            site.sh(&[], ADD).fails(128, why);
            let other = site.sh(&[], "true");
            assert_eq!(other.code, 0);
            assert_has(other.err, why);
            assert_eq!(outside(&site, "HOME=/absent git ls-files").ok(), "a.txt\n");
        };
        site.write("home/.gitconfig", "[pull]\nff = only\n[broken\n");
        stops("cannot parse its line 3");
        site.write("home/.gitconfig", "#".repeat(300 << 10));
        stops("it is over 256 KiB");
        site.write("home/.gitconfig", "[include]\npath = .gitconfig\n");
        stops("over 10 deep");
        fs::remove_file(site.home.join(".gitconfig")).unwrap();
        let ignore = site.write("home/.config/git/ignore", "#".repeat(5 << 20));
        stops("it is over 4096 KiB");
        site.sh(&[], "git clean -f").fails(128, "it is over 4096 KiB");
        site.write("home/.config/git/ignore", ".env\n");
        assert_eq!(site.sh(&[], ADD).ok(), "a.txt\nb\n");
        if !is_root() {
            fs::set_permissions(ignore, PermissionsExt::from_mode(0o000)).unwrap();
            stops("Permission denied");
        }
    }
}

#[test]
fn a_command_that_is_left_out_says_so() {
    for site in Site::bwrap_and_landlock() {
        site.repository();
        site.script("home/hooks/pre-commit", "#!/bin/sh\necho the hook says no >&2; exit 1\n");
        let config = "[alias]\nsave = !touch saved\n[core]\nhooksPath = ~/hooks\nfsmonitor = touch watched\n";
        site.write("home/.gitconfig", ANN.to_owned() + config);
        site.sh(&[], "git save now")
            .fails(255, "pinfold: the run does not get your alias.save, because it is a shell");
        assert_eq!(site.sh(&[], "git status -s").err, "");
        assert_eq!((site.read("saved"), site.read("watched")), (None, None));

        let commit = "git commit -q --allow-empty -m x";
        site.sh(&[], &format!("{commit} 2> /dev/null")).fails(0, "your git hook pre-commit did not run");
        assert_eq!(site.events_of(site.last()["id"].as_str().unwrap(), "warning")[0]["about"], "git");
        site.sh(&["--read", "~/hooks"], commit).fails(1, "the hook says no");

        site.write("home/.gitconfig", "[init]\ntemplateDir = ~\n[diff]\nexternal = difft\n");
        let warnings = site.sh(&[], "git init -q new").err;
        assert_has(&warnings, "lacks the hooks or other files of your init.templateDir");
        assert_has(&warnings, "does without your setting diff.external");
    }
}

#[test]
fn a_global_setting_that_a_run_makes_stays_in_its_private_home() {
    for site in Site::bwrap_and_landlock() {
        site.write("home/.gitconfig", ANN);
        site.sh(&[], "git config --global pull.ff only && git config --global user.name Bot").ok();
        assert_eq!(
            site.sh(&[], "git config pull.ff; git config user.name; git config user.email").ok(),
            "only\nBot\nann@home.test\n"
        );
        assert_eq!(fs::read_to_string(site.home.join(".gitconfig")).unwrap(), ANN);
    }
}

#[test]
fn git_config_global_answers_as_outside_and_follows_the_users_changes() {
    for site in Site::each_backend() {
        let ask = "git config --global user.name; git config --get-all user.email; git config --global --get-regexp alias";
        site.write("home/.gitconfig", ANN.to_owned() + "[alias]\nst = status\n");
        assert_eq!(same(&site, ask), "Ann\nann@home.test\nalias.st status\n");
        site.write("home/.gitconfig", "[user]\nname = Anne\n[alias]\nco = checkout\n");
        assert_eq!(same(&site, ask), "Anne\nalias.co checkout\n");
        site.sh(&[], "rm ~/.gitconfig").ok();
        assert_eq!(same(&site, ask), "Anne\nalias.co checkout\n");

        let victim = site.write("outside/victim", "");
        site.sh(&[], &format!("ln -sf {victim} ~/.gitconfig; ln -s {victim} ~/.gitconfig.pinfold")).ok();
        assert_eq!(site.sh(&["--read", &victim], "git config user.name; rm ~/.gitconfig").ok(), "Anne\n");
        assert_eq!(same(&site, ask), "Anne\nalias.co checkout\n");
        assert_eq!(fs::read_to_string(victim).unwrap(), "");
    }
}

#[test]
fn live_runs_that_share_a_home_each_keep_their_own_settings() {
    for site in Site::bwrap_and_landlock() {
        site.write("home/.gitconfig", ANN);
        let mut first = site
            .shell(&[], "echo up; read _; git config user.name")
            .stdin(std::process::Stdio::piped())
            .begin();
        first.until_out("up");
        let other = site.write("outside/config", "[user]\nname = Other\n");
        let ask = "git config --global pull.ff only && git config user.name && ! git config user.email";
        assert_eq!(site.shell(&[], ask).env("GIT_CONFIG_GLOBAL", other).done().ok(), "Other\n");
        assert_eq!(site.sh(&[], "git config --global user.name").ok(), "Ann\n");
        drop(first.stdin());
        assert_eq!(first.finish().ok(), "up\nAnn\n");
    }
}

#[test]
fn hooks_that_another_global_file_names_are_protected() {
    let site = Site::served(&[]);
    site.repository();
    site.write("ws/hooks/pre-commit", "old\n");
    let config = site.write("outside/config", "[core]\nhooksPath = hooks\n");
    site.shell(&[], "echo new > hooks/pre-commit").env("GIT_CONFIG_GLOBAL", config).done();
    assert_eq!(site.read("hooks/pre-commit").unwrap(), "old\n");
    site.sh(&["-C", "hooks"], "echo new > pre-commit").ok();
    assert_eq!(site.read("hooks/pre-commit").unwrap(), "new\n");
}

#[test]
fn a_tasks_own_steps_take_only_the_users_name_and_ignore_file() {
    let site = Site::served(&[]);
    site.repository();
    site.write("home/ignore", "loose\n");
    let config = "[core]\nautocrlf = true\nexcludesFile = ~/ignore\n[protocol \"file\"]\nallow = never\n";
    let config = site.write("outside/config", ANN.to_owned() + config);
    let script = "wc -c < a.txt > size; touch loose; git add -A; git commit -qm work";
    let task = site.task(script, json!({"callerEnv": {"HOME": site.home, "GIT_CONFIG_GLOBAL": config}}));
    task.complete();
    assert_eq!(task.changes(), ["added size"]);
    let branch = format!("pinfold/{}", task.id);
    assert_eq!(site.git(&format!("show {branch}:size")), "4\n");
    assert_eq!(site.git(&format!("show --format=%an --name-only {branch}")), "Ann\n\nsize\n");
}
