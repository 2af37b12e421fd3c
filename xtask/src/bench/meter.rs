//! What metering adds to each chunk of a model's answer, and to a run's memory. `meter.py` is the model and its client.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{contender::Field, memory, report, take_turns};
use crate::{host, processes};

const PYTHON: [&str; 3] = ["/usr/bin/python3", "-c", include_str!("meter.py")];
const RUNS: usize = 10;

pub fn beside_no_meter(field: &Field) -> Result<()> {
    let outside = field.plain("model")?;
    let mut model = outside.command(&PYTHON).arg("serve").stdout(Stdio::piped()).spawn()?;
    let port =
        BufReader::new(model.stdout.take().context("no pipe")?).lines().next().context("no port")??;
    let url = format!("http://model.test:{port}/v1/messages");
    let mut all = [field.pinfold("bwrap")?, field.pinfold("bwrap")?];
    for (it, (name, meter)) in all.iter_mut().zip([("not metered", "[]"), ("metered", "['model.test']")]) {
        let policy = it.scratch.home().join("model.toml");
        fs::write(
            &policy,
            format!("[network]\nallow = ['model.test']\nmeter = {meter}\nhosts.'model.test' = '127.0.0.1'"),
        )?;
        it.name = name;
        it.words.insert(2, format!("--policy={}", policy.display()));
    }
    let times = take_turns(&all, 5, |it| {
        let seconds = host::read(it.command(&PYTHON).args(["read", &url]).stdout(Stdio::piped()))?;
        Ok(Duration::from_secs_f64(seconds.parse()?))
    })?;
    report(
        "a streamed chunk's delay at the 99th percentile: median of 5",
        all.iter().map(|it| it.name),
        &times,
    );

    println!("\neach of {RUNS} runs that has had an answer: memory (PSS)");
    for it in &mut all {
        it.words.insert(2, "--detach".into());
        let before = memory::of_helpers()?;
        for _ in 0..RUNS {
            let (sleeping, script) =
                (memory::commands().count(), format!("\"$@\" read {url}; exec sleep 600"));
            host::run(it.command(&["sh", "-c", &script, "sh"]).args(PYTHON))?;
            for _ in (0..600).take_while(|_| memory::commands().count() == sleeping) {
                sleep(Duration::from_millis(100));
            }
        }
        let each = memory::of_helpers()?.saturating_sub(before) as f64 / RUNS as f64;
        println!("  {:<18} {:>6.2} MiB", it.name, each / f64::from(1 << 20));
    }
    drop(all);
    processes::kill_all();
    Ok(())
}
