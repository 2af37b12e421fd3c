//! `cargo xtask load`: many live runs with followers, then many short ones. None may fail, and afterwards the
//! daemon must hold no more than it did before.

use std::{
    cell::Cell,
    fs,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use procfs::process::Process;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api::{Api, Run},
    host,
    scratch::Scratch,
};

const CALLERS: usize = 8;
const WARM_UP: usize = 200;
/// For tables that have grown, and pages that still hold a block.
const SLACK_KIB: u64 = 4 << 10;
const SETTLE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 1000)]
    live: usize,
    #[arg(long, default_value_t = 100)]
    followers: usize,
    #[arg(long, default_value_t = 20_000)]
    short: usize,
    /// Load this binary, and not a fresh build with the `dist` profile
    #[arg(long)]
    binary: Option<PathBuf>,
}

struct Load {
    scratch: Scratch,
    api: Api,
    daemon: Process,
    made: Cell<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Held {
    descriptors: usize,
    heap_kib: u64,
}

pub fn main(args: Args) -> Result<()> {
    host::install(&[("bwrap", "bubblewrap")])?;
    let scratch = Scratch::new(&args.binary.clone().map_or_else(host::dist_binary, Ok)?)?;
    fs::write(
        scratch.home().join("config.toml"),
        format!("max_runs = {}\nmax_rate = 10000", args.live + CALLERS),
    )?;
    let status: Value = host::read(scratch.pinfold().args(["status", "--json"]))?.parse()?;
    let daemon = Process::new(status["pid"].as_i64().context("no pid")? as i32)?;
    let load = Load { api: Api::new(scratch.socket()), scratch, daemon, made: 0.into() };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(load.apply(&args))
}

impl Load {
    async fn apply(&self, args: &Args) -> Result<()> {
        self.short(WARM_UP).await?;
        sleep(Duration::from_secs(20)).await;
        let before = self.held()?;
        println!("before: {before:?}");
        self.live(args.live, args.followers).await?;
        let began = Instant::now();
        self.short(args.short).await?;
        println!("{} short runs in {:.0?}: {:?}", args.short, began.elapsed(), self.held()?);

        let is_back =
            |now: Held| now.descriptors <= before.descriptors && now.heap_kib <= before.heap_kib + SLACK_KIB;
        let began = Instant::now();
        while !is_back(self.held()?) && began.elapsed() < SETTLE {
            sleep(Duration::from_secs(1)).await;
        }
        println!("{:.0?} later: {:?}", began.elapsed(), self.held()?);
        ensure!(is_back(self.held()?), "the daemon holds more than it did before");
        Ok(())
    }

    fn held(&self) -> Result<Held> {
        Ok(Held {
            descriptors: self.daemon.fd_count()?,
            heap_kib: self.daemon.status()?.rssanon.unwrap_or(0),
        })
    }

    async fn start(&self, script: &str) -> Result<Run> {
        let job = self.made.replace(self.made.get() + 1).to_string();
        let request =
            json!({"command": ["sh", "-c", script], "cwd": self.scratch.workspace(), "labels": {"job": job}});
        self.api.create(&job, &request).await
    }

    /// `count` times, by several callers at once.
    async fn repeat<T>(&self, count: usize, act: impl AsyncFn() -> Result<T>) -> Result<Vec<T>> {
        let caller = async |first| {
            let mut done = Vec::new();
            for _ in (first..count).step_by(CALLERS) {
                done.push(act().await?);
            }
            anyhow::Ok(done)
        };
        Ok(try_join_all((0..CALLERS).map(caller)).await?.into_iter().flatten().collect())
    }

    async fn succeeds(&self, id: &str) -> Result<()> {
        let run = self.api.wait(id).await?;
        ensure!(run.state == "succeeded", "run {id} is {}: {:?}", run.state, run.message);
        Ok(())
    }

    async fn short(&self, count: usize) -> Result<()> {
        self.repeat(count, async || self.succeeds(&self.start("echo short").await?.id).await).await.map(drop)
    }

    /// Each run waits for a lock that is held here until all are live.
    async fn live(&self, count: usize, followers: usize) -> Result<()> {
        let (gate, began) = (fs::File::create(self.scratch.workspace().join("gate"))?, Instant::now());
        gate.lock()?;
        let runs = self
            .repeat(count, async || self.start("echo up; exec flock --shared gate echo down").await)
            .await?;
        let follow =
            |run: &Run| self.scratch.pinfold().args(["logs", "-f", &run.id]).stdout(Stdio::piped()).spawn();
        let followers: Vec<_> = runs.iter().take(followers).map(follow).collect::<Result<_, _>>()?;
        while self.api.get::<Value>("/healthz").await?["connections"].as_u64() <= Some(followers.len() as u64)
        {
            ensure!(began.elapsed() < 5 * SETTLE, "the followers did not all connect");
            sleep(Duration::from_millis(100)).await;
        }
        let running = self.api.get::<Value>("/api/host").await?["runs"]["running"].clone();
        ensure!(running == count, "only {running} runs are live");
        println!(
            "{count} live runs and {} followers in {:.0?}: {:?}",
            followers.len(),
            began.elapsed(),
            self.held()?
        );
        gate.unlock()?;
        for run in &runs {
            self.succeeds(&run.id).await?;
        }
        for follower in followers {
            ensure!(follower.wait_with_output()?.stdout == b"up\ndown\n", "a follower missed some output");
        }
        Ok(())
    }
}
