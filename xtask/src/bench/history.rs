//! Whether reading gets slower as runs pile up.

use std::{fs, process::Stdio, time::Duration};

use anyhow::Result;
use serde_json::Value;

use super::{
    contender::{Contender, Field},
    race, report,
};
use crate::host;

const SIZES: [(u64, &str); 2] = [(1000, "1,000 runs"), (100_000, "100,000 runs")];
const ROUNDS: usize = 200;

pub fn reading(field: &Field) -> Result<()> {
    let stores = [stored(field, SIZES[0].0)?, stored(field, SIZES[1].0)?];
    let old = id(500);
    for words in
        [&["ps"][..], &["ps", "--all"], &["ps", "--state", "failed"], &["show", &old], &["events", &old]]
    {
        let times = race(&stores, ROUNDS, Duration::ZERO, |it| {
            host::run(it.scratch.pinfold().args(words).stdout(Stdio::null()).stderr(Stdio::null()))
        })?;
        report(
            &format!("pinfold {}: median of {ROUNDS}", words.join(" ")),
            SIZES.map(|(_, name)| name),
            &times,
        );
    }
    Ok(())
}

/// Spread out, as random ones are.
fn id(serial: u64) -> String {
    format!("{:016x}", serial.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// A daemon with one real run, and copies of its files under other ids, which it has indexed.
fn stored(field: &Field, count: u64) -> Result<Contender> {
    let it = field.pinfold("bwrap")?;
    let ask = |words: &[&str]| host::read(it.scratch.pinfold().args(words));
    host::run(&mut it.command(&["seq", "100"]))?;
    let (run, runs) =
        (ask(&["show", "last", "--json"])?.parse::<Value>()?, it.scratch.home().join("state/runs"));
    let real = runs.join(run["id"].as_str().unwrap_or_default());
    let (mut spec, log) = (
        fs::read_to_string(real.with_extension("json"))?.parse::<Value>()?,
        fs::read(real.with_extension("log"))?,
    );
    for serial in 2..=count {
        (spec["id"], spec["serial"]) = (id(serial).into(), serial.into());
        fs::write(runs.join(id(serial)).with_extension("json"), spec.to_string())?;
        fs::write(runs.join(id(serial)).with_extension("log"), &log)?;
    }
    ask(&["reindex"])?;
    nix::unistd::sync();
    Ok(it)
}
