//! The work that the daemon is killed in, and what must hold afterwards.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hyper::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::rig::{FILES, Rig, text};
use crate::api::PATIENCE;

/// Each run adds a line to `heard`, with what it was told.
const WORK: &str = "echo \"run $(cat)\" >> heard; git add -A; git commit -qm work";

pub trait Scenario: Sized {
    const NAME: &str;

    /// With a daemon that is left alone.
    async fn prepare(rig: &Rig) -> Result<Self>;

    /// With the daemon that is killed. It is called again with the next one, as a caller who got no answer would.
    async fn act(&self, rig: &Rig) -> Result<()>;

    /// With the next daemon, before `act` is called again.
    async fn check_interrupted(&self, _rig: &Rig) -> Result<()> {
        Ok(())
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()>;
}

/// Removes the task's checkout, and returns `heard` as the repository has it.
async fn saved_work(rig: &Rig, task: &str) -> Result<String> {
    let status = rig.rested(task).await?;
    if !status["checkout"].is_null() {
        rig.post(&format!("{task}/cleanup-worktree"), "-", json!({})).await?;
    }
    let branch = text(&status["branch"])?;
    let files = rig.git(&format!("ls-tree --name-only {branch}"))?.lines().count();
    ensure!(files == FILES + 1, "the branch has {files} files");
    rig.git("fsck --no-dangling")?;
    let litter = rig.find(&rig.scratch.workspace().join(".git"), "-name tmp_* -o -name *.lock")?;
    ensure!(litter.is_empty(), "the repository is left with {litter}");
    rig.git(&format!("show {branch}:heard"))
}

/// A daemon finishes an interrupted removal by itself, so this waits.
async fn expect_checkouts(rig: &Rig, count: usize) -> Result<()> {
    until("the task directories to go", || {
        let found = rig.find(&rig.state().join("homes"), "-maxdepth 2 -ignore_readdir_race -name task-*")?;
        Ok(found.lines().count() == count)
    })
    .await
}

async fn until(what: &str, reached: impl Fn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !reached()? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn checkout(status: &Value) -> Result<PathBuf> {
    Ok(text(&status["checkout"])?.into())
}

pub struct NewTask;

impl Scenario for NewTask {
    const NAME: &str = "task";

    async fn prepare(_: &Rig) -> Result<Self> {
        Ok(Self)
    }

    async fn act(&self, rig: &Rig) -> Result<()> {
        rig.rested(&rig.start_task("one", WORK).await?).await.map(drop)
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()> {
        let tasks = &rig.get("/api/tasks").await?["tasks"];
        ensure!(tasks[1].is_null() && tasks[0]["agentStatus"] == "complete", "the tasks are {tasks}");
        ensure!(!tasks[0]["head"].is_null(), "the branch was not fetched: {tasks}");
        let heard = saved_work(rig, "/api/tasks/last").await?;
        ensure!(heard == "run", "the runs were {heard:?}");
        expect_checkouts(rig, 0).await
    }
}

pub struct FollowUps {
    task: String,
    gate: PathBuf,
}

impl FollowUps {
    async fn send(&self, rig: &Rig, message: &str) -> Result<()> {
        rig.post(&format!("{}/follow-up", self.task), message, json!({"message": message})).await.map(drop)
    }
}

impl Scenario for FollowUps {
    const NAME: &str = "follow-up";

    async fn prepare(rig: &Rig) -> Result<Self> {
        let script = format!("{WORK}; : > .git/ready; until [ -e .git/go ]; do sleep 0.02; done");
        let task = rig.start_task("one", &script).await?;
        let git = checkout(&rig.get(&task).await?)?.join(".git");
        until("the first commit", || Ok(git.join("ready").exists())).await?;
        let scenario = Self { task, gate: git.join("go") };
        scenario.send(rig, "early").await?;
        Ok(scenario)
    }

    async fn act(&self, rig: &Rig) -> Result<()> {
        let sent = self.send(rig, "late").await;
        fs::write(&self.gate, "")?;
        rig.rested(&self.task).await?;
        sent
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()> {
        let events = rig.get(&format!("{}/events", self.task)).await?;
        let mut expected = vec!["run".to_owned()];
        for message in ["early", "late"] {
            let is_drop = |event: &Value| {
                event["kind"] == "follow_up_dropped"
                    && text(&event["message"]).is_ok_and(|it| it.ends_with(message))
            };
            let was_dropped = events["events"].as_array().is_some_and(|all| all.iter().any(is_drop));
            ensure!(rig.is_full || !was_dropped, "a follow-up was dropped: {events}");
            if !was_dropped {
                expected.push(format!("run {message}"));
            }
        }
        let heard = saved_work(rig, &self.task).await?;
        ensure!(heard.lines().map(str::trim).eq(&expected), "the runs were {heard:?}, after {events}");
        expect_checkouts(rig, 0).await
    }
}

pub struct Cleanup {
    task: String,
}

impl Scenario for Cleanup {
    const NAME: &str = "cleanup";

    async fn prepare(rig: &Rig) -> Result<Self> {
        let task = rig.start_task("one", WORK).await?;
        let path = checkout(&rig.rested(&task).await?)?;
        // A commit of the user's, which the clean-up has to fetch. A full disk would stop it at that.
        if !rig.is_full {
            rig.git(&format!("-C {} commit -q --allow-empty -m late", path.display()))?;
        }
        Ok(Self { task })
    }

    async fn act(&self, rig: &Rig) -> Result<()> {
        rig.post(&format!("{}/cleanup-worktree", self.task), "-", json!({})).await.map(drop)
    }

    async fn check_interrupted(&self, rig: &Rig) -> Result<()> {
        rig.post(&format!("{}/follow-up", self.task), "next", json!({"message": "next"})).await?;
        let status = rig.rested(&self.task).await?;
        ensure!(status["agentStatus"] == "complete", "the next run left the task as {status}");
        Ok(())
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()> {
        let heard = saved_work(rig, &self.task).await?;
        ensure!(heard == "run \nrun next", "the runs were {heard:?}");
        let log = rig.git("log --format=%s --branches")?;
        ensure!(rig.is_full || log.contains("late"), "the user's commit is gone: {log}");
        expect_checkouts(rig, 0).await
    }
}

/// Makes the same few runs, however often it is called, and returns their ids.
async fn history(rig: &Rig) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for key in ["a", "b", "c"] {
        let request = json!({"cwd": rig.scratch.workspace(), "command": ["echo", "otter"]});
        let id = text(&rig.post("/api/runs", key, request).await?["id"])?.to_owned();
        rig.post(&format!("/api/runs/{id}/wait"), "-", json!({})).await?;
        ids.push(id);
    }
    Ok(ids)
}

/// The ids of the runs that are listed, each of which must have its whole log.
async fn whole_runs(rig: &Rig) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for run in rig.api.all::<Value>("/api/runs").await? {
        let id = text(&run["id"])?;
        let events = rig.api.all::<Value>(&format!("/api/runs/{id}/events")).await?;
        let has_ended = events.last().is_some_and(|last| last["type"] == "ended");
        ensure!(run["state"] == "succeeded" && has_ended, "{run} has the events {events:?}");
        ids.insert(0, id.to_owned());
    }
    Ok(ids)
}

pub struct Gc {
    saved_branch: String,
    unsaved_file: PathBuf,
}

impl Scenario for Gc {
    const NAME: &str = "gc";

    async fn prepare(rig: &Rig) -> Result<Self> {
        history(rig).await?;
        let saved = rig.rested(&rig.start_task("saved", WORK).await?).await?;
        let unsaved = rig.rested(&rig.start_task("unsaved", "echo x > draft").await?).await?;
        Ok(Self {
            saved_branch: text(&saved["branch"])?.into(),
            unsaved_file: checkout(&unsaved)?.join("draft"),
        })
    }

    async fn act(&self, rig: &Rig) -> Result<()> {
        rig.post("/api/gc?olderThan=0s", "-", json!({})).await.map(drop)
    }

    async fn check_interrupted(&self, rig: &Rig) -> Result<()> {
        whole_runs(rig).await.map(drop)
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()> {
        ensure!(Path::exists(&self.unsaved_file), "unsaved work is gone");
        rig.git(&format!("cat-file -e {}:heard", self.saved_branch))?;
        let (runs, files) = (whole_runs(rig).await?, rig.find(&rig.state().join("runs"), "-type f")?);
        ensure!(runs.is_empty() && files.is_empty(), "gc left the runs {runs:?} and the files {files}");
        expect_checkouts(rig, 1).await
    }
}

pub struct Reindex {
    runs: Vec<String>,
}

impl Scenario for Reindex {
    const NAME: &str = "reindex";

    async fn prepare(rig: &Rig) -> Result<Self> {
        Ok(Self { runs: history(rig).await? })
    }

    async fn act(&self, rig: &Rig) -> Result<()> {
        let progress = String::from_utf8(rig.api.accepted(Method::POST, "/api/reindex", None).await?.into())?;
        let last: Value = progress.lines().last().unwrap_or_default().parse()?;
        ensure!(last["finished"] == true, "the reindex ended with {last}");
        Ok(())
    }

    async fn check_interrupted(&self, rig: &Rig) -> Result<()> {
        ensure!(whole_runs(rig).await? == self.runs, "the list of runs has changed");
        ensure!(history(rig).await? == self.runs, "an idempotency key made a second run");
        let found = &rig.get("/api/search?q=otter").await?["results"];
        ensure!(found.as_array().map(Vec::len) == Some(self.runs.len()), "a search finds {found}");
        Ok(())
    }

    async fn check_finished(&self, rig: &Rig) -> Result<()> {
        self.check_interrupted(rig).await
    }
}
