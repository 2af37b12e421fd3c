//! Shims, with scripts in place of the CLIs.

use std::{fs, os::unix::process::ExitStatusExt, process::Command};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

/// Makes `script` the CLI `name`, installs its shim with `flags`, and returns the shim's path.
fn install(site: &Site, name: &str, script: &str, flags: &[&str]) -> String {
    site.script(&format!("cli/{name}"), &format!("#!/bin/sh\n{script}"));
    site.cli(&[&["shim", "install", name], flags].concat()).ok().trim().into()
}

/// With the shims first on `PATH`, and the real CLIs after them.
fn typed(site: &Site, program: &str, line: &str) -> Command {
    let mut command = site.command(program);
    let path = format!("{0}/bin:{0}/pf/shims:{0}/cli:/usr/bin:/bin", site.root.display());
    command.env("PATH", path).args(line.split_whitespace());
    command
}

#[test]
fn arguments_streams_and_the_exit_status_pass_unchanged() {
    let site = Site::new();
    let script =
        r#"printf '[%s]' "$@" "$CLAUDE_CODE_ENTRYPOINT" "$OTHER" "$SAVED"; cat; echo err >&2; exit 7"#;
    let shim = install(&site, "claude", script, &["-e", "SAVED=it's"]);
    let mut command = typed(&site, &shim, "-p -- --help");
    command
        .args(["- a b", ""])
        .env("CLAUDE_CODE_ENTRYPOINT", "sdk")
        .env("OTHER", "x")
        .env_remove("PINFOLD_HOME");
    let done = command.fed(b"in\xff");
    assert_eq!(done.bytes, b"[-p][--][--help][- a b][][sdk][][it's]in\xff");
    assert_eq!((done.code, &*done.err, &site.last()["adapter"]), (7, "err\n", &json!("claude")));

    install(&site, "claude", r#"echo '{"type":"result","is_error":true}'"#, &[]);
    assert_eq!(
        (typed(&site, &shim, "").done().code, outcome(&site.last())),
        (0, "failed/agent_error".into())
    );

    install(&site, "claude", "trap 'exit 5' TERM; echo up; sleep 300 & wait", &[]);
    let running = typed(&site, &shim, "").begin();
    running.until_out("up");
    kill(running.pid(), Signal::SIGTERM);
    assert_eq!(running.finish().code, 5);

    install(&site, "claude", "kill -USR1 $$", &[]);
    assert_eq!(typed(&site, &shim, "").status().unwrap().signal(), Some(libc::SIGUSR1));
}

#[test]
fn a_run_gets_the_paths_that_the_arguments_name_and_no_others() {
    let script = r#"cd "$ROOT"; for name in ws/own other/own outside/a outside/b outside/c; do cat $name; done
        for name in extra/new outside/a outside/last ws/new; do echo x >> $name && echo $name; done; echo "$@""#;
    for site in Site::bwrap_and_landlock() {
        for name in ["ws/own", "other/own", "outside/a", "outside/b", "outside/c", "extra/own"] {
            site.write(name, format!("{name} "));
        }
        let root = site.root.to_str().unwrap();
        let shim = install(&site, "codex", script, &["-e", &format!("ROOT={root}")]);
        assert_eq!(typed(&site, &shim, "--yolo").done().ok(), "ws/own ws/new\n--yolo\n");
        let line = "--yolo --cd=../other --add-dir ../extra -i ../outside/a,../outside/b -o../outside/last";
        assert_eq!(
            typed(&site, &shim, line).done().ok().replace(root, ""),
            "other/own outside/a outside/b extra/new\noutside/last\n\
             --yolo --cd=/other --add-dir ../extra -i /outside/a,/outside/b -o/outside/last\n"
        );
        assert_eq!(fs::read_to_string(site.outside.join("last")).unwrap(), "x\n");
        typed(&site, &shim, "--yolo -o ../outside/unused").done().ok();
        assert!(!site.outside.join("unused").exists());
        typed(&site, &shim, "--cd missing").done().fails(125, "as the directory to work in");
    }
}

#[test]
fn a_shim_never_starts_itself() {
    for site in Site::bwrap_and_landlock() {
        let dir = site.root.join("bin");
        let script = r#"case $1 in again) claude inner;; *) echo "real $1";; esac"#;
        let shim = install(&site, "claude", script, &["--dir", dir.to_str().unwrap()]);
        install(&site, "claude", script, &[]);
        assert_eq!(typed(&site, &shim, "again").done().ok(), "real inner\n");
        let pinfold = site.binary.to_str().unwrap();
        assert_eq!(typed(&site, pinfold, "run -- claude plain").done().ok(), "real plain\n");
        typed(&site, pinfold, "run -e ANTHROPIC_API_KEY=dummy claude go").done().fails(1, "without a result");

        site.script("cli/claude", &format!("#!/bin/sh\nexec {shim}"));
        typed(&site, &shim, "").done().fails(125, "keeps starting its shim");
        fs::remove_file(site.root.join("cli/claude")).unwrap();
        typed(&site, &shim, "").done().fails(127, "was not found");
    }
}

#[test]
fn only_a_shim_is_replaced_or_removed() {
    let site = Site::new();
    let real = site.write("outside/codex", "real");
    for action in ["install", "rm"] {
        site.cli(&["shim", action, "codex", "--dir", "../outside"]).fails(1, "is not a shim");
    }
    assert_eq!(fs::read_to_string(real).unwrap(), "real");
    site.cli(&["shim", "install", "cluade"]).fails(1, "did you mean");

    let shims = [install(&site, "claude", "", &[]), install(&site, "codex", "", &["--dir", "bin"])];
    assert_eq!(site.cli(&["shim", "ls"]).ok(), shims.join("\n") + "\n");
    site.cli(&["shim", "rm", "codex"]).ok();
    assert_eq!((site.cli(&["shim", "ls"]).ok().trim(), site.read("bin/codex")), (&*shims[0], None));
    site.cli(&["shim", "rm", "codex"]).fails(1, "there is no shim");
}

#[test]
fn a_shim_keeps_its_policy_file_and_tells_its_version_anywhere() {
    let site = Site::new();
    site.write("ws/team.toml", "env.set.FROM = 'installed'");
    site.write("outside/team.toml", "env.set.FROM = 'elsewhere'");
    let shim = install(&site, "claude", "echo $1 $FROM", &["--policy", "team.toml"]);
    assert_eq!(typed(&site, &shim, "x").current_dir(&site.outside).done().ok(), "x installed\n");
    assert_eq!(typed(&site, &shim, "-v").current_dir(&site.home).done().ok(), "-v installed\n");
    assert_eq!(typed(&site, &shim, "x").current_dir(&site.home).done().code, 125);
}

#[test]
fn a_shims_run_can_be_resumed() {
    let site = Site::new();
    let script = r#"echo '{"type":"system","subtype":"init","session_id":"s1"}'; echo "$@ $KEPT" > args
        echo '{"type":"result","is_error":false,"result":"done"}'"#;
    let shim = install(
        &site,
        "claude",
        script,
        &[&site.policy("env.set = { KEPT = 'kept', ANTHROPIC_API_KEY = 'dummy' }")],
    );
    typed(&site, &shim, "-p go").done().ok();
    typed(&site, site.binary.to_str().unwrap(), "run --resume last claude again").done().ok();
    assert_has(site.read("args").unwrap(), "--resume s1 kept");
}

#[test]
fn a_shim_does_not_run_unconfined() {
    let site = Site::unconfined();
    let shim = install(&site, "claude", "touch ran", &[]);
    typed(&site, &shim, "").done().fails(125, "sandbox is off");
    assert_eq!(site.read("ran"), None);
}

#[test]
fn remarks_stay_out_of_merged_output() {
    let site = Site::new();
    site.repository();
    site.write("ws/part/file", "");
    install(&site, "claude", "cat ../a.txt", &[]);
    let shell = |line| typed(&site, "sh", "-c").arg(line).done();
    shell("cd part; claude").fails(0, "the workspace is the repository's top");
    assert_eq!(shell("cd part; claude 2>&1").ok(), "one\n");
}

#[test]
fn a_clis_own_sandbox_nests_or_gives_way() {
    let script = r#"echo "$@" $(unshare -U echo nested) $(echo >> new && echo wrote)"#;
    for site in Site::bwrap_and_landlock() {
        let [codex, claude] = ["codex", "claude"].map(|name| install(&site, name, script, &[]));
        let says = |shim, line| typed(&site, shim, line).done().ok();
        let sandboxed = r#"--settings={"sandbox":{"enabled":true}}"#;
        assert_eq!([says(&codex, "--yolo"), says(&claude, "-p")], ["--yolo wrote\n", "-p wrote\n"]);
        if site.is_landlock() {
            assert_eq!(says(&codex, "exec"), "--sandbox=danger-full-access exec\n");
            assert_eq!(says(&codex, "exec -s workspace-write"), "exec -s danger-full-access wrote\n");
            typed(&site, &claude, sandboxed).done().fails(125, "its own sandbox");
        } else {
            assert_eq!(says(&codex, "exec"), "exec nested wrote\n");
            assert_has(says(&claude, sandboxed), "nested");
            site.write("home/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
            assert_eq!(says(&claude, "-p"), "-p nested wrote\n");
            install(&site, "claude", script, &["--settings", "none"]);
            assert_eq!(says(&claude, "-p"), "-p wrote\n");
        }
    }
}

/// What a terminal shows of the shell's `line`. `keys` are typed once a program has turned on bracketed paste.
fn at_terminal(site: &Site, line: &str, keys: &str) -> String {
    let script = "import os, pty, sys\npid, master = pty.fork(); seen = b''; keys = sys.argv[2].encode()\n\
                  if not pid: os.execvp('sh', ['sh', '-mc', sys.argv[1]])\n\
                  try:\n while more := os.read(master, 99):\n  seen += more\n  if b'2004h' in seen: os.write(master, keys); keys = b''\n\
                  except OSError: pass\nos.wait(); print(seen.decode())";
    typed(site, PYTHON, "-c").args([script, line, keys]).done().ok()
}

#[test]
fn each_stream_is_a_terminal_if_the_callers_is() {
    let script = r#"for n in 0 1 2; do test -t $n && seen=${seen}t || seen=${seen}p; done
        if [ "$1" ]; then cat; printf '\033[?2004h'; read -r key </dev/tty; fi; echo "<$seen$key>""#;
    let site = Site::new();
    install(&site, "claude", script, &[]);
    assert_has(at_terminal(&site, "claude", ""), "<ttt>");
    assert_has(at_terminal(&site, "claude & wait", ""), "<ttt>");
    assert_has(at_terminal(&site, "echo piped | claude ask", "key\r"), "<pttkey>");
    at_terminal(&site, "claude > out", "");
    assert_eq!(site.read("out").unwrap(), "<tpt>\n");
}

#[test]
fn ctrl_z_gives_the_terminal_back_to_the_shell() {
    let script = r"trap 'echo continued; exit' CONT; stty raw; printf '\033[?2004h'; head -c 1
        sleep 300 & printf '\033[?2004l'; wait";
    let site = Site::new();
    install(&site, "claude", script, &[]);
    let shown = at_terminal(&site, "claude; echo suspended; fg", "\x1a");
    assert_has(shown.split_once("suspended\r\n").unwrap().1, "continued");
}
