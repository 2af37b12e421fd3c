//! One scratch daemon with a repository, and what the scenarios do with them.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Child,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    unistd::Pid,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api::{Api, PATIENCE},
    host,
    scratch::Scratch,
    soak::daemon::log_file,
};

/// The files of the repository's first commit. A run on half a checkout would delete some.
pub const FILES: usize = 200;

pub struct Rig {
    pub scratch: Scratch,
    pub api: Api,
    /// Whether the state is on a small disk, which is filled before the daemon is killed.
    pub is_full: bool,
    daemon: Option<Child>,
}

impl Rig {
    pub async fn new(binary: &Path, is_full: bool) -> Result<Self> {
        let scratch = Scratch::new(binary)?;
        let mut rig = Self { api: Api::new(scratch.socket()), scratch, is_full, daemon: None };
        if is_full {
            fs::create_dir(rig.state())?;
            mount(Some("tmpfs"), &rig.state(), Some("tmpfs"), MsFlags::empty(), Some("size=24m,mode=700"))?;
        }
        for number in 0..FILES {
            fs::write(rig.scratch.workspace().join(format!("file-{number}")), "")?;
        }
        rig.git("init -q -b main")?;
        rig.git("add .")?;
        rig.git("commit -qm first")?;
        rig.serve().await?;
        Ok(rig)
    }

    pub fn state(&self) -> PathBuf {
        self.scratch.home().join("state")
    }

    pub async fn serve(&mut self) -> Result<()> {
        let log = File::options().append(true).create(true).open(log_file(&self.scratch))?;
        let daemon = self.daemon.insert(self.scratch.pinfold().arg("serve").stderr(log).spawn()?);
        let began = Instant::now();
        while self.api.once(Method::GET, "/healthz", None).await.is_err() {
            if let Some(status) = daemon.try_wait()? {
                bail!("the daemon does not start: {status}");
            }
            ensure!(began.elapsed() < PATIENCE, "the daemon did not start in {PATIENCE:?}");
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// For a tracer, which then reaps the daemon.
    pub fn hand_over_daemon(&mut self) -> Result<Pid> {
        Ok(Pid::from_raw(self.daemon.take().context("no daemon runs")?.id().try_into()?))
    }

    pub fn fill_disk(&self) -> Result<()> {
        let mut filler = File::options().append(true).create(true).open(self.state().join("filler"))?;
        match io::copy(&mut io::repeat(0), &mut filler) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            other => bail!("cannot fill the disk: {other:?}"),
        }
    }

    pub fn free_disk(&self) -> Result<()> {
        Ok(fs::remove_file(self.state().join("filler"))?)
    }

    /// Runs git in the repository.
    pub fn git(&self, line: &str) -> Result<String> {
        let mut git = self.scratch.command("git".as_ref());
        host::read(
            git.args(["-c", "user.name=soak", "-c", "user.email=soak@pinfold.invalid"]).args(line.split(' ')),
        )
    }

    /// Sent once. A refusal is an error.
    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.api.accepted(Method::GET, path, None).await?)?)
    }

    /// The same, with an idempotency key.
    pub async fn post(&self, path: &str, key: &str, body: Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.api.accepted(Method::POST, path, Some((key, &body))).await?)?)
    }

    /// Makes a task and runs it, and returns its route. Doing so again with the same `key` changes nothing.
    pub async fn start_task(&self, key: &str, script: &str) -> Result<String> {
        let request = json!({"repo": self.scratch.workspace(), "command": ["sh", "-c", script]});
        let task = format!("/api/tasks/{}", text(&self.post("/api/tasks", key, request).await?["id"])?);
        self.post(&format!("{task}/run"), key, json!({})).await?;
        Ok(task)
    }

    /// The task, once it has nothing more to do.
    pub async fn rested(&self, task: &str) -> Result<Value> {
        let began = Instant::now();
        loop {
            let status = self.get(task).await?;
            if status["agentStatus"] != "executing" && status["followUps"] == 0 {
                return Ok(status);
            }
            ensure!(began.elapsed() < PATIENCE, "the task does not come to rest: {status}");
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// The files in `directory` and below that `find` picks with `tests`.
    pub fn find(&self, directory: &Path, tests: &str) -> Result<String> {
        host::read(self.scratch.command("find".as_ref()).arg(directory).args(tests.split(' ')))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.scratch.pinfold().arg("shutdown").output();
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        if self.is_full {
            let _ = umount2(&self.state(), MntFlags::MNT_DETACH);
        }
    }
}

pub fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is no text"))
}
