//! How fast bytes pass through a proxy, and from an agent to its caller.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    process::Stdio,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{contender::Field, race};
use crate::host;

const DOWNLOAD: usize = 1 << 30;
const OUTPUT: usize = 200 << 20;
const ROUNDS: usize = 5;

/// By curl's own clock, which leaves out the launch.
pub fn proxy(field: &Field) -> Result<()> {
    let (listener, url) = (field.listener.try_clone()?, format!("http://{}/", field.listener.local_addr()?));
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(client))));
    let all = field.all(Some(field.plain("direct")?))?;
    for (title, flag) in [("a tunnel", "--proxytunnel"), ("plain HTTP", "--no-proxytunnel")] {
        let mut speeds = vec![Vec::new(); all.len()];
        for _ in 0..ROUNDS {
            for (it, speeds) in all.iter().zip(&mut speeds) {
                // srt now and then loses the last few KiB, which curl reports as 18. Its speed still counts.
                let excuse = if it.name == "srt" { " || [ $? = 18 ]" } else { "" };
                let script = format!(
                    "curl -fsS {flag} --noproxy '' -o /dev/null -w %{{speed_download}} {url}{excuse}"
                );
                speeds.push(
                    host::read(it.command(&["sh", "-c", &script]).stdout(Stdio::piped()))?.parse::<u64>()?,
                );
            }
        }
        let medians = speeds.into_iter().map(|mut speeds| *speeds.select_nth_unstable(ROUNDS / 2).1 as f64);
        report(&format!("1 GiB through the proxy, by {title}"), all.iter().map(|it| it.name).zip(medians));
    }
    Ok(())
}

fn serve(mut client: TcpStream) -> io::Result<()> {
    BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
    write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {DOWNLOAD}\r\nconnection: close\r\n\r\n")?;
    let piece = vec![b'x'; 1 << 20];
    (0..DOWNLOAD / piece.len()).try_for_each(|_| client.write_all(&piece))
}

/// From start to exit, so pinfold's includes syncing its log.
pub fn output(field: &Field) -> Result<()> {
    let all = [field.plain("a pipe")?, field.pinfold("bwrap")?];
    let line = "   Compiling \"some-crate\" v1.2.3 (/home/user/project): a line of a build's output\n";
    let text = line.repeat(OUTPUT / line.len());
    all.iter().try_for_each(|it| fs::write(it.scratch.workspace().join("text"), &text))?;
    nix::unistd::sync();
    let mut round = 0;
    let times = race(&all, ROUNDS, Duration::from_millis(500), |it| {
        round += 1;
        let file = File::create(it.scratch.home().join(format!("copy{round}")))?;
        let script = if it.is_pinfold() { "cat text" } else { "cat text | cat" };
        host::run(it.command(&["sh", "-c", script]).stdout(file.try_clone()?))?;
        ensure!(file.metadata()?.len() == text.len() as u64, "{} lost some output", it.name);
        Ok(())
    })?;
    let speeds = times.iter().map(|time| text.len() as f64 / time.as_secs_f64());
    report("200 MiB of output into a file", all.iter().map(|it| it.name).zip(speeds));
    Ok(())
}

/// Each in bytes a second, and as a share of the first.
fn report<'a>(title: &str, speeds: impl Iterator<Item = (&'a str, f64)>) {
    println!("\n{title}: median of {ROUNDS}");
    let mut first = None;
    for (name, speed) in speeds {
        println!("  {name:<18} {:>6.0} MB/s {:>6.2} x", speed / 1e6, speed / *first.get_or_insert(speed));
    }
}
