//! `cargo xtask soak`: kills the daemon and keepers under load, and checks that the promises still hold.
//!
//! The seed fixes every job and every delay. It cannot fix the scheduler, so a failure may need several tries.

mod callers;
mod checks;
mod daemon;
mod evidence;
mod job;
mod keepers;
mod steps;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use self::{callers::Witness, daemon::Daemon, evidence::Evidence, job::Job};
use crate::{
    api::{self, Api, PATIENCE},
    host, processes,
    scratch::Scratch,
};

/// Far more than the daemon's slots, so that runs are queued even while some callers are reconnecting.
const CALLERS: usize = 4 * daemon::MAX_RUNS;

#[derive(clap::Args)]
pub struct Args {
    /// Decides the jobs and the moments of the kills [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many times to kill the daemon; as many keepers are aimed at
    #[arg(long, default_value_t = 100)]
    kills: usize,
    /// The least number of runs; more are made if the kills are not over by then
    #[arg(long, default_value_t = 1000)]
    runs: usize,
    /// In place of random kills, kill the daemon after each durable step of a task, a follow-up, a clean-up, gc and
    /// reindex. As root, do the same on a full disk
    #[arg(long, conflicts_with_all = ["kills", "runs"])]
    steps: bool,
    /// With --steps, take only every Nth step; the seed decides the first
    #[arg(long, value_name = "N", default_value = "1", requires = "steps")]
    every: NonZeroUsize,
    /// Test this binary, and not a fresh debug build
    #[arg(long)]
    binary: Option<PathBuf>,
}

/// What the callers and the killers share. They all run on one thread.
struct Soak<'a> {
    scratch: &'a Scratch,
    api: Api,
    runs: usize,
    kills: usize,
    jobs_begun: Cell<usize>,
    kills_over: Cell<bool>,
    /// Once one job is stuck no more are begun, since each might take as long.
    stuck: Cell<bool>,
    /// The runs whose keeper was sent SIGKILL.
    bereaved: RefCell<HashSet<String>>,
}

pub fn main(args: Args) -> Result<()> {
    host::install(&[("bwrap", "bubblewrap")])?;
    let binary = args.binary.map_or_else(debug_binary, |path| Ok(path.canonicalize()?))?;
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    processes::adopt_orphans()?;

    if args.steps {
        let every = args.every.get();
        let tally = steps::run(&binary, &steps::Sample { first: 1 + seed as usize % every, every });
        processes::kill_all();
        return report(tally?);
    }

    let mut scratch = Scratch::new(&binary)?;
    let soak = Soak {
        scratch: &scratch,
        api: Api::new(scratch.socket()),
        runs: args.runs,
        kills: args.kills,
        jobs_begun: Cell::new(0),
        kills_over: Cell::new(false),
        stuck: Cell::new(false),
        bereaved: RefCell::default(),
    };
    let (began, runtime) =
        (Instant::now(), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let evidence = runtime.block_on(soak.run(Rng::with_seed(seed)));
    processes::kill_all();
    let tally = evidence.map(|evidence| {
        println!("{}\ntook {:.0?}\n", evidence.summary(), began.elapsed());
        checks::report(&evidence)
    });
    if !matches!(tally, Ok((_, 0))) {
        println!("the daemon's state and log are kept in {}", scratch.keep().display());
    }
    report(tally?)
}

fn report((passed, failed): (usize, usize)) -> Result<()> {
    println!("{passed} passed, {failed} failed");
    if failed > 0 {
        // An error would be printed after the tally, which scripts read from the last line.
        std::process::exit(1);
    }
    Ok(())
}

fn debug_binary() -> Result<PathBuf> {
    host::run(host::cargo().args(["build", "--locked", "--package", "pinfold"]))?;
    Ok(host::target_dir().join("debug/pinfold"))
}

impl Soak<'_> {
    async fn run(&self, mut rng: Rng) -> Result<Evidence> {
        let (for_daemon, for_keepers, jobs) = (rng.fork(), rng.fork(), RefCell::new(rng.fork()));
        let mut daemon = Daemon::start(self).await?;
        let lifecycle = RefCell::default();
        let storm = async {
            let callers = async { Ok(join_all((0..CALLERS).map(|_| self.call(&jobs))).await) };
            let (witnesses, kills, ()) =
                tokio::try_join!(callers, daemon.torment(for_daemon), keepers::torment(self, for_keepers))?;
            Evidence::gather(self, witnesses.into_iter().flatten().collect(), kills, &lifecycle).await
        };
        tokio::select! {
            evidence = storm => evidence,
            error = self.api.follow_lifecycle(&lifecycle) => bail!("cannot follow /api/events: {error:#}"),
        }
    }

    /// One caller, who sees one job after another to its end.
    async fn call(&self, jobs: &RefCell<Rng>) -> Vec<Witness> {
        let mut witnesses = Vec::new();
        while !self.stuck.get() && (self.jobs_begun.get() < self.runs || !self.kills_over.get()) {
            let job = Job::new(self.jobs_begun.replace(self.jobs_begun.get() + 1), &mut jobs.borrow_mut());
            witnesses.push(callers::see_through(self, job).await);
        }
        witnesses
    }

    /// Waits for the turn of this kill, which spreads the kills evenly over the runs. False if it will not come.
    async fn turn_of(&self, kill: usize) -> bool {
        // A job that is not begun is behind one that ends, or is found stuck, within the patience.
        while !self.stuck.get() && self.jobs_begun.get() < (kill + 1) * self.runs / (self.kills + 1) {
            sleep(Duration::from_millis(5)).await;
        }
        !self.stuck.get()
    }
}

/// Up to `longest`, and mostly far less: the narrow windows are at the beginnings of things.
fn mostly_short(rng: &mut Rng, longest: Duration) -> Duration {
    longest.mul_f64(rng.f64().powi(3))
}
