//! `cargo xtask vm`: installs the .deb in Debian guests, and runs the checks in `guest/` there.

mod image;
mod qemu;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use self::{image::Image, qemu::Qemu};
use crate::{host, package, test};

/// The guest's last line. Without it, the checks that were never reached would go unnoticed.
const FINISHED: &str = "finished";

#[derive(clap::Args)]
pub struct Args {
    /// The guests to use
    #[arg(value_parser = ["bookworm", "trixie"], default_values = ["bookworm", "trixie"])]
    suites: Vec<String>,
    /// Package this binary, and not a fresh build with the `dist` profile
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Run only the checks whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Leave out the checks whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
}

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
}

pub fn main(args: Args) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guests are x86-64, and need a binary built for that");
    host::install(&[("mmdebstrap", "mmdebstrap"), ("debugfs", "e2fsprogs")])?;
    let binary = args.binary.clone().map_or_else(host::dist_binary, Ok)?;
    let cache = host::target_dir().join("vm");
    fs::create_dir_all(&cache)?;
    let qemu = Qemu::find(&cache)?;
    let work = tempfile::tempdir_in(&cache)?;
    gather(&args, &binary, &work.path().join("checks"))?;

    let mut tally = Tally::default();
    for suite in &args.suites {
        let (image, console) = (Image::of(suite, &cache)?, cache.join(format!("{suite}.console")));
        let mut finished = false;
        qemu.boot(&image.kernel(), &image.disk_in(work.path())?, &console, |line| {
            println!("{suite}: {line}");
            tally.passed += u32::from(line.starts_with("PASS "));
            tally.failed += u32::from(line.starts_with("FAIL "));
            finished |= line == FINISHED;
        })?;
        if !finished {
            println!("{suite}: FAIL the guest stopped early; its console is in {}", console.display());
            tally.failed += 1;
        }
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    if tally.failed > 0 {
        drop(work);
        // An error would print a line of its own after the tally.
        std::process::exit(1);
    }
    Ok(())
}

/// Puts all that the guest is given into `checks`.
fn gather(args: &Args, binary: &Path, checks: &Path) -> Result<()> {
    host::run(Command::new("cp").args(["-r", "xtask/src/vm/guest"]).arg(checks))?;
    package::build(binary, package::VERSION, &checks.join("pinfold.deb"))?;
    package::build(binary, &format!("{}+upgrade", package::VERSION), &checks.join("upgrade.deb"))?;
    fs::write(checks.join("only"), &args.only)?;
    fs::write(checks.join("skip"), args.skip.join("\n"))?;
    host::run(
        Command::new("install")
            .args(["--strip", "--mode=755"])
            .arg(test::end_to_end_tests()?)
            .arg(checks.join("e2e")),
    )
}
