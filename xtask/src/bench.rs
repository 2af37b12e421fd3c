//! `cargo xtask bench`.

use std::{
    fs,
    io::{self, Read},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{host, scratch::Scratch};

const RAW_BWRAP: &str = "--ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent true";
const WARM_UP: usize = 10;
const MB: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// How many launches of each kind to time
    #[arg(long, default_value_t = 200)]
    launches: usize,
    /// Measure this binary, and not a fresh release build
    #[arg(long)]
    binary: Option<std::path::PathBuf>,
}

pub fn main(args: Args) -> Result<()> {
    host::install(&[("bwrap", "bubblewrap")])?;
    let binary = args.binary.map_or_else(host::release_binary, Ok)?;
    let scratch = Scratch::new(&binary)?;
    println!("{}", host::read(scratch.pinfold().arg("status"))?.lines().next().unwrap_or_default());
    println!(
        "as {}, on {} cores",
        if host::is_root() { "root" } else { "an ordinary user" },
        std::thread::available_parallelism()?
    );

    let [raw, pinfold] = launches(&scratch, args.launches.max(1))?;
    println!("\nlaunch, median of {} (interleaved)", args.launches);
    println!("  raw bwrap            {raw:>8.1?}");
    println!(
        "  pinfold run -- true  {pinfold:>8.1?}  {:.2} x raw bwrap",
        pinfold.as_secs_f64() / raw.as_secs_f64()
    );

    println!("\noutput in one line, and peak resident memory");
    for megabytes in [1, 100] {
        let (took, [client, daemon, keeper]) = output(&Scratch::new(&binary)?, megabytes * MB)?;
        println!(
            "  {megabytes:>3} MB in {took:>7.1?}  client {client:.1} MiB, daemon {daemon:.1} MiB, keeper {keeper:.1} MiB"
        );
    }
    Ok(())
}

/// The median of raw bwrap, and of pinfold. They take turns, so that both meet the same load.
fn launches(scratch: &Scratch, count: usize) -> Result<[Duration; 2]> {
    let (mut raw, mut pinfold) = (Command::new("bwrap"), scratch.pinfold());
    raw.args(RAW_BWRAP.split(' '));
    pinfold.args(["run", "--", "true"]);
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..WARM_UP + count {
        for (command, times) in [&mut raw, &mut pinfold].into_iter().zip(&mut times) {
            let began = Instant::now();
            host::run(command)?;
            times.push(began.elapsed());
        }
    }
    Ok(times.map(|mut times| *times[WARM_UP..].select_nth_unstable(count / 2).1))
}

/// How long `bytes` took to arrive, and the peak memory of the client, the daemon and the keeper in MiB.
fn output(scratch: &Scratch, bytes: u64) -> Result<(Duration, [f64; 3])> {
    let ask = |words: &[&str]| {
        Ok::<Value, anyhow::Error>(host::read(scratch.pinfold().args(words).arg("--json"))?.parse()?)
    };
    let daemon = ask(&["status"])?["pid"].to_string();
    // The run then waits on its stdin, so that its keeper is still there to be measured.
    let script = format!("head -c {bytes} /dev/zero | tr '\\0' x; cat");
    let began = Instant::now();
    let mut client = scratch
        .pinfold()
        .args(["run", "--", "sh", "-c", &script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let arrived = io::copy(&mut client.stdout.as_mut().context("no stdout")?.take(bytes), &mut io::sink())?;
    let took = began.elapsed();
    ensure!(arrived == bytes, "only {arrived} of {bytes} bytes arrived");

    let mut keeper = ask(&["show", "last"])?["pid"].to_string();
    while status(&keeper, "Name")? != "pinfold-keeper" {
        keeper = status(&keeper, "PPid")?;
    }
    let peak = |pid: &str| {
        Ok::<_, anyhow::Error>(status(pid, "VmHWM")?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    };
    let peaks = [peak(&client.id().to_string())?, peak(&daemon)?, peak(&keeper)?];
    ensure!(client.wait()?.success(), "the run failed");
    Ok((took, peaks))
}

fn status(pid: &str, field: &str) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("process {pid} has no {field}"))?.trim().into())
}
