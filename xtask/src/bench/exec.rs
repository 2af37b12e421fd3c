//! How long a command takes in a sandbox that is already up, and how fast a file moves.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{contender::Field, race, report};
use crate::host;

const PAUSE: Duration = Duration::from_millis(5);
const FILE_MIB: usize = 512;

pub fn in_a_live_run(field: &Field) -> Result<()> {
    let raw = field.raw_bwrap()?;
    for backend in ["bwrap", "landlock"] {
        let it = field.pinfold(backend)?;
        let run = host::read(it.scratch.pinfold().args(["run", "--idle"]))?;
        let mut connection = BufReader::new(UnixStream::connect(it.scratch.socket())?);
        let names = ["raw bwrap", "kept connection", "pinfold exec"];
        let times = race(&names, 200, PAUSE, |name| match *name {
            "raw bwrap" => host::run(&mut raw.command(&["true"])),
            "kept connection" => exec(&mut connection, &run),
            _ => host::run(it.scratch.pinfold().args(["exec", &run, "--", "true"])),
        })?;
        report(&format!("an exec of true, {backend}: median of 200"), names, &times);

        let (source, copy) = (it.scratch.home().join("large"), it.scratch.workspace().join("copy"));
        fs::write(&source, vec![7; FILE_MIB << 20])?;
        let names = ["cp", "into the run", "out of the run"];
        let times = race(&names, 5, Duration::ZERO, |name| {
            match *name {
                "cp" => host::run(it.outside("cp").arg("--reflink=never").arg(&source).arg(&copy))?,
                "into the run" => {
                    host::run(it.scratch.pinfold().arg("cp").arg(&source).arg(format!("{run}:copy")))?
                }
                _ => host::run(it.scratch.pinfold().args(["cp", &format!("{run}:sent")]).arg(&copy))?,
            }
            Ok(fs::rename(&copy, copy.with_file_name("sent"))?)
        })?;
        report(&format!("a file of {FILE_MIB} MiB, {backend}: median of 5"), names, &times);
        host::read(it.scratch.pinfold().args(["stop", &run]))?;
    }
    Ok(())
}

fn exec(connection: &mut BufReader<UnixStream>, run: &str) -> Result<()> {
    let body = r#"{"command":["true"]}"#;
    let request = format!(
        "POST /api/runs/{run}/exec HTTP/1.1\r\nhost: pinfold\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    connection.get_mut().write_all(request.as_bytes())?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(connection.read_line(&mut head)? > 0, "the daemon has closed the connection");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    let mut answer = vec![0; length.parse()?];
    connection.read_exact(&mut answer)?;
    let answer: serde_json::Value = serde_json::from_slice(&answer)?;
    ensure!(answer["exitCode"] == 0, "the exec failed: {answer}");
    Ok(())
}
