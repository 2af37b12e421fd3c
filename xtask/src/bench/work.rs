//! How long everyday work takes inside a run, beside the same work outside. `work.py` does the work.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Stdio,
    thread,
    time::Duration,
};

use anyhow::Result;

use super::{
    contender::{Contender, Field},
    report, take_turns,
};
use crate::host;

const ROUNDS: usize = 9;
const PYTHON: [&str; 2] = ["/usr/bin/python3", "work.py"];
/// A title, and the arguments of `work.py`.
const WORK: [(&str, &str); 6] = [
    ("create, rename and remove an empty file 5,000 times", "files 5000"),
    ("copy and remove a tree of 2,000 files", "tree"),
    ("start 500 processes", "processes 500"),
    ("npm ci of 100 packages, with an empty cache", "npm"),
    ("500 connections to the run's own server", "connections 500"),
    ("3,000 connections to the run's own server", "connections 3000"),
];
/// With these, init looks at every kind of call that it ever does.
const PROTECTED: [&str; 3] = [".vscode/settings.json", ".claude/settings.json", ".mcp.json"];

pub fn inside_and_outside(field: &Field) -> Result<()> {
    let registry = TcpListener::bind("127.0.0.1:0")?;
    let port = registry.local_addr()?.port();
    let mut all =
        [field.plain("outside")?, field.pinfold("bwrap")?, with_copies(field)?, field.pinfold("landlock")?];
    for contender in &mut all {
        prepare(contender, port)?;
    }
    let packages = all[0].scratch.workspace().join("packages");
    thread::spawn(move || {
        for client in registry.incoming().flatten() {
            let packages = packages.clone();
            thread::spawn(move || serve(&client, &packages));
        }
    });
    nix::unistd::sync();
    for (title, arguments) in WORK {
        let words: Vec<_> = PYTHON.into_iter().chain(arguments.split(' ')).collect();
        let times = take_turns(&all, ROUNDS, |it| {
            let seconds = host::read(it.command(&words).stdout(Stdio::piped()))?;
            Ok(Duration::from_secs_f64(seconds.parse()?))
        })?;
        report(&format!("{title}: median of {ROUNDS}"), all.iter().map(|it| it.name), &times);
    }
    Ok(())
}

fn with_copies(field: &Field) -> Result<Contender> {
    let contender = Contender { name: "pinfold, copies", ..field.pinfold("bwrap")? };
    for name in PROTECTED {
        let path = contender.scratch.workspace().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, "{}\n")?;
    }
    Ok(contender)
}

/// Fills the workspace, and lets a run reach the registry on `port`.
fn prepare(contender: &mut Contender, port: u16) -> Result<()> {
    let mut registry = format!("http://127.0.0.1:{port}");
    if contender.is_pinfold() {
        registry = format!("http://registry.test:{port}");
        let policy = contender.scratch.home().join("registry.toml");
        fs::write(
            &policy,
            "[network]\nallow = ['registry.test']\nhosts = { 'registry.test' = '127.0.0.1' }",
        )?;
        // In place of the rule for a loopback port, which would send the run's own connections through the proxy.
        contender.words.truncate(2);
        contender.words.extend([format!("--policy={}", policy.display()), "--".into()]);
    }
    fs::write(contender.scratch.workspace().join(PYTHON[1]), include_str!("work.py"))?;
    host::run(contender.outside(PYTHON[0]).args([PYTHON[1], "prepare", &registry]))
}

/// Answers each request on one connection with a file from `packages`.
fn serve(mut client: &TcpStream, packages: &Path) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut lines = BufReader::new(client).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        lines.find(String::is_empty);
        let target = request.split(' ').nth(1).unwrap_or_default();
        let body = fs::read(packages.join(target.rsplit('/').next().unwrap_or_default()))?;
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
        client.write_all(&[head.as_bytes(), &body].concat())?;
    }
    Ok(())
}
