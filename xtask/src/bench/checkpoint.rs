//! What a run's checkpoints cost, beside `cp -a` and `git status`.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    contender::{Contender, Field},
    race, report,
};
use crate::host;

const FILES: [usize; 2] = [50_000, 500_000];

pub fn of_large_trees(field: &Field) -> Result<()> {
    for files in FILES {
        let mut it = field.pinfold("bwrap")?;
        it.words.insert(2, "--checkpoint".into());
        fill(&it.scratch.workspace(), files)?;
        let outside = |line: &str| host::run(it.outside("sh").args(["-c", line]).stdout(Stdio::null()));
        // The first checkpoint is of the files alone, so that `cp` copies the same.
        let copy = time(|| outside("cp -a . ~/copy"))?;
        outside("rm -rf ~/copy")?;
        host::run(it.scratch.pinfold().arg("status").stdout(Stdio::null()))?;
        let first = time(|| run(&it))?;
        report(&format!("{files} files, the first time"), ["cp -a", "a whole run"], &[copy, first]);

        outside(
            "git add . && git -c user.name=b -c user.email=b@b.test -c gc.auto=0 commit -qm all && git gc -q",
        )?;
        outside("git status")?;
        run(&it)?;
        let before = store_size(&it)?;
        let times =
            race(
                &[true, false],
                9,
                Duration::ZERO,
                |is_git| if *is_git { outside("git status") } else { run(&it) },
            )?;
        report(&format!("{files} unchanged files: median of 9"), ["git status", "a whole run"], &times);
        println!("  each run adds {} KiB to the state", (store_size(&it)? - before) / 10);
    }
    Ok(())
}

/// Each file has about 1 KiB, and no two are the same.
fn fill(workspace: &Path, files: usize) -> Result<()> {
    for file in 0..files {
        let directory = workspace.join(format!("{}/{}", file / 1000, file / 50));
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(file.to_string()), format!("line {file}\n").repeat(100))?;
    }
    Ok(())
}

fn run(contender: &Contender) -> Result<()> {
    host::run(&mut contender.command(&["true"]))
}

fn time(act: impl FnOnce() -> Result<()>) -> Result<Duration> {
    nix::unistd::sync();
    let began = Instant::now();
    act()?;
    Ok(began.elapsed())
}

/// In KiB.
fn store_size(contender: &Contender) -> Result<u64> {
    let printed = host::read(contender.outside("du").arg("-sk").arg(contender.scratch.home().join("state")))?;
    Ok(printed.split_whitespace().next().unwrap_or_default().parse()?)
}
