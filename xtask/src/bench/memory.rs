//! What an idle run costs: the memory of all that is there for it but its command, and how often that wakes.

use std::{thread::sleep, time::Duration};

use anyhow::{Context, Result};
use nix::unistd::{geteuid, seteuid};
use procfs::process::Process;

use super::contender::Field;
use crate::processes;

const RUNS: usize = 20;
/// Long enough for a thread that has nothing to do to leave.
const SETTLE: Duration = Duration::from_secs(12);
const WATCH: Duration = Duration::from_secs(5);

pub fn per_idle_run(field: &Field) -> Result<()> {
    println!("\neach of {RUNS} further idle runs: memory (PSS), and wake-ups in {WATCH:?}");
    for mut it in field.all(None)? {
        // As for an agent server, there is then no client.
        if it.is_pinfold() {
            it.words.insert(2, "--detach".into());
        }
        let start = |count, total| {
            (0..count).try_for_each(|_| it.command(&["sleep", "600"]).spawn().map(drop))?;
            for _ in (0..600).take_while(|_| commands().count() < total) {
                sleep(Duration::from_millis(100));
            }
            anyhow::ensure!(commands().count() == total, "not all runs of {} started", it.name);
            sleep(SETTLE);
            measure(pss)
        };
        let (one, many) = (start(1, 1)?, start(RUNS, RUNS + 1)?);
        let before = measure(switches)?;
        sleep(WATCH);
        let wakes = measure(switches)?.saturating_sub(before) as f64 / RUNS as f64;
        println!(
            "  {:<18} {:>6.2} MiB {wakes:>6.1}",
            it.name,
            (many - one) as f64 / RUNS as f64 / f64::from(1 << 20)
        );
        drop(it);
        processes::kill_all();
    }
    Ok(())
}

/// In bytes.
pub fn of_helpers() -> Result<u64> {
    measure(pss)
}

pub fn commands() -> impl Iterator {
    processes::descendants().into_iter().filter(|stat| stat.comm == "sleep" && stat.state != 'Z')
}

/// The sum over all helpers. Only root can read a keeper's memory map.
fn measure(read: fn(&Process) -> Option<u64>) -> Result<u64> {
    let user = geteuid();
    seteuid(0.into()).context("measuring memory takes root")?;
    let helpers = processes::descendants().into_iter().filter(|stat| stat.comm != "sleep");
    let sum = helpers.filter_map(|stat| read(&Process::new(stat.pid).ok()?)).sum();
    Ok(seteuid(user).map(|()| sum)?)
}

fn pss(process: &Process) -> Option<u64> {
    process.smaps_rollup().ok()?.memory_map_rollup.0.first()?.extension.map.get("Pss").copied()
}

fn switches(process: &Process) -> Option<u64> {
    process.tasks().ok()?.flatten().map(|task| task.status().ok()?.voluntary_ctxt_switches).sum()
}
