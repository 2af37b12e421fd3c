//! `cargo xtask soak --steps`: kills the daemon after each durable step of its work on tasks and on the store.
//!
//! A scenario is played again and again, each time on a fresh daemon that is killed one step later, until the
//! daemon gets through it alive. After each kill another daemon starts, and the caller repeats its requests.

mod rig;
mod scenarios;
mod tracer;

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

use self::{
    rig::Rig,
    scenarios::{Cleanup, FollowUps, Gc, NewTask, Reindex, Scenario},
    tracer::Tracer,
};
use crate::{host, processes};

/// Which steps the daemon is killed after: `first`, and then each `every` further.
pub struct Sample {
    pub first: usize,
    pub every: usize,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

/// Returns how many trials passed, and how many failed.
pub fn run(binary: &Path, sample: &Sample) -> Result<(usize, usize)> {
    let mut disks = vec![false];
    if host::is_root() {
        // The small disks are mounted where only this process and its children see them.
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
        disks.push(true);
    } else {
        ensure!(
            std::env::var_os("CI").is_none(),
            "the trials on a full disk need root, and CI must not skip them"
        );
        println!("SKIPPED the trials on a full disk: they need root");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut tally = Tally::default();
    for is_full in disks {
        runtime.block_on(async {
            play::<NewTask>(binary, is_full, sample, &mut tally).await?;
            play::<FollowUps>(binary, is_full, sample, &mut tally).await?;
            play::<Cleanup>(binary, is_full, sample, &mut tally).await?;
            play::<Gc>(binary, is_full, sample, &mut tally).await?;
            play::<Reindex>(binary, is_full, sample, &mut tally).await
        })?;
    }
    Ok((tally.passed, tally.failed))
}

async fn play<S: Scenario>(binary: &Path, is_full: bool, sample: &Sample, tally: &mut Tally) -> Result<()> {
    let name = format!("{}{}", S::NAME, if is_full { " on a full disk" } else { "" });
    let began = Instant::now();
    for (earlier, step) in (sample.first..).step_by(sample.every).enumerate() {
        let mut rig = Rig::new(binary, is_full).await?;
        let scenario = S::prepare(&rig).await.with_context(|| format!("cannot prepare {name}"))?;
        let killed_after = interrupt(&mut rig, &scenario, step).await?;
        match recover(&mut rig, &scenario).await {
            Ok(()) => tally.passed += 1,
            Err(error) => {
                tally.failed += 1;
                println!("FAILED {name}, step {step} ({}): {error:#}", killed_after.unwrap_or("the end"));
                println!("  its files are kept in {}", rig.scratch.keep().display());
            }
        }
        drop(rig);
        processes::reap_orphans();
        if killed_after.is_none() {
            println!("{name}: {} kills in {:.0?}", earlier + 1, began.elapsed());
            break;
        }
    }
    Ok(())
}

/// Returns the step after which the daemon was killed. If it had fewer steps, it was killed at the end.
async fn interrupt(rig: &mut Rig, scenario: &impl Scenario, step: usize) -> Result<Option<&'static str>> {
    if rig.is_full {
        rig.fill_disk()?;
    }
    let daemon = rig.hand_over_daemon()?;
    let tracer = Tracer::attach(daemon, step)?;
    let handle = processes::Handle::open(daemon.as_raw());
    let acted = scenario.act(rig).await;
    if let Some(daemon) = handle {
        daemon.kill();
    }
    let killed_after = tracer.finish()?;
    if killed_after.is_none() && !rig.is_full {
        acted.context("the scenario fails with a daemon that is not killed")?;
    }
    Ok(killed_after)
}

async fn recover(rig: &mut Rig, scenario: &impl Scenario) -> Result<()> {
    if rig.is_full {
        rig.fill_disk()?;
    }
    rig.serve().await?;
    if rig.is_full {
        rig.free_disk()?;
    }
    scenario.check_interrupted(rig).await?;
    scenario.act(rig).await?;
    scenario.check_finished(rig).await
}
