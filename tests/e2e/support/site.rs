//! One scratch installation: a workspace, a home, a directory that no policy grants, and a private daemon.

use std::{
    cell::{Cell, RefCell},
    fs,
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Done, Exec, Running, until};

/// `PINFOLD_TEST_BINARY` is for a user who cannot reach the build directory.
pub fn binary() -> PathBuf {
    std::env::var_os("PINFOLD_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_pinfold").into(), PathBuf::from)
}

pub struct Site {
    pub root: PathBuf,
    pub ws: PathBuf,
    pub home: PathBuf,
    pub outside: PathBuf,
    /// `PINFOLD_HOME`.
    pub base: PathBuf,
    pub socket: PathBuf,
    pub binary: PathBuf,
    daemon: RefCell<Option<Running>>,
    policies: Cell<u32>,
    _directory: TempDir,
}

impl Site {
    pub fn new() -> Self {
        // Not in /tmp, which a sandbox replaces with its own.
        let directory = tempfile::Builder::new()
            .prefix("pf")
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir_in("/var/tmp")
            .unwrap();
        let root = directory.path().canonicalize().unwrap();
        let [ws, home, outside, base] = ["ws", "home", "outside", "pf"].map(|name| root.join(name));
        [&ws, &home, &outside, &base].into_iter().try_for_each(fs::create_dir).unwrap();
        let socket = base.join("pinfold.sock");
        Self {
            root,
            ws,
            home,
            outside,
            base,
            socket,
            binary: binary(),
            daemon: None.into(),
            policies: 0.into(),
            _directory: directory,
        }
    }

    /// With a daemon that was started by hand.
    pub fn served(flags: &[&str]) -> Self {
        let site = Self::new();
        site.serve(flags);
        site
    }

    pub fn unconfined() -> Self {
        Self::served(&["--sandbox", "off"])
    }

    pub fn with_and_without() -> [Self; 2] {
        [Self::served(&[]), Self::unconfined()]
    }

    /// Made one at a time, so that a failure's output ends with the name of the one that failed.
    pub fn each(configs: &'static [&'static str]) -> impl Iterator<Item = Self> {
        configs.iter().map(|config| {
            println!("with {config:?}");
            let site = Self::new();
            site.configure(config);
            assert!(!site.serve(&[]).contains("no OS-native"), "{}", site.daemon_log());
            site
        })
    }

    pub fn each_backend() -> impl Iterator<Item = Self> {
        Self::each(&["backend = 'bwrap'", "backend = 'landlock'", "sandbox = 'off'"])
    }

    pub fn bwrap_and_landlock() -> impl Iterator<Item = Self> {
        Self::each(&["backend = 'bwrap'", "backend = 'landlock'"])
    }

    /// Every backend that confines, every bridge, and the oldest Landlock that is supported.
    pub fn each_sandbox() -> impl Iterator<Item = Self> {
        Self::each(&[
            "backend = 'bwrap'",
            "bridge = 'socat'",
            "backend = 'landlock'",
            "backend = 'landlock'\nlandlock_abi = 2",
        ])
    }

    pub fn is_landlock(&self) -> bool {
        self.daemon_log().contains("ON (landlock")
    }

    /// Runs git in the workspace, outside any sandbox.
    #[track_caller]
    pub fn git(&self, line: &str) -> String {
        self.command("git")
            .args(["-c", "user.name=t", "-c", "user.email=t@t.test", "-c", "protocol.file.allow=always"])
            .args(line.split(' '))
            .done()
            .ok()
    }

    /// Makes the workspace a repository with one commit.
    pub fn repository(&self) {
        self.write("ws/a.txt", "one\n");
        ["init -q -b main", "add .", "commit -qm first"].into_iter().for_each(|line| drop(self.git(line)));
    }

    /// A client that takes SIGINT as usual, even if whatever runs the tests ignores it.
    pub fn interruptible(&self, script: &str) -> Running {
        self.command("env")
            .arg("--default-signal")
            .arg(&self.binary)
            .args(["run", "--", "sh", "-c", script])
            .begin()
    }

    /// `program` in the workspace, with an environment that leads to this site's daemon alone.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8");
        command
            .env("HOME", &self.home)
            .env("PINFOLD_HOME", &self.base)
            .current_dir(&self.ws)
            .stdin(Stdio::null());
        command
    }

    pub fn pinfold(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Done {
        self.pinfold(arguments).done()
    }

    /// `pinfold run FLAGS -- sh -c SCRIPT`, not yet started.
    pub fn shell(&self, flags: &[&str], script: &str) -> Command {
        self.pinfold(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    #[track_caller]
    pub fn sh(&self, flags: &[&str], script: &str) -> Done {
        self.shell(flags, script).done()
    }

    #[track_caller]
    pub fn python(&self, flags: &[&str], script: &str) -> Done {
        self.cli(&[&["run"], flags, &["--", super::PYTHON, "-c", script]].concat())
    }

    #[track_caller]
    pub fn last(&self) -> Value {
        self.cli(&["show", "last", "--json"]).json()
    }

    /// Writes a file under the site's root, and returns its path.
    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) -> String {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn script(&self, path: &str, text: &str) -> String {
        // By another process: a child forked while this one had it open for writing would make it "busy".
        let path = self.root.join(path).to_str().unwrap().to_owned();
        self.command("install").args(["-D", "-m", "755", "/dev/stdin", &path]).fed(text.as_bytes()).ok();
        path
    }

    /// A file in the workspace, if it exists.
    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.ws.join(name)).ok()
    }

    /// Writes a policy file, and returns the flag that selects it.
    pub fn policy(&self, text: impl AsRef<[u8]>) -> String {
        self.policies.set(self.policies.get() + 1);
        format!("--policy={}", self.write(&format!("policy{}.toml", self.policies.get()), text))
    }

    pub fn configure(&self, text: &str) {
        self.write("pf/config.toml", text);
    }

    /// Starts the daemon by hand, and returns what it has logged by the time that it answers.
    #[track_caller]
    pub fn serve(&self, flags: &[&str]) -> String {
        self.serve_with(self.pinfold(&["serve"]).args(flags))
    }

    #[track_caller]
    pub fn serve_with(&self, command: &mut Command) -> String {
        let mut daemon = command.current_dir("/").begin();
        until("the daemon answers", || {
            assert!(!daemon.has_ended(), "the daemon exited: {}", daemon.err());
            UnixStream::connect(&self.socket).is_ok() && daemon.err().contains("agent sandbox")
        });
        let log = daemon.err();
        self.daemon.replace(Some(daemon));
        log
    }

    pub fn daemon_log(&self) -> String {
        self.daemon.borrow().as_ref().unwrap().err()
    }

    pub fn daemon_pid(&self) -> i64 {
        self.daemon.borrow().as_ref().unwrap().pid()
    }

    /// SIGKILL to the daemon that was started by hand.
    pub fn crash(&self) {
        self.daemon.take().unwrap();
    }

    pub fn run_file(&self, id: &str, extension: &str) -> PathBuf {
        self.base.join(format!("state/runs/{id}.{extension}"))
    }

    /// The files under `top` that have `text` in them.
    pub fn files_with(&self, top: &Path, text: &str) -> String {
        self.command("grep").args(["-rlaF", "-D", "skip", text]).arg(top).done().out
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // `status` first, so that there is a daemon to end the runs of one that a failed test left dead.
        let commands = if std::thread::panicking() { &["status", "shutdown"][..] } else { &["shutdown"] };
        for command in commands {
            let _ = self.command("timeout").arg("30").arg(&self.binary).arg(command).output();
        }
        self.daemon.take();
    }
}
