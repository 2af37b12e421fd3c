//! Runs the user's own signing program, outside the sandbox. Nothing that the run can write has a say in what runs.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::unistd::{AccessFlags, access};
use tokio::{process::Command, time::timeout};

use crate::{
    ipc::{git::SignatureFormat, launch::Launch},
    model::{Env, clip},
    policy::env::DEFAULT_PATH,
    sys::{disk, spawn},
    workspace::{
        git_config::user::{
            signing::{DEFAULT_KEY, Signer, SigningKey},
            view::{expand, is_in_reach},
        },
        walk::walk,
    },
};

/// Time to type a passphrase, or to touch a key.
const SIGNING_TIME: Duration = Duration::from_secs(60);
const MAX_SIGNATURE: usize = 64 << 10;

/// What a signer needs of the host.
pub struct Host {
    real_home: PathBuf,
    /// The caller's, by which a signer finds its agent and asks for a passphrase.
    variables: Env,
    writable: Vec<PathBuf>,
    /// For the files of one signature. No run can reach it.
    scratch: PathBuf,
}

/// Removes the directory, also when the run ends in the middle of a signature.
struct Scratch<'a>(&'a Path);

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.0);
    }
}

/// As git tells a public key from the path of one.
fn literal_key(key: &str) -> Option<&str> {
    key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)).map(str::trim)
}

impl Host {
    pub fn new(launch: &Launch, writable: Vec<PathBuf>) -> Self {
        Self {
            real_home: launch.spec.real_home.clone().unwrap_or_default(),
            variables: launch.values.git.variables.clone(),
            writable,
            scratch: launch.homes.join(format!("signing-{}", launch.spec.id)),
        }
    }

    /// Whether git would ask for `asked` with the settings of `signer`.
    pub fn is_key_of(&self, signer: &Signer, asked: &str) -> bool {
        match (&signer.key, literal_key(asked)) {
            (SigningKey::Named(key), Some(asked)) => literal_key(key) == Some(asked),
            (SigningKey::Named(key), None) => Path::new(key) == expand(asked.as_bytes(), &self.real_home),
            (SigningKey::Address(address), _) => asked.ends_with(&format!("<{address}>")),
            (SigningKey::Command(_), asked) => asked == Some(DEFAULT_KEY),
        }
    }

    pub async fn sign(&self, signer: &Signer, object: &[u8]) -> Result<String, String> {
        if !signer.is_trusted {
            return Err("the run could write the file that has your signing settings".into());
        }
        let failed = |error: std::io::Error| format!("cannot write in {:?}: {error}", self.scratch);
        fs::DirBuilder::new().mode(0o700).create(&self.scratch).map_err(failed)?;
        let _scratch = Scratch(&self.scratch);
        let file = self.scratch.join("object");
        fs::write(&file, object).map_err(failed)?;
        let key = match &signer.key {
            SigningKey::Named(key) => key.clone(),
            SigningKey::Address(address) => format!("<{address}>"),
            SigningKey::Command(line) => self.default_key(line).await?,
        };
        let mut command = self.command(&signer.program)?;
        let signature = if signer.format == SignatureFormat::Ssh {
            command.args(["-Y", "sign", "-n", "git", "-f"]);
            if let Some(literal) = literal_key(&key) {
                let public = self.scratch.join("key.pub");
                fs::write(&public, literal).map_err(failed)?;
                command.arg(public).arg("-U");
            } else {
                command.arg(self.out_of_reach(key.as_ref())?);
            }
            self.finish(command.arg(&file), &signer.program).await?;
            disk::read_limited(&file.with_extension("sig"), MAX_SIGNATURE).unwrap_or_default()
        } else {
            // gpg's own settings name programs too.
            let home = self.variables.get("GNUPGHOME").map_or(self.real_home.join(".gnupg"), PathBuf::from);
            for name in ["", "gpg.conf", "gpg-agent.conf", "gpgsm.conf", "common.conf"] {
                self.out_of_reach(&home.join(name))?;
            }
            command.args(["--status-fd=2", "-bsau", &key]).stdin(fs::File::open(&file).map_err(failed)?);
            self.finish(&mut command, &signer.program).await?
        };
        match String::from_utf8(signature) {
            Ok(signature) if signature.starts_with("-----BEGIN ") && signature.len() <= MAX_SIGNATURE => {
                Ok(signature)
            }
            _ => Err(format!("{} made no signature", signer.program)),
        }
    }

    async fn default_key(&self, line: &str) -> Result<String, String> {
        let words = shlex::split(line).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or("gpg.ssh.defaultKeyCommand is not a command")?;
        for path in arguments.iter().map(Path::new).filter(|path| path.is_absolute()) {
            self.out_of_reach(path)?;
        }
        let keys = self.finish(self.command(program)?.args(arguments), program).await?;
        let keys = String::from_utf8_lossy(&keys);
        let first =
            keys.lines().next().and_then(literal_key).ok_or("gpg.ssh.defaultKeyCommand printed no key")?;
        Ok(format!("key::{first}"))
    }

    fn out_of_reach<'a>(&self, path: &'a Path) -> Result<&'a Path, String> {
        if !path.is_absolute() || is_in_reach(&walk(path), &self.writable) {
            return Err(format!(
                "the run could have written {path:?}; keep it outside the workspace and any --write"
            ));
        }
        Ok(path)
    }

    fn command(&self, program: &str) -> Result<Command, String> {
        let search_path = self.variables.get("PATH").unwrap_or(DEFAULT_PATH).split(':');
        let directories: Vec<_> =
            search_path.filter(|entry| self.out_of_reach(entry.as_ref()).is_ok()).collect();
        let path = if program.contains('/') {
            PathBuf::from(program)
        } else {
            let mut paths = directories.iter().map(|directory| Path::new(directory).join(program));
            let found = paths.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok());
            found.ok_or_else(|| {
                format!("{program} is in no directory on PATH that is out of the run's reach")
            })?
        };
        let mut command = std::process::Command::new(self.out_of_reach(&path)?);
        command.env_clear().envs(&self.variables.0).env("HOME", &self.real_home);
        command.env("PATH", if directories.is_empty() { DEFAULT_PATH.into() } else { directories.join(":") });
        command.current_dir(&self.scratch).stdin(Stdio::null());
        spawn::in_new_session(&mut command);
        Ok(command.into())
    }

    /// Its stdout. That goes to a file, since an agent that the program starts would hold a pipe open.
    async fn finish(&self, command: &mut Command, program: &str) -> Result<Vec<u8>, String> {
        let [out, err] = ["out", "err"].map(|name| self.scratch.join(name));
        let run = async {
            command
                .stdout(fs::File::create(&out)?)
                .stderr(fs::File::create(&err)?)
                .kill_on_drop(true)
                .status()
                .await
        };
        let status = match timeout(SIGNING_TIME, run).await {
            Ok(status) => status.map_err(|error| format!("cannot start {program}: {error}"))?,
            Err(_) => {
                return Err(format!(
                    "{program} took over {} seconds; unlock the key first",
                    SIGNING_TIME.as_secs()
                ));
            }
        };
        if !status.success() {
            let said = disk::read_limited(&err, MAX_SIGNATURE).unwrap_or_default();
            let said = String::from_utf8_lossy(&said);
            let lines: Vec<_> = said.lines().filter(|line| !line.starts_with("[GNUPG:]")).collect();
            return Err(format!("{program} failed outside the sandbox: {}", clip(&lines.join(" "), 1000)));
        }
        disk::read_limited(&out, MAX_SIGNATURE).map_err(|error| error.to_string())
    }
}
