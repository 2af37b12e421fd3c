//! End-to-end tests of the Seatbelt backend, through the real binary. Each guard is also shown to be what stops
//! the act, which succeeds with the sandbox off.

#![cfg(target_os = "macos")]

#[expect(dead_code, reason = "no test here drives an SDK")]
#[path = "e2e/support/npm.rs"]
mod npm;

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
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

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pinfold"));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOME", self.root.join("home")).env("PINFOLD_HOME", self.root.join("pf"));
        command.args(arguments).current_dir(self.root.join("ws")).stdin(Stdio::null());
        command
    }

    fn pinfold(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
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
    assert_eq!(
        report["gaps"],
        json!(["processes", "seccomp", "tree_kill", "shared_shm", "shared_loopback", "metadata"])
    );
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

/// Starts a server on any port, and connects to it.
const OWN_SERVER: &str = "python3 -c 'import socket, socketserver as s
server = s.TCPServer((\"127.0.0.1\", 0), None)
socket.create_connection((\"localhost\", server.server_address[1]))'";

#[test]
fn a_run_reaches_its_own_server_with_the_key_that_why_names() {
    let site = Site::confined();
    assert!(!site.sh(&[], OWN_SERVER).status.success());
    let why = String::from_utf8(site.pinfold(&["why", "last"]).stdout).unwrap();
    assert!(why.contains("network.listen = true"), "{why}");
    site.write("policy.toml", "network.listen = true");
    site.says(&["--policy=../policy.toml"], OWN_SERVER);
    assert!(site.last()["sandbox"]["gaps"].as_array().unwrap().contains(&json!("host_ports")));
}

#[test]
fn a_denied_port_stays_closed_to_a_run_that_may_listen() {
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = origin.local_addr().unwrap().port();
    thread::spawn(move || greet(origin.incoming().flatten()));
    let site = Site::confined();
    for (deny, is_reached) in [(String::new(), true), (format!("'localhost:{port}'"), false)] {
        site.write("policy.toml", &format!("network = {{ listen = true, deny = [{deny}] }}"));
        let fetch = format!("curl -sS --noproxy '*' http://127.0.0.1:{port}/");
        assert_eq!(site.can(&["--policy=../policy.toml"], &fetch), is_reached);
    }
}

#[test]
fn apples_git_works_and_keeps_its_cache_in_tmpdir() {
    let script = "cd \"$TMPDIR\" && /usr/bin/git init -q new 2>&1 && test -s xcrun_db";
    let said = Site::confined().says(&[], script);
    assert!(!said.contains("couldn't create cache file"), "{said}");
}

#[test]
fn cfprefsd_reads_and_writes_nothing_outside_the_grants() {
    for (sandbox, is_allowed) in [("on", false), ("off", true)] {
        let site = Site::new(sandbox);
        site.write("outside/app.plist", "<plist><dict><key>key</key><string>secret</string></dict></plist>");
        let domain = site.root.join("outside/app");
        assert_eq!(site.can(&[], &format!("defaults read {domain:?} key")), is_allowed);
        site.sh(&[], &format!("defaults write {domain:?} new value"));
        let written = Command::new("defaults").arg("read").arg(&domain).arg("new").output().unwrap();
        assert_eq!(written.status.success(), is_allowed);
    }
}

#[test]
fn a_user_whose_login_is_in_the_keychain_is_told_what_to_do() {
    let site = Site::confined();
    site.write("pf/config.toml", "adapters.claude.program = '/usr/bin/true'");
    let done = site.pinfold(&["run", "claude", "hello"]);
    assert!(String::from_utf8_lossy(&done.stderr).contains("claude setup-token"), "{done:?}");
}

/// Has a real CLI run a command for the scripted model. The model speaks TLS, so that the CLI must trust the run's
/// authority. `program` is in the CLI's `node_modules`, and `{url}` in a variable's value is the model's.
fn drive(adapter: &str, program: &str, model: &str, variables: &[(&str, &str)]) {
    let agents = Path::new(env!("CARGO_TARGET_TMPDIR")).join("agents");
    let program = npm::install(&agents, adapter).unwrap().join("node_modules").join(program);
    let site = Site::confined();
    let signed = rcgen::generate_simple_self_signed(["ok.test".into()]).unwrap();
    let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", signed.cert.der().to_vec()));
    let key = pem::encode(&pem::Pem::new("PRIVATE KEY", signed.signing_key.serialize_der()));
    site.write("ca.pem", &certificate);
    site.write("server.pem", &(key + &certificate));

    let mut python = Command::new("python3");
    python.args(["-c", include_str!("e2e/support/mock_model.py"), "--tls", "server.pem"]);
    python.args(["--command", "git --version > made"]).current_dir(&site.root);
    // It serves until its stdin closes.
    let mut server = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
    let url = format!("https://ok.test:{}", lines.next().unwrap());
    let requests = thread::spawn(move || lines.collect::<String>());

    let args =
        if adapter == "codex" { format!("'-c', 'openai_base_url=\"{url}/v1\"'") } else { String::new() };
    let config = format!(
        "ca_files = [{:?}]\n[adapters.{adapter}]\nprogram = {program:?}\nhosts = ['ok.test']\nargs = [{args}]",
        site.root.join("ca.pem")
    );
    site.write("pf/config.toml", &config);
    site.write("pf/policies/base.toml", "network.hosts = { 'ok.test' = '127.0.0.1' }");
    let mut run = site.command(&["run", "--timeout=3m", "--model", model, adapter, "the prompt"]);
    // For node, wherever it is installed.
    run.env("PATH", env::var_os("PATH").unwrap());
    run.envs(variables.iter().map(|(name, value)| (name, value.replace("{url}", &url))));
    let done = run.output().unwrap();
    server.wait().unwrap();
    assert!(done.status.success(), "{done:?}");
    assert!(fs::read_to_string(site.root.join("ws/made")).unwrap().starts_with("git version"));
    assert!(requests.join().unwrap().contains(KEY), "the proxy did not replace the placeholder");
}

const KEY: &str = "dummy-key-0451";
/// As npm's packages name it.
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };

#[test]
#[ignore = "installs the CLI from npm"]
fn real_claude_runs_a_command() {
    let program = format!("@anthropic-ai/claude-code-darwin-{ARCH}/claude");
    drive(
        "claude",
        &program,
        "claude-sonnet-4-5",
        &[("ANTHROPIC_API_KEY", KEY), ("ANTHROPIC_BASE_URL", "{url}")],
    );
}

#[test]
#[ignore = "installs the CLI from npm"]
fn real_codex_runs_a_command() {
    drive("codex", ".bin/codex", "scripted", &[("CODEX_API_KEY", KEY)]);
}

#[test]
#[ignore = "installs the CLI from npm"]
fn real_copilot_runs_a_command() {
    let variables = [("COPILOT_PROVIDER_API_KEY", KEY), ("COPILOT_PROVIDER_BASE_URL", "{url}/v1")];
    drive("copilot", ".bin/copilot", "scripted", &variables);
}

#[test]
#[ignore = "installs the CLI from npm"]
fn real_gemini_runs_a_command() {
    drive(
        "gemini",
        ".bin/gemini",
        "scripted",
        &[("GEMINI_API_KEY", KEY), ("GOOGLE_GEMINI_BASE_URL", "{url}")],
    );
}

#[test]
#[ignore = "installs the CLI from npm"]
fn real_opencode_runs_a_command() {
    let mock = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": "{url}/v1", "apiKey": "{env:OPENAI_API_KEY}"},
        "models": {"scripted": {}},
    });
    let config = json!({"provider": {"mock": mock}}).to_string();
    let variables = [("OPENAI_API_KEY", KEY), ("OPENCODE_CONFIG_CONTENT", &config)];
    drive("opencode", &format!("opencode-darwin-{ARCH}/bin/opencode"), "mock/scripted", &variables);
}
