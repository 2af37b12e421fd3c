//! How long it takes to run `true`.

use std::{fs, process::Child, time::Duration};

use anyhow::{Result, ensure};

use super::{
    contender::{Contender, Field},
    race, report,
};
use crate::host;

const PAUSE: Duration = Duration::from_millis(10);
const FILES: usize = 50_000;
const AT_ONCE: usize = 100;

pub fn one_by_one(field: &Field) -> Result<()> {
    let all = field.all(Some(field.raw_bwrap()?))?;
    let quick = 1 + all.iter().filter(|it| it.is_pinfold()).count();
    let rounds = if all.len() > quick { 40 } else { 200 };
    let measure = |what: &str, all: &[Contender], rounds, pause| {
        let times = race(all, rounds, pause, |it| host::run(&mut it.command(&["true"])))?;
        report(&format!("launch, {what}: median of {rounds}"), all.iter().map(|it| it.name), &times);
        anyhow::Ok(())
    };
    measure("in a git repository", &all, rounds, PAUSE)?;
    measure("with no pause between launches", &all[..quick], 200, Duration::ZERO)?;
    for workspace in all[1..].iter().map(|it| it.scratch.workspace()) {
        for file in 0..FILES {
            let directory = workspace.join(format!("{}/{}", file / 1000, file / 50));
            fs::create_dir_all(&directory).and_then(|()| fs::write(directory.join(file.to_string()), ""))?;
        }
    }
    nix::unistd::sync();
    measure(&format!("with {FILES} files"), &all, rounds, PAUSE)
}

pub fn all_at_once(field: &Field) -> Result<()> {
    let all = [field.raw_bwrap()?, field.pinfold("bwrap")?, field.pinfold("landlock")?];
    let times = race(&all, 9, Duration::from_millis(500), |it| {
        let children: Vec<Child> =
            (0..AT_ONCE).map(|_| it.command(&["true"]).spawn()).collect::<Result<_, _>>()?;
        let failed =
            children.into_iter().filter_map(|mut child| child.wait().ok().filter(|it| !it.success())).count();
        ensure!(failed == 0, "{failed} launches of {} failed", it.name);
        Ok(())
    })?;
    report(
        &format!("{AT_ONCE} launches at once, with no failure: median of 9"),
        all.iter().map(|it| it.name),
        &times,
    );
    Ok(())
}
