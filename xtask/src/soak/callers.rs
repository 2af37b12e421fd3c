//! Sees one job through as its kind of caller would, and notes what that caller was told.

use std::{
    process::{Output, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    time::{sleep, timeout},
};

use super::{
    PATIENCE, Soak,
    job::{Job, Style},
    processes,
};

const INPUT_PIECE: usize = 32 << 10;

pub struct Witness {
    pub job: Job,
    /// What the command line printed and exited with, if the job used it.
    pub told: Result<Option<Output>>,
    /// The agent's processes that were alive when the caller had been told of the end.
    pub survivors: Vec<String>,
}

pub async fn see_through(soak: &Soak<'_>, job: Job) -> Witness {
    let told = timeout(PATIENCE, call(soak, &job)).await;
    let told = told.unwrap_or_else(|_| Err(anyhow!("it did not end in {PATIENCE:?}")));
    soak.stuck.set(soak.stuck.get() || told.is_err());
    Witness { survivors: processes::with_argument(&job.mark()), job, told }
}

async fn call(soak: &Soak<'_>, job: &Job) -> Result<Option<Output>> {
    let name = job.name();
    let create = async || {
        let request =
            json!({"cwd": soak.scratch.workspace(), "command": job.command(), "labels": {"job": name}});
        soak.api.create(&name, &request).await.map(|run| run.id)
    };
    let output = match job.style {
        Style::Api => {
            let id = create().await?;
            soak.api.wait(&id).await?;
            // By now the daemon may be another, and must know the key all the same.
            let again = create().await?;
            ensure!(again == id, "its key gave run {id}, and then run {again}");
            return Ok(None);
        }
        Style::Foreground => {
            let (label, command) = (format!("job={name}"), job.command());
            let words =
                ["run", "--label", &label, "--"].into_iter().chain(command.iter().map(String::as_str));
            client(soak, job, &words.collect::<Vec<_>>()).await
        }
        Style::Logs => client(soak, job, &["logs", "-f", &create().await?]).await,
        Style::Wait => client(soak, job, &["wait", &create().await?]).await,
        Style::Stop(after) => {
            let id = create().await?;
            sleep(after).await;
            client(soak, job, &["stop", &id]).await
        }
    };
    output.map(Some)
}

/// Runs the command line. It is started again only if it found no daemon at all, which is an error by design.
async fn client(soak: &Soak<'_>, job: &Job, words: &[&str]) -> Result<Output> {
    let began = Instant::now();
    loop {
        let mut command = Command::from(soak.scratch.pinfold());
        // With a socket named, it never starts a daemon of its own.
        command.args(words).env("PINFOLD_SOCKET", soak.scratch.socket()).kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut stdin = child.stdin.take().expect("it is piped");
        let feed = async move {
            for piece in job.input().as_bytes().chunks(INPUT_PIECE) {
                // A client whose run is lost leaves the rest unread.
                let _ = stdin.write_all(piece).await;
                sleep(job.pause).await;
            }
        };
        let output = tokio::join!(child.wait_with_output(), feed).0?;
        if !(output.stdout.is_empty() && output.stderr.starts_with(b"pinfold: cannot reach the daemon")) {
            return Ok(output);
        }
        while !soak.api.is_up().await {
            ensure!(began.elapsed() < PATIENCE, "there was no daemon for {PATIENCE:?}");
            sleep(Duration::from_millis(10)).await;
        }
    }
}
