//! What a run can read and write.

use std::{fs, os::unix::fs::symlink};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn only_the_workspace_and_what_is_granted_can_be_reached() {
    let attempt = |site: &Site, flags: &[&str]| {
        let (secret, notes) = (site.write("outside/secret", "secret "), site.write("home/notes", "notes "));
        let script = format!(
            "echo in > made; cat {secret} {notes}; touch {}/new && echo wrote; true",
            site.outside.display()
        );
        let out = site.sh(flags, &script).ok();
        assert_eq!(site.read("made").unwrap(), "in\n");
        out
    };
    for site in Site::each_sandbox() {
        assert_eq!(attempt(&site, &[]), "");
        assert_eq!(attempt(&site, &["--read", "../outside", "--read", "~/notes"]), "secret notes ");
        assert!(!site.outside.join("new").exists());
        assert_eq!(attempt(&site, &["--write", site.outside.to_str().unwrap()]), "secret wrote\n");
    }
    assert_eq!(attempt(&Site::unconfined(), &[]), "secret notes wrote\n");
}

#[test]
fn a_write_to_nowhere_fails_rather_than_vanishes() {
    let site = Site::new();
    let script = format!(
        "for d in / /usr /etc {} /var/tmp; do touch $d/new 2>/dev/null && echo $d; done; true",
        site.root.display()
    );
    assert_eq!(site.sh(&[], &script).ok(), "");
}

#[test]
fn plan_and_review_cannot_change_the_workspace() {
    for site in Site::each_sandbox() {
        site.write("ws/file", "old");
        for (mode, after) in [
            ("--mode=plan", "old"),
            ("--mode=review", "old"),
            ("--policy=review", "old"),
            ("--mode=edit", "new"),
        ] {
            assert_eq!(site.sh(&[mode], "cat file; printf new > file; touch $HOME/x $TMPDIR/x").ok(), "old");
            assert_eq!(site.read("file").unwrap(), after);
        }
    }
}

#[test]
fn home_persists_for_a_workspace_or_a_name_and_temporary_files_do_not() {
    let site = Site::new();
    let marker = site.root.file_name().unwrap().to_str().unwrap();
    let visit = |flags: &[&str]| {
        let script = format!(
            "for d in $HOME $TMPDIR /dev/shm; do cat $d/{marker} 2>/dev/null; echo seen > $d/{marker} || exit; done"
        );
        site.sh(flags, &script).ok()
    };
    assert_eq!([visit(&[]), visit(&[]), visit(&["-C", "../outside"])], ["", "seen\n", ""]);
    assert_eq!([visit(&["--home", "a"]), visit(&["--home", "a", "-C", "../outside"])], ["", "seen\n"]);
    assert!(
        ["/tmp", "/dev/shm", site.home.to_str().unwrap()]
            .iter()
            .all(|host| !fs::exists(format!("{host}/{marker}")).unwrap())
    );
}

#[test]
fn without_a_sandbox_the_temporary_directory_is_removed_and_its_links_are_not_followed() {
    let site = Site::unconfined();
    let kept = site.write("outside/kept", "");
    let temp = site.sh(&[], &format!("ln -s {} $TMPDIR/link; printf $TMPDIR", site.outside.display())).ok();
    assert!(temp.starts_with("/tmp/") && !fs::exists(temp).unwrap() && fs::exists(kept).unwrap());
}

#[test]
fn the_most_specific_rule_wins_and_deny_wins_a_tie() {
    let site = Site::new();
    for name in [".env", "keys/private", "keys/public/a", "docs/a", "tie"] {
        site.write(&format!("ws/{name}"), format!("{name} "));
    }
    let script = "cat .env keys/private keys/public/a docs/a tie; for f in .env keys/new docs/a; do (echo > $f) && printf 'wrote '; done; true";
    let flags = "--deny .env --deny keys --read keys/public --read docs --write tie --deny tie"
        .split(' ')
        .collect::<Vec<_>>();
    assert_eq!(site.sh(&flags, script).ok(), "keys/public/a docs/a ");
    assert_eq!(site.sh(&[], script).ok(), ".env keys/private keys/public/a docs/a tie wrote wrote wrote ");
}

#[test]
fn a_denied_file_cannot_be_moved_out_from_under_its_rule() {
    let site = Site::new();
    site.write("ws/a/b/secret", "secret");
    let script = "mv a/b/secret s; ln a/b/secret s; mv a/b a/c; mv a z; touch a/b/other; cat s z/c/secret a/c/secret; true";
    assert_eq!(site.sh(&["--deny", "a/b/secret"], script).ok(), "");
    assert_eq!(
        (site.read("a/b/secret").unwrap(), site.read("a/b/other").unwrap()),
        ("secret".into(), "".into())
    );
    assert_eq!(site.sh(&[], script).ok(), "secret");
}

#[test]
fn a_link_that_an_agent_planted_does_not_carry_a_grant_outside() {
    for site in Site::bwrap_and_landlock() {
        site.write("outside/secret", "secret");
        site.sh(&[], &format!("ln -s {} build", site.outside.display())).ok();
        site.sh(&["--write", "build"], "cat build/secret")
            .fails(125, "symbolic link that an agent could have made");
        let path = format!("PATH={}/build:/usr/bin:/bin", site.ws.display());
        assert_eq!(site.sh(&["-e", &path], "cat build/secret; true").ok(), "");
        assert_eq!(site.sh(&["--read", "../outside"], "cat build/secret").ok(), "secret");
    }
}

#[test]
fn a_granted_path_keeps_its_name_when_it_is_a_link() {
    for site in Site::each_sandbox() {
        site.write("outside/data", "data");
        symlink("outside", site.root.join("alias")).unwrap();
        assert_eq!(site.sh(&["--read", "../alias"], "cat ../alias/data ../outside/data").ok(), "datadata");
    }
}

#[test]
fn programs_on_the_callers_path_run_but_the_home_around_them_stays_hidden() {
    for site in Site::each_sandbox() {
        site.script("home/bin/tool", "#!/bin/sh\necho tool\n");
        let token = site.write("home/token", "token");
        let path = format!("{0}/bin:{0}:/usr/bin:/bin", site.home.display());
        assert_eq!(
            site.shell(&[], &format!("tool; cat {token}; true")).env("PATH", path).done().ok(),
            "tool\n"
        );
    }
}

#[test]
fn the_root_and_the_home_are_no_workspace_and_a_home_inside_one_is_hidden() {
    let site = Site::new();
    site.write("home/notes", "notes");
    site.sh(&["-C", "/"], "true").fails(125, "whole file system");
    site.sh(&["-C", "../home"], "true").fails(125, "home directory");
    site.sh(&["-C", "../pf/state"], "true").fails(125, "pinfold's own files");
    assert_eq!(site.sh(&["-C", ".."], "cat home/notes; true").ok(), "");
    assert_eq!(site.sh(&["-C", "..", "--read", "~"], "cat home/notes").ok(), "notes");
}

#[test]
fn pinfolds_own_files_stay_hidden_whatever_is_granted() {
    let script = "cd ../pf; cat config.toml; ls state/runs; test -S pinfold.sock && echo socket; true";
    let site = Site::new();
    site.configure("# settings\n");
    for granted in ["/", "..", "../pf", "../pf/state/runs", "../pf/pinfold.sock"] {
        assert_eq!(site.sh(&["--read", granted], script).ok(), "", "{granted}");
    }
    assert_has(Site::unconfined().sh(&[], script).ok(), ".log\n");
}

#[test]
fn a_run_that_gets_at_a_socket_is_refused_as_a_caller() {
    let (site, other) = (Site::new(), Site::served(&[]));
    let call = format!("curl -s --unix-socket {} http://x/api/runs", other.socket.display());
    let orphaned = format!(
        "(setsid sh -c 'sleep 0.1; {call} > reply' &); until test -s reply; do sleep 0.05; done; cat reply"
    );
    for script in [&call, &orphaned] {
        assert_has(
            site.sh(&["--read", other.base.to_str().unwrap()], script).ok(),
            "inside a run cannot use the daemon",
        );
    }
    assert_has(site.command("sh").args(["-c", &call]).done().ok(), "\"runs\"");
}

#[test]
fn a_run_leaves_no_litter_even_when_it_is_killed() {
    let site = Site::served(&[]);
    let id = site.start_with("echo up; sleep 300", json!({"policy": {"files": {"deny": [".env", "a/b"]}}}));
    let run = site.up(&id);
    assert!(has_gap(&run, "absent_path"));
    assert_eq!(fs::read_dir(&site.ws).unwrap().count(), 0);
    kill(ancestor(&run, "pinfold-keeper"), Signal::SIGKILL);
    site.wait(&id);
    assert_eq!(fs::read_dir(&site.ws).unwrap().count(), 0);
}

#[test]
fn a_gap_that_the_policy_rules_out_refuses_the_run() {
    let site = Site::new();
    let require = site.policy("sandbox.require = ['glob_at_launch', 'files']");
    site.sh(&[&require, "--deny", "*.pem"], "touch ran").fails(125, "requires `glob_at_launch`");
    site.sh(&[&require], "true").ok();
    let off = Site::unconfined();
    off.sh(&[&require], "touch ran").fails(125, "requires `files`");
    off.sh(&["--deny", ".env"], "touch ran").fails(125, "cannot be enforced with the sandbox off");
    assert_eq!((site.read("ran"), off.read("ran")), (None, None));
}

#[test]
fn the_hosts_tmp_can_be_the_workspace() {
    let scratch = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let script = format!("test -e {} && test $TMPDIR != /tmp && touch $TMPDIR/x", scratch.path().display());
    Site::new().sh(&["-C", "/tmp", "--mode", "plan"], &script).ok();
}

#[test]
fn a_link_inside_the_workspace_opens_neither_a_deny_nor_a_read_only_mode() {
    let site = Site::new();
    site.write("ws/secrets/key", "secret");
    site.sh(&[], "ln -s secrets/key reference; ln -s . out; mkdir sub; ln -s ../../outside sub/bin").ok();
    site.sh(&["--deny", "secrets", "--read", "reference"], "cat secrets/key")
        .fails(125, "an agent could have made");
    site.sh(&["--mode", "review", "--write", "out"], "touch made").fails(125, "an agent could have made");
    assert_eq!(site.sh(&["--read", "reference"], "cat reference").ok(), "secret");
    // Nor on PATH, in a later run whose workspace is another.
    let (secret, path) =
        (site.write("outside/secret", "secret"), format!("PATH={}/sub/bin:/usr/bin:/bin", site.ws.display()));
    assert_eq!(site.sh(&["-C", "secrets", "-e", &path], &format!("cat {secret}; true")).ok(), "");
}

#[test]
fn a_run_cannot_make_the_config_that_pinfold_would_read() {
    let site = Site::new();
    site.serve(&["--config", &site.write("outside/config.toml", "")]);
    site.sh(&["--write", "../outside"], "mkdir ../outside/policies")
        .fails(125, "which pinfold would then read as its own");
    fs::create_dir(site.outside.join("policies")).unwrap();
    assert_ne!(site.sh(&["--write", "../outside"], "touch ../outside/policies/base.toml").code, 0);
}

/// A node that a sandbox lacks and that does nothing when it is opened, and the shell's words that reach for it.
fn device_probe(is_landlock: bool) -> Option<(&'static str, &'static str)> {
    let nodes = ["/dev/fuse", "/dev/net/tun", "/dev/kmsg"];
    match nodes.into_iter().find(|node| fs::File::open(node).is_ok()) {
        Some(node) => Some((node, ": <")),
        // Some hosts keep all of those for root.
        None if is_landlock => Some(("/dev/urandom", ": >")),
        None => nodes.into_iter().find(|node| fs::metadata(node).is_ok()).map(|node| (node, "test -c")),
    }
}

#[test]
fn links_and_devices_are_mirrored_from_the_host() {
    let listing = "for d in /bin /lib /lib64 /sbin /etc/resolv.conf; do readlink $d; done; true";
    let site = Site::new();
    assert_eq!(site.sh(&[], listing).ok(), site.command("sh").args(["-c", listing]).done().ok());
    for site in Site::bwrap_and_landlock() {
        let Some((device, probe)) = device_probe(site.is_landlock()) else {
            return skip("this host has no device beyond the standard ones");
        };
        let reaches = |flags: &[&str]| site.sh(flags, &format!("{probe} {device}")).code == 0;
        assert_eq!(
            [reaches(&[]), reaches(&[&site.policy(format!("files.devices = ['{device}']"))])],
            [false, true]
        );
        site.sh(&[&site.policy("files.devices = ['/etc']")], "true").fails(125, "not in /dev");
    }
}
