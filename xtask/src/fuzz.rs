//! `cargo xtask fuzz`: runs the targets in `fuzz/` under libFuzzer, one after another.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::host::{self, run};

const CARGO_FUZZ: &str = "0.13.2";
/// Each with the seeds that it has beside its own in `fuzz/seeds`.
const TARGETS: [(&str, Option<&str>); 10] = [
    ("adapter", Some("src/adapter/recordings")),
    ("graphql", None),
    ("host", None),
    ("log", None),
    ("message", None),
    ("policy", Some("policies")),
    ("meter", None),
    ("push", None),
    ("respell", None),
    ("socks", None),
];

#[derive(clap::Args)]
pub struct Args {
    /// The parser to fuzz [default: all]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.map(|(name, _)| name)))]
    target: Option<String>,
    /// How long to run each
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..100_000))]
    minutes: u32,
}

pub fn main(args: Args) -> Result<()> {
    let tool = host::cargo_tool("cargo-fuzz", CARGO_FUZZ)?;
    let cache = host::target_dir().join("fuzz");
    // So that the fuzzers have the versions that pinfold is built with.
    fs::copy("Cargo.lock", "fuzz/Cargo.lock")?;
    for (name, more_seeds) in TARGETS {
        if args.target.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        // libFuzzer adds to the first directory, and only reads the others.
        let corpus = cache.join("corpus").join(name);
        fs::create_dir_all(&corpus)?;
        let mut fuzz = host::without_package(&tool);
        // The parsers are safe Rust. With no sanitizer, a stable compiler will do.
        fuzz.args(["run", "--sanitizer=none", "--debug-assertions", "--codegen-units=16", "--target-dir"]);
        fuzz.arg(cache.join("build")).arg(name).arg(corpus).arg(Path::new("fuzz/seeds").join(name));
        fuzz.args(more_seeds).arg("--").arg(format!("-max_total_time={}", 60 * args.minutes));
        fuzz.args(["-max_len=8192", "-rss_limit_mb=1024", "-timeout=60", "-print_final_stats=1"]);
        // The log's checks make several files for each input.
        fuzz.env("TMPDIR", "/dev/shm");
        run(&mut fuzz).with_context(|| format!("any input that failed is in fuzz/artifacts/{name}"))?;
    }
    Ok(())
}
