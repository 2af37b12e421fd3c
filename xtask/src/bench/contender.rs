//! What is measured: raw bwrap, pinfold on each backend, and the peers. Each is set to allow one loopback port.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use nix::unistd::{setgroups, setresgid, setresuid};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    agents::{self, npm},
    host,
    scratch::Scratch,
    test::{self, NOBODY},
};

const RAW_BWRAP: &str = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent";
const SRT: &str = "@anthropic-ai/sandbox-runtime@0.0.78";
const PACKAGES: [(&str, &str); 8] = [
    ("/usr/bin/python3", "python3"),
    ("bwrap", "bubblewrap"),
    ("git", "git"),
    ("curl", "curl"),
    ("ip", "iproute2"),
    ("npm", "npm"),
    ("socat", "socat"),
    ("rg", "ripgrep"),
];

pub struct Field {
    pub binary: PathBuf,
    /// Another build of pinfold, to compare with.
    other: Option<PathBuf>,
    /// The server that each contender may reach.
    pub listener: TcpListener,
    /// srt's and codex's programs.
    peers: Option<[PathBuf; 2]>,
    _stage: TempDir,
}

pub struct Contender {
    pub name: &'static str,
    pub scratch: Scratch,
    /// What comes before a command.
    pub words: Vec<String>,
}

impl Field {
    /// For root, this leaves the host's network, and becomes an ordinary user who can be root again.
    pub fn prepare(binary: &Path, other: Option<&Path>, with_peers: bool, as_root: bool) -> Result<Self> {
        host::install(&PACKAGES)?;
        let stage = test::stage()?;
        let staged = stage.path().join("pinfold");
        fs::copy(binary, &staged)?;
        let staged_other = stage.path().join("other");
        let other = other.map(|other| fs::copy(other, &staged_other).map(|_| staged_other)).transpose()?;
        let peers = with_peers.then(|| install_peers(stage.path())).transpose()?;
        if host::is_root() {
            host::leave_the_network()?;
        }
        if host::is_root() && !as_root {
            std::os::unix::fs::chown(stage.path(), Some(NOBODY), None)?;
            setgroups(&[])?;
            setresgid(NOBODY.into(), NOBODY.into(), NOBODY.into())?;
            setresuid(NOBODY.into(), NOBODY.into(), 0.into())?;
        }
        let field =
            Self { binary: staged, other, listener: TcpListener::bind("127.0.0.1:0")?, peers, _stage: stage };
        let status = host::read(field.pinfold("bwrap")?.scratch.pinfold().arg("status"))?;
        let (user, cores) = (nix::unistd::geteuid(), std::thread::available_parallelism()?);
        println!("{}\nas user {user}, on {cores} cores", status.lines().next().unwrap_or_default());
        Ok(field)
    }

    fn contender(
        &self,
        name: &'static str,
        words: impl FnOnce(&Scratch) -> Result<String>,
    ) -> Result<Contender> {
        Self::with_binary(&self.binary, name, words)
    }

    fn with_binary(
        binary: &Path,
        name: &'static str,
        words: impl FnOnce(&Scratch) -> Result<String>,
    ) -> Result<Contender> {
        let scratch = Scratch::new(binary)?;
        let words = words(&scratch)?.split(' ').map(String::from).collect();
        let contender = Contender { name, scratch, words };
        host::run(contender.outside("git").args(["init", "--quiet"]))?;
        Ok(contender)
    }

    /// With no words, it runs a command as it is.
    pub fn plain(&self, name: &'static str) -> Result<Contender> {
        Ok(Contender { words: Vec::new(), ..self.contender(name, |_| Ok(String::new()))? })
    }

    pub fn raw_bwrap(&self) -> Result<Contender> {
        self.contender("raw bwrap", |_| Ok(RAW_BWRAP.into()))
    }

    pub fn pinfold(&self, backend: &str) -> Result<Contender> {
        let name = if backend == "bwrap" { "pinfold, bwrap" } else { "pinfold, Landlock" };
        self.pinfold_at(&self.binary, name, backend)
    }

    fn pinfold_at(&self, binary: &Path, name: &'static str, backend: &str) -> Result<Contender> {
        Self::with_binary(binary, name, |scratch| {
            fs::write(scratch.home().join("config.toml"), format!("backend = '{backend}'"))?;
            Ok(format!("{} run --allow-host {} --", binary.display(), self.listener.local_addr()?))
        })
    }

    /// `first`, and then pinfold on each backend and the peers.
    pub fn all(&self, first: Option<Contender>) -> Result<Vec<Contender>> {
        let mut all = Vec::from_iter(first);
        all.extend([self.pinfold("bwrap")?, self.pinfold("landlock")?]);
        if let Some(other) = &self.other {
            all.push(self.pinfold_at(other, "other, bwrap", "bwrap")?);
            all.push(self.pinfold_at(other, "other, Landlock", "landlock")?);
        }
        let Some([srt, codex]) = &self.peers else { return Ok(all) };
        all.push(self.contender("srt", |scratch| {
            let settings = json!({
                "network": {"allowedDomains": ["127.0.0.1"], "deniedDomains": []},
                "filesystem": {"allowWrite": ["."], "denyRead": [], "denyWrite": []},
            });
            fs::write(scratch.home().join(".srt-settings.json"), settings.to_string())?;
            Ok(format!("{} --", srt.display()))
        })?);
        all.push(self.contender("codex sandbox", |scratch| {
            let config = "default_permissions = 'bench'\nfeatures.network_proxy = true\n[permissions.bench]\n\
                extends = ':workspace'\nnetwork = { enabled = true, domains = { '127.0.0.1' = 'allow' } }";
            fs::create_dir(scratch.home().join(".codex"))?;
            fs::write(scratch.home().join(".codex/config.toml"), config)?;
            Ok(format!("{} sandbox --", codex.display()))
        })?);
        Ok(all)
    }
}

impl Contender {
    pub fn is_pinfold(&self) -> bool {
        self.words.get(1).is_some_and(|word| word == "run")
    }

    /// `program` in the workspace, and in no sandbox.
    pub fn outside(&self, program: &str) -> Command {
        let mut command = self.scratch.command(program.as_ref());
        command.env("HOME", self.scratch.home());
        command
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let words: Vec<_> = self.words.iter().map(String::as_str).chain(words.iter().copied()).collect();
        let mut command = self.outside(words[0]);
        command.args(&words[1..]).stdout(Stdio::null());
        command
    }
}

/// codex's native binary, without the Node launcher that would only add to its times.
fn install_peers(stage: &Path) -> Result<[PathBuf; 2]> {
    let reachable = |package: &str| -> Result<PathBuf> {
        let prefix = npm::install_package(&agents::directory(), package)?.canonicalize()?;
        if !host::is_root() || Command::new("test").arg("-r").arg(&prefix).uid(NOBODY).status()?.success() {
            return Ok(prefix);
        }
        host::run(Command::new("cp").arg("-r").arg(&prefix).arg(stage))?;
        Ok(stage.join(prefix.file_name().context("no name")?))
    };
    let short = if env::consts::ARCH == "aarch64" { "arm64" } else { "x64" };
    let codex = format!(
        "node_modules/@openai/codex-linux-{short}/vendor/{}-unknown-linux-musl/bin/codex",
        env::consts::ARCH
    );
    Ok([reachable(SRT)?.join("node_modules/.bin/srt"), reachable(npm::package("codex"))?.join(codex)])
}
