//! End-to-end tests of the Seatbelt backend, through the real binary. Each guard is also shown to be what stops
//! the act, which succeeds with the sandbox off.

#![cfg(target_os = "macos")]

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::net::UnixListener,
    path::PathBuf,
    process::{Command, Output, Stdio},
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A workspace, a home, a directory that no policy grants, and a private daemon.
struct Site {
    root: PathBuf,
    _directory: TempDir,
}

impl Site {
    fn new(sandbox: &str) -> Self {
        // A short path, for sockets.
        let directory = tempfile::Builder::new().prefix("pf").tempdir_in("/var/tmp").unwrap();
        let site = Self { root: directory.path().canonicalize().unwrap(), _directory: directory };
        site.write("pf/config.toml", &format!("sandbox = '{sandbox}'"));
        let secrets = ["home/key", "outside/key", "ws/sub/keys/key"];
        secrets.into_iter().for_each(|path| site.write(path, "secret"));
        ["ws/.git/config", "ws/.git/hooks/pre-commit"].into_iter().for_each(|path| site.write(path, ""));
        site
    }

    fn confined() -> Self {
        Self::new("on")
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn pinfold(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pinfold"));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOME", self.root.join("home")).env("PINFOLD_HOME", self.root.join("pf"));
        command.args(arguments).current_dir(self.root.join("ws")).stdin(Stdio::null()).output().unwrap()
    }

    fn sh(&self, flags: &[&str], script: &str) -> Output {
        self.pinfold(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    /// The stdout of a script that must succeed.
    #[track_caller]
    fn says(&self, flags: &[&str], script: &str) -> String {
        let done = self.sh(flags, script);
        assert!(done.status.success(), "{script}: {done:?}");
        String::from_utf8(done.stdout).unwrap()
    }

    /// Whether `act` succeeds. A run that does not start is a failed test, and never a refusal.
    #[track_caller]
    fn can(&self, flags: &[&str], act: &str) -> bool {
        self.says(flags, &format!("if ({act}) >&2; then echo yes; fi")) == "yes\n"
    }

    fn last(&self) -> Value {
        serde_json::from_slice(&self.pinfold(&["show", "last", "--json"]).stdout).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.pinfold(&["shutdown"]);
    }
}

/// `flags` are for the confined run alone, since a deny refuses an unconfined one.
#[track_caller]
fn only_the_sandbox_stops(flags: &[&str], acts: &[&str]) {
    for act in acts {
        assert!(!Site::confined().can(flags, act), "the sandbox allowed: {act}");
        assert!(Site::new("off").can(&[], act), "this fails without the sandbox too: {act}");
    }
}

/// Answers each request with `hello`.
fn greet<S: std::io::Read + Write>(clients: impl Iterator<Item = S>) {
    for mut client in clients {
        BufReader::new(&mut client).lines().map_while(Result::ok).find(String::is_empty);
        let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello");
    }
}

#[test]
fn auto_chooses_seatbelt_and_the_run_lists_its_gaps() {
    let site = Site::confined();
    site.says(&[], "true");
    let report = &site.last()["sandbox"];
    assert_eq!(report["backend"], "seatbelt");
    assert_eq!(
        report["enforced"],
        json!(["files", "deny", "protect", "network", "no_privileges", "environment"])
    );
    assert_eq!(report["gaps"], json!(["processes", "seccomp", "tree_kill", "shared_shm", "shared_loopback"]));
}

#[test]
fn the_workspace_the_private_home_and_tmpdir_are_writable() {
    let site = Site::confined();
    site.says(&[], "echo made > new && touch \"$HOME/new\" \"$TMPDIR/new\"");
    assert_eq!(fs::read_to_string(site.root.join("ws/new")).unwrap(), "made\n");
}

#[test]
fn nothing_else_is_read_or_written() {
    only_the_sandbox_stops(&[], &["touch ../outside/new", "cat ../outside/key", "ln ../outside/key link"]);
    only_the_sandbox_stops(&["--read=../outside"], &["echo >> ../outside/key"]);
    only_the_sandbox_stops(&["--mode=review"], &["touch new"]);
}

#[test]
fn the_real_home_is_hidden_even_inside_a_grant() {
    assert_eq!(Site::confined().says(&["--read=.."], "cat ../outside/key"), "secret");
    only_the_sandbox_stops(&["--read=.."], &["cat ../home/key", "ls ../home/key"]);
}

#[test]
fn a_deny_holds_against_renames_and_links() {
    only_the_sandbox_stops(
        &["--deny=sub/keys"],
        &[
            "cat sub/keys/key",
            "echo >> sub/keys/key",
            "mv sub/keys open && cat open/key",
            "mv sub open && cat open/keys/key",
            "ln sub/keys/key link && cat link",
            "ln -s sub/keys/key link && cat link",
        ],
    );
}

#[test]
fn a_deny_holds_under_a_files_other_names() {
    let acts = ["cat SUB/KEYS/key", "cat \"/System/Volumes/Data$PWD/sub/keys/key\""];
    only_the_sandbox_stops(&["--deny=sub/keys"], &acts);
}

#[test]
fn protected_files_are_read_but_not_changed() {
    Site::confined().says(&[], "cat .git/config && touch .git/index");
    let acts = ["echo >> .git/config", "touch .git/hooks/new", "rm .git/hooks/pre-commit", "mv .git old"];
    only_the_sandbox_stops(&[], &acts);
}

#[test]
fn a_protected_file_that_is_absent_cannot_be_made() {
    let acts = ["touch .mcp.json", "touch .MCP.json", "mkdir -p new/hooks && mv new .github"];
    only_the_sandbox_stops(&[], &acts);
}

#[test]
fn the_proxy_is_the_only_way_out() {
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = origin.local_addr().unwrap().port();
    thread::spawn(move || greet(origin.incoming().flatten()));
    let site = Site::confined();
    let pins = "{ 'ok.test' = '127.0.0.1', 'no.test' = '127.0.0.1' }";
    site.write("policy.toml", &format!("[network]\nallow = ['ok.test']\nhosts = {pins}"));
    let policy = ["--policy=../policy.toml"];
    assert_eq!(site.says(&policy, &format!("curl -sS http://ok.test:{port}/")), "hello");
    let status = format!("curl -s -o /dev/null -w '%{{http_code}}' http://no.test:{port}/");
    assert_eq!(site.says(&policy, &status), "403");
    only_the_sandbox_stops(&[], &[&format!("curl -sS --noproxy '*' http://127.0.0.1:{port}/")]);
}

#[test]
fn the_users_sockets_are_out_of_reach() {
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    let path = directory.path().join("agent.sock");
    let server = UnixListener::bind(&path).unwrap();
    thread::spawn(move || greet(server.incoming().flatten()));
    only_the_sandbox_stops(&[], &[&format!("curl -sS --noproxy '*' --unix-socket {path:?} http://ok.test/")]);
}

#[test]
fn the_users_other_processes_cannot_be_signalled() {
    only_the_sandbox_stops(&[], &[&format!("kill -0 {}", std::process::id())]);
}

#[test]
fn the_exit_status_comes_through() {
    let site = Site::confined();
    assert_eq!(site.sh(&[], "exit 7").status.code(), Some(7));
    assert_eq!(site.sh(&[], "kill -TERM $$").status.code(), Some(128 + 15));
    assert_eq!(site.last()["signal"], "SIGTERM");
    assert_eq!(site.pinfold(&["run", "--", "no-such-program"]).status.code(), Some(127));
}

#[test]
fn a_timeout_ends_the_run_and_its_orphans() {
    let site = Site::confined();
    let done = site.sh(&["--timeout=2s"], "(sleep 120 & echo $!); sleep 120");
    assert_eq!(done.status.code(), Some(124), "{done:?}");
    assert_eq!(site.last()["reason"], "wall_timeout");
    let orphan: u32 = String::from_utf8_lossy(&done.stdout).trim().parse().unwrap();
    let state = Command::new("ps").args(["-o", "state=", "-p", &orphan.to_string()]).output().unwrap().stdout;
    // launchd may not have reaped it yet.
    assert!(matches!(state.trim_ascii().first(), None | Some(b'Z')), "the orphan is alive");
}
