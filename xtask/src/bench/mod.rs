//! `cargo xtask bench`: pinfold beside raw bwrap and its peers. docs/performance.md has the method and the figures.

mod checkpoint;
mod contender;
mod exec;
mod history;
mod launch;
mod memory;
mod meter;
mod throughput;
mod work;

use std::{
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;

use self::contender::Field;
use crate::{host, processes};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Launch,
    Burst,
    Proxy,
    Memory,
    Output,
    History,
    Work,
    Checkpoint,
    Meter,
    Exec,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Measure this binary, and not a fresh build with the `dist` profile
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Also measure the launches, proxy and memory of this build of pinfold, such as the last release
    #[arg(long, value_name = "BINARY")]
    beside: Option<PathBuf>,
    /// Leave out srt and codex
    #[arg(long)]
    no_peers: bool,
    /// Launch as root, and not as an ordinary user
    #[arg(long)]
    as_root: bool,
}

pub fn main(args: Args) -> Result<()> {
    let binary = args.binary.map_or_else(host::dist_binary, Ok)?;
    processes::adopt_orphans()?;
    let wanted = |part: &&Part| args.parts.is_empty() || args.parts.contains(part);
    let needs_peers = [&Part::Launch, &Part::Proxy, &Part::Memory].iter().any(wanted);
    let field = Field::prepare(&binary, args.beside.as_deref(), needs_peers && !args.no_peers, args.as_root)?;
    let measured = Part::value_variants().iter().filter(wanted).try_for_each(|part| match part {
        Part::Launch => launch::one_by_one(&field),
        Part::Burst => launch::all_at_once(&field),
        Part::Proxy => throughput::proxy(&field),
        Part::Memory => memory::per_idle_run(&field),
        Part::Output => throughput::output(&field),
        Part::History => history::reading(&field),
        Part::Checkpoint => checkpoint::of_large_trees(&field),
        Part::Meter => meter::beside_no_meter(&field),
        Part::Exec => exec::in_a_live_run(&field),
        Part::Work => work::inside_and_outside(&field),
    });
    processes::kill_all();
    measured
}

/// The median time of `act` on each subject. They take turns, so that all meet the same load, and a first round
/// warms the caches. After each there is a `pause`, so that what one leaves to do is not charged to the next.
fn race<T>(
    subjects: &[T],
    rounds: usize,
    pause: Duration,
    mut act: impl FnMut(&T) -> Result<()>,
) -> Result<Vec<Duration>> {
    take_turns(subjects, rounds, |subject| {
        let began = Instant::now();
        act(subject)?;
        let time = began.elapsed();
        sleep(pause);
        Ok(time)
    })
}

/// As [`race`], for an `act` that tells its own time.
fn take_turns<T>(
    subjects: &[T],
    rounds: usize,
    mut act: impl FnMut(&T) -> Result<Duration>,
) -> Result<Vec<Duration>> {
    let mut times = vec![Vec::new(); subjects.len()];
    for _ in 0..=rounds {
        for (subject, times) in subjects.iter().zip(&mut times) {
            times.push(act(subject)?);
        }
    }
    Ok(times.into_iter().map(|mut times| *times[1..].select_nth_unstable(rounds / 2).1).collect())
}

/// Each time, and how many times the first it is.
fn report<'a>(title: &str, names: impl IntoIterator<Item = &'a str>, times: &[Duration]) {
    println!("\n{title}");
    for (name, time) in names.into_iter().zip(times) {
        println!("  {name:<18} {time:>9.1?} {:>6.2} x", time.div_duration_f64(times[0]));
    }
}
